"""Fitting and scoring that the benchmarks share."""

import dataclasses
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC

import numpyro_levy as nl

CHAINS = 4
PLAIN = {"refit_moves": 0, "leapfrog_steps": 0, "plain_moves": 1024, "first_power": 1.0}
"""Plain birth, death and walk on the cached field."""


def regression(x, domain=(0, 1), amplitude=7.0, **options):
    """The README's model, as a function of y."""

    def model(y):
        sigma = numpyro.sample("sigma", dist.HalfNormal(amplitude))
        f = nl.lark("f", x, domain=domain, amplitude=amplitude, **options)
        numpyro.sample("y", dist.Normal(f, sigma), obs=y)

    return model


def sampler_for(model, **changes):
    sampler = nl.RJMCMC(model)
    sampler.recipe = dataclasses.replace(sampler.recipe, **changes)
    return sampler


class Fitter:
    """Fits any number of data sets of one shape with one compilation, a chain at a time."""

    def __init__(self, sampler, example, warmup=1000, draws=1000):
        def chain(key, y):
            mcmc = MCMC(sampler, num_warmup=warmup, num_samples=draws, progress_bar=False)
            mcmc.run(key, y)
            return {
                name: v for name, v in mcmc.get_samples().items() if not name.endswith("_atoms")
            }

        start = time.process_time()
        self.chain = jax.jit(chain).lower(jax.random.key(0), example).compile()
        self.compile_seconds = time.process_time() - start

    def __call__(self, seed, y):
        """The draws, with a leading axis for chains, and the CPU seconds that they took."""
        start = time.process_time()
        keys = jax.random.split(jax.random.key(seed), CHAINS)
        chains = [jax.device_get(self.chain(key, y)) for key in keys]
        return jax.tree.map(lambda *draws: np.stack(draws), *chains), time.process_time() - start


def fit_vectorized(sampler, seeds, ys, warmup=1000, draws=1000, sweep=None, settings=None):
    """Every chain of every data set in one batch, for a GPU. Returns each data set's draws.

    `sweep(state, y, setting)` replaces the sampler's own, given a setting for each data set.
    """
    sweep = sweep or (lambda state, y, _: sampler.sample(state, (y,), {}))
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed), CHAINS))(np.array(seeds))
    ys, settings = jax.tree.map(lambda a: jnp.repeat(a, CHAINS, 0), (np.array(ys), settings))

    @jax.jit
    @jax.vmap
    def advance(state, y, setting):
        state = sweep(state, y, setting)
        draw = sampler.postprocess_fn((y,), {})(state.z)
        return state, {name: v for name, v in draw.items() if not name.endswith("_atoms")}

    init = jax.jit(jax.vmap(lambda key, y: sampler.init(key, warmup, None, (y,), {})))
    state, kept, start = init(keys.ravel(), ys), {}, time.perf_counter()
    for index in range(-warmup, draws):
        state, draw = advance(state, ys, settings)
        for name, value in jax.device_get(draw).items() if index >= 0 else ():
            if index == 0:
                kept[name] = np.empty((len(seeds), CHAINS, draws, *value.shape[1:]), value.dtype)
            kept[name][:, :, index] = value.reshape(len(seeds), CHAINS, *value.shape[1:])
        if (done := warmup + index + 1) == 1 or done % 200 == 0:
            report(f"sweep {done}", {"seconds": time.perf_counter() - start})
    return [{name: value[row] for name, value in kept.items()} for row in range(len(seeds))]


def convergence(draws, curves=("f",)):
    """The worst rank R-hat over the curves and sigma, and the first curve's 5th-percentile ESS."""
    names = [name for name in (*curves, "sigma") if name in draws]
    data = az.convert_to_dataset({name: draws[name] for name in names})
    rhat, ess = az.rhat(data), az.ess(data[[curves[0]]], method="bulk")
    worst = max(float(rhat[name].max()) for name in names)
    where = int(np.nanargmax(rhat[curves[0]].values))
    return {"rhat": worst, "at": where, "ess": float(np.nanquantile(ess[curves[0]], 0.05))}


def accuracy(f, truth):
    low, high = np.quantile(f, [0.05, 0.95], axis=(0, 1))
    covered = (low - 1e-6 <= truth) & (truth <= high + 1e-6)
    return {"mse": np.mean((f.mean((0, 1)) - truth) ** 2), "coverage": covered.mean()}


def score(draws, truth):
    return accuracy(draws["f"], truth) | convergence(draws) | {"atoms": draws["f_count"].mean()}


def score_all(fits, truths):
    """`score` for each fit, on all cores. The calling script needs a `__main__` guard."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(score, fits, truths)


def medians(rows):
    return {key: np.median([row[key] for row in rows]) for key in rows[0] if key != "at"}


def report(label, figures):
    print(f"{label:28}", *(f"{name}={value:.4g}" for name, value in figures.items()), flush=True)
