"""Positive peaks over a smooth baseline in a 42,388-point mass spectrum. Writes build/maldi.png.

The spectrum is the first of `fiedler2009subset` in R's MALDIquant, as a CSV file of m/z and counts.
"""

import argparse
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from fitting import report
from numpyro.infer import MCMC
from scipy import ndimage, signal

import numpyro_levy as nl

DOMAIN = (1000, 10_000)
SIGMA = 5.0
"""The background ripples by about 1 over some 25 points, which weighs as much as this noise."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=Path("data"))
parser.add_argument("--warmup", type=int, default=150)
arguments = parser.parse_args()
mz, counts = np.loadtxt(arguments.data / "maldi.csv", delimiter=",", skiprows=1, unpack=True)
y = np.sqrt(counts)  # evens out the noise


def model(mz, y):
    peak, smooth = nl.kernels.Peak(), nl.kernels.Gaussian()
    options = {"signed": False, "widths": (1, 50), "max_atoms": 512}
    peaks = nl.lark("peaks", mz, domain=DOMAIN, amplitude=20.0, kernel=peak, **options)
    base = nl.lark("base", mz, domain=DOMAIN, amplitude=30.0, kernel=smooth, widths=(150, 5000))
    numpyro.sample("y", dist.Normal(base + peaks, SIGMA), obs=y)


start = time.process_time()
mcmc = MCMC(nl.RJMCMC(model), num_warmup=arguments.warmup, num_samples=50, progress_bar=False)
mcmc.run(jax.random.key(0), mz, y)
draws = jax.device_get(mcmc.get_samples())
peaks, base = draws["peaks"].mean(0), draws["base"].mean(0)

seen = mz[signal.find_peaks(ndimage.gaussian_filter1d(y, 3), prominence=5)[0]]
fitted = mz[signal.find_peaks(peaks, prominence=2)[0]]
figures = {"seen": len(seen), "found": np.sum(np.abs(seen[:, None] - fitted).min(1) < 2)}
figures |= {name: draws[name].mean() for name in ("peaks_count", "base_count")}
report("maldi", figures | {"cpu_seconds": time.process_time() - start})

figure, panels = plt.subplots(3, figsize=(9, 6.5), layout="constrained")
for axes, (low, high) in zip(panels, [DOMAIN, (1150, 1700), (2550, 3400)], strict=True):
    shown = (low <= mz) & (mz <= high)
    axes.plot(mz[shown], y[shown], color="0.7", lw=2, label="data")
    axes.plot(mz[shown], (base + peaks)[shown], lw=0.7, label="fit")
    axes.plot(mz[shown], base[shown], lw=1, label="baseline")
    axes.set(ylabel="√counts")
panels[0].legend()
panels[-1].set(xlabel="m/z")
Path("build").mkdir(exist_ok=True)
figure.savefig("build/maldi.png", dpi=90)
