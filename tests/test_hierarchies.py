"""Latent draws and hierarchical Dirichlet processes against sums over all partitions."""

import math
from itertools import combinations, product

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from one_chain import chain_of
from scipy import special, stats

import numpyro_levy as nl
from numpyro_levy.inference.allocation import Families
from numpyro_levy.inference.execution import execute

Y, GROUP = np.array([-1.6, -0.9, 0.3, 1.2, 1.9]), np.array([0, 1, 0, 0, 1])
SPREAD, NOISE, LIMIT = 1.5, 0.6, 4.5
PAIRS = np.array(list(combinations(range(len(Y)), 2))).T


def partitions_of(size):
    found = [[]]
    for _ in range(size):
        found = [[*p, k] for p in found for k in range(max(p, default=-1) + 2)]
    return np.array(found)


PARTITIONS = partitions_of(len(Y))


def restaurant(labels, concentration, discount=0.0):
    """The probability of a partition under a Pitman–Yor process."""
    sizes = np.bincount(labels)
    opened = math.prod(concentration + discount * k for k in range(1, len(sizes)))
    joined = special.poch(1 - discount, sizes - 1).prod()
    return opened * joined / special.poch(concentration + 1, len(labels) - 1)


def franchise(alike):
    """That of each partition, summed over the tables of both groups and over their dishes."""
    chances = {}
    for seats in product(*map(partitions_of, np.bincount(GROUP))):
        tables = np.zeros(len(Y), int)
        tables[GROUP == 0], tables[GROUP == 1] = seats[0], seats[1] + seats[0].max() + 1
        for dishes in partitions_of(tables.max() + 1):
            chance = math.prod(restaurant(its, alike) for its in seats) * restaurant(dishes, 1.0)
            name = tuple(ties(dishes[tables]))
            chances[name] = chances.get(name, 0) + chance
    return np.array([chances[tuple(ties(labels))] for labels in PARTITIONS])


def ties(labels):
    return labels[..., PAIRS[0]] == labels[..., PAIRS[1]]


def summaries(labels):
    """Which points share an atom, and whether there are two, three or four clusters."""
    count = 1 + np.count_nonzero(np.diff(np.sort(labels)), -1)
    return np.concatenate([ties(labels), count[..., None] == [2, 3, 4]], -1)


def linear_model(design):
    """For y ~ Normal(design @ θ): each partition's evidence, and mean of θ."""
    evidence, means = [], []
    for labels in PARTITIONS:
        prior = SPREAD**2 * (labels[:, None] == labels)
        covariance = design @ prior @ design.T + NOISE**2 * np.eye(len(Y))
        evidence.append(stats.multivariate_normal(cov=covariance).pdf(Y))
        means.append(prior @ design.T @ np.linalg.solve(covariance, Y))
    return np.array(evidence), np.array(means)


def draws_of(model):
    """From a key and the model's arguments to one chain."""
    chain = chain_of(nl.RJMCMC(model), warmup=100, draws=2500)
    return lambda *args: {name: np.asarray(its)[None] for name, its in chain(*args).samples.items()}


def worst_error(draws, truth):
    """In standard errors."""
    draws = np.asarray(draws, float)
    standard_error = draws.std((0, 1)) / np.sqrt(effective_sample_size(draws))
    return np.max(abs(draws.mean((0, 1)) - truth) / standard_error)


def test_draws_match_the_exact_posterior_whether_rows_read_one_entry_or_two(key):
    def model(design):
        G = nl.sample("G", nl.PitmanYor(0.7, 0.1, marks=dist.Normal(0.0, SPREAD), num_atoms=20))
        with numpyro.plate("groups", len(Y)):
            numpyro.sample("y", dist.Normal(design @ G.draw("theta"), NOISE), obs=Y)

    run, prior = draws_of(model), [restaurant(labels, 0.7, 0.1) for labels in PARTITIONS]
    for design in np.eye(5)[[3, 0, 4, 1, 2]], np.eye(5) + 0.5 * np.eye(5, k=1):
        found, (evidence, means) = run(key, design), linear_model(design)
        partitions = summaries(found["theta_label"])
        exact = np.average(np.hstack([summaries(PARTITIONS), means]), 0, prior * evidence)
        assert worst_error(np.dstack([partitions, found["theta"]]), exact) < LIMIT
    # The check can fail: it tells this prior from one that is even over the partitions.
    assert worst_error(partitions, np.average(summaries(PARTITIONS), 0, evidence)) > LIMIT


def test_a_hierarchy_matches_the_exact_posterior(key):
    def model():
        marks = dist.Normal(0.0, SPREAD)
        density = nl.mixture(
            "density",
            measure=nl.DirichletProcess(1.0, marks=marks, num_atoms=14).ordered(),
            component=lambda mark: dist.Normal(mark, NOISE),
            groups=2,
        )
        numpyro.sample("y", density[GROUP], obs=Y)

    fit = nl.Fit(draws_of(model)(key), model=model)
    logs, weights = np.polynomial.hermite_e.hermegauss(20)
    logs, evidence = 1 + 1.5 * logs, linear_model(np.eye(5))[0]
    joint = weights[:, None] * np.array([franchise(alike) for alike in np.exp(logs)]) * evidence
    partitions = summaries(nl.clusters(fit, "y").labels)
    assert worst_error(partitions, np.average(summaries(PARTITIONS), 0, joint.sum(0))) < LIMIT
    alike = np.log(fit.samples["density_group_concentration"])[..., None]
    assert worst_error(alike, np.average(logs, 0, joint.sum(1))) < LIMIT
    pooled = np.array([restaurant(labels, 1.0) for labels in PARTITIONS]) * evidence
    assert worst_error(partitions, np.average(summaries(PARTITIONS), 0, pooled)) > LIMIT


def test_a_group_has_dirichlet_weights_and_their_density(key):
    table = np.column_stack([np.ones(3), np.log([0.6, 0.4, 1e-3]), [0.0, 1.0, 2.0]])
    shapes = 3 * special.softmax(table[:, 1])

    @jax.jit
    def draw(key):
        base = nl.DirichletProcess(1.0, marks=dist.Normal(), num_atoms=3).ordered().atoms(table)
        measure = nl.DirichletProcess(3.0, marks=base)
        value = measure.sample(key, (4000,))
        return value, measure.atoms(value).weights, measure.log_prob(value[:5])

    value, weights, found = jax.device_get(draw(key))
    assert stats.kstest(weights[:, 1], stats.beta(shapes[1], 3 - shapes[1]).cdf).pvalue > 1e-4
    scale = shapes / np.sqrt(1 + shapes)
    law = stats.loggamma(shapes, -scale * np.log1p(shapes), scale)
    np.testing.assert_allclose(found, law.logpdf(value[:5]).sum(1), atol=1e-3)


@pytest.mark.parametrize("read", [False, True])
def test_a_measure_that_a_likelihood_reads_is_left_to_the_general_moves(read, key):
    def model():
        G = nl.sample("G", nl.DirichletProcess(1.0, marks=dist.Normal(), num_atoms=4))
        mean = numpyro.deterministic("mean", G.integrate(lambda mark: mark))
        numpyro.sample("y", dist.Normal(G.draw("theta") - (mean if read else 0)), obs=0.0)

    held = []

    def find(key):
        held.extend(Families(model, execute(numpyro.handlers.seed(model, key))).held)

    jax.eval_shape(find, key)
    assert sorted(held) == ([] if read else ["G", "theta_label"])


def test_mistakes_are_named():
    def shared(name="shared"):
        return nl.sample(name, nl.DirichletProcess(1.0, marks=dist.Normal(), num_atoms=3))

    def over(base, **options):
        return nl.sample("G", nl.DirichletProcess(np.ones(2), marks=base, **options))

    def grouped(**options):
        return nl.mixture("d", domain=(0, 1), num_atoms=2, **options)

    unnormalised = nl.GammaMeasure(1.0, marks=dist.Normal(), num_atoms=2)
    for message, use in {
        "sum to one": lambda: over(unnormalised.atoms(np.ones((2, 3)))),
        "two levels": lambda: over(over(shared())),
        "leave out `num_atoms`": lambda: over(shared(), num_atoms=5),
        "outside the plate": lambda: over(in_plate(shared)),
        "from 0 to 1, but row 1 has 2": lambda: over(shared())[[1, 2]],
        "row 0 has -1": lambda: over(shared())[[-1]],
        "factorize": lambda: over(shared())[["a", "b"]],
        "Only the measures of one plate": lambda: shared()[0],
        "needs `groups`": lambda: grouped(group_concentration=1.0),
        "one number, or 3": lambda: grouped(groups=3, group_concentration=[1.0, 2.0]),
        "makes the groups itself": lambda: in_plate(lambda: grouped(groups=2)),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            jax.eval_shape(numpyro.handlers.seed(use, 0))


def in_plate(function):
    with numpyro.plate("groups", 2):
        return function()
