"""Draws against independent answers, and the constructions of one measure against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from measure_cases import LEVY
from measure_checks import (
    UNIT,
    assert_independent,
    assert_law,
    assert_mean,
    assert_same_law,
    assert_variance,
    draws,
    key_for,
    quick_jit,
)
from scipy import special, stats

import numpyro_levy as nl

N = 10_000
GAMMA_FORMS = {
    "cutoff": lambda: nl.GammaMeasure(3.0, 2.0, marks=UNIT, cutoff=1e-9, max_atoms=128),
    "largest": lambda: nl.GammaMeasure(3.0, 2.0, marks=UNIT, num_atoms=80),
    "sticks": lambda: nl.measures.StickBreakingGamma(3.0, 2.0, marks=UNIT, num_atoms=80),
    "no discount": lambda: nl.GeneralizedGammaMeasure(3.0, 0.0, 2.0, marks=UNIT, num_atoms=80),
}


@pytest.mark.parametrize("form", GAMMA_FORMS)
def test_gamma_increments_and_largest_jump(form):
    def read(G):
        return G.total(), G.measure_of((0, 0.3)), G.measure_of((0.3, 1)), G.weights.max(-1)

    total, left, right, largest = draws(GAMMA_FORMS[form](), N, read, form)
    assert_law(total, stats.gamma(3, scale=0.5).cdf)
    assert_law(left, stats.gamma(0.9, scale=0.5).cdf)
    assert_law(right, stats.gamma(2.1, scale=0.5).cdf)
    assert_independent(left, right)
    assert_law(largest, lambda x: np.exp(-3 * special.exp1(2 * x)))


def test_count_above_a_cutoff_is_poisson():
    count = draws(nl.GammaMeasure(10, marks=UNIT, cutoff=0.1, max_atoms=64), N, lambda G: G.count)
    assert_mean(count, 18.229)
    assert_variance(count, 18.229)


@pytest.mark.parametrize("truncation", [{"cutoff": 1e-6, "max_atoms": 80}, {"num_atoms": 61}])
def test_signed_gamma_of_mass_two_is_laplace(truncation):
    measure = nl.GammaMeasure(2.0, 0.5, marks=UNIT, signed=True, **truncation)
    assert_law(draws(measure, N, lambda G: G.total()), stats.laplace(scale=2).cdf)


@pytest.mark.parametrize("truncation", [{"cutoff": 1e-4}, {"num_atoms": 256}])
def test_half_discount_is_inverse_gaussian(truncation):
    measure = nl.GeneralizedGammaMeasure(1.0, 0.5, 2.0, marks=UNIT, **truncation)
    total = draws(measure, 5000, lambda G: G.total()) + nl.theory.truncation_error(measure).mean
    assert_law(total, stats.invgauss(2**-0.5 / 2, scale=2).cdf)


def test_positive_half_stable_has_the_known_median():
    measure = nl.StableMeasure(0.5, 1, 2, marks=UNIT, num_atoms=256)
    total = draws(measure, N, lambda G: G.total())
    assert_mean(total < 8.792, 0.5)
    assert_law(total, stats.levy(scale=4).cdf)


@pytest.mark.parametrize("truncation", ["cutoff", "num_atoms"])
@pytest.mark.parametrize(
    ("alpha", "skew", "compensate"),
    [(0.3, -0.5, False), (0.8, 0.6, True), (1.0, 0.7, False), (1.4, -1, False), (1.8, 0, True)],
)
def test_stable_totals_match_scipy(alpha, skew, compensate, truncation):
    cutoff = float(np.exp(nl.laws.Stable(alpha, skew, 2.0).inverse_tail(np.log(120.0))))
    options = {"cutoff": cutoff} if truncation == "cutoff" else {"num_atoms": 200}
    with jax.enable_x64():
        measure = nl.StableMeasure(
            alpha, skew, 2.0, marks=UNIT, drift=0.7, compensate=compensate, **options
        )
        total = draws(measure, 10_000, lambda G: G.total(), (alpha, truncation))
    # Near α = 2 the dropped jumps matter; their sum is close to normal, with the stated variance.
    spread = np.sqrt(nl.theory.truncation_error(measure).variance)
    total = total + spread * np.random.default_rng(0).standard_normal(len(total))
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    exact = stats.levy_stable(alpha, skew, loc=0.7, scale=2 ** (1 / alpha))
    # At α = 1, SciPy's `ppf` omits a shift that its `cdf` makes, so it only picks the points.
    points = exact.ppf(levels)
    assert_mean(total[:, None] < points, exact.cdf(points))


def test_stable_field_is_stable_with_the_kernels_parameters():
    alpha, measure = 1.3, nl.StableMeasure(1.3, 1, 1.0, marks=UNIT, num_atoms=400)
    kernel, average = (lambda x, s: x * s), (lambda x, marks: x * marks.mean)
    field = draws(measure, 10_000, lambda G: G.convolve(kernel, [2.0], average=average))
    exact = stats.levy_stable(alpha, 1, scale=2 / (1 + alpha) ** (1 / alpha))
    levels = np.array([0.1, 0.5, 0.9])
    assert_mean(field < exact.ppf(levels), levels)


def test_beta_process_moments():
    measure = nl.BetaProcess(3.0, 2.0, marks=UNIT, num_atoms=100)
    total, largest = draws(measure, N, lambda G: (G.total(), G.weights[:, 0]))
    assert_mean(total, 3.0)
    assert_variance(total, 1.0)
    assert_law(largest, lambda x: np.exp(-6 * (x - 1 - np.log(x))))


@pytest.mark.parametrize("truncation", [{"max_atoms": 32}, {"num_atoms": 24}])
def test_compound_poisson_of_exponentials(truncation):
    measure = nl.CompoundPoisson(3.0, dist.Exponential(0.5), marks=UNIT, **truncation)
    total, count = draws(measure, N, lambda G: (G.total(), G.count))
    assert_mean(count[:, None] == np.arange(6), stats.poisson(3).pmf(np.arange(6)))
    at, j = np.array([1.0, 5.0, 12.0]), np.arange(1, 40)[:, None]
    cdf = np.exp(-3) + (stats.poisson(3).pmf(j) * stats.gamma(j, scale=2).cdf(at)).sum(0)
    assert_mean(total[:, None] <= at, cdf)


def test_unit_jumps_give_a_poisson_process():
    measure = nl.CompoundPoisson(5.0, dist.Delta(1.0), marks=UNIT, max_atoms=32)
    path = draws(measure, N, lambda G: G.cumulative([0.4, 1.0]))
    assert_mean(path[:, :1] == np.arange(5), stats.poisson(2).pmf(np.arange(5)))
    assert_mean((path[:, 0] - 2) * (path[:, 1] - path[:, 0] - 3), 0)


def test_jumps_without_a_cdf_work_untruncated():
    jumps = dist.FoldedDistribution(dist.Normal(0.0, 1.0))
    measure = nl.CompoundPoisson(4.0, jumps, marks=UNIT, max_atoms=32)
    assert_mean(draws(measure, N, lambda G: G.total()), 4 * np.sqrt(2 / np.pi))
    assert float(quick_jit(measure.log_tail)(-np.inf)) == pytest.approx(np.log(4))
    with pytest.raises(ValueError, match="no `cdf`"):
        nl.CompoundPoisson(4.0, jumps, marks=UNIT, cutoff=0.1)


def test_zero_jumps_are_not_atoms():
    measure = nl.CompoundPoisson(4.0, dist.Geometric(0.5), marks=UNIT, max_atoms=32)
    total, count = draws(measure, N, lambda G: (G.total(), G.count))
    assert_mean(total, 4.0)
    assert_mean(count, 2.0)


@pytest.mark.parametrize("name", ["signed gamma", "stable", "beta", "compound Poisson", "own law"])
def test_both_truncations_and_single_jumps_agree(name):
    def third_largest_positive(G):
        return jnp.sort(jnp.where(G.weights > 0.05, G.weights, 0), -1)[:, -3]

    cut = LEVY[name](6.0, 0.8, marks=UNIT, cutoff=0.05, max_atoms=128)
    third, weights = draws(cut, 2500, lambda G: (third_largest_positive(G), G.weights), "cutoff")
    largest = LEVY[name](6.0, 0.8, marks=UNIT, num_atoms=8)
    assert_same_law(third, draws(largest, 2500, third_largest_positive, "largest"))
    sign, log_size = quick_jit(lambda key: cut.sample_jumps(key, (N,)))(key_for(name))
    assert_same_law(weights[weights != 0], sign * np.exp(log_size))


@pytest.mark.parametrize("name", LEVY)
def test_cutoff_density_reweights_one_prior_into_another(name):
    """E_p[q / p] = 1 and E_p[count · q / p] is q's mean count, only if `log_prob` fits `sample`."""

    def make(a, b, centre):
        return LEVY[name](a, b, marks=dist.Normal(centre, 1.0), cutoff=0.2, max_atoms=32)

    p, q = make(3.0, 0.8, 0.0), make(3.5, 0.75, 0.1)

    @quick_jit
    def run(key):
        value = p.sample(key, (N,))
        return jnp.exp(q.log_prob(value) - p.log_prob(value)), p.atoms(value).count

    ratio, count = map(np.asarray, run(key_for(name)))
    assert_mean(ratio, 1.0)
    assert_mean(ratio * count, float(q.expected_count))
