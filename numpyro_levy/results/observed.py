"""What a fit's data are, and where they lie."""

from contextlib import suppress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from numpyro_levy.inputs.columns import arrays_for, read
from numpyro_levy.inputs.observations import is_masked
from numpyro_levy.inputs.on_domain import layers
from numpyro_levy.measures.sites import Site, Sites, log_terms
from numpyro_levy.models.function import RandomFunction
from numpyro_levy.results.fit import Fit, observed_sites
from numpyro_levy.results.subjects import subjects_in

WRAPPERS = dist.MaskedDistribution | dist.ExpandedDistribution | dist.Independent


def seen_rows(fit: Fit, name: str) -> np.ndarray:
    """Which terms of an observed site no mask hides; just True if it has none."""
    if not is_masked(fit.sites[name]["fn"]):
        return np.array(True)
    if name not in fit._seen_rows:
        counted = fit.thinned(1).compile(lambda sites: log_terms(sites[name]) != 0)()
        fit._seen_rows[name] = counted.any((0, 1))
    return fit._seen_rows[name]


def outcomes_at(fit: Fit, rows: int) -> list[str]:
    """The observed sites that have one value for each of so many points."""
    sites = observed_sites(fit.sites)
    return [name for name, site in sites.items() if np.shape(site["value"]) == (rows,)]


def column_name(fit: Fit, name: str) -> str:
    """That of the column among the model's arguments which a site observes; else the site's."""
    if (site := observed_sites(fit.sites).get(name)) is None:
        return name
    for argument in (*fit.args, *fit.kwargs.values()):
        if isinstance(label := getattr(argument, "name", None), str) and label:
            with suppress(TypeError):  # text
                if np.array_equal(read(argument, label).floats, site["value"], equal_nan=True):
                    return label
    return name


def mean_of(site: Site) -> jax.Array:
    """The mean of each of its values; the centre, where tails may be too heavy for one."""
    law = next(layer for layer in layers(site["fn"]) if not isinstance(layer, WRAPPERS))
    mean = law.loc if isinstance(law, dist.StudentT | dist.Cauchy) else law.mean
    return jnp.broadcast_to(mean, np.broadcast_shapes(np.shape(site["value"]), site["fn"].shape()))


class FollowUp(NamedTuple):
    """The data of a `Survival` site, one entry for each row. Times are local."""

    time: np.ndarray
    is_event: np.ndarray
    entry: np.ndarray
    is_vague: np.ndarray
    """Whether only an interval is known for the event."""
    seen: np.ndarray

    @classmethod
    def of(cls, fit: Fit, name: str) -> "FollowUp":
        seen = seen_rows(fit, name)

        def columns(sites: Sites) -> list[jax.Array]:
            law, value = subjects_in(sites)[name].law, sites[name]["value"]
            time, is_event = law._read(arrays_for(value).where(seen, value, law.filler))
            is_vague = is_event & (False if law._after is None else law._after < time)
            return jnp.broadcast_arrays(jnp.atleast_1d(time), is_event, law._entry, is_vague, seen)

        return cls(*(values[0, 0] for values in fit.thinned(1).compile(columns)()))


def seen_points(fit: Fit, function: RandomFunction) -> np.ndarray | None:
    """The distinct local points of a function of one input at which there are data, in order."""
    if not isinstance(points := function.points, np.ndarray):
        return None
    seen = np.zeros(len(points), bool)
    for name in outcomes_at(fit, len(points)):
        seen |= seen_rows(fit, name)
    return np.unique(points[seen] if seen.any() else points)


def data_span(fit: Fit, function: RandomFunction | None) -> tuple[float, float]:
    """The ends of the stretch of one input that the data bear on, in the user's numbers."""
    if function is None or function.domain is None:
        return -np.inf, np.inf
    points = seen_points(fit, function)
    if points is None:
        times = [
            np.append(data.entry[data.seen], data.time[data.seen])
            for name, subjects in subjects_in(fit.sites).items()
            if getattr(subjects.law.hazard, "function", None) is function
            for data in [FollowUp.of(fit, name)]
        ]
        points = np.concatenate(times) if times else np.array(function.domain.corners)
    origin = float(function.domain.origin)
    return float(points.min()) + origin, float(points.max()) + origin
