"""Three whole jobs, each beside a peer: a dated series, a spectrum and a survival study.

The peers are in benchmarks/requirements.txt. `--saved FOLDER` keeps the draws and reuses them, so
empty that folder after a change to a model or to the sampler.
"""

import json
from functools import partial

import measurements
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from cases import SEED
from harness import command_line, read_columns, report, timed
from peers import cox_answers, lung, veteran
from real_data import correlated
from repeated_fits import fitter, run_or_load
from scipy import integrate, optimize

import numpyro_levy as nl

MONTHLY = ("construction", "lga_passengers", "seatbelts", "us_population")
MARGIN, HORIZON = 5, 12
LAW = 169
"""The row of February 1983, the first month of compulsory seat belts."""


def series_model(monthly, x, y=None, known=None):
    """For a standardised series, whose x are shares of the domain."""
    level = numpyro.sample("level", dist.Normal(0.0, 3.0))
    options = {"kernel": [nl.kernels.Step(), nl.kernels.Hinge()], "smooth": True, "record": False}
    mean = level + nl.lark("f", x, domain=(0, 1), amplitude=1.0, **options)
    if monthly:
        mean += nl.season("season", np.arange(len(x)), period=12, amplitude=0.5)
    numpyro.sample("y", nl.noise("noise", mean, x, domain=(0, 1), scale=1.0, known=known), obs=y)


def standardised(values, known=None):
    values = np.array(values, float)
    return (values - np.nanmean(values[:known])) / np.nanstd(values[:known])


def hits(marked, found):
    """Each found change counts for at most one marked change, within the margin."""
    free = set(found)
    for row in sorted(marked):
        if near := [other for other in sorted(free) if abs(other - row) <= MARGIN]:
            free.remove(min(near, key=lambda other: abs(other - row)))
    return len(found) - len(free)


def cover(marked, found, rows):
    ours, theirs = (np.array([*sorted(each), rows]) for each in (found, marked))
    shared = np.minimum(theirs[1:, None], ours[1:]) - np.maximum(theirs[:-1, None], ours[:-1])
    either = np.diff(theirs)[:, None] + np.diff(ours) - shared
    return np.diff(theirs) @ (shared / either).max(1) / rows


def scores(entry, found):
    """Those of van den Burg and Williams (2020), for whom row 0 is always a change."""
    found, people = {0, *found}, [{0, *marks} for marks in entry["annotations"]]
    precision = hits(set.union(*people), found) / len(found)
    recall = np.mean([hits(marks, found) / len(marks) for marks in people])
    return {
        "f1": 2 * precision * recall / (precision + recall),
        "cover": np.mean([cover(marks, found, len(entry["values"])) for marks in people]),
    }


def rbeast_changes(y, monthly):
    import Rbeast

    season = {"season": "harmonic", "period": 12} if monthly else {"season": "none"}
    quiet = {"quiet": True, "print_param": False, "print_progress": False}
    trend = Rbeast.beast(y, start=0, deltat=1, mcmc_seed=SEED, **season, **quiet).trend
    return np.ravel(trend.cp)[np.ravel(trend.cpPr) > 0.5].astype(int).tolist()


def changes(run, data, seconds=300.0, saved=""):
    """F1 and cover of `nl.change_points` on tcpd.json, beside Rbeast's and those of no change."""
    rows = []
    for name, entry in json.loads((data / "tcpd.json").read_text()).items():
        y = standardised(entry["values"])
        x, last = np.linspace(0, 1, len(y)), len(y) - 1
        model = partial(series_model, name in MONTHLY)
        fit, _ = run_or_load(partial(run, max_seconds=seconds), saved, name, model, x, y)
        table, verdict = nl.change_points(fit, "f"), nl.diagnose(fit)
        places = (table.filter(like="place") * last).round().astype(int)
        found = {"": places.place, "rbeast_": rbeast_changes(y, name in MONTHLY), "none_": []}
        figures = {
            method + score: value
            for method, its in found.items()
            for score, value in scores(entry, its).items()
        }
        figures |= {"changes": len(table), "passed": verdict.ok}
        rows.append(figures | {"rhat": max(row.rhat for row in verdict.quantities.values())})
        report(name, rows[-1])
        if name == "seatbelts":
            law = table[(places.place_low <= LAW) & (places.place_high >= LAW)]
            report("seatbelts, the law", {"probability": law.probability.max()})
    report("mean", pd.DataFrame(rows).mean())


def forecasts(_, data, window=120, origins=3, chains=1, draws=300, saved=""):
    """Coverage of 90% bands over twelve months, each fitted to the `window` months before.

    The origins are spread evenly over each monthly series.
    """
    entries, x = json.loads((data / "tcpd.json").read_text()), np.linspace(0, 1, window + HORIZON)
    fit_to, every = fitter(partial(series_model, True), x[:window], chains, draws, saved), []
    for name in MONTHLY:
        values, rows = entries[name]["values"], []
        for origin in np.linspace(window, len(values) - HORIZON, origins).astype(int):
            y = standardised(values[origin - window : origin + HORIZON], window)
            past, truth = np.split(y, [window])
            fit = fit_to(f"{name}-{origin}-{window}", SEED, past)
            known = np.append(past, np.full(HORIZON, np.nan))
            mean, low, high = np.array(nl.band(fit, "y", args={"x": x, "known": known}))[:, window:]
            rows.append({"coverage": np.mean((low <= truth) & (truth <= high))})
            rows[-1] |= {"width": np.mean(high - low), "error": abs(mean - truth).mean()}
            rows[-1] |= {"last_year_error": abs(past[-HORIZON:] - truth).mean()}
            report(f"{name} from {origin}", rows[-1])
        report(name, pd.DataFrame(rows).mean())
        every += rows
    report("mean", pd.DataFrame(every).mean())


CHANNELS = np.arange(500.0)
LINE_KINDS = ("clear",) * 3 + ("faint",) * 2 + ("overlapping",) * 2


def skewed_line(x, height, centre, width, tail):
    t = (x - centre) / width
    return height * np.exp(-(t**2) / np.maximum(2 + tail * t, 1e-9))


def line_area(height, width, tail):
    profile = partial(skewed_line, height=1, centre=0, width=1, tail=tail)
    return height * width * integrate.quad(profile, -60, 60, points=[0])[0]


def simulated_spectrum(seed):
    """Its lines and its values. The noise has standard deviation 1 and correlation 0.5."""
    rng, shares, count = np.random.default_rng(seed), CHANNELS / len(CHANNELS), len(LINE_KINDS)
    lines = pd.DataFrame({"kind": LINE_KINDS, "width": rng.uniform(2.5, 5, count)})
    lines["tail"], faint = rng.uniform(0, 1.2, count), lines.kind == "faint"
    lines["height"] = np.where(faint, rng.uniform(1, 5, count), rng.uniform(10, 40, count))
    centres = 55 + 75 * rng.permutation(count - 1) + rng.uniform(-12, 12, count - 1)
    lines["centre"] = [*centres, centres[-1] + rng.uniform(2.5, 4) * lines.width[-2:].mean()]
    lines["area"] = list(map(line_area, lines.height, lines.width, lines["tail"]))
    decay, swell, turns, phase = rng.uniform([5, 2, 0.5, 0], [25, 6, 1, 1])
    baseline = decay * np.exp(-3 * shares) + swell * np.sin(2 * np.pi * (turns * shares + phase))
    shapes = lines[["height", "centre", "width", "tail"]].to_numpy().T
    signal = skewed_line(CHANNELS[:, None], *shapes).sum(1)
    return lines, baseline + signal + correlated(rng, len(CHANNELS), 0.5)


def spectrum_model(kernel, domain, widths, x, y=None):
    """The model of docs/spectra.md."""
    level = numpyro.sample("level", dist.Normal(0.0, 30.0))
    options = {"kernel": kernel, "signed": False, "smooth": True, "widths": widths}
    f = nl.lark("f", x, domain=domain, amplitude=10.0, record=False, **options)
    numpyro.sample("y", nl.noise("noise", level + f, x, domain=domain, scale=2.0), obs=y)


def lmfit_areas(lines, y):
    """Least squares from the true lines, over a polynomial of degree 5."""
    import lmfit

    model = lmfit.models.PolynomialModel(5)
    start = model.make_params(**{f"c{power}": 0.0 for power in range(6)})
    half = CHANNELS[-1] / 2  # the polynomial needs x within ±1
    for row, line in lines.iterrows():
        part = lmfit.Model(skewed_line, prefix=f"l{row}_")
        centre, width = line.centre / half - 1, line.width / half
        start += part.make_params(
            height={"value": line.height, "min": 0},
            centre={"value": centre, "min": centre - 3 * width, "max": centre + 3 * width},
            width={"value": width, "min": 1 / half, "max": 15 / half},
            tail={"value": line["tail"], "min": -3, "max": 3},
        )
        model += part
    best = model.fit(y, start, x=CHANNELS / half - 1).best_values
    return [
        half * line_area(*(best[f"l{row}_{name}"] for name in ("height", "width", "tail")))
        for row in lines.index
    ]


def paired(lines, table):
    """For each line, its row of the table or -1: one to one, likelier rows first, within a FWHM."""
    distance = abs(lines.centre.to_numpy()[:, None] - table.apex.to_numpy())
    distance /= 2.355 * lines.width.to_numpy()[:, None]
    cost = np.where(distance < 1, distance / 2 - table.probability.to_numpy(), 10)
    rows = np.full(len(lines), -1)
    for line, row in zip(*optimize.linear_sum_assignment(cost), strict=True):
        rows[line] = row if distance[line, row] < 1 else -1
    return rows


def report_areas(label, lines):
    """A line that is not found counts with an area of 0 in the error, but not in `ratio_found`."""
    found = lines[lines.probability > 0.5]
    estimates = lines.estimate.where(lines.probability > 0.5, 0)
    ours, theirs = (np.sqrt(np.mean((its - lines.area) ** 2)) for its in (estimates, lines.lmfit))
    figures = {"lines": len(lines), "found": len(found)}
    figures["coverage"] = found.area.between(found.area_low, found.area_high).mean()
    figures |= {"rmse": ours, "lmfit_rmse": theirs, "ratio": ours / theirs}
    ours, theirs = (np.linalg.norm(its - found.area) for its in (found.estimate, found.lmfit))
    report(label, figures | {"ratio_found": ours / theirs})


SKEWED = partial(spectrum_model, nl.kernels.Tailed(), (0, len(CHANNELS)), (1, 15))


def spectra(_, replicates=16, seed=SEED, chains=2, draws=250, saved=""):
    """Areas beside lmfit's, and how often a row of each stated probability is a true line."""
    fit_to, every_line, every_row = fitter(SKEWED, CHANNELS, chains, draws, saved), [], []
    for each in range(seed, seed + replicates):
        lines, y = simulated_spectrum(each)
        fit = fit_to("spectrum", each, y)
        table = nl.feature_table(fit, "f").rename(columns={"area": "estimate"})
        rows = paired(lines, table)
        columns = table[["probability", "estimate", "area_low", "area_high"]].reindex(rows)
        every_line.append(lines.join(columns.set_axis(lines.index)))
        every_line[-1]["lmfit"] = lmfit_areas(lines, y)
        every_row.append(table.assign(true=table.index.isin(rows)))
        report_areas(f"seed {each}", every_line[-1])
    lines, rows = pd.concat(every_line), pd.concat(every_row)
    for kind, its in [*lines.groupby("kind"), ("all", lines)]:
        report_areas(kind, its)
    bins = pd.cut(rows.probability, [0, 0.25, 0.5, 0.75, 0.95, 1])
    for label, its in rows.groupby(bins, observed=True):
        spread = np.sqrt(np.sum(its.probability * (1 - its.probability)))
        figures = {"rows": len(its), "true": its.true.sum(), "stated": its.probability.sum()}
        report(f"probability {label}", figures | {"standard_error": spread})


NMR_FLAT = ((0, 150), (850, 1023))


def nmr(run, data, saved=""):
    """The probable peaks of a real spectrum, and the likeliest one in its flat stretches."""
    x, y = read_columns(data, "nmr").T
    model = partial(spectrum_model, nl.kernels.Lorentzian(), (0, 1023), (1, 30))
    fit, figures = run_or_load(run, saved, "nmr", model, x, y)
    table = nl.feature_table(fit, "f")
    flat = table[np.any([table.apex.between(*ends) for ends in NMR_FLAT], 0)]
    columns = ["probability", "apex", "height", "fwhm", "area", "area_low", "area_high"]
    print(table[table.probability > 0.5][columns].round(2).to_string())
    figures |= {"probable_in_flat": (flat.probability > 0.5).sum()}
    report("nmr", figures | {"likeliest_in_flat": max(flat.probability, default=0)})


def patients(folder, name):
    """The covariates, and a frame that also has `entry`, `status` and `time`."""
    time, status, covariates = (veteran if name == "veteran" else lung)(folder)
    frame = covariates.assign(time=time, status=status, entry=0)
    if name == "delayed":
        frame["entry"] = np.maximum(np.random.default_rng(0).uniform(-300, 300, len(frame)), 0)
    return covariates, frame.query("entry < time")


def survival_model(hazard, edges, x, entry=None, status=None, time=None):
    """Covariates go in as they are: neither centred nor scaled."""
    beta = numpyro.sample("beta", dist.Normal(0.0, 2.5).expand([x.shape[1]]).to_event())
    h = nl.gamma_hazard("h", edges) if hazard == "gamma" else nl.hazard("h", domain=edges[[0, -1]])
    law = nl.Survival(h, status=status, entry=entry, log_ratio=x.to_numpy() @ beta)
    numpyro.sample("time", law, obs=time)


def survival_fit(run, saved, name, hazard, covariates, frame):
    model = partial(survival_model, hazard, np.unique([0, *frame.time]))
    columns = frame[list(covariates)], frame.entry, frame.status, frame.time
    return run_or_load(run, saved, f"{name}-{hazard}", model, *columns)


def our_answers(fit, new, times, horizon):
    ours = dict(nl.survival_table(fit, "time", args=new, horizon=horizon))
    ours["ratio"] = np.log(nl.hazard_ratios(fit, "beta").ratio)
    return ours | {"survival": nl.band(fit, "time", times, args=new).mean}


def report_gaps(label, answers, reference, errors):
    for quantity, expected in reference.items():
        gaps = abs(np.asarray(answers[quantity]) - expected) / errors[quantity]
        figures = {"worst": gaps.max(), "mean": gaps.mean(), "within_half": (gaps < 0.5).sum()}
        report(f"{label}, {quantity}", figures | {"of": gaps.size})


def survival(run, data, sets=("lung", "delayed", "veteran"), hazards=("gamma", "free"), saved=""):
    """Tables and curves for five patients against lifelines' Cox model, in its standard errors.

    Those are from 100 bootstrap samples. "delayed" is lung, of which half enter at random in the
    first 300 days, if they are still alive.
    """
    for name in sets:
        (covariates, frame), rng = patients(data, name), np.random.default_rng(0)
        *times, horizon = frame.time.quantile([0.25, 0.5, 0.75, 0.9])
        asked = covariates.iloc[np.linspace(0, len(covariates) - 1, 5).astype(int)], times, horizon
        samples = (frame.sample(frac=1, replace=True, random_state=rng) for _ in range(100))
        cox, *resampled = (
            cox_answers(rows.reset_index(drop=True), *asked) for rows in (frame, *samples)
        )
        errors = {key: np.ma.masked_invalid([its[key] for its in resampled]).std(0) for key in cox}
        for hazard in hazards:
            fit, figures = survival_fit(run, saved, name, hazard, covariates, frame)
            report(f"{name}, {hazard}", figures)
            report_gaps(f"{name}, {hazard}", our_answers(fit, *asked), cox, errors)


def enlarged(fit, *args):
    """4,000 of its draws, with other data. The prior does not depend on those."""
    draws = {name: its for name, its in fit.get_samples().items() if name != "season"}
    rows = np.arange(4000).reshape(4, -1) % np.prod(fit.shape)
    return nl.Fit({name: its[rows] for name, its in draws.items()}, model=fit.model, args=args)


def sizes(run, data, factor=10, saved=""):
    """CPU seconds of each table and plot, compilation included, on `factor` times the rows.

    The usual rows are the 192 of seatbelts, the 500 of a spectrum and the 137 of veteran.
    """
    y = standardised(pd.read_csv(data / "seatbelts.csv").casualties)
    fit = fitter(partial(series_model, True), np.linspace(0, 1, len(y)), 2, 500, saved)
    x = np.linspace(0, 1, factor * len(y))
    series, known = enlarged(fit("seatbelts", SEED, y), x, y.repeat(factor)), y.repeat(factor)
    known[-factor * HORIZON :] = np.nan

    y, channels = simulated_spectrum(SEED)[1], np.arange(factor * len(CHANNELS)) / factor
    fit = fitter(SKEWED, CHANNELS, 2, 250, saved)("spectrum", SEED, y)
    spectrum = enlarged(fit, channels, y.repeat(factor))

    fit, _ = survival_fit(run, saved, "veteran", "free", *patients(data, "veteran"))
    study = enlarged(fit, *(pd.concat([each] * factor, ignore_index=True) for each in fit.args))
    calls = {
        "change_points": partial(nl.change_points, series, "f"),
        "plots.change_points": partial(nl.plots.change_points, series, "f"),
        "plots.decomposition": partial(nl.plots.decomposition, series, "y"),
        "forecast": partial(nl.band, series, "y", args={"x": x, "known": known}),
        "feature_table": partial(nl.feature_table, spectrum, "f"),
        "atom_table": partial(nl.atom_table, spectrum, "f"),
        "hazard_ratios": partial(nl.hazard_ratios, study, "beta"),
        "survival_table": partial(nl.survival_table, study, "time"),
        "curves": partial(nl.band, study, "time", [30, 90, 365]),
        "plots.survival": partial(nl.plots.survival, study, "time", by=study.args[0].trt),
    }
    for label, call in calls.items():
        report(label, {"seconds": timed(call)[0]})


if __name__ == "__main__":
    command_line(__doc__, (changes, forecasts, spectra, nmr, survival, sizes), measurements.run)
