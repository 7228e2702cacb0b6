"""Closed forms against arbitrary-precision values, quadrature and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from measure_cases import Lomax
from measure_checks import (
    UNIT,
    assert_law,
    assert_mean,
    assert_variance,
    draws,
    key_for,
    quick_jit,
    reference,
)
from scipy import integrate, special, stats

import numpyro_levy as nl
from numpyro_levy import laws, theory


def rows(name):
    table = reference(name)
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def cut(law, cutoff):
    return nl.LevyMeasure(law, marks=UNIT, cutoff=cutoff, max_atoms=1)


def test_error_of_a_cutoff():
    cases = [(laws.Gamma(r["mass"], r["rate"]), r["cutoff"], r) for r in rows("gamma")]
    cases += [
        (laws.GeneralizedGamma(r["mass"], r["discount"], r["rate"]), r["x"], r)
        for r in rows("generalized_gamma_tail")
    ]
    cases += [(laws.Beta(r["mass"], r["concentration"]), r["x"], r) for r in rows("beta_tail")]
    cases += [
        (
            laws.Stable(r["alpha"], r["beta"], r["gamma"]),
            r["cutoff"],
            r | {"lost_mean": r["drift"] * (r["alpha"] < 1)},
        )
        for r in rows("stable_drift")
    ]
    for law, cutoff, row in cases:
        error = theory.truncation_error(cut(law, cutoff))
        np.testing.assert_allclose(error[:2], [row["lost_mean"], row["lost_variance"]], rtol=1e-9)


def test_error_of_the_largest_gamma_jumps_and_of_sticks():
    for row in rows("ilm_remainder"):
        error = theory.truncation_error(
            nl.GammaMeasure(row["mass"], marks=UNIT, num_atoms=row["K"])
        )
        np.testing.assert_allclose(error[:2], [row["mean"], row["variance"]], rtol=1e-6)
    for row in rows("stick_remainder"):
        measure = nl.DirichletProcess(row["concentration"], marks=UNIT, num_atoms=row["K"])
        error = theory.truncation_error(measure)
        np.testing.assert_allclose(error[:2], [row["mean"], row["variance"]], rtol=1e-6)


class Opaque(laws.JumpLaw):
    """A named law in disguise, so that it takes the route for users' laws."""

    def __init__(self, law):
        self.law = law

    def log_density(self, log_size):
        return self.law.log_density(log_size)

    def log_tail(self, log_size):
        return self.law.log_tail(log_size)


def test_quadrature_for_a_users_law_matches_the_closed_forms():
    named, t = laws.GeneralizedGamma(2.0, 0.9, 0.5), [-3.0, 0.0, 0.4]
    for ask in (
        theory.mean,
        theory.variance,
        lambda law: theory.characteristic_function(law, t),
        lambda law: theory.truncation_error(cut(law, 0.01))[:2],
        lambda law: theory.truncation_error(nl.LevyMeasure(law, marks=UNIT, num_atoms=5))[:2],
    ):
        np.testing.assert_allclose(ask(Opaque(named)), ask(named), rtol=1e-4)


def test_moments_that_do_not_exist():
    assert theory.mean(laws.Stable(0.5, 1, 1)) == np.inf == theory.variance(laws.Stable(1.5, 0, 1))
    assert np.isnan(theory.mean(laws.Stable(1.0, 0, 1)))
    assert theory.mean(nl.StableMeasure(1.5, 1, 1, marks=UNIT, drift=2, cutoff=1)) == 2
    assert theory.mean(Opaque(laws.Stable(0.5, 1, 1))) == np.inf
    assert theory.mean(Lomax(1.0, 2.0)) == pytest.approx(2 * np.pi / np.sin(np.pi / 3), rel=1e-6)


def test_moments_of_categorical_jumps():
    law = laws.CompoundPoisson(3.0, dist.Categorical(np.array([0.2, 0.3, 0.5])))
    np.testing.assert_allclose([theory.mean(law), theory.variance(law)], [3.9, 6.9], rtol=1e-4)


def bump(x, s):
    return jnp.exp(-(((x - s) / 0.3) ** 2)) - 0.25


SIMULATED = {
    "signed gamma": lambda: nl.GammaMeasure(3.0, 2.0, marks=UNIT, signed=True, num_atoms=40),
    "generalized gamma": lambda: nl.GeneralizedGammaMeasure(1.0, 0.2, marks=UNIT, num_atoms=60),
    "beta": lambda: nl.BetaProcess(3.0, 0.5, marks=dist.Beta(0.5, 2.0), num_atoms=30),
    "compound": lambda: nl.CompoundPoisson(3.0, dist.Laplace(1.0, 1.0), marks=UNIT, max_atoms=24),
    "stable": lambda: nl.StableMeasure(1.0, 0.8, 0.5, marks=UNIT, drift=0.3, num_atoms=200),
}


@pytest.mark.parametrize("name", SIMULATED)
def test_characteristic_function_and_moments_of_a_field(name):
    measure, x, t = SIMULATED[name](), [0.2, 0.6], np.array([0.5, 2.0])

    def average(x, marks):
        erf = jax.scipy.special.erf
        return 0.15 * np.sqrt(np.pi) * (erf((1 - x) / 0.3) + erf(x / 0.3)) - 0.25

    def read(G):
        return jnp.column_stack([G.convolve(bump, x, average=average), G.total()])

    values = draws(measure, 6000, read, name)
    of_field = theory.characteristic_function(measure, t, bump, x)
    expected = np.column_stack([of_field, theory.characteristic_function(measure, t)])
    assert_mean(np.cos(t[:, None] * values[:, None]), expected.real)
    assert_mean(np.sin(t[:, None] * values[:, None]), expected.imag)
    if name != "stable":
        assert_mean(values, [*theory.mean(measure, bump, x), theory.mean(measure)])
        assert_variance(values, [*theory.variance(measure, bump, x), theory.variance(measure)])
        centred = values[:, :2] - values[:, :2].mean(0)
        assert_mean(centred[:, None] * centred[..., None], theory.covariance(measure, bump, x))


def test_averages_over_mixed_marks_match_quadrature():
    marks = {
        "place": dist.Normal(0.0, 2.0),
        "count": dist.Poisson(3.0),
        "decay": dist.Gamma(2.0, 1.0),
    }
    measure = nl.GammaMeasure(1.0, marks=marks, cutoff=0.1)

    def kernel(x, mark):
        return (mark["place"] < x) * mark["count"] * jnp.exp(-mark["decay"])

    decay = integrate.quad(lambda d: stats.gamma(2).pdf(d) * np.exp(-d), 0, np.inf)[0]
    expected = stats.norm(0, 2).cdf([-1, 2]) * 3 * decay
    np.testing.assert_allclose(theory.mean(measure, kernel, [-1, 2]), expected, rtol=1e-3)


def test_moments_of_a_dirichlet_posterior_are_those_of_a_beta():
    posterior = nl.DirichletProcess(2.0, marks=UNIT).posterior([0.1, 0.9, 0.1])
    ordered = nl.DirichletProcess(2.0, marks=UNIT).ordered()
    for measure, exact in ((posterior, stats.beta(3, 2)), (ordered, stats.beta(1, 1))):
        ask = (measure, lambda x, s: s < x, [0.5])
        np.testing.assert_allclose(
            [theory.mean(*ask)[0], theory.variance(*ask)[0]], exact.stats(), 1e-4
        )


TRUNCATED = {
    "gamma": lambda **kw: nl.GammaMeasure(4.0, 2.0, marks=UNIT, signed=True, **kw),
    "stable": lambda **kw: nl.StableMeasure(0.3, 1, 5.0, marks=UNIT, **kw),
    "compensated": lambda **kw: nl.StableMeasure(1.2, 0.8, 1.0, marks=UNIT, **kw),
    "symmetric": lambda **kw: nl.StableMeasure(1.2, 0, 1.0, marks=UNIT, **kw),
    "beta": lambda **kw: nl.BetaProcess(2.0, 1.5, marks=UNIT, **kw),
    "ties": lambda **kw: nl.CompoundPoisson(24.0, dist.Binomial(3, 0.5), marks=UNIT, **kw),
}


@pytest.mark.parametrize("name", TRUNCATED)
def test_stated_errors_and_bounds_match_simulated_errors(name):
    """A short series is the start of a long one, so their difference is the short one's error."""
    short = TRUNCATED[name](num_atoms=16)
    # Compensation makes what lies beyond the long series uncorrelated with the rest.
    options = {"compensate": True} if name == "symmetric" else {}
    long = TRUNCATED[name](num_atoms=50 if name == "ties" else 200, **options)

    def fields(G):
        options = {"average": lambda x, marks: x + 0.5}
        return jnp.column_stack([G.total(), G.convolve(lambda x, s: x + s, [0.0], **options)])

    @quick_jit
    def simulate(key):
        value = long.sample(key, (1000 if name == "ties" else 5000,))
        if long.is_table:
            rows = np.arange(200).reshape(len(long.series), -1)[:, : short.series[0][1]].ravel()
            start = value[:, rows]
        else:
            start = jnp.concatenate([value[:, :16], value[:, 50:66]], -1)
        return fields(long.atoms(value)) - fields(short.atoms(start))

    with jax.enable_x64():
        errors = np.asarray(simulate(key_for(name)))
    for column, kernel in enumerate([(), (lambda x, s: x + s, [0.0])]):
        stated, beyond = (theory.truncation_error(each, *kernel) for each in (short, long))
        assert_mean(errors[:, column], np.squeeze(stated.mean - beyond.mean))
        assert_variance(errors[:, column], np.squeeze(stated.variance - beyond.variance))
        tolerance = np.squeeze(np.abs(stated.mean) + 3 * np.sqrt(stated.variance))
        assert (
            np.mean(np.abs(errors[:, column]) > tolerance) <= stated.probability(tolerance) < 0.12
        )


def test_error_of_the_ordered_dirichlet_process_and_bound_of_a_cutoff():
    measure = nl.GammaMeasure(5.0, 2.0, marks=UNIT, num_atoms=100)
    weights = draws(measure, 10_000, lambda G: G.weights)
    stated = theory.truncation_error(nl.DirichletProcess(5.0, marks=UNIT, num_atoms=8).ordered())
    assert_mean(weights[:, 8:].sum(1) / weights.sum(1), stated.mean)
    assert_variance(weights[:, 8:].sum(1) / weights.sum(1), stated.variance)
    cutoff = theory.cutoff_for(measure, 0.1, probability=0.1)
    lost = np.where(weights < cutoff, weights, 0).sum(1)
    assert np.mean(lost > 0.1) < 0.1 < np.mean(lost > 0.05)


@pytest.mark.parametrize("law", [laws.Gamma(10.0), laws.Stable(1.2, 0.5, 1.0), laws.Beta(2.0, 3.0)])
def test_chosen_truncations_are_the_coarsest_that_meet_the_bound(law):
    def bound(**options):
        return theory.truncation_error(nl.LevyMeasure(law, marks=UNIT, **options)).probability(0.1)

    cutoff, size = theory.cutoff_for(law, 0.1), theory.num_atoms_for(law, 0.1)
    assert bound(cutoff=cutoff, max_atoms=1) <= 0.05 < bound(cutoff=cutoff * 1.001, max_atoms=1)
    assert bound(num_atoms=size) <= 0.05 < bound(num_atoms=size - len(law.signs))


def test_sizes_can_be_chosen_inside_a_traced_model():
    def draw(key):
        size = theory.num_atoms_for(laws.Gamma(10.0), 0.01)
        return nl.GammaMeasure(10.0, marks=UNIT, num_atoms=size).sample(key)

    assert jax.eval_shape(draw, key_for(0)).shape[0] == theory.num_atoms_for(laws.Gamma(10.0), 0.01)


def test_law_of_the_largest_jump():
    table = reference("largest_jump")
    largest = theory.LargestJump(laws.Gamma(table["t"]))
    cdf, log_prob = quick_jit(lambda x: (largest.cdf(x), largest.log_prob(x)))(table["x"])
    np.testing.assert_allclose(cdf, table["cdf"], rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(log_prob, table["log_pdf"], rtol=1e-5, atol=1e-5)
    sizes = quick_jit(largest.sample, static_argnums=1)(key_for("largest"), (2000,))[:, -1]
    assert_law(sizes, lambda x: np.exp(-table["t"][-1] * special.exp1(x)))
    finite = theory.LargestJump(laws.CompoundPoisson(1.0, dist.Exponential(1.0)))
    quantiles = quick_jit(finite.icdf)(np.array([0.3, 0.9]))
    np.testing.assert_allclose(quantiles, [0, -np.log(-np.log(0.9))], rtol=1e-4)


def test_ties_and_clusters():
    for row in rows("ties"):
        ask = row["concentration"], row["n"]
        assert theory.tie_probability(*ask) == pytest.approx(row["tie_probability"], rel=1e-10)
        assert theory.expected_clusters(*ask) == pytest.approx(row["expected_clusters"], rel=1e-10)
    table = reference("cluster_count")
    ask = table["concentration"], 5, table["discount"]
    np.testing.assert_allclose(theory.cluster_count_pmf(*ask)[:, 1:], table["pmf"], rtol=1e-12)
    np.testing.assert_allclose(theory.expected_clusters(*ask), table["mean"], rtol=1e-12)
    np.testing.assert_allclose(theory.tie_probability(*ask), 1 - table["pmf"][:, -1], rtol=1e-12)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: theory.mean(laws.Gamma([1.0, 2.0])), "batch shape"),
        (lambda: theory.mean(laws.Gamma(-1.0)), "`mass`"),
        (lambda: jax.eval_shape(lambda mass: theory.mean(laws.Gamma(mass)), 1.0), "traced"),
        (lambda: theory.mean(cut(laws.Gamma(1.0), 1), bump), "both `kernel` and `x`"),
        (
            lambda: theory.characteristic_function(nl.DirichletProcess(1, marks=UNIT), 1),
            "normalised",
        ),
        (lambda: theory.cutoff_for(laws.Gamma(1.0), 0), "`tolerance`"),
        (lambda: theory.num_atoms_for(laws.Stable(1.9, 0, 1), 1e-3), "do not meet `tolerance`"),
        (lambda: theory.tie_probability(0, 3), "`concentration`"),
    ],
)
def test_mistakes_are_named(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()
