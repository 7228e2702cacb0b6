"""`nl.run`: its verdict, its budget, and the fit that it returns."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, Predictive
from test_devices import equations
from test_known_answers import EXACT, UNIT, assert_mean

import numpyro_levy as nl
from numpyro_levy.inference import chains, running, store
from numpyro_levy.inputs.observations import bind

pytestmark = [pytest.mark.xdist_group("run"), pytest.mark.filterwarnings("error:These draws")]


def model(y, max_atoms=16):
    """That of `EXACT`, with the noise split in two so that NUTS has work."""
    G = nl.sample("G", nl.GammaMeasure(1.0, marks=UNIT, cutoff=0.5, max_atoms=max_atoms))
    f = numpyro.deterministic("f", G.convolve(lambda x, mark: 1.0, [0.0])[0])
    numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(f, 0.6)), 0.8), obs=y)


@pytest.fixture(scope="module")
def run(plain_rjmcmc):
    return lambda key, *args, **given: nl.run(
        key, plain_rjmcmc(model), *args, **{"progress_bar": False} | given
    )


@pytest.fixture(scope="module")
def fit(run):
    return run(jax.random.key(0), 3.0)


@pytest.mark.integration
def test_it_passes_with_the_exact_posterior(fit):
    assert nl.diagnose(fit).ok and fit.shape[0] == 4 and fit.shape[1] >= running.FIRST_CHECK
    mean, _, counts = EXACT[3.0]
    draws = fit.get_samples()
    assert_mean(draws["f"], mean)
    assert_mean(draws["G_count"] == 2, counts[2])
    np.testing.assert_allclose(
        Predictive(model, draws)(jax.random.key(0), None)["f"], draws["f"], atol=1e-5
    )


def test_the_same_key_gives_the_same_draws_and_progress_is_shown(run, fit, capsys):
    again = run(jax.random.PRNGKey(0), y=3.0, progress_bar=True)
    jax.tree.map(np.testing.assert_array_equal, again.samples, fit.samples)
    assert "converged" in capsys.readouterr().err


def test_the_budget_ends_it_with_the_reason(run, fit):
    with pytest.warns(UserWarning, match=r"not converged.*`max_draws` = 30\.\n\* The"):
        short = run(jax.random.key(1), 3.0, max_draws=30)
    assert short.shape == (4, 30) and not np.array_equal(
        short.samples["f"], fit.samples["f"][:, :30]
    )
    with pytest.warns(UserWarning, match="not converged: `max_seconds`"):
        assert run(jax.random.key(1), 3.0, max_seconds=1e-3).shape == (4, chains.CHUNK)


def altering(monkeypatch, change):
    """Passes each chunk after the warm-up through `change(number, chunk)`."""
    advance, numbers = chains.Chains.advance, iter(range(-running.WARMUP // chains.CHUNK, 10**6))

    def altered(*args):
        number, chunk = next(numbers), advance(*args)
        return chunk if number < 0 else change(number, chunk)

    monkeypatch.setattr(chains.Chains, "advance", altered)


def test_ctrl_c_returns_the_draws_so_far(run, monkeypatch):
    # A run to the verdict may be thinned, so its first draws are not these.
    with pytest.warns(UserWarning, match="`max_draws`"):
        budgeted = run(jax.random.key(0), 3.0, max_draws=2 * chains.CHUNK)

    def interrupt(number, chunk):
        if number == 2:
            raise KeyboardInterrupt
        return chunk

    altering(monkeypatch, interrupt)
    with pytest.warns(UserWarning, match="not converged: the run was interrupted"):
        part = run(jax.random.key(0), 3.0)
    np.testing.assert_array_equal(part.samples["f"], budgeted.samples["f"])


@pytest.mark.parametrize("always", [False, True])
def test_a_divergence_shortens_the_steps_and_starts_again(run, fit, monkeypatch, always):
    def diverge(number, chunk):
        chunk.stats["diverging"][0, 0] = always or number == 1
        return chunk

    altering(monkeypatch, diverge)
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = run(jax.random.key(0), 3.0)
    assert any("diverges even with" in str(each.message) for each in caught) == always
    assert nl.diagnose(found).ok != always
    step_sizes = (each.state[".adapt_state.step_size"] for each in (fit, found))
    np.testing.assert_allclose(
        np.divide(*step_sizes), 2 ** (running.MOST_RESTARTS if always else 1)
    )


def test_a_stuck_chain_never_passes_and_long_runs_are_thinned(run, monkeypatch):
    def stick(number, chunk):
        chunk.samples["mean"][0] += 0.35
        return chunk

    altering(monkeypatch, stick)
    with pytest.warns(UserWarning, match="(?s)budget.*disagree on mean"):
        found = run(jax.random.key(0), 3.0, max_draws=4000)
    assert found.shape == (4, store.MOST_KEPT) and found.state[".i"][0] == running.WARMUP + 4000


def test_a_full_table_ends_it_at_once(run):
    with pytest.warns(UserWarning, match="(?s)full table.*Raise `max_atoms`"):
        assert run(jax.random.key(0), 3.0, max_atoms=3).shape == (4, chains.CHUNK)


def test_a_saved_fit_is_continued_both_ways(fit, plain_rjmcmc, tmp_path, key, monkeypatch):
    nl.save(fit, tmp_path / "fit.nc")
    loaded, length = nl.load(tmp_path / "fit.nc", model, 3.0), fit.shape[1]
    settings = plain_rjmcmc(model).settings
    monkeypatch.setattr("numpyro_levy.inference.rjmcmc.Settings", lambda effort: settings)
    longer = nl.run(key, loaded, progress_bar=False)
    assert longer.state[".i"][0] >= running.WARMUP + 2 * length and nl.diagnose(longer).ok
    assert np.isin(fit.samples["mean"], longer.samples["mean"]).mean() >= 0.5

    mcmc = MCMC(nl.RJMCMC(model), num_warmup=0, num_samples=20, num_chains=4, progress_bar=False)
    resumed = loaded.resume(mcmc)
    assert resumed.shape == (4, length + 20)
    np.testing.assert_array_equal(
        (resumed.samples["G"][..., 0] != 0).sum(-1), resumed.samples["G_count"]
    )


def test_its_programs_never_call_the_host(key):
    def regression(x):
        f = nl.lark("f", x, domain=(0, 1), amplitude=numpyro.sample("size", dist.HalfNormal()))
        numpyro.sample("y", dist.Normal(f), obs=np.zeros(5))

    def both(key, x):
        sampler, bound = nl.RJMCMC(regression), bind(regression, (x,), {})
        return chains.advance(sampler, bound, sampler.start(bound, 10, key, {})[0], 2, 2)

    names = {
        e.primitive.name for e, _ in equations(jax.make_jaxpr(both)(key, np.linspace(0, 1, 5)))
    }
    assert "while" in names and not [name for name in names if "callback" in name]


def test_an_accelerator_takes_the_chains_in_one_batch(plain_rjmcmc, key, monkeypatch):
    monkeypatch.setattr(chains, "is_cpu", lambda: False)
    monkeypatch.setattr(chains, "compiler_options", lambda level: {})
    with ThreadPoolExecutor(1) as threads:
        batch = chains.Chains(
            plain_rjmcmc(model), bind(model, (3.0,), {}), 25, jax.random.split(key, 3), threads
        )
        batch.state = batch.state
        draws = batch.advance(20, 2).samples["mean"]
    assert (
        draws.shape == (3, 20)
        and len(np.unique(draws[:, -1])) == 3
        and list(batch.state.i) == [40] * 3
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(nl.run, 0, model, 3.0), "`key`"),
        (partial(nl.run, np.zeros(2, np.uint32), None), "`model`"),
        (partial(nl.run, np.zeros(2, np.uint32), model, 3.0, max_draws=0), "`max_draws`"),
        (partial(nl.run, np.zeros(2, np.uint32), model, 3.0, max_seconds=np.nan), "`max_seconds`"),
        (partial(nl.run, np.zeros(2, np.uint32), model, np.nan), "'y'.*NaN"),
        (partial(store.Store, 4, 2 * 10**6, []), "2.0 MB.*`record=False`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
