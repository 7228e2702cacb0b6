"""RJMCMC under `MCMC`, `Predictive` and ArviZ."""

import pickle
import re

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, Predictive, log_likelihood
from scipy import stats

import numpyro_levy as nl

X = np.linspace(0, 60, 80)
TRUTH = 40 * (X > 20) - 90 * np.exp(-(((X - 42) / 4) ** 2))
Y = TRUTH + 8 * np.random.default_rng(0).standard_normal(len(X))


def model(x, y=None):
    sigma = numpyro.sample("sigma", dist.HalfNormal(50.0))
    f = nl.lark("f", x, domain=(0, 60), amplitude=50.0)
    numpyro.sample("y", dist.Normal(f, sigma), obs=y)


def small_model(y):
    scale = numpyro.sample("scale", dist.Uniform(0.5, jax.numpy.array(2.0)))
    G = nl.sample("G", nl.GammaMeasure(3.0, marks=dist.Uniform(0, 1), cutoff=0.2, max_atoms=32))
    numpyro.sample("y", dist.Normal(numpyro.deterministic("total", G.total()), scale), obs=y)


def with_bar(mcmc):
    """CI switches the bar off, and with it NumPyro's reuse of the compiled step."""
    mcmc.progress_bar = True
    return mcmc


@pytest.fixture(scope="module")
def fit():
    mcmc = with_bar(
        MCMC(
            nl.RJMCMC(model),
            num_warmup=300,
            num_samples=400,
            num_chains=2,
            chain_method="sequential",
        )
    )
    mcmc.run(
        jax.random.key(0),
        X,
        Y,
        extra_fields=("num_steps", "potential_energy", "adapt_state.step_size"),
    )
    return mcmc


@pytest.mark.xdist_group("default fit")
class TestDefaultFit:
    def test_finds_the_signal_and_the_noise(self, fit):
        draws = fit.get_samples()
        assert np.mean((draws["f"].mean(0) - TRUTH) ** 2) < 8**2 / 4
        assert abs(draws["sigma"].mean() - np.std(Y - TRUTH)) < 2 * draws["sigma"].std()

    def test_counts_and_stored_f_agree_with_the_atoms(self, fit):
        draws = fit.get_samples()
        np.testing.assert_array_equal(draws["f_count"], (draws["f_atoms"][..., 0] != 0).sum(-1))
        np.testing.assert_allclose(
            Predictive(model, draws)(jax.random.key(0), X)["f"], draws["f"], atol=1e-2
        )

    def test_new_points_of_the_training_length(self, fit):
        draws = fit.get_samples()
        predicted = Predictive(model, draws)(jax.random.key(0), X[::-1])["f"]
        np.testing.assert_allclose(predicted, draws["f"][:, ::-1], atol=1e-2)
        expected = stats.norm.logpdf(Y, draws["f"][:, ::-1], draws["sigma"][:, None])
        np.testing.assert_allclose(
            log_likelihood(model, draws, X[::-1], Y)["y"], expected, rtol=1e-3
        )

    def test_statistics(self, fit):
        extra, draws = fit.get_extra_fields(), fit.get_samples()
        assert extra["diverging"].shape == (800,) and 0.6 < extra["accept_prob"].mean() <= 1
        assert extra["num_steps"].min() >= 1 and len(np.unique(extra["adapt_state.step_size"])) == 2
        last = {name: value[-1] for name, value in draws.items()}
        joint, _ = numpyro.infer.util.log_density(model, (X, Y), {}, last)
        np.testing.assert_allclose(extra["potential_energy"][-1], -joint, atol=0.05)

    def test_summary_shows_the_count_and_no_raw_atoms(self, fit, capsys):
        fit.print_summary()
        text = capsys.readouterr().out
        assert "sigma" in text and "f_count" in text and "divergences" in text
        assert "f_atoms" not in text and "nan" not in text

    def test_diagnosis_reads_the_sampler(self, fit):
        report = nl.diagnose(fit)
        assert {"f", "f_count", "sigma"} <= set(report.quantities)
        assert re.search(r"f_atoms: accepted .*birth \d", str(report))
        assert not nl.diagnose(nl.Fit.of(fit).thinned(50)).ok

    def test_arviz(self, fit):
        data = az.from_numpyro(fit, log_likelihood=True)
        assert data["log_likelihood"]["y"].shape == (2, 400, 80)
        assert np.isfinite(
            az.summary(data, var_names=["sigma", "f_count"])["r_hat"].astype(float)
        ).all()


@pytest.mark.optimised(False)
def test_keys_continuing_new_data_and_pickling(plain_rjmcmc):
    def draws(key, y=3.0):
        mcmc.run(key, y)
        return jax.device_get(mcmc.get_samples())

    mcmc = with_bar(
        MCMC(plain_rjmcmc(small_model), num_warmup=100, num_samples=200, jit_model_args=True)
    )
    whole = draws(jax.random.key(0))
    np.testing.assert_array_equal(whole["G"], draws(jax.random.key(0))["G"])

    mcmc.warmup(jax.random.key(0), 3.0)
    first, other = draws(mcmc.post_warmup_state.rng_key), draws(jax.random.key(1))
    np.testing.assert_array_equal(first["G"], whole["G"])
    assert not np.array_equal(first["G"], other["G"])
    assert not np.array_equal(first["scale"], other["scale"])

    mcmc.post_warmup_state = mcmc.last_state
    moved = draws(jax.random.key(2), y=12.0)
    assert moved["total"][100:].mean() > 8 and first["total"].mean() < 4
    mcmc = pickle.loads(pickle.dumps(mcmc))
    np.testing.assert_allclose(draws(jax.random.key(2), y=12.0)["total"], moved["total"], rtol=1e-5)


@pytest.mark.parametrize("method", ["parallel", "vectorized"])
def test_chains_start_apart_and_agree(plain_rjmcmc, method, key):
    sampler = plain_rjmcmc(small_model)
    mcmc = MCMC(
        sampler, num_warmup=0, num_samples=1200, thinning=3, num_chains=3, chain_method=method
    )
    mcmc.run(key, 3.0)
    draws = mcmc.get_samples(group_by_chain=True)
    assert draws["G"].shape[:2] == (3, 400) and len(np.unique(draws["scale"][:, 0])) == 3
    assert numpyro.diagnostics.split_gelman_rubin(draws["total"]) < 1.05
    assert draws["scale"].min() >= 0.5 and draws["scale"].max() <= 2
    assert pickle.loads(pickle.dumps(mcmc)).get_samples()["G"].shape[0] == 1200


def test_a_state_can_be_given_as_init_params(plain_rjmcmc, key):
    sampler = plain_rjmcmc(small_model)
    state = sampler.init(key, 0, None, (3.0,), {})
    again = sampler.init(jax.random.fold_in(key, 1), 0, state.z, (3.0,), {})
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), state.z, again.z)
    with pytest.raises(ValueError, match="init_params.*'sigma'"):
        sampler.init(key, 0, {"sigma": 0.0}, (3.0,), {})
