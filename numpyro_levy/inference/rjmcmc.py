"""The sampler that users hand to `MCMC`."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer import NUTS, init_to_median
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from numpyro_levy.failure import Failures, fail_if_any
from numpyro_levy.inference import levels, ordinary
from numpyro_levy.inference.allocation import Families, Updated
from numpyro_levy.inference.compiling import compiler_options
from numpyro_levy.inference.execution import Fields, Model, Run, Values, execute
from numpyro_levy.inference.measures import (
    empty_tallies,
    full_tables,
    start_tuning,
    update_measures,
)
from numpyro_levy.inference.posterior import Posterior, Roles
from numpyro_levy.inference.start import find_start
from numpyro_levy.inference.state import RJMCMCState, pack, unpack
from numpyro_levy.inputs.observations import bind
from numpyro_levy.laws.parameters import is_traced
from numpyro_levy.mcmc.arithmetic import select
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.warmup import Phase
from numpyro_levy.measures.sites import sample_sites

TARGET_ACCEPTANCE = 0.95
"""Above NUTS's own, because its target narrows and widens as atoms come and go."""
LONGEST_FREEZE = 10
FROZEN = (
    "The gradient for the site {name!r} is NaN or infinite draw after draw, so NUTS cannot move. "
    "Look for NaN in a covariate: a mask hides it from the density but not from the gradient, so "
    "fill it with any number too."
)


def recorded(run: Run, z: dict[str, Any]) -> Values:
    """One draw: the counts, and the latent and deterministic sites."""
    sites = run.sites.items()
    deterministic = {name: site["value"] for name, site in sites if site["type"] == "deterministic"}
    return unpack(z) | run.latent | deterministic


def frozen_sites(state: RJMCMCState) -> Failures:
    return OrderedDict(
        (FROZEN.format(name=n), its >= LONGEST_FREEZE) for n, its in state.frozen.items()
    )


class RJMCMC(MCMCKernel):
    """Reversible jump for a model's random measures, and NUTS for its other continuous sites.

    Discrete sites with a finite support get Gibbs updates. The draws hold every site, and the
    number of atoms of a measure `G` as `G_count`. `nl.run` drives this same sampler.

    :param model: a NumPyro model.
    :param effort: multiplies the number of atom moves between two draws.
    :param init_strategy: starts the ordinary sites; measures start from their prior.
    :param nuts_options: passed to `NUTS`, such as `target_accept_prob` or `dense_mass`.

    >>> def model(x, y=None):
    ...     f = nl.lark("f", x, domain=(0, 1), amplitude=1.0)
    ...     numpyro.sample("y", dist.Normal(f, 0.1), obs=y)
    >>> mcmc = numpyro.infer.MCMC(nl.RJMCMC(model), num_warmup=1000, num_samples=1000)
    """

    sample_field = "z"
    default_fields = ("z", "diverging", "accept_prob")

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        effort: float = 1.0,
        init_strategy: Callable = init_to_median,
        **nuts_options: Any,
    ) -> None:
        if not callable(model):
            raise TypeError(f"`model` must be a NumPyro model function, but it is {model!r}.")
        NUTS(model, **nuts_options)  # refuses unknown options now
        self.model, self.settings = model, Settings(effort)
        self._init_strategy = init_strategy
        self._own_mass = not any("mass" in option for option in nuts_options)
        defaults = {
            "target_accept_prob": TARGET_ACCEPTANCE,
            "adapt_mass_matrix": not self._own_mass,
        }
        self._nuts_options = defaults | nuts_options
        self._num_warmup = 0
        self.capacities: dict[str, int] = {}
        """The room of each measure of variable size, once the sampler has started."""
        self._compiled_start: tuple[str, Callable] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled_start": None}

    def get_diagnostics_str(self, state: RJMCMCState) -> str:
        counts = (f"{name}={value}" for name, value in state.z.items() if name.endswith("_count"))
        return ", ".join([*counts, f"{state.num_steps} NUTS steps"])

    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: dict[str, Any] | None = None,
        model_args: tuple = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> RJMCMCState:
        start = partial(self.start, bind(self.model, model_args, model_kwargs), num_warmup)
        compiled: Any = jax.jit(start if is_prng_key(rng_key) else jax.vmap(start))
        arguments = rng_key, unpack(init_params or {})
        if not is_traced((jnp.zeros(()), arguments, model_args, model_kwargs)):
            # Sequential chains call this once each. Only the program tells if it is the same.
            lowered = compiled.lower(*arguments)
            program = lowered.as_text()
            if self._compiled_start is None or self._compiled_start[0] != program:
                self._compiled_start = program, lowered.compile(compiler_options(0))
            compiled = self._compiled_start[1]
        state, failures = compiled(*arguments)
        return fail_if_any(failures, state)

    def start(
        self, model: Model, num_warmup: int, key: jax.Array, init_params: Values
    ) -> tuple[RJMCMCState, Failures]:
        self._num_warmup, (key, own_key) = num_warmup, jax.random.split(key)
        (z, units, failures), roles = find_start(own_key, model, init_params, self._init_strategy)
        self.capacities = {name: z[name].shape[-2] for name in roles.variable_size}
        units = units if self._nuts_options.get("inverse_mass_matrix") is None else {}
        for_nuts = Families(model, execute(model, free=z)).other_roles.continuous
        continuous, adapt_state = {name: z[name] for name in for_nuts}, None
        if continuous:
            options = self._nuts_options | {"find_heuristic_step_size": False}
            nuts = NUTS(potential_fn=lambda z: jnp.zeros(()), **options)
            adapt_state = nuts.init(own_key, num_warmup, continuous).adapt_state._replace(
                rng_key=None
            )
        state = RJMCMCState(
            i=jnp.zeros((), int),
            z=pack(z, roles),
            rng_key=key,
            num_warmup=jnp.array(num_warmup, int),
            tuning=start_tuning(roles, z, self.settings),
            moves=empty_tallies(roles),
            potential_energy=jnp.zeros(()),
            accept_prob=jnp.zeros(()),
            diverging=jnp.array(False),
            num_steps=jnp.zeros((), int),
            adapt_state=adapt_state,
            units=units,
            frozen={name: jnp.zeros((), int) for name in continuous},
        )
        return state, failures

    def transition(self, model: Model, state: RJMCMCState) -> tuple[RJMCMCState, Fields]:
        """The next state, unchecked and without its energy, and the sums known there."""
        key, atoms_key, discrete_key, *nuts_keys, slide_key = jax.random.split(state.rng_key, 6)
        # Nothing cached outlives a step, so neither rounding nor new data can leave it stale.
        run = execute(model, free=unpack(state.z), columns=True)
        posterior, families = Posterior(model, run), Families(model, run)
        posterior.roles = families.other_roles
        roles, phase = (
            posterior.roles,
            Phase.at(state.i, state.num_warmup, posterior.points, self.settings),
        )
        values, fields, tuning, tallies, logs = update_measures(
            atoms_key, posterior, run, state.tuning, phase, self.settings
        )
        updated = Updated(values, fields, state.z | logs, tallies)
        values, fields, z, tallies = families.update(
            atoms_key, posterior, updated, phase.power, self.settings
        )
        state = state._replace(z=z)
        if roles.discrete:
            values = values | ordinary.update_discrete(
                discrete_key, posterior, values, fields, phase.power
            )
            fields = posterior.unaffected(fields, roles.discrete)
        if roles.continuous:
            shear = levels.centring(posterior, run, values, fields)
            state, z = self._update_continuous(
                nuts_keys, state, posterior, values, fields, phase, shear
            )
            values, fields = values | logs | z, posterior.unaffected(fields, roles.continuous)
            values, fields = levels.slide(slide_key, posterior, run, values, fields)
        elif tallies:
            values = values | logs
            counts = jax.tree.leaves([tally.counts for tally in tallies.values()])
            proposed, accepted = jnp.stack(counts).sum(0)
            state = state._replace(accept_prob=accepted / jnp.maximum(proposed, 1))
        moves = {name: state.moves[name].merge(tally) for name, tally in tallies.items()}
        moves, z = select(phase.warming, state.moves, moves), families.pack(values, state.z)
        return state._replace(i=state.i + 1, z=z, rng_key=key, tuning=tuning, moves=moves), fields

    def _update_continuous(
        self,
        keys: list[jax.Array],
        state: RJMCMCState,
        posterior: Posterior,
        values: Values,
        fields: Fields,
        phase: Phase,
        shear: Callable[[Values, int], Values],
    ) -> tuple[RJMCMCState, Values]:
        z = ordinary.unconstrained(posterior, values, fields, state.z)
        units = ordinary.narrowed(state.units, posterior, values) if self._own_mass else state.units
        forward_mode = bool(self._nuts_options.get("forward_mode_differentiation"))
        energy = ordinary.potential(posterior, values, fields, phase.power, z, forward_mode)
        sampler = NUTS(
            potential_fn=lambda z: energy(shear(ordinary.from_units(z, units), -1)),
            **self._nuts_options,
        )
        key, adapt_key = keys
        nuts = sampler.init(key, self._num_warmup, ordinary.in_units(shear(z, 1), units), (), {})
        frozen = {
            name: jnp.where(jnp.isfinite(nuts.z_grad[name]).all(), 0, state.frozen[name] + 1)
            for name in z
        }
        iteration = jnp.where(phase.warming, state.i, jnp.maximum(state.i, self._num_warmup))
        nuts = nuts._replace(i=iteration, adapt_state=state.adapt_state._replace(rng_key=adapt_key))
        nuts = sampler.sample(nuts, (), {})
        if self._own_mass:
            nuts = nuts._replace(adapt_state=ordinary.with_conditional_mass(nuts, self._num_warmup))
        shared = {name: getattr(nuts, name) for name in ("accept_prob", "diverging", "num_steps")}
        state = state._replace(
            adapt_state=nuts.adapt_state._replace(rng_key=None), frozen=frozen, **shared
        )
        return state, shear(ordinary.from_units(nuts.z, units), -1)

    def sample(
        self, state: RJMCMCState, model_args: tuple, model_kwargs: dict[str, Any] | None
    ) -> RJMCMCState:
        model = bind(self.model, model_args, model_kwargs)

        def step(state: RJMCMCState) -> RJMCMCState:
            state, fields = self.transition(model, state)
            run = execute(model, known=fields, free=unpack(state.z))
            energy = -jnp.stack(
                [run.log_terms(name).sum() for name in sample_sites(run.sites)]
            ).sum()
            failures = (
                run.failures
                | frozen_sites(state)
                | full_tables(Roles.of(run), run.latent, state.moves)
            )
            return state._replace(i=fail_if_any(failures, state.i), potential_energy=energy)

        return step(state) if is_prng_key(state.rng_key) else jax.vmap(step)(state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict[str, Any] | None) -> Callable:
        model = bind(self.model, model_args, model_kwargs)
        return jax.jit(lambda z: recorded(execute(model, free=unpack(z)), z))
