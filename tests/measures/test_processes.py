"""Paths on a grid."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from measure_checks import (
    UNIT,
    assert_independent,
    assert_law,
    assert_mean,
    assert_variance,
    draws,
    key_for,
    quick_jit,
)
from scipy import special, stats

import numpyro_levy as nl
from numpyro_levy.processes import (
    dirichlet_cdf,
    gamma_ornstein_uhlenbeck,
    gamma_process,
    levy_path,
    moving_average,
)


def paths(draw, count=5000):
    return jax.tree.map(
        np.asarray, quick_jit(jax.vmap(draw))(jax.random.split(key_for("paths"), count))
    )


def test_two_sided_gamma_process_follows_its_time_change():
    def draw(key):
        return gamma_process(key, 2, (-1, 2), mass=2.0, rate=0.5, mean_measure=lambda t: t**3 + t)

    path = paths(draw)
    assert np.all(path.values[:, 4] == 0) and np.all(np.diff(path.values) >= 0)
    assert_law(-path.values[:, 2], stats.gamma(2 * 0.625, scale=2).cdf)
    assert_law(path.values[:, 10], stats.gamma(2 * 4.875, scale=2).cdf)
    assert_law(np.exp(path.log_increments[:, 5]), stats.gamma(2 * 0.359375, scale=2).cdf)
    assert_independent(path.log_increments[:, 4], path.log_increments[:, 5])
    assert_independent(path.log_increments[:, 3], path.log_increments[:, 4])
    np.testing.assert_allclose(np.diff(path.values), np.exp(path.log_increments), atol=2e-5)


def test_refining_and_widening_keep_what_was_drawn():
    @quick_jit
    def run(key):
        return gamma_process(key, 1, (0, 2)), gamma_process(key, 12, (-1, 2))

    coarse, fine = jax.tree.map(np.asarray, run(key_for("refine")))
    np.testing.assert_array_equal(fine.times[2**12 :: 2**11], coarse.times)
    np.testing.assert_array_equal(fine.values[2**12 :: 2**11], coarse.values)
    # For a shape a near 0, P(increment ≤ x) = x^a / Γ(1 + a), even where x itself underflows.
    assert np.isfinite(fine.log_increments).all() and np.mean(fine.log_increments < -1000) > 0.7
    assert_law(np.exp(fine.log_increments / 2**12) / special.gamma(1 + 2**-12), stats.uniform.cdf)


def test_dirichlet_distribution_function_has_beta_marginals():
    def draw(key):
        return dirichlet_cdf(key, 3, (-1, 3), concentration=5.0, marks=dist.Exponential(1.0))

    path = paths(draw)
    assert np.all(path.values[:, :3] == 0) and np.all(np.isneginf(path.log_increments[:, :2]))
    for index, time in ((3, 0.5), (8, 3.0)):
        below = stats.expon.cdf(time)
        assert_law(path.values[:, index], stats.beta(5 * below, 5 * (1 - below)).cdf)


def test_levy_path_has_the_levy_khinchine_characteristic_function():
    jumps = nl.CompoundPoisson(6.0, dist.Normal(0.5, 1.0), marks=dist.Uniform(0, 3), max_atoms=32)
    times = np.array([2.0, 0.0, 0.5])
    path = paths(lambda key: levy_path(key, times, start=1, drift=-2, volatility=0.7, jumps=jumps))
    for s in (0.3, 1.0):
        rate = -2j * s - 0.49 * s**2 / 2 + 2 * (np.exp(0.5j * s - s**2 / 2) - 1)
        expected = np.exp(1j * s + times * rate)
        assert_mean(np.cos(s * path), expected.real, 1e-6)
        assert_mean(np.sin(s * path), expected.imag, 1e-6)
    assert_independent(path[:, 2], path[:, 0] - path[:, 2])


def test_moving_average_from_time_zero_builds_up():
    measure, times = nl.GammaMeasure(10.0, marks=UNIT, num_atoms=120), np.array([0, 0.05, 0.9])

    def read(G):
        both_sides = moving_average(G, lambda lag: jnp.abs(lag) < 0.1, [0.5], causal=False)
        return moving_average(G, lambda lag: jnp.exp(-10 * lag), times), both_sides

    causal, both_sides = draws(measure, 10_000, read)
    assert_mean(causal, 1 - np.exp(-10 * times))
    assert_variance(causal, (1 - np.exp(-20 * times)) / 2)
    assert_law(both_sides[:, 0], stats.gamma(2).cdf)


def test_ornstein_uhlenbeck_is_stationary_even_at_unix_times():
    times = 1.7e9 + np.array([0, 0.1, 0.5])
    path = paths(lambda key: gamma_ornstein_uhlenbeck(key, times, mass=10, decay=10, rate=2))
    assert_mean(path, 0.5)
    assert_variance(path, 0.125)
    assert_mean((path[:, 0] - 0.5) * (path[:, 1] - 0.5), 0.125 * np.exp(-1))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda key: gamma_process(key, 2, (1, 0)), "`span` must be"),
        (lambda key: gamma_process(key, 2, (0, 1.5)), "multiples of `step`"),
        (lambda key: gamma_process(key, 100), "`levels`"),
        (lambda key: gamma_process(key, 2, mass=-1), "`mass`"),
        (lambda key: gamma_process(key, 2, mean_measure=np.cos), "non-decreasing"),
        (lambda key: levy_path(key, [-1, 1]), "`times` must be at least 0"),
        (lambda key: levy_path(key, [1], volatility=-1), "`volatility`"),
        (lambda key: levy_path(key, [2], jumps=nl.GammaMeasure(1, marks=UNIT, cutoff=1)), "ends"),
        (lambda key: gamma_ornstein_uhlenbeck(key, [0], mass=1, decay=0), "`decay`"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(key_for(0))
