"""The refit at a smaller cutoff that docs/diagnostics.md describes."""

import argparse
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC

import numpyro_levy as nl


def cutoff(draws):
    x = np.linspace(0, 10, 40)
    y = 2.0 * (x > 4) + 0.5 * np.random.default_rng(0).standard_normal(40)

    def model(cutoff):
        marks = {"centre": dist.Uniform(0, 10), "width": dist.LogUniform(0.1, 3.0)}
        measure = nl.GammaMeasure(3.0, marks=marks, cutoff=cutoff, signed=True, max_atoms=64)
        f = nl.lark("f", x, domain=(0, 10), measure=measure, kernel=nl.kernels.Gaussian())
        numpyro.sample("y", dist.Normal(f, 0.5), obs=y)

    @jax.jit
    def chain(cutoff, key):
        mcmc = MCMC(nl.RJMCMC(model), num_warmup=300, num_samples=draws, progress_bar=False)
        mcmc.run(key, cutoff)
        return mcmc.get_samples()

    before = None
    for index, size in enumerate([1.0, 0.1]):
        chains = map(partial(chain, size), jax.random.split(jax.random.key(index), 4))
        samples = jax.tree.map(lambda *parts: np.stack(parts), *chains)
        report, f = nl.diagnose(nl.Fit(samples, model=model, args=(size,))), samples["f"]
        print(f"cutoff {size}: {samples['f_count'].mean():.1f} atoms\n{report}")
        if before is not None:
            change = np.max(abs(f.mean((0, 1)) - before.mean((0, 1))) / f.std((0, 1)))
            print(f"largest change from the cutoff before: {change:.2f} standard deviations\n")
        before = f


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    cutoff(parser.parse_args().draws)
