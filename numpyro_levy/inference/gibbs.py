"""The atom moves as a block for NumPyro's `Gibbs`."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from numpyro.infer import init_to_median
from numpyro.infer.gibbs import GIBBS_SITES_KWARG
from numpyro.infer.mcmc import MCMCKernel

from numpyro_levy.failure import fail_if_any
from numpyro_levy.inference.execution import Values, execute
from numpyro_levy.inference.measures import full_tables, start_tuning, update_measures
from numpyro_levy.inference.posterior import Posterior
from numpyro_levy.inference.start import find_start
from numpyro_levy.inputs.observations import bind
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.warmup import Phase, Tuning


class JumpGibbsState(NamedTuple):
    i: jax.Array
    z: Values
    rng_key: jax.Array
    num_warmup: jax.Array
    tuning: dict[str, Tuning]


class JumpGibbs(MCMCKernel):
    """The measure updates of `RJMCMC`, as a block that `numpyro.infer.Gibbs` can combine.

    >>> from numpyro.infer import NUTS, Gibbs
    >>> def model(x, y=None):
    ...     f = nl.lark("f", x, domain=(0, 1), amplitude=1.0)
    ...     numpyro.sample("y", dist.Normal(f, 0.1), obs=y)
    >>> sampler = Gibbs([(nl.JumpGibbs(model), ["f_atoms"]), (NUTS(model), None)])
    """

    sample_field = "z"

    def __init__(self, model: Callable[..., Any], *, effort: float = 1.0) -> None:
        self.model, self.settings = model, Settings(effort)

    def wrap_model(self, wrapper: Callable) -> Self:
        block = copy.copy(self)
        block.model = wrapper(self.model)
        return block

    def refresh(self, state: Any, model_args: tuple, model_kwargs: dict[str, Any] | None) -> Any:
        return state  # every step builds its own cache

    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: Values | None,
        model_args: tuple,
        model_kwargs: dict[str, Any] | None,
    ) -> JumpGibbsState:
        model = bind(self.model, model_args, model_kwargs)
        key, own_key = jax.random.split(rng_key)
        (z, _, failures), roles = find_start(own_key, model, init_params or {}, init_to_median)
        if others := sorted(set(z) - set(roles.tables)):
            raise ValueError(f"JumpGibbs moves only Lévy measures; give {others} to another block.")
        tuning = start_tuning(roles, z, self.settings)
        state = JumpGibbsState(jnp.zeros((), int), z, key, jnp.array(num_warmup, int), tuning)
        return fail_if_any(failures, state)

    def sample(
        self, state: JumpGibbsState, model_args: tuple, model_kwargs: dict[str, Any] | None
    ) -> JumpGibbsState:
        model_kwargs = model_kwargs or {}
        model = bind(self.model, model_args, model_kwargs)
        run = execute(model, state.z, columns=True)
        posterior = Posterior(model, run, given=model_kwargs.get(GIBBS_SITES_KWARG, ()))
        key, own_key = jax.random.split(state.rng_key)
        phase = Phase.at(state.i, state.num_warmup, posterior.points, self.settings)
        z, _, tuning, tallies, _ = update_measures(
            own_key, posterior, run, state.tuning, phase, self.settings
        )
        for message, full in full_tables(posterior.roles, z, tallies).items():
            run.failures[message] = full & ~phase.warming
        z = fail_if_any(run.failures, z)
        return state._replace(i=state.i + 1, z=z, rng_key=key, tuning=tuning)
