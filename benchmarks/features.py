"""Does the feature table find the peaks of a spectrum, and do its intervals cover them?"""

import argparse
import functools
import time
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC
from scipy.optimize import linear_sum_assignment

import numpyro_levy as nl

X = np.linspace(0, 100, 500)
PRIORS = {
    "spectrum": {"kernel": nl.kernels.Gaussian(), "signed": False, "widths": (0.2, 50)},
    "any-width": {"kernel": nl.kernels.Gaussian(), "signed": False},
    "default": {},
}
ROLES = np.array(["overlapping"] * 2 + ["faint"] + ["clear"] * 9)


def shapes(place, width):
    return np.exp(-0.5 * ((X[:, None] - np.asarray(place)) / np.asarray(width)) ** 2)


def simulate(seed):
    """Twelve peaks, in the order of ROLES, and their sum under noise of standard deviation 1."""
    rng = np.random.default_rng(seed)
    slots = rng.permutation(np.linspace(6, 94, 11)) + rng.uniform(-1, 1, 11)
    width = np.exp(rng.uniform(np.log(0.4), np.log(1.0), 12))
    size = np.exp(rng.uniform(np.log(4), np.log(20), 12))
    place = np.append(slots[0] + 1.25 * (width[0] + width[1]), slots)
    # The faint peak stands four standard errors high if its place and width are known.
    size[2] = 4 / np.linalg.norm(shapes(place[2], width[2]))
    f = shapes(place, width) @ size
    return {"place": place, "size": size, "width": width}, f + rng.normal(size=len(X))


def model(y, prior):
    sigma = numpyro.sample("sigma", dist.HalfNormal(4.0))
    f = nl.lark("f", X, domain=(0, 100), amplitude=4.0, record=False, **PRIORS[prior])
    numpyro.sample("y", dist.Normal(f, sigma), obs=y)


@functools.partial(jax.jit, static_argnums=(2, 3))
def chain(key, y, prior, length):
    sampler = nl.RJMCMC(functools.partial(model, prior=prior))
    mcmc = MCMC(sampler, num_warmup=length, num_samples=length, progress_bar=False)
    mcmc.run(key, y)
    return mcmc.get_samples()


def fit(seed, y, options):
    path = options.draws / f"peaks_{options.prior}_{options.chains}x{options.length}_{seed}.npz"
    if not path.exists():
        keys = jax.random.split(jax.random.key(seed), options.chains)
        chains = [chain(key, y, options.prior, options.length) for key in keys]
        np.savez_compressed(path, **jax.tree.map(lambda *draws: np.stack(draws), *chains))
    return nl.Fit(dict(np.load(path)), model=model, args=(y, options.prior))


def match(table, truth):
    """For each true peak, the row of the table that stands for it, or -1."""
    peaks = table[table.feature == "peak"]
    distance = abs(peaks.place.to_numpy() - truth["place"][:, None]) / truth["width"][:, None]
    cost = np.where(distance < 2, distance - 3 * peaks.probability.to_numpy() - 2, 0)
    rows = np.full(len(ROLES), -1)
    for peak, row in zip(*linear_sum_assignment(cost), strict=True):
        if cost[peak, row] < 0:
            rows[peak] = peaks.index[row]
    return rows


def score(table, truth, y):
    """A record for each true peak, and the rows above 0.5 that stand for none."""
    rows = match(table, truth)
    matched = table.reindex(rows).reset_index(drop=True)
    records = pd.DataFrame({"role": ROLES, "found": matched.probability > 0.5})
    for name, value in truth.items():
        covered = (matched[f"{name}_low"] <= value) & (value <= matched[f"{name}_high"])
        records[name] = covered.where(records.found).astype(float)
    others = table.drop(rows[rows >= 0]).query("probability > 0.5")
    noise = y - shapes(truth["place"], truth["width"]) @ truth["size"]
    bumps = shapes(others.place, others.width.clip(lower=X[1]))
    others = others.assign(noise_in_standard_errors=noise @ bumps / np.linalg.norm(bumps, axis=0))
    return records, others.filter(regex="^(?!.*_(low|high)$)")


def recovery(options):
    records, invented, expected = [], [], 0.0
    for seed in range(options.first, options.first + options.replicates):
        truth, y = simulate(seed)
        table = nl.feature_table(fit(seed, y, options), "f", resolution=options.resolution)
        peaks, others = score(table, truth, y)
        records.append(peaks)
        invented.append(others.assign(seed=seed))
        expected += (1 - table.probability[table.probability > 0.5]).sum()
    records, invented = pd.concat(records), pd.concat(invented)
    if options.prior == "default":
        records = records.drop(columns="width")  # another kernel's width means something else
    print("Share found with probability above 0.5, and coverage of those found:")
    print(records.groupby("role").mean().round(3))
    print("all", records.drop(columns="role").mean().round(3).to_dict(), f"of {len(records)}")
    print(f"Invented above 0.5: {len(invented)}; the table's probabilities expect {expected:.1f}")
    print(invented.round(2).to_string(index=False))


def scaling(features=1000, draws=4000):
    """The time for a table of many features, on made-up draws whose atoms jitter around them."""
    rng, x = np.random.default_rng(0), np.arange(10.0 * features + 1)
    marks = {"centre": dist.Uniform(0, x[-1]), "width": dist.LogUniform(0.1, 10.0)}
    measure = nl.CompoundPoisson(features / 2, dist.LogNormal(), marks=marks, max_atoms=features)
    middle = np.stack([np.ones(features), np.zeros(features), x[5::10], np.ones(features)], -1)
    atoms = middle + rng.normal(0, [0, 0.1, 0.2, 0.1], (1, draws, features, 4))
    line = nl.kernels.Gaussian()
    run = nl.Fit(
        {"f_atoms": atoms.astype(np.float32)},
        model=lambda: nl.lark("f", x, domain=(0, x[-1]), measure=measure, kernel=line),
    )
    start = time.process_time()
    table = nl.feature_table(run, "f")
    print(f"{len(table)} features from {draws} draws in {time.process_time() - start:.0f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=Path, required=True, help="a folder that keeps the fits")
    parser.add_argument("--prior", choices=PRIORS, default="spectrum")
    parser.add_argument("--first", type=int, default=0, help="the first replicate's seed")
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--length", type=int, default=300, help="of warm-up, and of sampling")
    parser.add_argument("--resolution", type=float, default=1.5)
    parser.add_argument("--scaling", action="store_true", help="also time 1000 features")
    options = parser.parse_args()
    options.draws.mkdir(parents=True, exist_ok=True)
    recovery(options)
    if options.scaling:
        scaling()
