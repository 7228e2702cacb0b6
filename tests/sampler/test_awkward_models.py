"""Models on which a cache, an analysis of the model or a derivative could go wrong in silence."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental.ode import odeint
from one_chain import chain_of
from scipy import special
from test_known_answers import EXACT, UNIT, assert_mean, run

import numpyro_levy as nl
from numpyro_levy.inference.dependence import linear_predictor

pytestmark = pytest.mark.gpu


def total():
    """With Normal(total, 1) observed at 3, the posterior is `EXACT[3]`."""
    G = nl.sample("G", nl.GammaMeasure(1.0, marks=UNIT, cutoff=0.5, max_atoms=16))
    return numpyro.deterministic("f", G.convolve(lambda x, mark: 1.0, [0.0])[0])


def assert_exact(draws):
    mean, variance, _ = EXACT[3.0]
    assert_mean(draws["f"], mean)
    assert_mean((draws["f"] - mean) ** 2, variance)


def test_the_field_is_exactly_zero_where_no_atom_reaches(key, rng):
    x, y = np.linspace(0, 1, 20), np.zeros(20)
    y[4:8], y[13:15] = [1, 2, 1, 1], 1
    log_likelihoods = (
        lambda f, xp: -0.5 * ((y - xp.sqrt(f)) / 1.5) ** 2,
        lambda f, xp: xp.where(y > 0, y * xp.log(xp.where(y > 0, f, 1)), 0) - f,
        lambda f, xp: -0.2 * (y - (f > 0)) ** 2,
    )

    def model(which):
        G = nl.sample("G", nl.CompoundPoisson(4.0, dist.LogNormal(0, 0.5), marks=UNIT))
        f = G.convolve(nl.kernels.Box(width=0.1), x)
        numpyro.factor(
            "y", jax.lax.switch(which, [lambda f, g=g: g(f, jnp) for g in log_likelihoods], f)
        )

    chain = chain_of(nl.RJMCMC(model), warmup=50, draws=2000)

    counts = rng.poisson(4, 300_000)
    owner = np.repeat(np.arange(len(counts)), counts)
    centres, sizes = rng.uniform(size=len(owner)), rng.lognormal(0, 0.5, len(owner))
    fields = np.stack(
        [np.bincount(owner, sizes * (abs(at - centres) <= 0.1), len(counts)) for at in x], 1
    )
    for which, log_likelihood in enumerate(log_likelihoods):
        with np.errstate(divide="ignore"):
            weights = special.softmax(log_likelihood(fields, np).sum(1))
        expected, (draws, stats, _) = weights @ counts, chain(key, which)
        assert np.isfinite(stats["potential_energy"]).all()
        assert_mean(
            draws["G_count"], expected, np.sqrt(weights**2 @ (counts - expected) ** 2), which
        )


@pytest.mark.optimised(False)
def test_nan_in_a_masked_covariate_is_an_error(plain_rjmcmc, key):
    z = np.array([1.0, np.nan, 2.0])

    def model():
        mean = total() + numpyro.sample("beta", dist.Normal()) * z
        numpyro.sample(
            "y", dist.Normal(mean, validate_args=False).mask(np.isfinite(z)), obs=np.ones(3)
        )

    with pytest.raises(Exception, match="gradient for the site 'beta' is NaN.*covariate"):
        run(plain_rjmcmc(model), key, draws=10)


class LooseVector(dist.Distribution):
    """Three Normals as one event, with a support that has no event axis."""

    support = dist.constraints.real
    pytree_data_fields = ("loc",)

    def __init__(self, loc):
        self.loc = loc
        super().__init__((), (3,))

    def sample(self, key, sample_shape=()):
        return self.loc + jax.random.normal(key, (*sample_shape, 3))

    def log_prob(self, value):
        return dist.Normal(self.loc).log_prob(value).sum(-1)


def test_a_vector_counts_once_whatever_its_support(plain_rjmcmc, key):
    def model():
        vector = numpyro.sample("vector", LooseVector(total()))
        numpyro.sample("y", dist.Normal(vector.mean(), (2 / 3) ** 0.5), obs=3.0)

    assert_exact(run(plain_rjmcmc(model), key))


def through_a_mutable_array(f):
    store = jax.new_ref(jnp.zeros(()))
    store[...] = f
    return store[...]


def through_a_while_loop(f):
    return jax.lax.while_loop(lambda at: at[0] > 0.1, lambda at: (at[0] / 2, 2 * at[1]), (f, 1.0))


@pytest.mark.parametrize(
    "identity", [through_a_mutable_array, lambda f: jnp.multiply(*through_a_while_loop(f))]
)
def test_the_likelihood_is_followed_through(identity, key):
    def model():
        numpyro.sample("y", dist.Normal(identity(total())), obs=3.0)

    assert_exact(run(nl.RJMCMC(model), key))


def test_likelihoods_without_a_second_derivative_and_a_param(plain_rjmcmc, key):
    def model():
        f, zero = total(), numpyro.param("zero", lambda key: 0 * jax.random.normal(key))
        same = odeint(lambda y, t, f: f, zero, jnp.array([0.0, 1.0]), f, rtol=1e-4, atol=1e-4)[1]
        numpyro.sample("y", dist.Normal(same), obs=3.0)
        numpyro.factor("slight", 1e-3 * dist.Gamma(jnp.exp(jnp.tanh(f))).cdf(1.0))

    assert_exact(run(plain_rjmcmc(model), key, draws=2000))


def test_a_changed_argument_reaches_the_start(key):
    def model(options):
        nl.sample("G", nl.GammaMeasure(1.0, marks=UNIT, cutoff=0.5, max_atoms=options.room))

    sampler, arguments = nl.RJMCMC(model), (SimpleNamespace(),)
    for room in (8, 12):
        arguments[0].room = room
        assert len(sampler.init(key, 0, None, arguments, {}).z["_atoms"]["G"]) == room


def test_what_is_added_to_the_field_is_found(rng):
    z, group = rng.normal(size=5), np.array([0, 1, 1, 0, 1])

    def log_likelihood(at):
        mean = at["level"] + at["f"] + at["slope"] * z + jnp.take(at["effects"], group)
        return dist.Normal(mean + jnp.tanh(at["bent"]), jnp.exp(at["log_scale"])).log_prob(0.0)

    shapes = {"f": 5, "effects": 2} | dict.fromkeys(["level", "slope", "bent", "log_scale"], ())
    at = {name: jnp.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}
    names, predictor = linear_predictor(log_likelihood, at, "f")
    assert names == ["effects", "level", "slope"]
    np.testing.assert_allclose(jax.jacfwd(predictor)(at)["slope"], z, rtol=1e-5)
