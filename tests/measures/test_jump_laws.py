"""Tails and their inverses against arbitrary-precision values, SciPy and each other."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from measure_cases import Lomax
from measure_checks import assert_logs_close, quick_jit, reference
from scipy import special, stats

from numpyro_levy import laws
from numpyro_levy.laws.exponential_integral import inverse_exp1, log_exp1


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def tolerance(request):
    with jax.enable_x64(request.param):
        yield 1e-11 if request.param else 1e-5


def test_exponential_integral(tolerance):
    table = reference("log_e1")
    assert_logs_close(log_exp1(table["log_x"]), table["log_e1"], tolerance)
    grid = np.linspace(-40, 6.3, 20_000)
    expected = np.log(special.exp1(np.exp(grid)))
    assert_logs_close(log_exp1(grid), expected, tolerance)
    assert_logs_close(inverse_exp1(expected), grid, tolerance)


def test_inverse_exponential_integral_and_its_slope(tolerance):
    table = reference("inverse_e1")
    log_y = jnp.asarray(np.log(table["y"]))
    value, slope = jax.jvp(inverse_exp1, (log_y,), (jnp.ones_like(log_y),))
    assert_logs_close(value, table["log_x"], tolerance)
    np.testing.assert_allclose(slope, table["dlog_x_dy"] * table["y"], rtol=10 * tolerance)


def test_inverse_exponential_integral_beyond_the_smallest_float(tolerance):
    log_x = np.linspace(6.3, 30, 1000)
    assert_logs_close(inverse_exp1(log_exp1(log_x)), log_x, 10 * tolerance)


def test_generalized_gamma(tolerance):
    table = reference("generalized_gamma_tail")
    law = laws.GeneralizedGamma(table["mass"], table["discount"], table["rate"])
    assert_logs_close(law.log_tail(np.log(table["x"])), table["log_tail"], 3 * tolerance)
    table = reference("generalized_gamma_inverse")
    law = laws.GeneralizedGamma(table["mass"], table["discount"], table["rate"])
    assert_logs_close(law.inverse_tail(np.log(table["y"])), table["log_x"], 3 * tolerance)


def test_beta(tolerance):
    table = reference("beta_tail")
    law = laws.Beta(table["mass"], table["concentration"])
    assert_logs_close(quick_jit(law.log_tail)(np.log(table["x"])), table["log_tail"], tolerance)
    table = reference("beta_inverse")
    law = laws.Beta(table["mass"], table["concentration"])
    assert_logs_close(
        quick_jit(law.inverse_tail)(np.log(table["y"])), table["log_x"], 3 * tolerance
    )


def test_stable_tail_and_drift(tolerance):
    table = reference("stable_tail")
    law = laws.Stable(table["alpha"], 0.3, table["gamma"])
    assert_logs_close(law.log_tail(np.log(table["x"])), np.log(table["tail"]), tolerance)
    assert_logs_close(law.inverse_tail(np.log(table["tail"])), np.log(table["x"]), tolerance)
    table = reference("stable_drift")
    law = laws.Stable(table["alpha"], table["beta"], table["gamma"], compensate=True)
    drift = sum(law.compensation(sign, np.log(table["cutoff"])) for sign in law.signs)
    np.testing.assert_allclose(drift, table["drift"], rtol=10 * tolerance, atol=1e-4 * tolerance)


def test_a_users_tail_is_inverted(tolerance):
    y = np.geomspace(1e-8, 1e3, 50)
    expected = np.log(0.5) - (y / 2 + np.log(-np.expm1(-y / 2))) / 3
    assert_logs_close(Lomax(2.0, 0.5).inverse_tail(np.log(y)), expected, tolerance)


LAWS = {
    "gamma": lambda a, b, d: laws.Gamma(a, b),
    "generalized gamma": lambda a, b, d: laws.GeneralizedGamma(a, d, b),
    "stable": lambda a, b, d: laws.Stable(0.01 + 1.98 * d, 0.0, a),
    "beta": lambda a, b, d: laws.Beta(a, b + 0.1),
    "own": lambda a, b, d: Lomax(a, b),
}


@partial(quick_jit, static_argnums=0)
def round_trip(name, a, b, d, log_y):
    law = LAWS[name](a, b, d)
    log_size = law.inverse_tail(log_y)
    tail, slope = jax.jvp(law.log_tail, (log_size,), (jnp.ones_like(log_size),))
    return log_size, tail, slope, -jnp.exp(law.log_density(log_size) - tail)


decades = st.floats(-3, 3).map(lambda power: 10.0**power)


@pytest.mark.parametrize("name", LAWS)
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(a=decades, b=decades, d=st.floats(0, 0.999), log_y=st.floats(-10, 8))
def test_inverse_undoes_the_tail_whose_slope_is_the_density(name, a, b, d, log_y):
    with jax.enable_x64():
        log_size, tail, slope, stated = map(float, round_trip(name, a, b, d, log_y))
    assert abs(tail - log_y) <= 1e-10 * max(1, abs(slope), abs(log_size * slope))
    assert slope == pytest.approx(stated, rel=1e-8)


@pytest.mark.parametrize(
    ("jumps", "frozen"),
    [
        (dist.Normal(1.0, 2.0), stats.norm(1, 2)),
        (dist.Uniform(-3.0, -1.0), stats.uniform(-3, 2)),
        (dist.Gamma(0.5, 1.0), stats.gamma(0.5)),
        (dist.Poisson(2.0), stats.poisson(2)),
        (dist.Binomial(4, 0.4), stats.binom(4, 0.4)),
        (dist.DiscreteUniform(-3, 2), stats.randint(-3, 3)),
        (dist.Delta(2.0), stats.randint(2, 3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_compound_poisson_tail_and_density(jumps, frozen):
    law, size = laws.CompoundPoisson(3.0, jumps), np.array([0.5, 1.0, 2.0, 2.5, 3.0])
    expected = 3 * (frozen.sf(size) + frozen.cdf(-size - 1e-9))
    np.testing.assert_allclose(np.exp(quick_jit(law.log_tail)(np.log(size))), expected, atol=1e-5)
    size, signs = np.array([0.5, 1.5, 2.0]), np.array([[1.0], [-1.0]])
    expected = frozen.pdf(signs * size) * size if law.continuous else frozen.pmf(signs * size)
    density = np.exp(quick_jit(law.log_signed_density)(signs, np.log(size)))
    np.testing.assert_allclose(density, 3 * expected, atol=1e-5)


def test_a_density_on_the_wrong_scale_is_refused():
    class PerUnitSize(Lomax):
        def log_density(self, log_size):
            return super().log_density(log_size) - log_size

    with pytest.raises(ValueError, match="with respect to log"):
        PerUnitSize(1.0, 1.0).validate()
