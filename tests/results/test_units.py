"""Other units and origins change the posterior by that change alone."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.util import log_density
from one_chain import chain_of

import numpyro_levy as nl

X = np.linspace(0, 1, 24)
NOISE = 0.3 * np.random.default_rng(0).standard_normal(len(X))
Y = 1 + X + 2 * np.exp(-(((X - 0.4) / 0.1) ** 2)) + NOISE


def model(x_unit, y_unit, y_origin):
    """`lark` needs a constant domain, so its prior is written out for one compilation to serve."""
    level = numpyro.sample("level", dist.Normal(y_origin, 2 * y_unit))
    # With `most_linked=4` these do not join the moves of the atoms, so only NUTS moves them.
    offsets = numpyro.sample("offsets", dist.Normal(0, 0.3 * y_unit).expand([6]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(y_unit))
    marks = {"centre": dist.Uniform(0, x_unit), "width": dist.LogUniform(x_unit / 30, x_unit / 3)}
    law = nl.laws.Symmetric(nl.laws.LogNormal(3.0, y_unit, 1.0))
    G = nl.sample("G", nl.LevyMeasure(law, marks=marks, max_atoms=32))
    mean = level + offsets.repeat(4) + G.convolve(nl.kernels.Gaussian(), x_unit * X)
    numpyro.sample("y", dist.Normal(mean, sigma), obs=y_origin + y_unit * Y)
    in_y = jax.numpy.array([level - y_origin, mean[9] - y_origin, offsets[0], sigma]) / y_unit
    numpyro.deterministic("summary", jax.numpy.append(in_y, G.count))


@pytest.mark.optimised
def test_the_sampler_in_other_units(rjmcmc, key):
    chain = chain_of(rjmcmc(model, most_linked=4), warmup=300, draws=700)

    def estimate(index, *units):
        samples, stats = jax.device_get(chain(jax.random.fold_in(key, index), *units)[:2])
        draws, steps = samples["summary"], stats["num_steps"].mean()
        size = np.minimum(effective_sample_size(draws[None].astype(float)), len(draws))
        assert size.min() > 20 and steps < 100, units
        return draws.mean(0), draws.var(0) / size

    expected, variance = estimate(0, 1.0, 1.0, 0.0)
    cases = [(1e9, 1e-9, 1e-6), (1e-9, 1e9, -1e12)]
    for index, units in enumerate(cases, 1):
        found, its_variance = estimate(index, *units)
        assert np.all(abs(found - expected) < 4 * np.sqrt(variance + its_variance)), units


def test_the_posterior_of_lark_in_other_units(key):
    x_unit, x_origin, y_unit = 3600, 1.7e9, 1e-9

    def regression(x_unit, x_origin, y_unit, order):
        x, domain = x_origin + x_unit * X[order], (x_origin, x_origin + x_unit)
        f = nl.lark("f", x, domain=domain, amplitude=y_unit, max_atoms=128)
        numpyro.sample("y", dist.Normal(f, y_unit), obs=y_unit * Y[order])

    @jax.jit
    def log_ratio(key):
        args = 1.0, 0.0, 1.0, slice(None)
        sites = numpyro.handlers.trace(numpyro.handlers.seed(regression, key)).get_trace(*args)
        draw = {name: site["value"] for name, site in sites.items() if name.startswith("f_")}
        del draw["f_signature"]  # the atoms are converted to the other domain below
        atoms, count = draw["f_atoms"].at[:, 1].add(np.log(y_unit)), draw["f_count"]
        for field in "centre", "width":
            columns = sites["f_atoms"]["fn"].mark_space.slices[field]
            atoms = atoms.at[:, 2 + columns.start].multiply(x_unit)
        other = x_unit, x_origin, y_unit, slice(None, None, -1)
        after = log_density(regression, other, {}, draw | {"f_atoms": atoms})[0]
        jacobian = 2 * count * np.log(x_unit) + len(Y) * np.log(y_unit)
        return after + jacobian - log_density(regression, args, {}, draw)[0]

    np.testing.assert_allclose([log_ratio(key) for key in jax.random.split(key, 5)], 0, atol=0.02)
