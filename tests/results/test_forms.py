"""Every primitive and result gives the same answer for the same data in any form."""

import inspect
import re
from pathlib import Path
from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from made_up_draws import made_up

import numpyro_levy as nl

T = np.array([1.0, 2.5, 3.0, 4.25, 6.0, 7.5, 9.0])
"""Days since the start. The domain is ten days long."""
STATUS = np.array([1, 0, 1, 1, 0, 1, 1])
START, DAY = pd.Timestamp("2024-03-25"), pd.Timedelta(days=1)
BERLIN = START.tz_localize("Europe/Berlin")  # its clocks change within the domain


class Scale(NamedTuple):
    day: float
    """The length of a day in the model's numbers."""
    write: callable
    read: callable
    since_epoch: float = 0.0
    """In days. It sets the phase of a season."""


SCALES = {
    "days": Scale(1, lambda t: pd.Series(t), lambda v: v),
    "unix": Scale(
        86400, lambda t: pd.Series(1.7e9 + 86400 * t), lambda v: (v - 1.7e9) / 86400, 1.7e9 / 86400
    ),
    "durations": Scale(86400, lambda t: pd.Series(t) * DAY, lambda v: v / DAY),
    "dates": Scale(
        86400,
        lambda t: START + pd.Series(t) * DAY,
        lambda v: (v - START) / DAY,
        START.timestamp() / 86400,
    ),
    "zoned": Scale(
        86400,
        lambda t: BERLIN + pd.Series(t) * DAY,
        lambda v: (v - BERLIN) / DAY,
        BERLIN.timestamp() / 86400,
    ),
}


def as_polars(column):
    zone = getattr(column.dtype, "tz", None)
    if zone is None:
        return pl.Series(column.to_numpy())
    in_utc = pl.Series(column.to_numpy("M8[us]")).dt.replace_time_zone("UTC")
    return in_utc.dt.convert_time_zone(str(zone))


HOLDERS = {
    "list": list,
    "pandas": lambda column: column.set_axis(range(len(column), 0, -1)),
    "frame": lambda column: column.to_frame("column"),
    "polars": as_polars,
    "masked": lambda column: np.ma.array(column.to_numpy(), mask=False),
}


class Form(NamedTuple):
    """One way to hold the data. Each case returns its results in days and in the order of `T`."""

    scale: Scale
    hold: callable
    order: np.ndarray

    def times(self, days=T):
        return self.hold(self.scale.write(days[self.order]))

    def column(self, values):
        return self.hold(pd.Series(values[self.order]))

    def restored(self, values):
        return np.asarray(values)[..., np.argsort(self.order)]

    def days(self, column):
        return self.scale.read(column).to_numpy(float)

    @property
    def domain(self):
        return tuple(self.scale.write(np.array([0.0, 10.0])))

    def fit(self, model, *args, origin=5, **more):
        """Two atoms, on days 3 and 7."""
        day = self.scale.day
        marks = {"centre": day * (np.array([3, 7]) - origin), "width": day * np.array([0.5, 1])}
        return made_up(model, *args, weight=[[2.0, 1.0]] * 8, **marks | more)


def heights(ax):
    return np.concatenate([np.sort(line.get_ydata()) for line in ax.lines])


def of_a_function(form, fit, densities=None):
    """For a rate, `densities` is the number of observations with a density per unit of time."""
    per_day = form.scale.day if densities is not None else 1
    return {
        "band": per_day * form.restored(nl.band(fit, "f", form.times()).mean),
        "likelihood": fit.last_log_density()[-1] + (densities or 0) * np.log(form.scale.day),
    }


def of_atoms(form, fit):
    places = form.days(nl.feature_table(fit, "f").place)
    np.testing.assert_allclose(places, [3, 7], rtol=1e-5)
    region = form.scale.write(np.array([2.9, 3.1])).tolist()
    return {
        "centres": form.days(nl.atom_table(fit, "f").centre),
        "probability": nl.atom_probability(fit, "f", region),
    }


def peaks(form, folder):
    def model(x, y, room=4):
        kernel = nl.kernels.Gaussian()
        f = nl.lark("f", x, domain=form.domain, amplitude=1.0, kernel=kernel, max_atoms=room)
        numpyro.sample("y", dist.Normal(f), obs=y)

    data = form.times(), form.column(STATUS)
    nl.save(form.fit(model, *data), folder / "fit.nc")
    fit = nl.load(folder / "fit.nc", model, *data)
    prior = nl.plots.prior(model, "f", jax.random.key(0), *data, num_draws=2, room=64)
    return {
        **of_a_function(form, fit),
        **of_atoms(form, fit),
        "area": nl.feature_table(fit, "f").area.astype(float) / form.scale.day,
        "new arguments": form.restored(nl.curve(fit, "f", args=(form.times(10 - T), None))),
        "terms": form.restored(nl.to_arviz(fit).log_likelihood["y"]),
        "problems": len(nl.diagnose(fit).problems),
        "fit": heights(nl.plots.fit(fit, "f", *data)),
        "atoms": nl.plots.atoms(fit, "f").collections[0].get_offsets()[:, 1],
        "count": heights(nl.plots.count(fit, "f")),
        "prior": heights(prior),
    }


def series(form, folder):
    period = form.scale.write(np.array([0.0, 4.0])).diff()[1]

    def model(x, y):
        f = nl.lark("f", x, domain=form.domain, amplitude=1.0, max_atoms=4)
        f += nl.season("season", x, period=period, amplitude=1.0, harmonics=1)
        numpyro.sample("y", nl.noise("noise", f, x, domain=form.domain, scale=1.0), obs=y)

    fit = form.fit(model, form.times(), form.column(STATUS), kind=1)
    phase = 2 * np.pi * form.scale.since_epoch / 4
    fit.samples["season_terms"][:] = np.cos(phase), np.sin(phase)
    fit.samples["noise_outliers"][:], fit.samples["noise_correlation"][:] = 0.1, 0.9
    season = form.restored(nl.band(fit, "season", form.times()).mean)
    np.testing.assert_allclose(season / season[1], np.cos(np.pi * T / 2) / -(0.5**0.5), atol=1e-4)
    changes = form.days(nl.change_points(fit, "f", least_size=0.5).place)
    np.testing.assert_allclose(changes, [3, 7.5], rtol=1e-5)
    return {
        **of_a_function(form, fit),
        "scale": form.restored(nl.band(fit, "noise", form.times()).mean),
        "changes": heights(nl.plots.change_points(fit, "f")),
        "parts": np.hstack([heights(ax) for ax in nl.plots.decomposition(fit, "y")[1:]]),
    }


def surface(form, folder):
    def model(x):
        nl.lark("f", x, domain=[form.domain] * 2, amplitude=1.0, max_atoms=4)

    columns = {"a": form.times(), "b": form.times(10 - T)}
    frame = pl.DataFrame if isinstance(columns["a"], pl.Series) else pd.DataFrame
    is_frame = isinstance(columns["a"], pd.DataFrame)
    x = pd.concat(columns, axis=1) if is_frame else frame(columns)
    fit = form.fit(model, x)
    return {
        "band": form.restored(nl.band(fit, "f", x).mean),
        "image": nl.plots.surface(fit, "f", pixels=4).collections[0].get_array(),
    }


def density(form, folder):
    def model(times):
        numpyro.sample("y", nl.mixture("f", domain=form.domain, num_atoms=2), obs=times)

    fit = form.fit(model, form.times())
    labels = form.restored(nl.clusters(fit, "y")._likeliest[0, 0])
    return {
        **of_a_function(form, fit, len(T)),
        **of_atoms(form, fit),
        "together": labels == labels[2],
        "plot": form.scale.day * heights(nl.plots.density(fit, "f", form.times())),
    }


def events(form, folder):
    def model(times):
        rate = nl.intensity("f", domain=form.domain, count=7, max_atoms=4)
        nl.point_pattern("y", rate, obs=times, cells=2)

    fit = form.fit(model, form.times())
    return of_a_function(form, fit, len(T)) | of_atoms(form, fit)


def lifetimes(form, folder):
    def model(times, status):
        hazard = nl.hazard("f", domain=form.domain, max_atoms=4)
        numpyro.sample("y", nl.Survival(hazard, status=status), obs=times)

    fit = form.fit(model, form.times(), form.column(STATUS), origin=0)
    return of_a_function(form, fit, STATUS.sum()) | of_atoms(form, fit)


def patients(form, folder):
    def model(times, status, dose):
        edges = form.hold(form.scale.write(np.array([0.0, 4.0, 10.0])))
        hazard = nl.gamma_hazard("f", edges, concentration=1.0)
        log_ratio = numpyro.sample("beta", dist.Normal()) * dose
        numpyro.sample("y", nl.Survival(hazard, status=status, log_ratio=log_ratio), obs=times)

    data = form.times(), form.column(STATUS)
    fit = form.fit(model, *data, T[form.order] / 5)
    return {
        **of_a_function(form, fit, 0),
        "medians": form.restored(form.days(nl.survival_table(fit, "y")["median"])),
        "ratios": nl.hazard_ratios(fit, "beta"),
        "baseline": heights(nl.plots.survival(fit, "f", *data)),
        "groups": heights(nl.plots.survival(fit, "y", by=form.column(1 * (T > 4)))),
    }


@pytest.mark.parametrize("case", [peaks, series, surface, density, events, lifetimes, patients])
def test_any_form_gives_the_same_answers(case, rng, tmp_path):
    plt.switch_backend("agg")
    expected = case(Form(SCALES["days"], np.array, np.arange(len(T))), tmp_path)
    for scale, holder in zip(SCALES, rng.permutation(list(HOLDERS)), strict=True):
        found = case(Form(SCALES[scale], HOLDERS[holder], rng.permutation(len(T))), tmp_path)
        plt.close("all")
        for name, values in expected.items():
            assert np.isfinite(np.asarray(values)).all(), name
            np.testing.assert_allclose(
                found[name], values, 1e-4, 1e-5, err_msg=f"{name}, {scale}, {holder}"
            )


def test_every_primitive_and_result_is_among_the_cases():
    public = {name: getattr(nl, name) for name in nl.__all__}
    wanted = {f"plots.{name}" for name in nl.plots.__all__} | {
        name
        for name, value in public.items()
        if inspect.isfunction(value) and re.search(r"\.(models|results)\.", value.__module__)
    }
    assert wanted <= set(re.findall(r"nl\.([\w.]+)\(", Path(__file__).read_text("utf-8")))
