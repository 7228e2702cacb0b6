"""Measures under NumPyro's own samplers, guides and handlers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from measure_cases import FIXED_SIZE
from measure_checks import UNIT, Z_LIMIT, assert_law, key_for, quick_jit
from numpyro import handlers, infer
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.gibbs import CustomGibbs, Gibbs, discrete_latent_sites
from numpyro.infer.inspect import get_model_relations
from scipy import stats

import numpyro_levy as nl


def run_mcmc(kernel, label, num_samples=1500):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=num_samples, progress_bar=False)

    @quick_jit
    def run(key):
        mcmc.run(key)
        return mcmc.get_samples(), mcmc.get_extra_fields()

    return jax.tree.map(np.asarray, run(key_for(label)))


def assert_chain_mean(values, expected, other_variance=0.0):
    values = np.asarray(values, float)
    size = effective_sample_size(values[None])
    assert np.all(size > 100)
    error = np.sqrt(values.var(0) / np.minimum(size, len(values)) + other_variance)
    assert np.all(np.abs(values.mean(0) - expected) < Z_LIMIT * error), values.mean(0)


@pytest.mark.parametrize("name", FIXED_SIZE)
def test_nuts_without_data_reproduces_the_prior(name):
    def model():
        mass = numpyro.sample("mass", dist.LogNormal(3.4 if "Poisson" in name else 1.0, 0.2))
        G = nl.sample(
            "G", FIXED_SIZE[name](mass, 0.7, marks=dist.Kumaraswamy(2.0, 4.0), num_atoms=8)
        )
        log_weights = jnp.maximum(G.log_weights, -100)
        summaries = [mass, *log_weights[np.array([0, 1, -3])], G.marks[-1], G.weights.sum()]
        numpyro.deterministic("summaries", jnp.stack(summaries))

    samples, statistics = run_mcmc(NUTS(model), name)
    assert statistics["diverging"].mean() < 0.01
    prior = quick_jit(Predictive(model, num_samples=4000, parallel=True))(key_for("prior"))
    for level in (0.15, 0.5, 0.85):
        # The weights of a normalised measure always sum to 1, which leaves nothing to compare.
        varies = np.ptp(prior["summaries"], axis=0) > 1e-3
        below = samples["summaries"] < np.quantile(prior["summaries"], level, 0)
        assert_chain_mean(below[:, varies], level, level * (1 - level) / 4000)


def test_nuts_finds_the_conjugate_gamma_posterior_in_a_plate():
    counts = np.array([0.0, 9.0])

    def model():
        with numpyro.plate("groups", 2):
            G = nl.sample("G", nl.GammaMeasure(2.0, 1.0, marks=UNIT, num_atoms=25))
            total = numpyro.deterministic("total", G.total())
            numpyro.sample("y", dist.Poisson(total), obs=counts)

    samples, _ = run_mcmc(NUTS(model), "conjugate")
    assert_chain_mean(samples["total"] < stats.gamma(2 + counts, scale=0.5).median(), 0.5)


@pytest.mark.parametrize(
    ("guide", "form"),
    [
        (autoguide.AutoNormal, "signed gamma"),
        (autoguide.AutoDelta, "gamma"),
        (autoguide.AutoMultivariateNormal, "gamma sticks"),
    ],
)
def test_autoguides_fit_the_total(guide, form):
    def model():
        G = nl.sample("G", FIXED_SIZE[form](2.0, 1.0, marks=UNIT, num_atoms=6))
        numpyro.sample("y", dist.Normal(numpyro.deterministic("total", G.total()), 0.2), obs=5.0)

    guide = guide(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO())

    @quick_jit
    def fitted_total(key):
        params = svi.run(key, 3000, progress_bar=False).params
        return Predictive(model, guide=guide, params=params, num_samples=200)(key)["total"]

    assert abs(np.mean(fitted_total(key_for(form))) - 5) < 0.3


def cutoff_model(plain=False, size=None):
    mass = numpyro.sample("mass", dist.Uniform(1.0, 5.0))
    measure = nl.GammaMeasure(mass, marks=UNIT, cutoff=0.1)
    if size:
        measure = measure.expand((size,)).mask(True)
    (numpyro.sample if plain else nl.sample)("G", measure)


@pytest.mark.parametrize("options", [{}, {"plain": True}, {"plain": True, "size": 2}])
def test_a_cutoff_site_tells_nuts_and_svi_what_to_use(options):
    model = partial(cutoff_model, **options)
    with pytest.raises(ValueError, match="RJMCMC.*num_atoms="):
        jax.eval_shape(MCMC(NUTS(model), num_warmup=1, num_samples=1).run, key_for("nuts"))
    svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
    with pytest.raises(ValueError, match="RJMCMC.*num_atoms="):
        jax.eval_shape(svi.init, key_for("svi"))


@pytest.mark.parametrize("name", ["gamma", "Dirichlet"])
def test_discrete_marks_tell_nuts_what_to_use(name):
    def model():
        nl.sample("G", FIXED_SIZE[name](1.0, 1.0, marks=dist.Bernoulli(0.5), num_atoms=3))

    with pytest.raises(ValueError, match="discrete `marks`.*RJMCMC"):
        jax.eval_shape(MCMC(NUTS(model), num_warmup=1, num_samples=1).run, key_for("nuts"))


def test_gibbs_between_atoms_and_their_mass_keeps_the_prior():
    def redraw(rng_key, gibbs_sites, hmc_sites):
        return {"G": nl.GammaMeasure(hmc_sites["mass"], marks=UNIT, cutoff=0.1).sample(rng_key)}

    kernel = Gibbs([(CustomGibbs(redraw), ["G"]), (NUTS(cutoff_model), None)])
    samples, _ = run_mcmc(kernel, "gibbs")
    assert_chain_mean(samples["mass"][:, None] ** [1, 2], [3.0, 31 / 3])


def test_inspection_and_a_start_from_the_prior_accept_a_cutoff_site():
    assert get_model_relations(cutoff_model)["sample_sample"]["G"] == ["mass"]
    model = handlers.substitute(handlers.seed(cutoff_model, 0), substitute_fn=infer.init_to_sample)
    trace = handlers.trace(model).get_trace()
    assert np.isfinite(quick_jit(trace["G"]["fn"].log_prob)(trace["G"]["value"]))
    assert discrete_latent_sites(trace) == ()


@pytest.mark.parametrize("name", ["gamma", "Dirichlet"])
@pytest.mark.parametrize("method", ["nuts", "svi", "svi parameter"])
def test_learnt_bounds_of_marks_are_refused(name, method):
    def model():
        if method == "svi parameter":
            high = numpyro.param("high", 1.0)
        else:
            high = numpyro.sample("high", dist.LogNormal())
        nl.sample("G", FIXED_SIZE[name](1.0, 1.0, marks=dist.Uniform(0, high), num_atoms=3))

    with pytest.raises(ValueError, match="bounds of `marks`"):
        if method == "nuts":
            jax.eval_shape(MCMC(NUTS(model), num_warmup=1, num_samples=1).run, key_for(name))
        else:
            svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
            jax.eval_shape(partial(svi.run, num_steps=2, progress_bar=False), key_for(name))


def test_constant_array_bounds_and_learnt_scales_of_marks_come_out_right():
    def model():
        scale = numpyro.sample("scale", dist.Uniform(1.5, 2.5))
        marks = {
            "place": dist.Uniform(jnp.zeros(2), 3 * jnp.ones(2)),
            "size": dist.HalfNormal(scale),
        }
        G = nl.sample("G", nl.GammaMeasure(2.0, marks=marks, num_atoms=3))
        numpyro.deterministic("means", jnp.append(G.marks["place"][0], G.marks["size"][0]))

    samples, _ = run_mcmc(NUTS(model), "bounds")
    assert_chain_mean(samples["means"], [1.5, 1.5, 2 * np.sqrt(2 / np.pi)])


def test_predictive_draws_independent_measures_in_a_plate():
    def model():
        with numpyro.plate("groups", 2):
            G = nl.sample("G", nl.GammaMeasure(np.array([1.0, 4.0]), marks=UNIT, cutoff=1e-7))
        numpyro.deterministic("total", G.total())

    total = quick_jit(Predictive(model, num_samples=3000))(key_for("plate"))["total"]
    assert_law(total[:, 0], stats.gamma(1).cdf)
    assert_law(total[:, 1], stats.gamma(4).cdf)


def test_capacity_is_the_same_however_a_hyperparameter_arrives():
    def capacity(mass):
        trace = handlers.trace(handlers.substitute(handlers.seed(cutoff_model, 0), {"mass": mass}))
        return trace.get_trace()["G"]["value"]

    shapes = {
        capacity(mass).shape for mass in (60.0, np.float32(60), np.array(2.0), jnp.array(60.0))
    }
    assert shapes == {jax.eval_shape(capacity, 60.0).shape} == {(256, 3)}
