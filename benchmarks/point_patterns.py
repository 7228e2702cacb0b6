"""The coal-mining disasters, and held-out redwoods against a kernel intensity.

python benchmarks/point_patterns.py --data FOLDER [coal redwood]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from event_fits import fitter, health
from fitting import report
from scipy import stats

import numpyro_levy as nl


def coal(folder):
    dates = pd.read_csv(folder / "coal.csv").date

    def model():
        rate = nl.intensity("rate", domain=(1851, 1963), count=200)
        nl.point_pattern("events", rate, obs=dates)

    fit, seconds = fitter(model)(0)
    years = np.arange(1851, 1963) + 0.5
    rate = nl.curve(fit, "rate", years)
    ratio = rate[..., years < 1890].mean(-1) / rate[..., years > 1890].mean(-1)
    low, high = np.quantile(ratio, [0.05, 0.95])
    figures = {"ratio": ratio.mean(), "low": low, "high": high, "integral": rate.sum(-1).mean()}
    mean = rate.mean((0, 1))
    halfway = (mean[years < 1890].mean() + mean[years > 1890].mean()) / 2
    figures["halfway_in"] = np.floor(years[np.argmax(mean < halfway)])
    report("coal", figures | {"events": len(dates), **health(fit, rate), "seconds": seconds})


def kernel_terms(at, events, width, window):
    """Each event's Gaussian at each point, scaled to mass 1 in the window (Diggle's correction)."""
    inside = np.diff(stats.norm.cdf(window, events[..., None], width))[..., 0].prod(-1)
    return stats.norm.pdf(at[:, None], events, width).prod(-1) / inside


def kernel_intensity(at, events, window):
    """With the width that has the best leave-one-out Poisson likelihood."""

    def score(width):
        terms = kernel_terms(events, events, width, window)
        np.fill_diagonal(terms, 0)
        return np.log(terms.sum(1) + 1e-300).sum()

    width = max(np.geomspace(0.005, 1, 100), key=score)
    return kernel_terms(at, events, width, window).sum(1)


def redwood(folder, splits=3):
    """Each half of a random split is fitted, and scored by the other's Poisson log-likelihood."""
    trees, window = pd.read_csv(folder / "redwood.csv").to_numpy(), np.array([(0, 1), (-1, 0)])
    half, rng = len(trees) // 2, np.random.default_rng(0)
    side = (np.arange(50) + 0.5) / 50
    grid = np.stack(np.meshgrid(side, side - 1), -1).reshape(-1, 2)

    def model(events):
        nl.point_pattern("trees", nl.intensity("rate", domain=window, count=half), obs=events)

    run, gains = fitter(model), []
    for split in range(splits):
        halves = rng.permutation(trees).reshape(2, half, 2)
        for seen, unseen in (halves, halves[::-1]):
            # One chain gives the mean, so only the first fit has four, for R-hat.
            fit, seconds = run(len(gains), seen, chains=1 if gains else 4)
            rate = nl.curve(fit, "rate", np.concatenate([unseen, grid]))
            mean = rate.mean((0, 1))
            ours = np.log(mean[:half]).sum() - mean[half:].mean()
            theirs = np.log(kernel_intensity(unseen, seen, window)).sum() - half
            figures = {"ours": ours, "kernel": theirs, "uniform": half * np.log(half) - half}
            figures |= {} if gains else health(fit, rate[..., ::7])
            report(f"redwood {split}", figures | {"seconds": seconds})
            gains.append(ours - theirs)
    report("redwood", {"gain": np.mean(gains), "median": np.median(gains)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("studies", nargs="*", default=["coal", "redwood"])
    options = parser.parse_args()
    for study in options.studies:
        {"coal": coal, "redwood": redwood}[study](options.data)
