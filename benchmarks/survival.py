"""Hazards against lifelines on gehan and veteran, and calibration under censoring.

python benchmarks/survival.py --data FOLDER [gehan veteran calibration]
"""

import argparse
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from event_fits import fitter, health
from fitting import report
from lifelines import CoxPHFitter, KaplanMeierFitter
from numpyro.infer import NUTS, Predictive
from scipy import stats

import numpyro_levy as nl


def gehan(folder):
    data = pd.read_csv(folder / "gehan.csv")
    return data.time, data.cens, pd.DataFrame({"6-MP": data.treat == "6-MP"}, dtype=float)


def veteran(folder):
    data = pd.read_csv(folder / "veteran.csv")
    covariates = pd.get_dummies(data.drop(columns=["time", "status"]), drop_first=True, dtype=float)
    return data.time, data.status, covariates


def against_lifelines(label, time, status, covariates, grouped):
    """One fit without covariates for the Kaplan-Meier curve, and one with them for Cox's."""
    end, spread = float(time.max()), covariates.std().to_numpy()

    def model(x):
        beta = numpyro.sample("beta", dist.Normal(0.0, 2.5).expand([x.shape[1]]).to_event(1))
        if grouped:
            h = nl.gamma_hazard("h", np.unique([0, *time]))
        else:
            h = nl.hazard("h", domain=(0, end))
        numpyro.sample("time", nl.Survival(h, status=status, log_ratio=x @ beta), obs=time)

    run = fitter(model, NUTS if grouped else nl.RJMCMC)
    x = (covariates - covariates.mean()).to_numpy() / spread
    grid = np.linspace(0, end, 101)[1:]

    fit, seconds = run(0, 0 * x)
    product_limit = KaplanMeierFitter().fit(time, status)
    times = product_limit.event_table.query("at_risk >= 5 and removed > 0").index.to_numpy()
    _, low, high = nl.band(fit, "h", times, kind="survival", probability=0.95)
    estimate = product_limit.predict(times).to_numpy()
    figures = {"covered": np.sum((low <= estimate) & (estimate <= high)), "of": len(times)}
    curves = [nl.curve(fit, "h", grid, kind=kind) for kind in ("hazard", "survival")]
    report(f"{label} Kaplan-Meier", figures | health(fit, *curves) | {"seconds": seconds})

    fit, seconds = run(1, x)
    cox = CoxPHFitter().fit(covariates.assign(time=time, status=status), "time", "status")
    beta = fit.samples["beta"] / spread
    gaps = abs(beta.mean((0, 1)) - cox.params_) / cox.standard_errors_
    curves = [nl.curve(fit, "h", grid, kind=kind) for kind in ("hazard", "survival")]
    figures = {"worst_gap_in_se": gaps.max(), **health(fit, beta, *curves), "seconds": seconds}
    report(f"{label} Cox", figures)


def calibration(replicates=100, subjects=30, draws=9, thinning=20):
    """Ranks of prior draws among posterior draws, under every kind of censoring at once."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=subjects)
    entry = np.where(rng.random(subjects) < 0.3, rng.uniform(0, 0.3, subjects), 0)
    last_seen, visit = rng.uniform(0.5, 1, subjects), rng.uniform(0.3, 0.5, subjects)
    only_visited = np.arange(subjects) % 3 == 0

    def model(time=None, status=None, after=None):
        beta = numpyro.sample("beta", dist.Normal(0.0, 1.0))
        h = nl.hazard("h", domain=(0, 1), rate=2.0)
        times = nl.Survival(h, status=status, entry=entry, after=after, log_ratio=beta * x)
        numpyro.sample("time", times, obs=time)
        shown = h.rate(np.array([0.1, 0.4, 0.8]))
        numpyro.deterministic("watched", jnp.append(shown, shown[2] / shown[0]))

    def summaries(sites):
        others = [sites[name] for name in ("beta", "h_count", "h_mass")]
        return np.column_stack([sites["watched"], *others])

    prior = jax.device_get(Predictive(model, num_samples=replicates)(jax.random.key(0)))
    one_round = partial(nl.RJMCMC, effort=1 / 3)
    run, ranks = fitter(model, one_round, warmup=150, draws=draws * thinning), []
    for seed, (event, truth) in enumerate(zip(prior["time"], summaries(prior), strict=True)):
        status = event <= last_seen
        time = after = np.minimum(event, last_seen)
        early, bracketed = event <= visit, only_visited & status
        after = np.where(bracketed, np.where(early, entry, visit), after)
        time = np.where(bracketed, np.where(early, visit, last_seen), time)
        fit, _ = run(seed, time, status, after, chains=1)
        kept = summaries({k: v[0, thinning - 1 :: thinning] for k, v in fit.samples.items()})
        ranks.append((kept < truth).sum(0) + rng.integers((kept == truth).sum(0) + 1))
    names = ["h(0.1)", "h(0.4)", "h(0.8)", "ratio", "beta", "count", "mass"]
    bins = np.transpose(ranks) * 10 // (draws + 1)
    p_values = [stats.chisquare(np.bincount(row, minlength=10)).pvalue for row in bins]
    report("calibration p-values", dict(zip(names, p_values, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("studies", nargs="*", default=["gehan", "veteran", "calibration"])
    options = parser.parse_args()
    for study in options.studies:
        if study == "calibration":
            calibration()
            continue
        data = {"gehan": gehan, "veteran": veteran}[study](options.data)
        against_lifelines(f"{study} hazard", *data, grouped=False)
        against_lifelines(f"{study} gamma", *data, grouped=True)
