"""A run as ArviZ's data structure."""

from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from numpyro_levy.inputs.domain import Domain
from numpyro_levy.inputs.observations import is_masked
from numpyro_levy.inputs.on_domain import layers, on_domain
from numpyro_levy.models.function import functions_in
from numpyro_levy.models.noise_distribution import Noise
from numpyro_levy.models.point_patterns import PoissonProcess
from numpyro_levy.results.fit import Fit, Sites, measures_in, observed_sites
from numpyro_levy.results.mixing import varies
from numpyro_levy.results.names import Names

DRAW_DIMS = ("chain", "draw")
STATISTICS = {
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
    "adapt_state.step_size": "step_size",
}


class Labeller:
    """Gives the arrays of a trace's sites their names, dimensions and coordinates."""

    def __init__(self, fit: Fit) -> None:
        self.sites, self.names = fit.sites, Names(["sample"])
        variables = dict.fromkeys([*fit.samples, *observed_sites(fit.sites)])
        self.variables = {name: self.names.claim(name) for name in variables}
        self.dims: dict[Any, str] = {}
        self.coords: dict[str, tuple] = {}
        self.inputs: dict[str, Any] = {}
        """Points with several columns, which cannot label a dimension."""
        self.point_dims: dict[str, str] = {}
        self._find_points()

    def dim(self, wanted: str, size: int) -> str:
        if (wanted, size) not in self.dims:
            self.dims[wanted, size] = self.names.claim(wanted)
        return self.dims[wanted, size]

    def _find_points(self) -> None:
        """Curves at the same points share a dimension, as do observations of that length."""
        import xarray as xr

        groups: list[tuple[np.ndarray, list[str]]] = []
        domains: dict[str, Domain] = {}
        for name, function in functions_in(self.sites).items():
            if function.points is not None and function.domain is not None:
                box = domains[name] = function.domain
                x = box.unit.as_numpy(box.numbers(function.points))
                same = [names for other, names in groups if _equal(x, other)]
                same[0].append(name) if same else groups.append((x, [name]))
        for x, names in groups:
            prefix = f"{names[0]}_" if len(groups) > 1 else ""
            wanted = prefix + ("x" if x.ndim == 1 else "point")
            if sum(len(other) == len(x) for other, _ in groups) == 1:
                for name, site in observed_sites(self.sites).items():
                    if site["fn"].shape()[-1:] == (len(x),):
                        names.append(name)
                        plates = [plate for plate in site["cond_indep_stack"] if plate.dim == -1]
                        wanted = plates[0].name if plates and not site["fn"].event_dim else wanted
            dim, box = self.dim(wanted, len(x)), domains[names[0]]
            if x.ndim == 1:
                self.coords[dim] = dim, without_ties(x), described(box)
            else:
                columns = self.dim(f"{prefix}x_column", x.shape[1])
                labels = {columns: list(box.labels)} if box.labels else {}
                points = xr.DataArray(x, labels, (dim, columns), attrs=described(box))
                self.inputs[self.names.claim(f"{prefix}x")] = points
            self.point_dims |= dict.fromkeys(names, dim)

    def label(self, name: str, values: np.ndarray, leading: tuple, event: bool = True) -> Any:
        """`event` says whether the values have the event axes of the site's distribution."""
        import xarray as xr

        site, shape = self.sites.get(name, {}), values.shape[len(leading) :]
        event_dim = site["fn"].event_dim if "fn" in site else 0
        batch_dim = len(shape) - event_dim * event
        wanted = {batch_dim + plate.dim: plate for plate in site.get("cond_indep_stack", ())}
        given = {axis: plate.name for axis, plate in wanted.items() if axis >= 0}
        if event:
            event_names = site.get("infer", {}).get("event_dims", ())
            given |= dict(enumerate(event_names, len(shape) - len(event_names)))
        dims = [self.dim(given.get(i, f"{name}_dim_{i}"), size) for i, size in enumerate(shape)]
        if name in self.point_dims and shape and (event or not event_dim):
            dims[-1] = self.point_dims[name]
        sizes = dict(zip((*leading, *dims), values.shape, strict=True))
        coords = {dim: self.coords.get(dim, np.arange(size)) for dim, size in sizes.items()}
        return xr.DataArray(values, coords, tuple(sizes))

    def values_of(self, name: str, values: np.ndarray, leading: tuple) -> Any:
        """`label` for an observed site, whose numbers may stand for times."""
        if (inner := on_domain(self.sites[name]["fn"])) is None:
            return self.label(name, values, leading)
        box = inner.domain
        return self.label(name, box.unit.as_numpy(values), leading).assign_attrs(described(box))

    def part(self, array: Any, kept: Any, wanted: str) -> Any:
        """The entries where `kept`, along a dimension of their own, with their old labels."""
        import xarray as xr

        if kept.all():
            return array
        indices = dict(zip(kept.dims, np.nonzero(kept.values), strict=True))
        dim = self.dim(wanted, int(kept.sum()))
        picked = array.isel({old: xr.DataArray(index, dims=dim) for old, index in indices.items()})
        labels = [picked[old].values for old in kept.dims]
        if len(labels) > 1:
            labels = [np.array([", ".join(map(str, row)) for row in zip(*labels, strict=True)])]
        return picked.drop_vars(kept.dims).assign_coords({dim: labels[0]})


def described(domain: Domain) -> dict[str, str]:
    """Attributes for points. netCDF has no zones, so times with one are in UTC."""
    zone = (
        {"time_zone": "UTC", "local_time_zone": str(domain.unit.zone)} if domain.unit.zone else {}
    )
    return zone | ({"long_name": domain.labels[0]} if len(domain.labels) == 1 else {})


def without_ties(x: np.ndarray) -> np.ndarray:
    """Repeats moved up by the least possible step, since ArviZ needs distinct labels."""
    x, order = x.copy(), np.argsort(x, kind="stable")
    for before, index in pairwise(order):
        if x[index] <= x[before]:
            if x.dtype.kind in "mM":
                x[index] = x[before] + np.array(1, (x[before] - x[before]).dtype)
            else:
                x[index] = np.nextafter(x[before], np.inf)
    return x


def _equal(x: np.ndarray, other: np.ndarray) -> bool:
    return x.dtype == other.dtype and np.array_equal(x, other)


def pointwise(sites: Sites, key: jax.Array | None = None) -> tuple[dict, dict]:
    """The log-likelihood of each observation and, with a key, a replicate of each."""
    log_likelihood, replicates = {}, {}
    for index, (name, site) in enumerate(observed_sites(sites).items()):
        law = site["fn"]
        given_others = law.log_prob_given_others if isinstance(law, Noise) else law.log_prob
        terms = log_likelihood[name] = given_others(site["value"])
        # A pattern's replicate has its own number of events, so it would not fit the data's shape.
        is_pattern = any(isinstance(layer, PoissonProcess) for layer in layers(site["fn"]))
        if key is not None and site["value"].size and not is_pattern:
            extra = terms.shape[: terms.ndim - len(site["fn"].batch_shape)]
            distribution = site["fn"].expand(terms.shape[len(extra) :])
            replicates[name] = distribution.sample(jax.random.fold_in(key, index), extra)
    return log_likelihood, replicates


def to_arviz(
    mcmc: MCMC | Fit, *, log_likelihood: bool = True, predictive_key: jax.Array | None = None
) -> Any:
    """The run as an `InferenceData` (ArviZ 0.23) or a `DataTree` (ArviZ 1), without raw arrays.

    - `posterior` has every site but the raw atoms, signatures and a Gaussian part's terms. The `/`
      of a scoped name becomes `.`.
    - `constant_data` has the sites and entries that no draw changes, which would give NaN rows.
      The rest of such an array has the dimension `NAME_varying`.
    - `observed_data`, `log_likelihood` and `posterior_predictive` leave masked observations out,
      and the rest have the dimension `NAME_observed`. Point patterns get no replicates, because
      their size varies: use `Predictive`.
    - `sample_stats` has `diverging`, `acceptance_rate` and any extra fields, under ArviZ's names.

    A function and observations of its length share the dimension `x`, or that of their plate,
    labelled by the points. Functions at different points have `NAME_x`. ArviZ needs distinct
    labels, so a repeated x is raised by one floating-point step, or one microsecond. Times with a
    zone are in UTC, with the attribute `local_time_zone`. With several columns, the dimension is
    `point`, and `x` is in `constant_data`.

    :param log_likelihood: whether to compute that of each observation, for `az.loo`.
    :param predictive_key: if given, the observations are drawn again, as `posterior_predictive`.

    >>> data = nl.to_arviz(mcmc)
    >>> data["log_likelihood"]["y"].dims, float(data["posterior"]["x"][-1])
    (('chain', 'draw', 'x'), 1.0)
    """
    import arviz as az
    import xarray as xr

    fit = Fit.of(mcmc)
    labeller, measures = Labeller(fit), measures_in(fit.sites)
    groups: dict[str, dict[str, Any]] = {"posterior": {}}

    def add(group: str, name: str, array: Any) -> None:
        groups.setdefault(group, {})[labeller.variables.get(name, name)] = array

    if labeller.inputs:
        groups["constant_data"] = dict(labeller.inputs)
    functions = functions_in(fit.sites).values()
    raw = [function.site(role) for function in functions for role in ("signature", "smooth_terms")]
    for name, draws in fit.samples.items():
        if name in measures or name in raw:
            continue
        array = labeller.label(name, draws, DRAW_DIMS)
        first = array.isel(chain=0, draw=0, drop=True)
        moving = first.copy(data=varies(draws) | (fit.shape == (1, 1)))
        if moving.any():
            add("posterior", name, labeller.part(array, moving, f"{name}_varying"))
        if not moving.all():
            add("constant_data", name, labeller.part(first, ~moving, f"{name}_constant"))

    everywhere = log_likelihood or predictive_key is not None
    terms, replicates = (fit if everywhere else fit.thinned(4)).compile(pointwise, predictive_key)()
    for name, site in observed_sites(fit.sites).items():
        array = labeller.label(name, terms[name], DRAW_DIMS, event=False)
        # A mask makes the log density exactly zero.
        seen = (array != 0).any(DRAW_DIMS) | (not is_masked(site["fn"]))
        arrays = {"log_likelihood": array} if log_likelihood else {}
        if site["value"].size:
            value = np.broadcast_to(site["value"], seen.shape + site["fn"].event_shape)
            arrays["observed_data"] = labeller.values_of(name, np.array(value), ())
        if name in replicates:
            arrays["posterior_predictive"] = labeller.values_of(name, replicates[name], DRAW_DIMS)
        for group, array in arrays.items() if seen.any() else ():
            add(group, name, labeller.part(array, seen, f"{name}_observed"))

    for name, draws in fit.stats.items():
        if name == "potential_energy":
            name, draws = "lp", -draws
        name = STATISTICS.get(name, name).replace("/", ".")
        groups.setdefault("sample_stats", {})[name] = labeller.label(
            f"stats_{name}", draws, DRAW_DIMS
        )

    datasets: dict[str, Any] = {group: xr.Dataset(arrays) for group, arrays in groups.items()}
    if az.__version__.startswith("0."):
        return az.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)
