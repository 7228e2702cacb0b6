"""The numbers in a report on survival."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpyro.infer import MCMC

from numpyro_levy.inputs.columns import DURATIONS, NUMBERS, Data
from numpyro_levy.measures.sites import Sites
from numpyro_levy.results.curves import curve
from numpyro_levy.results.fit import Fit
from numpyro_levy.results.intervals import interval, tail_of
from numpyro_levy.results.observed import FollowUp
from numpyro_levy.results.replay import frames_in, replayed
from numpyro_levy.results.subjects import find_subjects, subjects_in

if TYPE_CHECKING:
    import pandas as pd


def row_labels(fit: Fit, rows: int) -> "pd.Index":
    """The index of the first pandas argument that has so many rows."""
    import pandas as pd

    for argument in (*fit.args, *fit.kwargs.values()):
        if isinstance(argument, pd.DataFrame | pd.Series) and len(argument) == rows:
            return argument.index
    return pd.RangeIndex(rows)


def survival_table(
    mcmc: MCMC | Fit,
    name: str,
    *,
    args: Data = None,
    horizon: Data = None,
    probability: float = 0.9,
) -> "pd.DataFrame":
    """A row for each subject, with the `median` event time and the `restricted_mean`.

    Each is a posterior median, with an interval such as `median_low` to `median_high`. A median
    that is not reached within the hazard's domain is infinite, or missing if times are not numbers.

    :param name: that of the site whose distribution is `nl.Survival`.
    :param args: new subjects, as for `nl.curve`; by default those that were fitted.
    :param horizon: the restricted mean is the expected time without an event from `entry` to this;
        by default to the last time in the data.

    >>> def model(dose, time=None):
    ...     h = nl.Intensity(lambda t: 1.0, lambda low, high: high - low, domain=(0, 50))
    ...     beta = numpyro.sample("beta", dist.Normal())
    ...     numpyro.sample("time", nl.Survival(h, log_ratio=beta * dose), obs=time)
    >>> fit = nl.Fit({"beta": np.log([[0.5]])}, model=model, args=(np.ones(1), [50.0]))
    >>> nl.survival_table(fit, "time", args=np.arange(2))[["median", "restricted_mean"]].round(2)
       median  restricted_mean
    0    0.69              1.0
    1    1.39              2.0
    """
    import pandas as pd

    fitted, tail = Fit.of(mcmc), tail_of(probability)
    law = find_subjects(fitted, name).law
    if horizon is None:
        data = FollowUp.of(fitted, name)
        end = min(data.time[data.seen].max(), law.domain.corners[1])
    elif np.ndim(end := law.hazard._local(horizon, "horizon")):
        raise ValueError(f"`horizon` must be one time, but it is {horizon!r}.")

    def read(sites: Sites) -> tuple:
        subjects = subjects_in(sites)[name]
        return subjects.median(), subjects.restricted_mean(float(end))

    fit, unit = replayed(fitted, args), law.domain.unit
    medians, means = (draws.reshape(np.prod(fit.shape), -1) for draws in fit.compile(read)())
    columns = {
        column: unit.restore(times + law.domain.origin)
        for column, times in interval("median", medians, tail).items()
    }
    for column, lengths in interval("restricted_mean", means, tail).items():
        columns[column] = lengths if unit == NUMBERS else DURATIONS.restore(lengths)
    return pd.DataFrame(columns).set_axis(row_labels(fit, medians.shape[1]))


def _coefficient_names(fit: Fit, site: str, shape: tuple[int, ...]) -> list[str]:
    frames = {tuple(frame.columns) for frame in frames_in(fit) if (len(frame.columns),) == shape}
    if len(frames) == 1:
        return list(frames.pop())
    return [f"{site}{list(index) or ''}" for index in np.ndindex(shape)]


def hazard_ratios(
    mcmc: MCMC | Fit,
    name: str | Sequence[str],
    *,
    labels: Sequence[str] | None = None,
    probability: float = 0.9,
) -> "pd.DataFrame":
    """A row for each coefficient β: the `ratio` exp(β), its interval, and the chance it is above 1.

    :param name: the site of the coefficients, or several. It may be deterministic.
    :param labels: the names of the rows. By default a vector takes those of the columns of the
        frame among the model's arguments that has one for each entry.

    >>> def model(treated, time):
    ...     beta = numpyro.sample("beta", dist.Normal())
    ...     numpyro.sample("time", dist.Exponential(jnp.exp(beta * treated)), obs=time)
    >>> fit = nl.Fit({"beta": np.log([[0.4, 0.5, 0.6]])}, model=model, args=(1.0, 2.0))
    >>> nl.hazard_ratios(fit, "beta").ratio.round(2).to_dict()
    {'beta': 0.5}
    """
    import pandas as pd

    fit, tail = Fit.of(mcmc), tail_of(probability)
    sites = [name] if isinstance(name, str) else list(name)
    if not sites or not set(sites) <= set(fit.sites):
        raise ValueError(f"`name` must be one or more of {list(fit.samples)}, not {name!r}.")
    draws = {site: curve(fit, site) for site in sites}
    names = [row for site in draws for row in _coefficient_names(fit, site, draws[site].shape[2:])]
    if labels is not None and (isinstance(labels, str) or len(labels) != len(names)):
        raise ValueError(f"`labels` must name each of {len(names)} coefficients, not {labels!r}.")
    logs = np.hstack([its.reshape(np.prod(fit.shape), -1) for its in draws.values()])
    columns = {column: np.exp(ends) for column, ends in interval("ratio", logs, tail).items()}
    columns["probability_above_1"] = (logs > 0).mean(0)
    return pd.DataFrame(columns, index=names if labels is None else list(labels))
