"""Dirichlet and Pitman–Yor processes: priors, posteriors and the urn."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from measure_checks import (
    UNIT,
    assert_independent,
    assert_law,
    assert_mean,
    assert_same_law,
    draws,
    key_for,
    quick_jit,
)
from scipy import stats

import numpyro_levy as nl

N = 10_000
DIRICHLET_FORMS = {
    "sticks": lambda: nl.DirichletProcess(4.0, marks=UNIT),
    "ordered": lambda: nl.DirichletProcess(4.0, marks=UNIT).ordered(),
    "cutoff": lambda: nl.GammaMeasure(
        4.0, 3.0, marks=UNIT, cutoff=1e-7, max_atoms=128
    ).normalized(),
}


@pytest.mark.parametrize("form", DIRICHLET_FORMS)
def test_a_partition_is_dirichlet(form):
    def read(G):
        return G.cumulative([0.25, 0.6, 1.0]), G.weights.max(-1)

    path, largest = draws(DIRICHLET_FORMS[form](), N, read, form)
    np.testing.assert_allclose(path[:, 2], 1, rtol=1e-5)
    assert_law(path[:, 0], stats.beta(1, 3).cdf)
    assert_law(path[:, 1] - path[:, 0], stats.beta(1.4, 2.6).cdf)
    assert_independent(path[:, 0] / path[:, 1], path[:, 1])
    shares = np.random.default_rng(0).beta(1, 4, (N, 60))
    assert_same_law(largest, (shares / (1 - shares) * np.cumprod(1 - shares, 1)).max(1))


def test_pitman_yor_without_concentration_is_a_normalised_stable_measure():
    def read(G):
        return G.weights[:, :-1].max(-1)

    sticks = draws(nl.PitmanYor(0.0, 0.3, marks=UNIT, num_atoms=40), 5000, read, "sticks")
    stable = nl.StableMeasure(0.3, 1, 2.0, marks=UNIT, num_atoms=100).normalized()
    assert_same_law(sticks, draws(stable, 5000, read, "stable"))


def test_draws_from_the_measure_form_the_stated_number_of_clusters():
    measure = nl.PitmanYor(1.0, 0.25, marks=UNIT, num_atoms=60)
    seen = np.sort(draws(measure, 5000, lambda G: G.draw(key_for("marks"), (6,))), 0)
    clusters = 1 + (np.diff(seen, axis=0) > 0).sum(0)
    assert_mean(clusters[:, None] == np.arange(7), nl.theory.cluster_count_pmf(1.0, 6, 0.25))
    assert_mean(clusters < 6, nl.theory.tie_probability(1.0, 6, 0.25))


def test_tiny_concentrations_keep_their_second_stick():
    second = draws(nl.DirichletProcess(0.01, marks=UNIT, num_atoms=2), N, lambda G: G.log_weights)
    assert_law(-second[:, 1], stats.expon(scale=100).cdf)


def test_dirichlet_posterior_is_conjugate():
    posterior = nl.DirichletProcess(2.0, marks=UNIT).posterior([0.1, 0.9]).posterior([0.1, 0.3])
    left, atom = draws(posterior, 5000, lambda G: (G.measure_of((0, 0.5)), G.weights[:, 0]))
    assert_law(left, stats.beta(1 + 3, 1 + 1).cdf)
    assert_law(atom, stats.beta(2, 4).cdf)


def test_pitman_yor_posterior_has_dirichlet_weights():
    posterior = nl.PitmanYor(1.0, 0.4, marks=UNIT, num_atoms=3).posterior([0.7, 0.2, 0.7, 0.7])
    weights = draws(posterior, N, lambda G: G.weights)
    assert_law(weights[:, 0], stats.beta(0.6, 4.4).cdf)
    assert_law(weights[:, 1], stats.beta(2.6, 2.4).cdf)
    assert_law(weights[:, 2] / weights[:, 2:].sum(1), stats.beta(0.6, 2.2).cdf)


def test_urn_repeats_or_draws_anew():
    prior = nl.PitmanYor(1.0, 0.4, marks=dist.Normal(), num_atoms=3)
    urn = prior.posterior(pd.Series([2, -1, 2, 2], index=[9, 8, 7, 6])).predictive()
    values = np.asarray(quick_jit(lambda key: urn.sample(key, (N,)))(key_for("urn")))
    assert_mean(values[:, None] == [-1, 2], [0.6 / 5, 2.6 / 5])
    assert_law(values[~np.isin(values, [-1, 2])], stats.norm.cdf)
    expected = [2.6 / 5, 1.8 / 5 * stats.norm.pdf(0.5)]
    np.testing.assert_allclose(np.exp(quick_jit(urn.log_prob)(np.array([2, 0.5]))), expected, 1e-5)
    assert prior.predictive().new_probability == 1


def test_urn_over_a_discrete_base_adds_both_routes_even_when_traced():
    prior = nl.DirichletProcess(2.0, marks=dist.Categorical(np.array([0.5, 0.25, 0.25])))
    log_prob = quick_jit(lambda seen: prior.posterior(seen).predictive().log_prob(jnp.arange(3)))
    np.testing.assert_allclose(np.exp(log_prob(np.array([1, 1, 0]))), [0.4, 0.5, 0.1], rtol=1e-5)


def test_posterior_over_dict_marks_reads_a_data_frame():
    prior = nl.DirichletProcess(1.0, marks={"place": UNIT, "kind": dist.Bernoulli(0.5)})
    urn = prior.posterior(pd.DataFrame({"kind": [1, 0, 1], "place": [0.5] * 3})).predictive()
    assert urn.marks["kind"].tolist() == [0, 1] and urn.weights.tolist() == [0.25, 0.5]
    assert jax.eval_shape(lambda key: urn.sample(key, (4,)), key_for(0))["place"].shape == (4,)


@pytest.mark.parametrize("concentration", [0.001, 0.5, 7, 1000.0])
def test_default_size_is_the_least_that_leaves_a_millionth(concentration):
    size = nl.DirichletProcess(concentration, marks=UNIT).num_atoms
    left = (concentration / (concentration + 1)) ** np.array([size - 1, size])
    assert left[0] > 1e-6 >= left[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nl.DirichletProcess(jnp.array(1.0), marks=UNIT), "`num_atoms`.*prior"),
        (lambda: nl.PitmanYor(1.0, 0.6, marks=UNIT), "`num_atoms` cannot be chosen"),
        (lambda: nl.PitmanYor(-0.5, 0.2, marks=UNIT), "`concentration` must be above"),
        (lambda: nl.PitmanYor(1.0, 1.0, marks=UNIT), "`discount`"),
        (lambda: nl.DirichletProcess(1, marks=UNIT).posterior([0.5, 2]), "Row 1.*outside"),
        (lambda: nl.DirichletProcess(1, marks=UNIT).posterior([np.nan]), "`observations`.*NaN"),
        (lambda: nl.DirichletProcess(1, marks=UNIT).posterior([[0.1, 0.2]]), "shape"),
        (lambda: nl.DirichletProcess(1, marks={"a": UNIT}).posterior({"b": [0.1]}), "lacks"),
        (lambda: nl.DirichletProcess(1, marks=UNIT).posterior([0.5]).ordered(), "for the prior"),
        (lambda: nl.PitmanYor(1, 0.1, marks=dist.Poisson(1.0)).posterior([1]), "continuous"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
