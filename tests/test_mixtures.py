"""Mixture likelihoods against SciPy, their posterior against an exact one, and their clusters."""

from functools import cache, partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.initialization import init_to_sample
from one_chain import run_chain
from scipy import special, stats

import numpyro_levy as nl
from numpyro_levy.inference.execution import execute
from numpyro_levy.mcmc import split_merge
from numpyro_levy.results.clusters import Clusters
from numpyro_levy.results.fit import Fit

# Summed over all 877 partitions, for concentration 1 and the base measure of `conjugate_model`.
DATA = np.array([-2.1, -1.7, -1.4, 0.2, 1.6, 2.0, 2.5])
GRID = np.array([-4.0, -3.0, -2.0, -1.5, -1.0, 0.0, 1.0, 1.5, 2.0, 3.0, 4.0])
DENSITY = [0.004506, 0.029611, 0.177187, 0.238478, 0.196077, 0.146920]
DENSITY += [0.172122, 0.212295, 0.203261, 0.056192, 0.008712]
COUNT_PMF = [0.006709, 0.194310, 0.478475, 0.256594, 0.057726]
LIMIT = 4.5


def errors(draws, truth):
    """The error of each column's mean, in standard errors. Chain and draw are the first axes."""
    draws = np.asarray(draws, float)
    standard_error = draws.std((0, 1)) / np.sqrt(effective_sample_size(draws))
    return abs(draws.mean((0, 1)) - truth) / standard_error


def run(sampler, key, num_samples):
    draws, _ = run_chain(sampler, key, warmup=200, draws=num_samples)
    return Fit({name: its[None] for name, its in draws.items()}, model=sampler.model)


def handmade(weights, marks, values, batch=()):
    """Atoms with these weights, which need not sum to one, and these flat marks."""
    measure = nl.DirichletProcess(np.ones(batch), marks=marks, num_atoms=len(weights)).ordered()
    table = np.column_stack([np.ones(len(weights)), np.log(weights), values])
    return measure.atoms(jnp.broadcast_to(table, batch + table.shape))


def default_at(table, **options):
    with numpyro.handlers.substitute(data={"density_atoms": jnp.asarray(table)}):
        return nl.mixture("density", num_atoms=len(table), **options)


WEIGHTS = np.array([0.5, 0.3, 0.2])


def scipy_mixture(log_densities):
    return special.logsumexp(log_densities, -1, WEIGHTS)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-15), (0, 1e15), (1.7e9, 1)])
def test_default_matches_scipy_in_any_units_and_far_out(offset, unit):
    centres, widths = np.array([-2.0, 0.5, 3.0]) * unit, np.array([0.3, 1.0, 0.1]) * unit
    table = np.column_stack([np.ones(3), np.log(7 * WEIGHTS), centres, widths])
    y = np.array([-2.5, 0.1, 3.05, 9.0, -400.0]) * unit
    domain = offset - 5 * unit, offset + 5 * unit
    found = jax.jit(lambda t: default_at(t, domain=domain).log_prob(offset + y))(table)
    expected = scipy_mixture(stats.norm.logpdf(y[:, None], centres, widths))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [2, 4, 40])
def test_default_has_full_covariances(size, rng, key):
    centres, widths = rng.normal(size=(3, size)), rng.uniform(0.01, 0.05, (3, size))
    tilts = rng.normal(size=(3, size * (size - 1) // 2)) / size**0.5
    table = np.column_stack([np.ones(3), np.log(WEIGHTS), centres, widths, tilts])
    laws = []
    for centre, width, tilt in zip(centres, widths, tilts, strict=True):
        whitening = np.eye(size)
        whitening[np.tril_indices(size, -1)] = -tilt
        factor = width[:, None] * np.linalg.inv(whitening)
        laws.append(stats.multivariate_normal(centre + 1, factor @ factor.T))
    y = np.array([law.rvs(random_state=rng) for law in laws] + [np.full(size, 4.0)])

    def use(table):
        mixture = default_at(table, domain=[(-4, 6)] * size)
        return mixture.log_prob(y).sum(), (mixture.log_prob(y), mixture.sample(key, (4000,)))

    gradient, (found, draws) = jax.device_get(jax.jit(jax.grad(use, has_aux=True))(table))
    assert np.isfinite(gradient).all()
    expected = scipy_mixture(np.transpose([law.logpdf(y) for law in laws]))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=5e-3)
    of_first = draws[np.argmax([law.logpdf(draws) for law in laws], 0) == 0]
    assert stats.binomtest(len(of_first), len(draws), WEIGHTS[0]).pvalue > 1e-4
    lengths = 2 * (laws[0].logpdf(laws[0].mean) - laws[0].logpdf(of_first))
    assert stats.kstest(lengths, stats.chi2(size).cdf).pvalue > 1e-4


@pytest.mark.parametrize("batch", [(), (2,)])
def test_discrete_components_under_jit(batch, key):
    rates, y = np.array([1.0, 5.0, 20.0]), np.array([[0, 3], [25, 900]])
    mixture = nl.Mixture(handmade(WEIGHTS, dist.Exponential(), rates, batch), dist.Poisson)
    use = jax.jit(lambda mixture: (mixture.log_prob(y), mixture.sample(key, (2000,))))
    found, draws = use(mixture)
    expected = scipy_mixture(stats.poisson.logpmf(y[..., None], rates))
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert draws.shape == (2000, *batch) and draws.dtype.kind == "i"
    assert errors(np.ravel(draws)[None], WEIGHTS @ rates) < LIMIT


@pytest.mark.parametrize(
    "measure",
    [
        lambda marks: nl.PitmanYor(np.array([1.0, 3.0]), 0.3, marks=marks, num_atoms=6),
        lambda marks: nl.GammaMeasure(np.array([9.0, 12.0]), marks=marks, cutoff=1e-3).normalized(),
    ],
)
def test_groups_in_a_plate_with_other_measures_and_components(measure, key):
    y, seen = np.array([[1.0, 2.0], [4.0, 9.0], [5.0, 0.5]]), {}

    def model(y):
        with numpyro.plate("groups", 2):
            mixture = nl.mixture(
                "density",
                domain=(0, 10),
                measure=measure,
                component=lambda mark: dist.StudentT(4.0, mark["centre"], mark["width"]),
            )
            with numpyro.plate("rows", 3):
                numpyro.sample("y", mixture, obs=y)
        seen.update(weights=mixture.G.weights, **mixture.G.marks)

    @jax.jit
    def score(key):
        site = numpyro.handlers.trace(numpyro.handlers.seed(model, key)).get_trace(y)["y"]
        return site["fn"].log_prob(y), seen

    found, G = jax.device_get(score(key))
    each = stats.t.pdf(y[..., None], 4, G["centre"], G["width"])
    np.testing.assert_allclose(found, np.log((G["weights"] * each).sum(-1)), atol=1e-4)


def test_cached_field_is_used_until_it_cancels():
    y, centres = np.array([0.0, 0.5, 12.0]), np.array([0.0, 1.0, 2.0])
    table = jnp.column_stack([np.ones(3), np.log(WEIGHTS), centres])

    def model():
        G = nl.sample("G", nl.DirichletProcess(1.0, marks=dist.Normal(), num_atoms=3).ordered())
        numpyro.sample("y", nl.Mixture(G, dist.Normal), obs=y)

    @jax.jit
    def terms(table):
        fields = execute(model, {"G": table}, {}).fields
        # Doubled where it is sound, and underflowed in the tail.
        fields[0] = (2 * fields[0]).at[2].set(jnp.finfo(table.dtype).tiny)
        return execute(model, {"G": table}, fields).log_terms("y")

    expected = scipy_mixture(stats.norm.logpdf(y[:, None], centres)) + np.log([2, 2, 1])
    np.testing.assert_allclose(terms(table), expected, rtol=1e-4)


def default_model(y, kept=True, rows=3):
    mixture = nl.mixture("density", domain=(1000, 1010), num_atoms=5)
    with numpyro.plate("rows", rows), numpyro.handlers.mask(mask=kept):
        numpyro.sample("y", mixture, obs=y)


def test_predictions_masks_and_curves(key):
    prior = jax.jit(Predictive(default_model, num_samples=4))(key, None)
    assert prior["y"].shape == (4, 3) and np.all(prior["density_diversity"] >= 1)
    draws = {"density_atoms": prior["density_atoms"]}
    y, kept = np.array([1001.0, np.nan, 1007.0]), np.array([True, False, True])
    found = jax.jit(lambda draws: log_likelihood(default_model, draws, y, kept)["y"])(draws)
    fit = Fit({"density_atoms": prior["density_atoms"][None]}, model=default_model, args=(y, kept))
    np.testing.assert_allclose(np.exp(found[:, kept]), nl.curve(fit, "density", y[kept])[0], 1e-3)
    groups = nl.clusters(fit, "y")
    assert groups.partition[1] == -1 and set(groups.count.ravel()) <= {1, 2}
    assert np.array_equal(np.isnan(groups.coclustering), ~np.outer(kept, kept))
    with pytest.raises(ValueError, match=r"`site` must be one with a mixture, \['y'\]"):
        nl.clusters(fit, "density")


def test_the_support_covers_every_component():
    measure = nl.DirichletProcess(1.0, marks=dist.Exponential(), num_atoms=2).ordered()
    G = measure.atoms(jnp.array([[1.0, 0.0, 1.0], [1.0, -1.0, 5.0]]))
    assert nl.Mixture(G, lambda top: dist.Uniform(0.0, top)).support(4.0)
    assert not nl.Mixture(G, dist.Exponential).support(-1.0)


def test_containers_and_bad_input():
    table = np.array([[1.0, 0.0, -1.0, 1.0], [1.0, -1.0, 2.0, 0.5]])
    build = partial(default_at, table, domain=(0, 10))
    forms = [1, 7], pd.Series([1, 7]), pl.Series([1.0, 7.0]), np.array([[1.0], [7.0]])
    found = jax.jit(lambda: [build().log_prob(y).ravel() for y in forms])()
    np.testing.assert_allclose(found[1:], [found[0]] * 3)

    def atoms(measure):
        return measure.atoms(jnp.zeros(measure.event_shape))

    sticks = nl.DirichletProcess(1.0, marks=dist.Normal(np.zeros(2)))
    gamma = nl.GammaMeasure(1.0, marks=dist.Normal(), num_atoms=3)
    for message, use in {
        "NaN or infinity, first in row 1": lambda: build().log_prob([1.0, np.nan]),
        "20 of 20 observations lie outside": lambda: build().log_prob(np.full(20, 1e3)),
        "real numbers": lambda: build().log_prob(["1"]),
        "already float32": lambda: build(domain=(1e9, 1e9 + 9)).log_prob(np.float32([1e9])),
        "one draw from this": lambda: nl.mixture("d", domain=[(0, 1)] * 2).log_prob(np.ones(3)),
        "needs `domain`": lambda: nl.mixture("d"),
        "`concentration` must be": lambda: nl.mixture("d", domain=(0, 1), concentration=-1.0),
        "leave out .*concentration": lambda: nl.mixture("d", measure=sticks, concentration=2.0),
        "pass the `component`": lambda: nl.mixture("d", measure=sticks),
        "sum to one": lambda: nl.Mixture(atoms(gamma), dist.Normal),
        "what `nl.sample` returns": lambda: nl.Mixture(sticks, dist.Normal),
        "must be a function": lambda: nl.Mixture(atoms(sticks), dist.Normal()),
        "to_event": lambda: nl.Mixture(atoms(sticks), dist.Normal),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            jax.eval_shape(numpyro.handlers.seed(use, 0))


def test_a_latent_mixture_of_point_masses_names_what_works(key):
    def model(as_mixture):
        G = nl.sample("G", nl.DirichletProcess(1.0, marks=dist.Normal(), num_atoms=30))
        with numpyro.plate("groups", 2):
            numpyro.sample("theta", nl.Mixture(G, dist.Delta)) if as_mixture else G.draw("theta")

    with pytest.raises(ValueError, match=r"`G.draw\(name\)`"):
        nl.run(key, model, True, progress_bar=False)
    theta = jax.jit(lambda key: Predictive(model, num_samples=2000)(key, False))(key)["theta"]
    assert stats.binomtest(int(np.sum(theta[:, 0] == theta[:, 1])), 2000, 0.5).pvalue > 1e-4
    assert stats.kstest(theta[:, 0], "norm").pvalue > 1e-4


def test_svi_finds_two_groups(key, rng):
    y = np.concatenate([rng.normal(1002, 0.5, 150), rng.normal(1008, 0.5, 50)])
    guide = AutoDelta(default_model, init_loc_fn=init_to_sample)
    svi = SVI(default_model, guide, numpyro.optim.Adam(0.05), Trace_ELBO(), y=y, rows=200)
    losses = jax.jit(lambda key: svi.run(key, 1000, progress_bar=False).losses)(key)
    assert losses[-1] < -stats.norm.logpdf(y, y.mean(), y.std()).sum() - 50


def conjugate_model(ordered, y):
    # The variance is inverse gamma, and the mean is "z" times twice the standard deviation.
    marks = {"z": dist.Normal(), "precision": dist.Gamma(2.0, 0.5)}
    measure = nl.DirichletProcess(1.0, marks=marks, num_atoms=12)

    def component(mark):
        width = mark["precision"] ** -0.5
        return dist.Normal(2 * mark["z"] * width, width)

    measure = measure.ordered() if ordered else measure
    numpyro.sample("y", nl.mixture("density", measure=measure, component=component), obs=y)


@pytest.mark.parametrize("sampler", [nl.RJMCMC, NUTS])
def test_exact_posterior(sampler, key):
    fit = run(sampler(partial(conjugate_model, sampler is nl.RJMCMC, DATA)), key, 3000)
    assert errors(nl.curve(fit, "density", GRID), DENSITY).max() < LIMIT
    count = nl.clusters(fit, "y").count
    assert errors(count[..., None] == np.arange(1, 6), COUNT_PMF).max() < LIMIT


def summaries(table):
    """Of the three largest atoms: sizes, shares, marks, and how the marks go together."""
    size, centre, width = np.moveaxis(np.asarray(table)[..., :3, 1:], -1, 0)
    share = np.exp(size - special.logsumexp(table[..., 1], -1, keepdims=True))
    apart = abs(centre - centre[..., [1, 2, 0]])
    return np.concatenate([size, share, centre, np.log(width), apart], -1)


@cache
def importance_sample(y):
    """The posterior means of `summaries` under the default marks, from NumPy's prior draws."""
    rng, shape = np.random.default_rng(len(y)), (200_000, 5)
    log_sizes = np.linspace(4, -60, 6000)
    arrivals = rng.exponential(size=shape).cumsum(1)
    size = np.interp(arrivals, special.exp1(np.exp(log_sizes)), log_sizes)
    centre, width = rng.normal(0, 4, shape), 0.4 * rng.weibull(1.5, shape) ** -1
    shares = special.softmax(size, 1)
    weights = np.prod([(shares * stats.norm.pdf(at, centre, width)).sum(1) for at in y], 0)
    return np.average(summaries(np.stack([size, size, centre, width], -1)), 0, weights)


@pytest.mark.parametrize("faulty", [False, True])
def test_splits_and_merges_match_importance_sampling(faulty, key, rjmcmc):
    y = (-1.5, -0.5, 2.0)

    def model():
        numpyro.sample("y", nl.mixture("density", domain=(-5, 5), num_atoms=5), obs=np.array(y))

    # These moves keep the total, so this tests the rescaling too.
    jacobian = (lambda *_: 0.0) if faulty else split_merge.log_blend_jacobian
    with mock.patch.object(split_merge, "log_blend_jacobian", jacobian):
        fit = run(
            rjmcmc(model, exchanges_per_atom=0, hmc_per_atom=0, splits_per_atom=20), key, 3000
        )
    worst = errors(summaries(fit.samples["density_atoms"]), importance_sample(y)).max()
    assert (worst > LIMIT) == faulty, worst


def test_cluster_summaries_ignore_the_labels_names(rng):
    truth = np.repeat([0, 1, 2], [12, 8, 4])
    noisy = np.where(rng.random((2, 40, 24)) < 0.05, 3, truth)
    labels = np.take_along_axis(rng.permuted(np.tile(np.arange(9), (2, 40, 1)), axis=-1), noisy, -1)
    found = Clusters(labels, labels)
    assert np.array_equal(found.partition, truth)
    assert found.count.tolist() == [[len(set(row)) for row in chain] for chain in noisy]
    together = (noisy[..., None] == noisy[..., None, :]).mean((0, 1))
    np.testing.assert_allclose(found.coclustering, together)
