"""Helpers for the tests of measures. Every statistical check has a false-alarm rate near 1e-5."""

import json
import zlib
from pathlib import Path

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

Z_LIMIT = 4.5
P_LIMIT = 1e-5
UNIT = dist.Uniform(0.0, 1.0)


def quick_jit(function, **options):
    """`jax.jit` without the optimiser, which would take most of the time of these tests."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)


def reference(name):
    """A table of values computed in arbitrary precision, as a dict of columns."""
    rows = json.loads((Path(__file__).parent / "reference.json").read_text())[name]
    return {column: np.array([row[column] for row in rows]) for column in rows[0]}


def key_for(label):
    return jax.random.key(zlib.crc32(str(label).encode()) % 2**31)


def draws(measure, count, read, label="draws"):
    """`read(atoms)` for independent draws, compiled as one program."""
    run = quick_jit(lambda key: read(measure.atoms(measure.sample(key, (count,)))))
    return jax.tree.map(np.asarray, run(key_for(label)))


def assert_mean(values, expected, slack=0.0):
    values = np.asarray(values, float)
    error = values.std(0) / np.sqrt(len(values))
    gap = np.abs(values.mean(0) - expected)
    assert np.all(gap <= Z_LIMIT * error + slack), (values.mean(0), expected, error)


def assert_variance(values, expected, slack=0.0):
    values = np.asarray(values, float)
    assert_mean((values - values.mean(0)) ** 2, expected, slack)


def assert_law(values, cdf):
    assert stats.kstest(np.asarray(values, float), cdf).pvalue > P_LIMIT


def assert_same_law(first, second):
    assert stats.ks_2samp(first, second).pvalue > P_LIMIT


def assert_independent(first, second):
    ranks = [stats.rankdata(values) * 4 // (len(values) + 1) for values in (first, second)]
    assert stats.chi2_contingency(stats.contingency.crosstab(*ranks).count).pvalue > P_LIMIT


def assert_logs_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
