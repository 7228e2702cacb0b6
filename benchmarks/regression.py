"""Regression with many inputs, a monotone curve and a surface, at the default settings."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from fitting import Fitter, convergence, report
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

import numpyro_levy as nl

SEED = 300
FOLDS = 10


def friedman_function(x):
    wave = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return wave + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def friedman(options):
    """Friedman's first function at 200 points, with five idle inputs and noise 1."""
    fresh = np.random.default_rng(SEED).uniform(size=(1000, 10))

    def model(data):
        x, y = data
        level = numpyro.sample("level", dist.Normal(y.mean(), 2 * y.std()))
        sigma = numpyro.sample("sigma", dist.HalfNormal(y.std()))
        prior = {"domain": [(0, 1)] * 10, "amplitude": y.std(), "interactions": 3, "record": False}
        # The sampler drops a sum that no likelihood reads, so the fresh points cost little.
        with numpyro.handlers.trace() as sites:
            f = nl.lark("g", x, **prior)
        with numpyro.handlers.block(), numpyro.handlers.replay(trace=sites):
            elsewhere = nl.lark("g", fresh, **prior)
        numpyro.deterministic("fresh", level + elsewhere)
        numpyro.deterministic("f", level + f)
        numpyro.sample("y", dist.Normal(level + f, sigma), obs=y)

    fitter = Fitter(nl.RJMCMC(model), (fresh[:200], np.ones(200)))
    for seed in range(options.first, options.first + options.replicates):
        rng = np.random.default_rng([SEED, seed])
        x = rng.uniform(size=(200, 10))
        draws, seconds = fitter(seed, (x, friedman_function(x) + rng.standard_normal(200)))
        error = draws["fresh"].mean((0, 1)) - friedman_function(fresh)
        included = draws["g_included"].mean((0, 1))
        figures = {
            "rmse": np.sqrt(np.mean(error**2)),
            "least_active": included[:5].min(),
            "most_idle": included[5:].max(),
            "atoms": draws["g_count"].mean(),
        }
        report(f"friedman {seed}", figures | convergence(draws) | {"seconds": seconds})


def menarche(options):
    data = pd.read_csv(options.data / "menarche.csv")
    ages = np.concatenate([data["age"], np.linspace(9, 18, 181)])

    def model(y):
        marks = {"centre": dist.Uniform(9.0, 18.0), "width": dist.LogUniform(0.2, 4.0)}
        tolerances = nl.GammaMeasure(1.0, marks=marks, num_atoms=12).normalized()
        p = nl.lark("f", ages, domain=(9, 18), kernel=nl.kernels.Sigmoid(), measure=tolerances)
        p = jnp.clip(p[: len(y)], 1e-6, 1 - 1e-6)
        numpyro.sample("y", dist.Binomial(data["total"].to_numpy(), p), obs=y)

    y = data["menarche"].to_numpy()
    draws, seconds = Fitter(nl.RJMCMC(model), y)(SEED, y)
    order = np.argsort(ages)
    curves = draws["f"][..., order]
    figures = {
        "largest_fall": (curves[..., :-1] - curves[..., 1:]).max(),
        "median_age": np.interp(0.5, curves.mean((0, 1)), ages[order]),
    }
    report("menarche", figures | convergence(draws) | {"seconds": seconds})


def topo_model(data):
    x, z = data[["x", "y"]].to_numpy(), data["z"].to_numpy(float)

    def model(seen):
        mean, scale = jnp.mean(z, where=seen), jnp.std(z, where=seen)
        level = numpyro.sample("level", dist.Normal(mean, 2 * scale))
        sigma = numpyro.sample("sigma", dist.HalfNormal(scale))
        f = nl.lark("g", x, domain=[(0, 6.5)] * 2, amplitude=scale, kernel=nl.kernels.Ellipse())
        numpyro.deterministic("f", level + f)
        numpyro.sample("z", dist.Normal(level + f, sigma).mask(seen), obs=z)

    return model, x, z


def topo(options):
    model, _, z = topo_model(pd.read_csv(options.data / "topo.csv"))
    everything = np.ones(len(z), bool)
    draws, seconds = Fitter(nl.RJMCMC(model), everything)(SEED, everything)
    figures = {"atoms": draws["g_count"].mean(), "sigma": draws["sigma"].mean()}
    report("topo", figures | convergence(draws) | {"seconds": seconds})


def topo_folds(options):
    """Held-out error. Each fold gets one chain of 500 + 500 draws, an eighth of a default fit."""
    model, x, z = topo_model(pd.read_csv(options.data / "topo.csv"))
    fold_of = np.random.default_rng(SEED).permutation(len(z)) % FOLDS
    chain = Fitter(nl.RJMCMC(model), fold_of != 0, warmup=500, draws=500).chain
    shapes = {"gp_rbf": RBF([2.0, 2.0]), "gp_matern": Matern([2.0, 2.0], nu=1.5)}
    predictions = {name: np.zeros(len(z)) for name in ("lark", *shapes)}
    for fold in range(FOLDS):
        seen = fold_of != fold
        predictions["lark"][~seen] = chain(jax.random.key(fold), seen)["f"].mean(0)[~seen]
        for name, shape in shapes.items():
            covariance = ConstantKernel() * shape + WhiteKernel(0.05)
            process = GaussianProcessRegressor(
                covariance, normalize_y=True, n_restarts_optimizer=3, random_state=fold
            )
            predictions[name][~seen] = process.fit(x[seen], z[seen]).predict(x[~seen])
    errors = {name: np.sqrt(np.mean((each - z) ** 2)) for name, each in predictions.items()}
    report("topo held-out RMSE", errors)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (friedman, menarche, topo, topo_folds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, help="the folder with menarche.csv and topo.csv")
    parser.add_argument("--first", type=int, default=0, help="the first Friedman data set")
    parser.add_argument("--replicates", type=int, default=2, help="how many Friedman data sets")
    options = parser.parse_args()
    if options.data is None and options.study != "friedman":
        parser.error(f"{options.study} needs --data")
    studies[options.study](options)
