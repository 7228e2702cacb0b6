"""Each family of moves, and the default mixture, against answers found without the sampler."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import small_lark as small
from scipy import stats

from numpyro_levy.moves import glide, plain, refit, visit, walk
from numpyro_levy.moves.sweep import KINDS

pytestmark = pytest.mark.gpu

# About 400 comparisons, with errors from 24 chains: one in 200 suites would fail by chance.
LIMIT = stats.t.isf(0.005 / 400 / 2, 23)

RECIPES = {
    "default": {"refit_moves": 48, "leapfrog_steps": 8},
    "plain": {"refit_moves": 0, "leapfrog_steps": 0, "plain_moves": 128},
    "refit": {"refit_moves": 96, "leapfrog_steps": 0, "plain_moves": 0},
    "glide": {"refit_moves": 0, "leapfrog_steps": 8, "plain_moves": 8, "effort": 5},
    "small blocks in windows": {
        "refit_moves": 32, "leapfrog_steps": 4, "plain_moves": 0, "effort": 2,
        "block_slots": 4, "window_points": 12,
    },
}  # fmt: skip
MOVES_USED = {
    "default": KINDS,
    "plain": plain.KINDS,
    "refit": refit.KINDS,
    "glide": ("glide",),
    "small blocks in windows": (*refit.KINDS, "glide"),
}
EACH_RECIPE = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in RECIPES]


@cache
def compiled(rjmcmc, recipe):
    return jax.jit(partial(small.short_chain, rjmcmc(small.model, **RECIPES[recipe])))


def assert_small(errors):
    assert max(map(abs, errors.values())) < LIMIT, {k: round(v, 1) for k, v in errors.items()}


@pytest.mark.parametrize("recipe", EACH_RECIPE)
def test_without_a_likelihood_the_prior_is_sampled(rjmcmc, recipe, key):
    errors, _ = small.errors_in_standard_units(compiled(rjmcmc, recipe), key, None)
    assert_small(errors)


@pytest.mark.parametrize("likelihood", small.LIKELIHOODS)
@pytest.mark.parametrize("recipe", EACH_RECIPE)
def test_posterior_matches_importance_sampling(rjmcmc, recipe, likelihood, key):
    errors, accepted = small.errors_in_standard_units(compiled(rjmcmc, recipe), key, likelihood)
    assert_small(errors)
    assert all(accepted[KINDS.index(kind)] > 50 for kind in MOVES_USED[recipe]), accepted


@pytest.mark.parametrize("recipe", EACH_RECIPE)
def test_ranks_are_calibrated(rjmcmc, recipe, key, rng):
    replicates, names = 64, ("count", "mass", "f0", "f1", "f2")
    columns = [small.STATISTICS.index(name) for name in names]
    ranks = []
    for f, truth, chain_key in zip(
        *small.draw_prior(rng, replicates), jax.random.split(key, replicates), strict=True
    ):
        y = small.simulate(rng, f)
        draws, _ = jax.device_get(
            compiled(rjmcmc, recipe)(chain_key, y, small.switches_for("normal"))
        )
        values = small.statistics_of_draws(draws)[20::21, columns]
        ties = rng.integers((values == truth[columns]).sum(0) + 1)
        ranks.append((values < truth[columns]).sum(0) + ties)
    for name, rank in zip(names, np.transpose(ranks), strict=True):
        assert stats.chisquare(np.bincount(rank // 2, minlength=5)).pvalue > 0.005 / 25, name


def test_fixed_size_measure_matches_importance_sampling(rjmcmc, key):
    sampler = rjmcmc(small.model, **RECIPES["default"])
    chain = jax.jit(partial(small.short_chain, sampler, num_atoms=6))
    for likelihood in (None, "normal", "student"):
        errors, accepted = small.errors_in_standard_units(chain, key, likelihood, num_atoms=6)
        assert_small(errors)
    assert all(accepted[KINDS.index(kind)] > 50 for kind in ("walk", "redraw", "glide"))


def zero(term):
    return jnp.zeros_like(term)


FAULTS = {
    "no count factor in a plain birth": (plain, "log_birth_ratio", zero),
    "no count factor in a birth": (
        refit,
        "log_count_ratio",
        lambda r: jnp.where(r > -jnp.inf, 0, r),
    ),
    "no density of aimed births": (refit, "propose_fresh", lambda out: (out[0], zero(out[1]))),
    "no Jacobian of a log-scale step": (walk, "take_step", lambda out: (out[0], zero(out[1]))),
    "no chance of the block": (visit, "log_count_weights", lambda w: jnp.where(w > -jnp.inf, 0, w)),
    "no second stage": (refit, "log_confirmation", zero),
    "no kinetic energy": (glide, "kinetic_energy", zero),
}


def test_a_dropped_term_is_caught(rjmcmc, monkeypatch, key):
    sampler = rjmcmc(small.model, refit_moves=48, leapfrog_steps=8, effort=2, block_slots=6)

    @jax.jit
    def chain(active, *arguments):
        def faulty(index, original, fault, *args):
            right = original(*args)
            return jax.tree.map(partial(jnp.where, active == index), fault(right), right)

        for index, (module, name, fault) in enumerate(FAULTS.values()):
            monkeypatch.setattr(module, name, partial(faulty, index, getattr(module, name), fault))
        return small.short_chain(sampler, *arguments)

    def worst(index):
        errors, _ = small.errors_in_standard_units(partial(chain, index), key, "student")
        return max(map(abs, errors.values()))

    assert worst(-1) < LIMIT
    caught = {name: worst(index) for index, name in enumerate(FAULTS)}
    assert min(caught.values()) > LIMIT, caught
