"""The default moves under each primitive's default prior, at signals too strong for other tests.

A draw from the prior is an exact posterior draw for data simulated from it. Exact moves then leave
the mean of every statistic where it was, however slowly they mix.
"""

from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import unconstrain_fn
from one_chain import cached_jit, checked, deferring
from scipy import stats
from test_exactness import scaled

import numpyro_levy as nl
from numpyro_levy.inference.execution import execute
from numpyro_levy.inference.mass import Mass
from numpyro_levy.inference.measures import compacted
from numpyro_levy.inference.state import unpack
from numpyro_levy.inputs.observations import bind
from numpyro_levy.mcmc import collapsed, hmc, refit, smooth, surrogate, sweep
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.spares import Spares
from numpyro_levy.measures.table import Table

pytestmark = pytest.mark.gpu

REPLICATES, BATCH, SWEEPS, LIMIT = 1000, 125, 3, 4.5
X = np.linspace(0, 1, 24)
POSITIVE = ("mass", "size", "length", "roughness", "scale", "outliers", "correlation")


def regression(y=None):
    level = numpyro.sample("level", dist.Normal())
    f = nl.lark(
        "f", X, domain=(0, 1), amplitude=1.0, widths=(0.02, 0.5), max_atoms=128, smooth=False
    )
    numpyro.sample("y", dist.Normal(level + f, 0.15), obs=y)


def smooth_and_noise(y=None):
    level = numpyro.sample("level", dist.Normal())
    f = nl.lark("f", X, domain=(0, 1), amplitude=1.0, widths=(0.02, 0.5), max_atoms=64)
    numpyro.sample("y", nl.noise("noise", level + f, X, domain=(0, 1), scale=0.1), obs=y)


def long_data(y=None):
    """Boxes walk by one edge, and bumps in the residuals guide the births."""
    level, kernel = numpyro.sample("level", dist.Normal()), nl.kernels.Box()
    options = {"widths": (0.02, 0.5), "max_atoms": 64, "smooth": True}
    f = nl.lark("f", X, domain=(0, 1), amplitude=1.0, kernel=kernel, **options)
    numpyro.sample("y", dist.Normal(level + f, 0.3), obs=y)


# Nodes admit atoms that they cannot resolve, so that the check has errors to correct.
SETTINGS = {long_data: Settings(long_data=8, nodes=(15, 15), coarsest_cell=40.0)}


def many_inputs(y=None):
    x = np.random.default_rng(0).uniform(size=(24, 3))
    f = nl.lark("f", x, domain=[(0, 1)] * 3, amplitude=1.0, interactions=2, max_atoms=128)
    numpyro.sample("y", dist.Normal(f, 0.3), obs=y)


def survival(y=None):
    hazard = nl.hazard("f", domain=(0, 1))
    if y is None:
        numpyro.sample("y", nl.Survival(hazard, status=np.ones(30)))
    else:
        numpyro.sample("y", nl.Survival(hazard, status=y < 1), obs=jnp.minimum(y, 1))


def binned_events(y=None):
    rate = nl.intensity("f", domain=(0, 1), count=60, max_atoms=160)
    numpyro.sample("y", dist.Poisson(rate.integral(X[:-1], X[1:])), obs=y)


def statistics(run):
    table, space = Table.of(run.latent["f_atoms"]), run.measure("f_atoms").mark_space
    width, centre = (table.marks[:, space.slices[name].start] for name in ("width", "centre"))
    per_atom = [jnp.ones_like(width), table.log_size, jnp.log(width), centre, centre**2]
    sums = [jnp.where(table.live, values, 0).sum() for values in per_atom]
    positive = [name for name in run.latent if name.endswith(POSITIVE)]
    sums += [jnp.log(run.latent[name]) for name in positive]
    if (terms := run.latent.get("f_smooth_terms")) is not None:
        sums += [jnp.sum(terms[:24] ** 2), jnp.sum(terms[24:60] ** 2), jnp.sum(terms**2)]
    return jnp.stack([*sums, run.log_terms("y").sum()])


class Factors(NamedTuple):
    """The first multiplies the number of exchanges, and each other one term of a ratio."""

    exchange: float = 1.0
    kinetic: float = 1.0
    jacobian: float = 1.0
    mass: float = 1.0
    volume: float = 1.0
    energy: float = 1.0
    switch: float = 1.0
    check: float = 1.0


def change_over_sweeps(model, key, factors):
    def draw(key):
        sites = handlers.trace(handlers.seed(model, key)).get_trace()
        return {name: site["value"] for name, site in sites.items() if site["type"] == "sample"}

    key, draw_key = jax.random.split(key)
    draws = checked(*jax.lax.map(deferring(draw), jax.random.split(draw_key)))
    truth, other = (jax.tree.map(lambda pair, i=i: pair[i], draws) for i in (0, 1))
    bound, atoms = bind(model, (truth.pop("y"),), {}), truth.pop("f_atoms")
    z = unconstrain_fn(handlers.condition(bound, {"f_atoms": atoms}), (), {}, truth)
    sampler = nl.RJMCMC(model, step_size=0.1, max_tree_depth=3)
    sampler.settings = SETTINGS.get(model, sampler.settings)
    state = sampler.start(bound, 0, key, z | {"f_atoms": atoms})[0]

    # What a warm-up would leave must not depend on the start.
    tuning, rows = state.tuning["f_atoms"], compacted(other["f_atoms"])
    tuning = tuning._replace(
        tables=jnp.broadcast_to(rows, tuning.tables.shape),
        linked={n: jnp.broadcast_to(other[n], its.shape) for n, its in tuning.linked.items()},
        library=tuning.library.at[0, : len(rows)].set(rows),
    )

    def advance(state, _):
        shifted, odds, count_odds = refit.shifted, Spares.log_factor, Mass.log_count_odds

        def if_possible(factor, term):
            return jnp.where(term > -jnp.inf, factor * term, -jnp.inf)

        def times(factor, module, name):
            term = getattr(module, name)
            return mock.patch.object(module, name, lambda *args: factor * term(*args))

        def count_odds_with_factor(mass, count):
            """On its rate alone: without the whole term, the sweep is an exact Gibbs sampler."""
            return count_odds(mass._replace(rate=mass.rate**factors.mass), count)

        def shifted_with_factor(*args):
            *moved, log_jacobian = shifted(*args)
            return *moved, if_possible(factors.jacobian, log_jacobian)

        with (
            times(factors.kinetic, hmc, "kinetic_energy"),
            mock.patch.object(Mass, "log_count_odds", count_odds_with_factor),
            times(factors.volume, collapsed, "log_volume"),
            times(factors.check, surrogate, "log_check_ratio"),
            times(factors.energy, smooth, "energy_lost"),
            mock.patch.object(
                Spares, "log_factor", lambda *args: if_possible(factors.switch, odds(*args))
            ),
            mock.patch.object(refit, "shifted", shifted_with_factor),
            mock.patch.object(
                sweep, "MOVES", (scaled(sweep.EXCHANGE, factors.exchange), sweep.HMC)
            ),
        ):
            moved = sampler.transition(bound, state)[0]
        return moved, statistics(execute(bound, free=unpack(state.z)))

    end, path = jax.lax.scan(advance, state._replace(tuning={"f_atoms": tuning}), length=SWEEPS + 1)
    return path[-1] - path[0], end.moves["f_atoms"].counts


@pytest.mark.parametrize(
    "model", [regression, smooth_and_noise, long_data, many_inputs, survival, binned_events]
)
def test_sweeps_keep_the_posterior(model, key):
    @cached_jit
    def replicate(keys, factors):
        one = deferring(lambda key: change_over_sweeps(model, key, factors))
        return checked(*jax.lax.map(one, keys))

    def verdicts(**factors):
        """The worst error and the accepted moves so far, after each batch of replicates."""
        batches = []
        for keys in jax.random.split(key, REPLICATES).reshape(-1, BATCH):
            batches.append(replicate(keys, Factors(**factors)))
            changes, counts = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
            assert np.isfinite(changes).all()
            errors = np.abs(changes.mean(0)) / np.maximum(stats.sem(changes), 1e-6)
            yield errors.max(), {kind: its[:, 1].sum() for kind, its in counts.items()}

    def is_caught(**factors):
        return any(error > LIMIT for error, _ in verdicts(**factors))

    *_, (error, accepted) = verdicts()
    assert error < LIMIT
    assert (
        min(accepted[kind] for kind in ("birth", "death", "walk", "redraw", "HMC")) > REPLICATES / 2
    )

    if model is regression:  # exchanges would hide a term dropped from HMC
        assert not is_caught(exchange=0.0) and is_caught(exchange=0.0, kinetic=0.0)
        assert is_caught(jacobian=0.0) and is_caught(mass=0.0)
    if model is long_data:
        assert accepted["smooth walk"] > REPLICATES and is_caught(exchange=0.0, check=0.0)
    if model is smooth_and_noise:
        assert not is_caught(exchange=0.0) and is_caught(exchange=0.0, switch=0.0)
        assert is_caught(exchange=0.0, volume=0.0)
        assert is_caught(exchange=0.0, energy=0.0)
