"""Hazards and `Survival`, against SciPy, quadrature and conjugate posteriors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, Predictive
from one_chain import run_chain
from scipy import integrate, stats

import numpyro_levy as nl
from numpyro_levy.inputs.observations import bind
from numpyro_levy.kernels.rates import ReversedStep
from numpyro_levy.results.fit import Fit

ONE = nl.Intensity(lambda t: 1.0, lambda low, high: high - low, domain=(0, 100))
WEIBULL = nl.Intensity(lambda t: t / 2, lambda a, b: (b**2 - a**2) / 4, domain=(0, 4))


def weibull(log_ratio):
    return stats.weibull_min(2, scale=2 * np.exp(-log_ratio / 2))


def test_unit_hazard_entered_at_10_and_censored_at_50():
    assert nl.Survival(ONE, status=0, entry=10).log_prob(50) == -40


@pytest.mark.parametrize("traced", [False, True])
def test_every_kind_of_censoring_matches_scipy(rng, traced):
    entry, after, time = np.sort(rng.uniform(0, 4, (3, 40)), axis=0)
    kind, log_ratio = np.arange(40) % 4, rng.normal(size=40)
    entry[:8] = 0
    after = np.choose(kind, [time, after, after, entry])
    law = weibull(log_ratio)
    within = np.log(law.sf(after) - law.sf(time), where=after < time, out=np.zeros(40))
    expected = np.choose(kind, [law.logpdf(time), law.logsf(time), within, within])

    def log_prob(time, status, entry, after):
        options = {"status": status, "entry": entry, "after": after, "log_ratio": log_ratio}
        return nl.Survival(WEIBULL, **options).log_prob(time)

    data = time, kind != 1, entry, after
    found = jax.jit(log_prob)(*data) if traced else jax.jit(lambda: log_prob(*data))()
    np.testing.assert_allclose(found, expected - law.logsf(entry), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("open_end", [np.inf, np.nan])
def test_an_interval_without_an_upper_end_is_right_censored(open_end):
    after, time, law = np.array([1.0, 2.0, 3.0]), np.array([2.0, open_end, open_end]), weibull(0)
    expected = [np.log(law.sf(1) - law.sf(2)), law.logsf(2), law.logsf(3)]

    def terms(time, **options):
        def model():
            numpyro.sample("time", nl.Survival(WEIBULL, **options), obs=time)

        site = handlers.trace(bind(model, (), {})).get_trace()["time"]
        return site["fn"].log_prob(site["value"])

    found = jax.jit(lambda traced: [terms(t, after=after) for t in (time, traced)])(time)
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-5)
    with pytest.raises(ValueError, match="keep them: give the time .* as `after`"):
        terms(time)


def test_survivors_with_open_intervals_keep_the_median(rng):
    """Visits are two apart and end at 8, so half of the subjects have no upper end."""
    truth = rng.exponential(8.3 / np.log(2), 2000)
    after = np.minimum(truth // 2 * 2, 8)
    time, medians = np.where(truth < 8, after + 2, np.inf), np.linspace(2, 12, 501)

    def log_likelihood(median):
        rate = np.log(2) / median
        flat = nl.Intensity(lambda t: rate, lambda low, high: rate * (high - low), domain=(0, 8))
        return nl.Survival(flat, after=after).log_prob(time).sum()

    found = medians[jax.jit(jax.vmap(log_likelihood))(medians).argmax()]
    assert found == pytest.approx(8.3, rel=4.5 / np.sqrt(np.sum(truth < 8)))


def test_an_integral_that_is_not_that_of_the_rate_is_refused():
    forgot_half = nl.Intensity(lambda t: t, lambda low, high: high**2 - low**2, domain=(0, 4))
    for use in nl.Survival, lambda rate: nl.point_pattern("events", rate, obs=[1.0]):
        with pytest.raises(ValueError, match="`integral` is not the integral of `rate`"):
            use(forgot_half)

    def model():
        scale = numpyro.sample("scale", dist.LogNormal())
        squared = nl.Intensity(lambda t: scale, lambda a, b: scale**2 * (b - a), domain=(0, 4))
        numpyro.sample("time", nl.Survival(squared), obs=1.0)

    with pytest.raises(ValueError, match="it gives 0.72, but `rate` adds up to 0.24"):
        nl.diagnose(Fit({"scale": np.full((2, 10), 3.0)}, model=model))
    daily = nl.Intensity(
        lambda t: 1 + np.cos(t), lambda a, b: b - a + np.sin(b) - np.sin(a), (0, 1e4)
    )
    assert nl.Survival(daily, status=0).log_prob(2 * np.pi) == pytest.approx(-2 * np.pi)
    stairs = nl.Intensity(
        lambda t: np.where(t < 1.13, 1.0, 50.0),
        lambda low, high: high - low + 49 * (high.clip(1.13) - low.clip(1.13)),
        domain=(0, 4),
    )
    assert nl.Survival(stairs, status=0).log_prob(1.0) == -1


def test_an_effect_that_changes_with_time_matches_quadrature(rng):
    breaks, log_ratio = [1.0, 2.5], rng.normal(size=(5, 3))
    rows = [(0, 1, 1, 1), (0.5, 3, 3, 1), (1.2, 3.5, 3.5, 0), (0.2, 0.8, 2.7, 1), (0, 0, 2, 1)]
    entry, after, time, status = np.transpose(rows)

    def direct(log_ratio, entry, after, time, status):
        def hazard(t):
            return t / 2 * np.exp(log_ratio[int(t > 1) + int(t > 2.5)])

        def alive(t):
            return np.exp(-integrate.quad(hazard, entry, t, points=breaks)[0])

        return alive(after) - alive(time) if after < time else alive(time) * hazard(time) ** status

    options = {"status": status, "entry": entry, "after": after, "log_ratio": log_ratio}
    found = jax.jit(lambda: nl.Survival(WEIBULL, breaks=breaks, **options).log_prob(time))()
    expected = [direct(ratios, *row) for ratios, row in zip(log_ratio, rows, strict=True)]
    np.testing.assert_allclose(found, np.log(expected), rtol=1e-4, atol=1e-5)


def test_very_unlikely_and_very_likely_intervals_keep_their_value_and_gradient():
    def total(log_ratio):
        terms = nl.Survival(ONE, after=[0, 0, 1], log_ratio=log_ratio).log_prob([1, 1, 1])
        return terms.sum(), terms

    slope, terms = jax.jit(jax.grad(total, has_aux=True))(np.array([-200.0, 60.0, 0.0]))
    np.testing.assert_allclose(terms, [-200, 0, -1], atol=1e-5)
    np.testing.assert_allclose(slope, [1, 0, 0], atol=1e-5)


def test_simulated_times_follow_the_hazard_after_entry(key):
    entry, log_ratio = np.array([0.0, 1.0]), np.array([[-1.0, -2.0], [0.5, -1.5]])
    times = nl.Survival(WEIBULL, entry=entry, log_ratio=log_ratio, breaks=[2])
    draws = np.asarray(jax.jit(lambda key: times.sample(key, (4000,)))(key))

    def cdf(t):
        early, late = np.minimum(t, 2) ** 2 - entry**2, np.maximum(t, 2) ** 2 - 4
        return 1 - np.exp(-(early * np.exp(log_ratio[:, 0]) + late * np.exp(log_ratio[:, 1])) / 4)

    for subject, (column, ever) in enumerate(zip(draws.T, cdf(4.0), strict=True)):
        happened = np.isfinite(column)
        assert stats.binomtest(happened.sum(), len(column), ever).pvalue > 1e-4
        uniform = cdf(column[happened, None])[:, subject] / ever
        assert stats.kstest(uniform, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    "form", [list, pd.Series, pl.Series, lambda v: np.array(v)[:, None], pd.DataFrame]
)
def test_lists_integers_and_columns_are_read_alike(form):
    options = {"status": [True, False, True], "entry": [0, 1, 2], "log_ratio": [0, 0, 0]}
    times = nl.Survival(ONE, **{name: form(values) for name, values in options.items()})
    assert times.log_prob(form([5, 3, 9])).tolist() == [-5, -2, -7]


def test_plates_and_masks_keep_one_term_per_subject():
    column = np.array([[1.0], [2.0], [3.0]])
    assert nl.Survival(ONE).expand((3,)).log_prob(column).tolist() == [-1, -2, -3]
    masked = nl.Survival(ONE, entry=[0, 90]).mask(np.array([True, False]))
    assert masked.log_prob(np.array([1.0, np.nan])).tolist() == [-1, 0]


def test_a_mask_does_not_move_times_that_are_far_from_zero():
    edges = 2000 + np.arange(241) / 12
    months = numpyro.handlers.seed(nl.gamma_hazard, 0)("h", edges, concentration=1e3)
    steady = nl.Intensity(lambda t: 1.0, lambda a, b: b - a, (2000, 2020), origin=2000.0)
    for times in nl.Survival(months), nl.Survival(steady, after=edges[1:]):
        masked = times.mask(np.ones(240, bool)).log_prob(edges[1:])
        np.testing.assert_allclose(masked, times.log_prob(edges[1:]), atol=1e-3)


@pytest.mark.parametrize(
    "status",
    [[1, 2], [0, -1], [1, np.nan], [1, 0.5], [1, None], ["1", "0"], pd.Series(["1", "0"])]
    + [pd.Series([True, None], dtype="boolean")],
)
def test_other_status_codes_are_errors(status):
    with pytest.raises(ValueError, match="`status` must be 1 or True"):
        nl.Survival(ONE, status=status)


def test_a_traced_status_is_checked_too():
    with pytest.raises(Exception, match="`status` must be 1 or True"):
        float(jax.jit(lambda status: nl.Survival(ONE, status=status).log_prob(1.0))(2))


def in_plate(build):
    with numpyro.plate("subjects", 3):
        build()


SIGNED = nl.GammaMeasure(1.0, marks=dist.Uniform(0, 1), cutoff=0.1, signed=True)
MISTAKES = {
    "before its `entry`. See row 1": lambda: nl.Survival(ONE, entry=5).log_prob([6, 4]),
    "`after` must lie": lambda: nl.Survival(ONE, after=5).log_prob(4),
    "between `entry`": lambda: nl.Survival(ONE, entry=2, after=1).log_prob(4),
    "`time` is outside `domain`": lambda: nl.Survival(ONE).log_prob([1, 101]),
    "`time` contains NaN": lambda: nl.Survival(ONE).log_prob([1, np.nan]),
    "There are 3 times": lambda: nl.Survival(ONE, status=[1, 0]).log_prob([1, 2, 3]),
    "do not broadcast": lambda: nl.Survival(ONE, status=[1, 0], entry=[1, 2, 3]),
    "`log_ratio` must be finite": lambda: nl.Survival(ONE, log_ratio=[0, np.nan]),
    "each of the 2 pieces": lambda: nl.Survival(ONE, log_ratio=np.ones((4, 3)), breaks=[5]),
    "`breaks` must be increasing": lambda: nl.Survival(ONE, breaks=[5, 2]),
    "`hazard` must be": lambda: nl.Survival(1.0),
    "`low` is above": lambda: ONE.integral(2, 1),
    "`shape` must be": lambda: nl.hazard("h", domain=(0, 1), shape="convex"),
    "`rate` must be positive": lambda: nl.hazard("h", domain=(0, 1), rate=0),
    "positive weights only": lambda: nl.hazard("h", domain=(0, 1), measure=SIGNED),
    "leave out .'cutoff": lambda: nl.hazard("h", domain=(0, 1), measure=SIGNED, cutoff=1),
    "`edges` must be": lambda: nl.gamma_hazard("h", [0, 2, 2]),
    "later than its `entry`": lambda: nl.Survival(nl.gamma_hazard("h", [0, 1])).log_prob(0),
    "inside a `numpyro.plate`": lambda: in_plate(lambda: nl.gamma_hazard("h", [0, 1])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named_while_tracing(message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(handlers.seed(MISTAKES[message], 0))


def test_the_reversed_step_has_the_integral_of_quadrature():
    for centre in (-1.0, 0.4, 3.0):
        value = lambda t, centre=centre: float(ReversedStep()(t, centre))  # noqa: E731
        area = integrate.quad(value, 0, 2, points=[0.4])[0]
        assert ReversedStep().integral(0.0, 2.0, centre) == pytest.approx(area, abs=1e-6)


def prior_fit(key, model, draws):
    samples = jax.jit(Predictive(model, num_samples=draws))(key)
    return Fit({name: np.asarray(values)[None] for name, values in samples.items()}, model=model)


@pytest.fixture(scope="module")
def every_shape():
    def model():
        for shape in ("free", "increasing", "decreasing"):
            nl.hazard(shape, domain=(10, 60), shape=shape)

    return prior_fit(jax.random.key(0), model, 10)


@pytest.mark.parametrize(("shape", "sign"), [("free", 0), ("increasing", 1), ("decreasing", -1)])
def test_a_random_hazard_has_its_shape_and_its_integral(every_shape, shape, sign):
    t = np.union1d(np.linspace(10, 60, 5001), 10 + np.geomspace(1e-11, 1, 600))
    hazard = nl.curve(every_shape, shape, t).astype(float)
    assert hazard.min() > 0 and (hazard.std(-1) > 0.01 * hazard.mean(-1)).any()
    assert (sign * np.diff(hazard) >= -1e-6 * hazard[..., 1:]).all()
    found = nl.curve(every_shape, shape, t[[-2501, -1]], kind="cumulative_hazard")
    expected = integrate.cumulative_trapezoid(hazard, t)[..., [-2501, -1]]
    np.testing.assert_allclose(found, expected, rtol=2e-3)


@pytest.mark.parametrize("kernel", [None, nl.kernels.Laplace()])
def test_the_unit_and_origin_of_time_do_not_matter(kernel, key):
    def likelihood(start, unit):
        h = nl.hazard("h", domain=(start, start + 10 * unit), kernel=kernel)
        time, after = start + unit * np.array([[3, 7, 9], [3, 7, 4]])
        terms = nl.Survival(h, status=[1, 0, 1], after=after).log_prob(time)
        return terms + np.log([unit, 1, 1])

    # In the second, times are Unix seconds, which float32 cannot tell apart.
    both = jax.jit(lambda key: [handlers.seed(likelihood, key)(*u) for u in [(0, 1), (1.7e9, 60)]])
    np.testing.assert_allclose(*both(key), rtol=1e-4, atol=1e-4)


def with_jumps(jumps, edges):
    values = {"h_size": np.asarray(jumps), "h_decay": np.zeros(len(jumps)), "h_log_level": 0.0}
    return handlers.substitute(nl.gamma_hazard, values)("h", edges)


def test_grouped_times_have_the_chance_of_their_groups():
    jumps, ratio = np.array([0.2, 0.5, 0.1, 0.9]), 1.5
    alive = np.exp(-ratio * np.cumsum([0, *jumps]))
    rows = {  # entry, after, time, status; the third edge is 0.30000000000000004
        (0, 0.3, 0.3, 1): alive[2] - alive[3],
        (0, 0.3, 0.3, 0): alive[3],
        (0, 0.25, 0.25, 1): alive[2] - alive[3],
        (0, 0.25, 0.25, 0): alive[2],
        (0, 0.1, 0.4, 1): alive[1] - alive[4],
        (0.1, 0.2, 0.2, 1): 1 - alive[2] / alive[1],
        (0.15, 0.2, 0.2, 1): 1 - alive[2] / alive[1],
        (0, 0, 0, 0): 1.0,
    }
    entry, after, time, status = np.transpose(list(rows))

    def log_prob(time):
        options = {"status": status, "entry": entry, "after": after, "log_ratio": np.log(ratio)}
        return nl.Survival(with_jumps(jumps, 0.1 * np.arange(5)), **options).log_prob(time)

    for found in jax.jit(lambda traced: (log_prob(time), log_prob(traced)))(time):
        np.testing.assert_allclose(found, np.log(list(rows.values())), rtol=1e-5, atol=1e-6)


def test_the_gamma_process_has_its_law_and_simulates_edges(key):
    def model():
        h = nl.gamma_hazard("h", [0, 1, 3], rate=[0.5, 0.1], concentration=2.0)
        numpyro.sample("time", nl.Survival(h))

    fit = prior_fit(key, model, 4000)
    survival = nl.curve(fit, "h", [3.0], kind="survival").ravel()
    assert stats.kstest(-np.log(survival), stats.gamma(1.4, scale=0.5).cdf).pvalue > 1e-4
    counts = [np.sum(fit.samples["time"] == time) for time in (1, 3, np.inf)]
    chances = -np.diff([1, 1.5**-1.0, 1.5**-1.4, 0])  # from the gamma's Laplace transform
    assert stats.chisquare(counts, 4000 * chances).pvalue > 1e-4


def assert_mean(draws, expected, its_error=0.0):
    error = draws.std(0) / np.sqrt(effective_sample_size(np.asarray(draws)[None]))
    error = np.hypot(error, its_error)
    assert np.all(abs(draws.mean(0) - expected) < 4.5 * error), (draws.mean(0), expected, error)


def test_nuts_finds_the_exact_posterior_of_jumps_with_tiny_shapes(key):
    deaths, shape = np.array([3, 0, 1, 12]), 1e-3
    time = np.repeat([1, 2, 3, 4, 4], [*deaths, 4])

    def model():
        h = nl.gamma_hazard("h", np.arange(5), rate=shape)
        numpyro.sample("time", nl.Survival(h, status=np.arange(20) < 16), obs=time)

    def posterior_mean(deaths, survivors):
        def moment(power):
            density = lambda v: np.exp(-(1 + survivors) * v) * (-np.expm1(-v)) ** deaths  # noqa: E731
            return integrate.quad(density, 0, 30, weight="alg", wvar=(shape - 1 + power, 0))[0]

        return moment(1) / moment(0)

    samples, extra = run_chain(NUTS(model), key, warmup=500, draws=2000)
    expected = np.array(list(map(posterior_mean, deaths, 20 - deaths.cumsum())))
    jumps = samples["h_jumps"]
    assert_mean(jumps[:, deaths > 0], expected[deaths > 0])
    assert np.median(jumps[:, 1]) < 1e-20
    assert extra["diverging"].mean() < 0.01


@pytest.mark.optimised
def test_reversible_jump_matches_importance_sampling(key, rng, plain_rjmcmc):
    """The reference is a NumPy simulation of the documented prior of a decreasing hazard."""
    entry, after = np.array([0, 0, 0, 0.1, 0, 0.3]), np.array([0.05, 0.1, 0, 0.2, 1, 0.9])
    time, status = np.array([0.05, 0.1, 0.2, 0.4, 1, 0.9]), np.array([1, 1, 1, 1, 0, 0])
    at, year = np.array([0.01, 0.1, 0.7]), np.array([2001, 2000, 2000, 1999.5, 1999, 2000.5])

    def model():
        beta = numpyro.sample("beta", dist.Normal(0.0, 0.5))
        h = nl.hazard("h", domain=(0, 1), shape="decreasing", cutoff=0.5, max_atoms=48)
        times = nl.Survival(h, status=status, entry=entry, after=after, log_ratio=beta * year)
        numpyro.sample("time", times, obs=time)
        numpyro.deterministic("log_hazard", jnp.log(h.function(at, beta * 2000)))

    samples, _ = run_chain(plain_rjmcmc(model), key, warmup=200, draws=3000)

    n, sizes = 60_000, np.linspace(0.5, 20, 4000)
    tail = integrate.cumulative_trapezoid(np.exp(-sizes) / sizes, sizes, initial=0)
    mass, floor = rng.exponential(2, n), rng.exponential(1, n)
    level, count = rng.lognormal(-np.log1p(mass), 3), rng.poisson(mass * tail[-1])
    owner = np.repeat(np.arange(n), count)
    weight = np.interp(rng.uniform(0, tail[-1], len(owner)), tail, sizes)
    centre, early = rng.uniform(-0.05, 1.05, len(owner)), rng.random(len(owner)) < 0.4
    scale, beta = 0.1 * 1e-9 ** rng.beta(1, 2, len(owner)), rng.normal(0, 0.5, n)
    area = 0.5 * (scale / 0.1) ** 0.25

    def hazard(t):
        kernel = np.where(early, area * np.exp(-t / scale) / scale, t < centre)
        return level * (floor + np.bincount(owner, weight * kernel, n))

    def cumulative(t):
        kernel = np.where(early, -area * np.expm1(-t / scale), centre.clip(0, t))
        return level * (floor * t + np.bincount(owner, weight * kernel, n))

    chance = np.ones(n)
    for start, low, high, event, its_year in zip(entry, after, time, status, year, strict=True):
        ratio = np.exp(beta * (its_year - 2000))
        alive = [np.exp(-ratio * (cumulative(t) - cumulative(start))) for t in (low, high)]
        chance *= alive[0] - alive[1] if low < high else alive[1] * (ratio * hazard(high)) ** event
    reference = np.column_stack([*np.log(list(map(hazard, at))), count, beta, np.log(floor)])
    chance /= chance.sum()
    mean = chance @ reference
    draws = np.column_stack([samples["log_hazard"], samples["h_count"], samples["beta"]])
    draws = np.column_stack([draws, np.log(samples["h_floor"])])
    assert_mean(draws, mean, np.sqrt(chance**2 @ (reference - mean) ** 2))
