"""Posteriors and priors that are known exactly, and models that strain the cached field."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, Gibbs, Predictive
from one_chain import chain_of, run_chain
from scipy import special, stats

import numpyro_levy as nl

pytestmark = pytest.mark.gpu

UNIT = dist.Uniform(0.0, 1.0)
LIMIT = 4.5


def run(sampler, key, draws=4000):
    return run_chain(sampler, key, warmup=300, draws=draws)[0]


def assert_mean(series, expected, expected_error=0.0, label=""):
    series = np.asarray(series, float)
    size = min(effective_sample_size(series[None]), len(series))
    assert size > 50, label
    error = np.sqrt(series.var() / size + expected_error**2)
    assert abs(series.mean() - expected) < LIMIT * error, (label, series.mean(), expected, error)


def assert_matches_weighted_prior(model, observed, draws, names, key, *args):
    """`model(*args)` records the log-likelihood of its `observed` sites; the prior is weighted."""
    prior = jax.jit(
        Predictive(model, num_samples=200_000, parallel=True, return_sites=[*names, observed])
    )
    prior = jax.device_get(prior(key, *args))
    weights = special.softmax(prior[observed].astype(float))
    assert 1 / np.sum(weights**2) > 2000
    for name in names:
        mean = weights @ prior[name]
        assert_mean(draws[name], mean, np.sqrt(weights**2 @ (prior[name] - mean) ** 2), name)


def observe(log_likelihood):
    numpyro.factor("y", numpyro.deterministic("log_likelihood", log_likelihood))


def test_with_no_likelihood_and_no_other_site_the_count_is_poisson(key):
    def model():
        G = nl.sample("G", nl.GammaMeasure(10.0, 1.0, marks=UNIT, cutoff=0.1))
        numpyro.deterministic("total", G.total())
        numpyro.deterministic("left", G.measure_of((0.0, 0.25)))

    draws = run(nl.RJMCMC(model), key, draws=1000)
    assert_mean(draws["G_count"], 18.229)
    assert_mean((draws["G_count"] - 18.229) ** 2, 18.229)
    assert_mean(draws["G_count"] <= 14, stats.poisson.cdf(14, 18.229))
    assert_mean(draws["total"], 10 * np.exp(-0.1))
    assert_mean(draws["left"], 2.5 * np.exp(-0.1))


EXACT = {
    0.0: (0.237525, 0.191422, [0.730658, 0.246137, 0.022376]),
    3.0: (2.010751, 0.966507, [0.048228, 0.481428, 0.370502, 0.089987]),
}


@pytest.mark.parametrize("x64", [False, True])
def test_exact_posterior_of_one_observation(key, x64):
    def model(y):
        G = nl.sample("G", nl.GammaMeasure(1.0, 1.0, marks=UNIT, cutoff=0.5))
        f = numpyro.deterministic("f", G.convolve(lambda x, mark: 1.0, [0.0])[0])
        numpyro.sample("y", dist.Normal(f, 1.0), obs=y)

    chain = chain_of(nl.RJMCMC(model), warmup=50, draws=1500)

    with jax.enable_x64(x64):
        for y, (mean, variance, counts) in EXACT.items():
            draws = jax.device_get(chain(key, y).samples)
            assert draws["f"].dtype == (np.float64 if x64 else np.float32)
            assert_mean(draws["f"], mean)
            assert_mean((draws["f"] - mean) ** 2, variance)
            for count, probability in enumerate(counts):
                assert_mean(draws["G_count"] == count, probability)


def test_a_full_table_targets_the_truncated_posterior(rjmcmc, key):
    """Births must be refused without bias. `MCMC` would raise an error after the warm-up."""

    def model():
        G = nl.sample("G", nl.GammaMeasure(4.0, 1.0, marks=UNIT, cutoff=0.5, max_atoms=3))
        G.total()

    sampler = rjmcmc(model, hmc_per_atom=0)

    def step(state, _):
        state = sampler.transition(model, state)[0]
        return state, state.z["G_count"]

    counts = jax.lax.scan(step, sampler.init(key, 0, {"G": jnp.zeros((3, 3))}), length=6000)[1]
    expected = stats.poisson.pmf(range(4), 4 * special.exp1(0.5))
    for count, probability in enumerate(expected / expected.sum()):
        assert_mean(counts == count, probability)


def test_atoms_used_beside_and_inside_convolve(rjmcmc, key):
    x, kernel = np.linspace(0, 1, 5), nl.kernels.Gaussian(width=0.2)

    def model():
        decay = numpyro.sample("decay", dist.LogNormal(-1.0, 0.5))
        G = nl.sample("G", nl.GammaMeasure(3.0, 1.0, marks=UNIT, cutoff=0.2, max_atoms=32))
        total, largest = G.total(), G.weights[0]
        smooth = G.convolve(kernel, x)
        learnt = G.convolve(nl.kernels.Exponential(width=decay), x)
        power = 1
        smooth += G.convolve(lambda t, s: (t * s) ** power, x) / 2
        power = 0  # the kernel above must not see this
        warped = G.convolve(kernel, x * jnp.tanh(total))
        own_width = G.convolve(nl.kernels.Laplace(width=0.1 + largest), x)
        mapped = jax.vmap(lambda shift: G.convolve(kernel, x + shift))(jnp.array([0.0, 0.3]))
        with numpyro.handlers.block():
            hidden = G.convolve(kernel, 1 - x)
        parts = (
            smooth[1],
            learnt[3],
            warped[4],
            own_width[0],
            mapped[1, 1],
            hidden[0],
            total,
            largest,
        )
        for index, part in enumerate(parts):
            numpyro.deterministic(f"part{index}", part)
        numpyro.deterministic("count", G.count)
        targets = jnp.array([1.5, 0.2, 1.0, 2.5, 0.3, 1.0, 4.0, 0.8])
        observe(dist.Normal(jnp.stack(parts), 0.9).log_prob(targets).sum())

    draws = run(rjmcmc(model, exchanges_per_atom=2, candidates=2), key)
    names = ["count", "decay", *(f"part{index}" for index in range(8))]
    assert_matches_weighted_prior(model, "log_likelihood", draws, names, key)


def test_several_measures_plates_scopes_and_other_kinds_of_site(rjmcmc, key):
    x = np.linspace(0, 1, 4)

    def model():
        bound = numpyro.sample("bound", dist.Uniform(1.0, jnp.array(2.0)))
        with numpyro.plate("groups", 2):
            masses = jnp.array([1.0, 3.0]) * bound
            G = nl.sample("G", nl.GammaMeasure(masses, marks=UNIT, cutoff=0.3, max_atoms=32))
        with numpyro.handlers.scope(prefix="noise"):
            marks = dist.Uniform(0.0, bound)
            H = nl.sample(
                "H", nl.GammaMeasure(1.0, marks=marks, cutoff=0.3, signed=True, max_atoms=16)
            )
        switch = numpyro.sample("switch", dist.Bernoulli(0.3))
        below = numpyro.sample("below", dist.Uniform(0.0, 1.0 + G.total()[0]))
        f = G.convolve(nl.kernels.Box(width=0.3), x)
        log_scale = jnp.tanh(H.convolve(lambda t, s: jnp.exp(-abs(t - s)), x))
        for name, value in {"f0": f[0, 1], "f1": f[1, 2], "scale": log_scale[0]}.items():
            numpyro.deterministic(name, value)
        y = jnp.array([[1.0, 2.0, 0.5, 0.0], [0.5, 1.0, 1.0, 3.0]])
        observe(dist.Normal(f + switch * below, 1.5 * jnp.exp(log_scale)).log_prob(y).sum())

    draws = run(rjmcmc(model, hmc_per_atom=0, exchanges_per_atom=2, candidates=2), key)
    assert draws["G_count"].shape == (4000, 2) and "noise/H" in draws
    names = ["bound", "switch", "below", "f0", "f1", "scale"]
    assert_matches_weighted_prior(model, "log_likelihood", draws, names, key)


def test_jump_block_inside_numpyro_gibbs(key):
    def model():
        mass = numpyro.sample("mass", dist.Gamma(4.0, 2.0))
        G = nl.sample("G", nl.GammaMeasure(mass, marks=UNIT, cutoff=0.3, max_atoms=32))
        observe(dist.Normal(numpyro.deterministic("total", G.total()), 1.0).log_prob(4.0))

    sampler = Gibbs([(nl.JumpGibbs(model), ["G"]), (NUTS(model), None)])
    mcmc = MCMC(sampler, num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(key)
    draws = jax.device_get(mcmc.get_samples())
    assert_matches_weighted_prior(model, "log_likelihood", draws, ["mass", "total"], key)


def test_correlated_noise_and_boxes_stay_exact_on_data_long_enough_for_a_surrogate(rjmcmc, key):
    x = np.linspace(0, 1, 16)
    noise = dist.MultivariateNormal(0.0, 0.8 ** np.abs(np.subtract.outer(range(16), range(16))))

    def model():
        G = nl.sample("G", nl.GammaMeasure(3.0, 2.0, marks=UNIT, cutoff=0.2, max_atoms=32))
        f = G.convolve(nl.kernels.Box(width=0.09), x)
        for index in (3, 8, 15):
            numpyro.deterministic(f"f{index}", f[index])
        observe(noise.log_prob(1.5 * (abs(x - 0.5) < 0.12) - f))

    draws = run(rjmcmc(model, hmc_per_atom=0, long_data=8, nodes=(10, 10), coarsest_cell=9.0), key)
    assert_matches_weighted_prior(model, "log_likelihood", draws, ["f3", "f8", "f15"], key)


MEASURES = {
    "signed gamma": partial(nl.GammaMeasure, 3.0, 2.0, signed=True),
    "stable": partial(nl.StableMeasure, 1.3, 0.5, 1.0),
    "generalised gamma": partial(nl.GeneralizedGammaMeasure, 2.0, 0.4),
    "beta": partial(nl.BetaProcess, 2.0, 1.5),
    "compound Poisson": partial(nl.CompoundPoisson, 4.0, dist.Normal(0.5, 1.0)),
}
PRIORS = {
    "cutoff": {name: partial(make, cutoff=0.2) for name, make in MEASURES.items()}
    | {"discrete jumps": partial(nl.CompoundPoisson, 3.0, dist.Binomial(4, 0.6), cutoff=0.5)},
    "num_atoms": {name: partial(make, num_atoms=6) for name, make in MEASURES.items()}
    | {
        "Dirichlet": partial(nl.DirichletProcess, 2.0, num_atoms=6),
        "ordered Dirichlet": lambda marks: nl.DirichletProcess(
            2.0, marks=marks, num_atoms=6
        ).ordered(),
        "Pitman-Yor": partial(nl.PitmanYor, 2.0, 0.3, num_atoms=6),
    },
}


@pytest.mark.parametrize(
    "truncation", ["cutoff", pytest.param("num_atoms", marks=pytest.mark.optimised(False))]
)
def test_every_measure_reproduces_its_prior(rjmcmc, truncation, key):
    def model():
        for name, make in PRIORS[truncation].items():
            G = nl.sample(name, make(marks=dist.Kumaraswamy(2.0, 3.0)))
            squashed = jnp.tanh(G.weights)
            numpyro.deterministic(f"{name}: signed", squashed.sum())
            numpyro.deterministic(f"{name}: sizes", (squashed**2).sum())
            numpyro.deterministic(f"{name}: marks", (abs(squashed) * G.marks).sum())

    draws = run(rjmcmc(model, candidates=2), key, draws=1000)
    prior = jax.device_get(jax.jit(Predictive(model, num_samples=20_000, parallel=True))(key))
    for name in (name for name in prior if ":" in name):
        assert_mean(draws[name], prior[name].mean(), stats.sem(prior[name]), name)
