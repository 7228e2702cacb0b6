"""Each family of moves, and the default mixture, against answers found without the sampler."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import small_lark as small
from scipy import stats

import numpyro_levy as nl
from numpyro_levy.mcmc import candidates, exchange, seats, surrogate, sweep, walk, window
from numpyro_levy.mcmc.settings import Settings

pytestmark = pytest.mark.gpu

# About 400 comparisons, with errors from 32 chains: one in 200 suites would fail by chance.
LIMIT = stats.t.isf(0.005 / 400 / 2, 31)

# The default moves. Each layout is compiled once, with traced switches.
LAYOUTS = {
    "whole": {"effort": 0.5},
    # Nodes admit atoms that they cannot resolve, so that the check has errors to correct.
    "surrogate": {"long_data": 8, "nodes": (6, 6), "coarsest_cell": 40.0, "seats": 5},
}
# The warm-up is not exact, and on so few nodes its error in the count lasts about 200 draws.
BURN_IN = {"whole": 0, "surrogate": 400}


class Mixture(NamedTuple):
    layout: str = "whole"
    exchange: float = 1.0
    hmc: float = 1.0
    """These two multiply the numbers of moves."""
    plain_share: float = Settings.plain_shares[0]
    rates: tuple = Settings.exchange_rates


# Walks hide behind a quick turnover of atoms, and so does HMC.
SLOW_TURNOVER = (0.08, 0.9, 0.02)
MIXTURES = {
    "default": Mixture(),
    "exchanges": Mixture(hmc=0.0),
    "plain walks": Mixture(hmc=0.0, plain_share=1.0, rates=SLOW_TURNOVER),
    "hmc": Mixture(exchange=0.3, plain_share=1.0, rates=(1.0, 0.0, 0.0)),
    "small blocks in a surrogate": Mixture("surrogate"),
}


def zero(term):
    return jnp.zeros_like(term)


def zero_if_possible(term):
    return jnp.where(term > -jnp.inf, 0, term)


FAULTS = {
    "no count in a birth": ("exchanges", seats, "log_birth_odds", zero_if_possible),
    "no density of informed births": ("exchanges", candidates.Births, "log_over_prior", zero),
    "no Jacobian of a log-scale step": ("plain walks", walk, "log_step_jacobian", zero),
    "no chance of the block": (
        "small blocks in a surrogate",
        window,
        "log_count_odds",
        zero_if_possible,
    ),
    "no check of the surrogate": (
        "small blocks in a surrogate",
        surrogate,
        "log_check_ratio",
        zero,
    ),
}


def faulty(on, function, fault):
    def either(*args):
        right = function(*args)
        return jax.tree.map(partial(jnp.where, on), fault(right), right)

    return either


def scaled(move, factor):
    def step(key, block, target):
        return move.step(key, block, target._replace(work=factor * target.work))

    return move._replace(step=step)


@cache
def compiled(layout):
    sampler = nl.RJMCMC(small.model, target_accept_prob=0.7)
    sampler.settings = Settings(**LAYOUTS[layout])

    @contextmanager
    def switched(mixture, faults):
        traced = {"plain_shares": (mixture.plain_share,) * 2, "exchange_rates": mixture.rates}
        mock.patch.object(sampler, "settings", replace(sampler.settings, **traced)).start()
        moves = scaled(sweep.EXCHANGE, mixture.exchange), scaled(sweep.HMC, mixture.hmc)
        mock.patch.object(sweep, "MOVES", moves).start()
        for on, (_, owner, name, fault) in zip(faults, FAULTS.values(), strict=True):
            mock.patch.object(owner, name, faulty(on, getattr(owner, name), fault)).start()
        try:
            yield
        finally:
            mock.patch.stopall()

    return small.short_chain(sampler, BURN_IN[layout], within=switched)


def chain_of(name, fault=None):
    mixture, faults = MIXTURES[name], np.array([each == fault for each in FAULTS])
    return partial(compiled(mixture.layout), switches=(mixture._replace(layout=None), faults))


def grouped(name, mixture):
    return pytest.param(name, marks=pytest.mark.xdist_group(MIXTURES[mixture][0]))


EACH_MIXTURE = [grouped(name, name) for name in MIXTURES]


def assert_small(errors):
    assert all(abs(error) < LIMIT for error in errors.values()), f"Differences: {errors}"


@pytest.mark.parametrize("errors", [(0.0, np.nan), (np.nan, 0.0), (0.0, -LIMIT)])
def test_the_check_itself_can_fail(errors):
    with pytest.raises(AssertionError):
        assert_small(dict(enumerate(errors)))


@pytest.mark.parametrize("mixture", EACH_MIXTURE)
def test_without_a_likelihood_the_prior_is_sampled(mixture, key):
    assert_small(small.errors_in_standard_units(chain_of(mixture), key, None)[0])


@pytest.mark.parametrize("likelihood", small.LIKELIHOODS)
@pytest.mark.parametrize("mixture", EACH_MIXTURE)
def test_posterior_matches_importance_sampling(mixture, likelihood, key):
    errors, accepted = small.errors_in_standard_units(chain_of(mixture), key, likelihood)
    assert_small(errors)
    its = MIXTURES[mixture]
    rates = its.rates[0], *its.rates  # births and deaths share one
    used = [kind for kind, rate in zip(exchange.KINDS, rates, strict=True) if rate]
    used += ["HMC"] * (its.hmc > 0) + ["surrogate"] * (its.layout == "surrogate")
    assert {kind for kind, count in accepted.items() if count > 50} == set(used), accepted


@pytest.mark.parametrize("mixture", EACH_MIXTURE)
def test_ranks_are_calibrated(mixture, key, rng):
    replicates, names = 64, ("count", "mass", "f0", "f1", "f2")
    columns = [small.STATISTICS.index(name) for name in names]
    chain, normal, ranks = chain_of(mixture), small.switches_for("normal"), []
    fields, truths = small.draw_prior(rng, replicates)
    ys = [small.simulate(rng, f) for f in fields]
    runs = small.run_chains(chain, jax.random.split(key, replicates), ys, normal)
    for truth, (draws, _) in zip(truths, runs, strict=True):
        values = small.statistics_of_draws(draws)[20::21, columns]
        ties = rng.integers((values == truth[columns]).sum(0) + 1)
        ranks.append((values < truth[columns]).sum(0) + ties)
    for name, rank in zip(names, np.transpose(ranks), strict=True):
        assert stats.chisquare(np.bincount(rank // 2, minlength=5)).pvalue > 0.005 / 25, name


@pytest.mark.parametrize("fault", [grouped(name, spec[0]) for name, spec in FAULTS.items()])
def test_a_dropped_term_is_caught(fault, key):
    chain = chain_of(FAULTS[fault][0], fault)
    checks = (
        small.errors_in_standard_units(chain, key, data)[0] for data in ("normal", None, "student")
    )
    # Some faults are so gross that the atoms multiply until the table is full.
    with pytest.raises(Exception, match="Differences|reached `max_atoms`"):
        for errors in checks:
            assert np.isfinite(list(errors.values())).all()
            assert_small(errors)


@pytest.mark.xdist_group("surrogate")
def test_fixed_size_measure_matches_importance_sampling(rjmcmc, key):
    chain = small.short_chain(rjmcmc(partial(small.model, num_atoms=6), effort=0.5))
    for likelihood in (None, "normal", "student"):
        errors, accepted = small.errors_in_standard_units(chain, key, likelihood, num_atoms=6)
        assert_small(errors)
    assert all(accepted[kind] > 50 for kind in ("walk", "redraw", "HMC"))
