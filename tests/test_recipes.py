"""The models in docs/recipes.md have the properties that the page promises."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive

X = np.linspace(0, 100, 41)
GROUP = np.arange(len(X)) % 3
ARGUMENTS = {
    "positive": (X,),
    "monotone": (X,),
    "dose_response": (X, np.full(len(X), 20)),
    "surface": (np.column_stack([X, X * 7 % 100]),),
    "many_inputs": (np.outer(X, np.arange(1, 11)) % 100,),
    "groups": (X, GROUP),
    "spectra": (X,),
    "instrument": (X,),
}


@pytest.fixture(scope="module")
def recipes():
    page = (Path(__file__).parents[1] / "docs/recipes.md").read_text()
    code, names = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {}
    assert set(re.findall(r"^def (\w+)", code, re.M)) == set(ARGUMENTS)
    exec(code, names)
    return names


@pytest.fixture
def prior(recipes, key):
    def draws(name, **given):
        predict = Predictive(recipes[name], given or None, num_samples=None if given else 50)
        return jax.device_get(jax.jit(lambda key: predict(key, *ARGUMENTS[name]))(key))

    return draws


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_sampler_accepts(name, recipes, plain_rjmcmc, key):
    sampler, arguments = plain_rjmcmc(recipes[name]), ARGUMENTS[name]
    y = np.ones((3, len(X)) if name == "spectra" else len(X), int)
    state = jax.eval_shape(lambda key: sampler.init(key, 10, None, (*arguments, y), {}), key)
    draw = jax.eval_shape(sampler.postprocess_fn((*arguments, y), {}), state.z)
    curve = draw["p" if name == "dose_response" else "f"]
    assert curve.shape == ((3, len(X)) if name in ("groups", "spectra") else X.shape)


def test_positive(prior):
    f = prior("positive")["f"]
    assert f.min() >= 0 and f.max() > 0


def test_monotone(prior):
    f = prior("monotone")["f"]
    assert np.all(np.diff(f) >= -1e-6 * f[:, -1:]) and np.median(np.ptp(f, axis=1)) > 1


def test_the_response_is_a_distribution_function(prior):
    p = prior("dose_response")["p"]
    assert p.min() >= 0 and p.max() <= 1 + 1e-5 and np.diff(p).min() >= -1e-6
    assert p[:, 0].max() <= 0.5 <= p[:, -1].min()


@pytest.mark.parametrize(("name", "amplitude"), [("surface", 60), ("many_inputs", 5)])
def test_amplitude_is_the_rough_spread(name, amplitude, prior):
    assert 1 / 10 < np.median(prior(name)["f"].std(1)) / amplitude < 5


def test_each_row_follows_its_own_group(prior):
    draws = prior("groups", count=np.full(4, 20.0), sigma=np.full(4, 1e-6))
    f = draws["f"]
    assert f.shape == (4, 3, len(X)) and draws["f_count"].shape == (4, 3)
    assert np.all(np.ptp(f, axis=1).max(1) > 0.1)
    for group in range(3):
        rows = group == GROUP
        np.testing.assert_allclose(draws["y"][:, rows], f[:, group, rows], atol=1e-4)


def test_spectra_share_places_but_not_heights(prior):
    f = prior("spectra")["f"]
    assert f.shape == (50, 3, len(X))
    log_ratios = np.log(f[:, 0][f[:, 0] > 1e-6] / f[:, 1][f[:, 0] > 1e-6])
    assert np.abs(log_ratios).max() < 6 and log_ratios.std() > 0.3


def test_lines_have_the_instruments_width(prior):
    draws = prior("instrument", line_width=np.full(100, 8.0), f_mass=np.ones(100))
    alone = draws["f"][draws["f_count"] == 1]
    assert len(alone)
    for line in alone:
        seen = line > 1e-6
        curvature = np.polyfit(X[seen], np.log(line[seen], dtype=float), 2)[0]
        assert curvature == pytest.approx(-0.5 / 8.0**2, rel=1e-3)
