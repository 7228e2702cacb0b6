"""Density estimation by a mixture whose prior is scaled to a domain."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints, transforms

from numpyro_levy.inputs.columns import NUMBERS, Data, Numbers
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.inputs.on_domain import OnDomain
from numpyro_levy.inputs.spread import occupied_length
from numpyro_levy.kernels.base import Priors
from numpyro_levy.laws.parameters import as_count, is_traced
from numpyro_levy.measures import DirichletProcess
from numpyro_levy.measures.base import require_measure
from numpyro_levy.measures.hierarchy import HierarchicalDirichlet, shared_by
from numpyro_levy.models.function import RandomFunction
from numpyro_levy.models.mixture_distribution import Component, Mixture, log_density
from numpyro_levy.models.options import Measure, atom_count, given_measure, has_own_marks, parameter

CENTRE_SPREAD = 0.4
WIDTH_SCALE = 0.04
WIDTH_SHAPE = 1.5
"""Widths are Fréchet: a heavy upper tail, and a wall below that keeps atoms off tied values."""
ALIKENESS = 1.0, 1.5
"""The log of the groups' concentration is Normal: nine in ten lie between 0.23 and 32."""
MOST_SPELT_OUT = 4
"""A CPU is slow to sum over so few variables, and slow to compile the terms of many."""
FEWEST_STRAYS = 10
LOOSEST_DOMAIN = 5
"""Along an axis that is this many times the length that the data occupy, widths follow the data."""


class TiltedNormal(dist.Distribution):
    """A Normal vector: with z = (x - centre) / width, z[i] ~ Normal(Σ_{j<i} tilt[i, j] z[j], 1).

    This reaches every covariance, and its density needs no factorisation or solve.
    """

    pytree_data_fields = ("centre", "width", "tilt")
    support = constraints.real_vector

    def __init__(self, centre: jax.Array, width: jax.Array, tilt: jax.Array) -> None:
        self.centre, self.width, self.tilt = centre, width, tilt
        super().__init__((), centre.shape)

    def _whitening(self) -> jax.Array:
        size = len(self.centre)
        return jnp.eye(size).at[np.tril_indices(size, -1)].set(-self.tilt)

    def _factor(self) -> jax.Array:
        eye = jnp.eye(len(self.centre))
        inverse = jax.scipy.linalg.solve_triangular(self._whitening(), eye, lower=True)
        return self.width[:, None] * inverse

    @property
    def mean(self) -> jax.Array:
        return self.centre

    @property
    def covariance_matrix(self) -> jax.Array:
        factor = self._factor()
        return jnp.matmul(factor, factor.T, precision="highest")

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        noise = jax.random.normal(key, self.shape(sample_shape))
        return self.centre + (self._factor() * noise[..., None, :]).sum(-1)

    def log_prob(self, value: Any) -> jax.Array:
        size = len(self.centre)
        if size <= MOST_SPELT_OUT:
            z = [(value[..., i] - self.centre[i]) / self.width[i] for i in range(size)]
            tilts = iter(self.tilt)
            noise = (z[i] - sum(next(tilts) * earlier for earlier in z[:i]) for i in range(size))
            squares = sum(each**2 for each in noise)
        else:
            standard = ((value - self.centre) / self.width)[..., None, :]
            squares = jnp.sum((self._whitening() * standard).sum(-1) ** 2, -1)
        return -0.5 * (squares + size * np.log(2 * np.pi)) - jnp.log(self.width).sum()


def normal_component(mark: dict[str, jax.Array]) -> dist.Distribution:
    if "tilt" in mark:
        return TiltedNormal(mark["centre"], mark["width"], mark["tilt"])
    return dist.Normal(mark["centre"], mark["width"]).to_event()


def default_marks(box: Domain, tilted: bool) -> Priors:
    log_width = dist.Gumbel(np.log(WIDTH_SCALE * box.length), 1 / WIDTH_SHAPE)
    marks = {
        "centre": dist.Normal(box.centre - box.origin, CENTRE_SPREAD * box.length),
        "width": dist.TransformedDistribution(log_width, transforms.ExpTransform()),
    }
    if tilted and (size := box.size) > 1:
        marks["tilt"] = dist.Laplace(np.zeros(size * (size - 1) // 2), (size - 1) ** -0.5)
    return marks


class RealsAround(constraints.Constraint):
    """All finite values. A mask fills its gaps from `feasible_like`, best kept near the data."""

    def __init__(self, origin: Any) -> None:
        self.origin = origin

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return np.ndim(self.origin)

    def __call__(self, x: Any) -> jax.Array:
        return jnp.isfinite(x).all(range(-self.event_dim, 0))

    def feasible_like(self, prototype: Any) -> jax.Array:
        return jnp.broadcast_to(self.origin, jnp.shape(prototype))

    def tree_flatten(self) -> tuple:
        return (self.origin,), (("origin",), {})


@biject_to.register(RealsAround)
def _shift_to_origin(support: RealsAround) -> transforms.Transform:
    shift = transforms.AffineTransform(support.origin, 1.0)
    return transforms.IndependentTransform(shift, support.event_dim)


class SharedMixture(Mixture):
    """A mixture that is the density of many observations."""

    def log_prob(self, value: Data) -> jax.Array:
        shape, densities = np.shape(value), math.prod(self.batch_shape)
        if self.G._groups is None and 1 < densities >= math.prod(
            shape[: len(shape) - self.event_dim]
        ):
            raise ValueError(
                "`nl.mixture` is inside the plate of its observations, so each would have a "
                "density of its own. Call it before the plate, and pass the result to "
                "`numpyro.sample` inside."
            )
        return super().log_prob(value)


class CentredMixture(SharedMixture, OnDomain):
    """A mixture of Normals whose centres are measured from the middle of a domain."""

    # Unlike arrays, static fields stay in float64 under `jit`.
    pytree_aux_fields = ("domain",)
    domain: Domain
    _density: "Density | None" = None

    def __init__(self, density: "Density", domain: Domain) -> None:
        self.domain, self._density = domain, density
        super().__init__(density.atoms, normal_component)

    def meet(self, observed: np.ndarray) -> None:
        if self._density is not None:
            self._density.scale_widths(occupied_length(observed, self.domain), self.domain)

    @property
    def support(self) -> constraints.Constraint:
        return RealsAround(self.domain.origin)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.domain.simulated(super().sample(key, sample_shape))

    def _read(self, value: Data) -> Numbers:
        box, held = self.domain, self.domain.observed(value, "`obs`").values
        box.require_precision(held, "obs")
        value = super()._read(held)
        if not is_traced(value):
            outside = ((value < box.low) | (value > box.high)).reshape(-1, box.size).any(1)
            if outside.sum() >= FEWEST_STRAYS and outside.mean() > 0.5:
                raise ValueError(
                    f"{outside.sum()} of {outside.size} observations lie outside `domain`, to "
                    "which the prior is scaled. Give a `domain` that covers them, in their units."
                )
        return value - box.origin


class Density(RandomFunction):
    recorded = ("diversity",)
    in_a_plate = "With `groups`, `nl.mixture` makes the groups itself: call it outside the plate."
    occupied: np.ndarray | None = None
    """The length that the data occupy, if it is far below the domain's."""

    def __init__(self, name: str, box: Domain | None, component: Component, placed: bool) -> None:
        super().__init__(name, box, placed=placed)
        self.component = component

    @property
    def kinds(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("density", "shared") if shared_by(self.atoms) else ("density",)

    @property
    def groups(self) -> tuple[int, ...]:
        return self.atoms._value.shape[: -self.atoms.measure.event_dim]

    def over_groups(self, measure: dist.Distribution, groups: int, concentration: Data) -> Any:
        """Samples what the groups share, and gives the measure of their weights."""
        with self.outside_plates():
            shared = require_measure(measure).atoms(self.sample("shared", measure))
            if concentration is None:
                concentration = self.sample("group_concentration", dist.LogNormal(*ALIKENESS))
        concentration = parameter("group_concentration", concentration)
        if np.shape(concentration) not in ((), (groups,)):
            raise ValueError(f"`group_concentration` must be one number, or {groups}.")
        return HierarchicalDirichlet(concentration, marks=shared).expand((groups,))

    def marks_on(self, box: Domain) -> Priors:
        marks = default_marks(box, self.placed)
        self._log_width = marks["width"].base_dist  # type: ignore[attr-defined]
        return marks

    def scale_widths(self, occupied: np.ndarray, box: Domain) -> None:
        """Samplers read the prior once the model has run. The atoms' meaning does not change."""
        loose = LOOSEST_DOMAIN * occupied < box.length
        if self.occupied is None and loose.any():
            self.occupied = np.where(loose, occupied, np.inf)
            self._log_width.loc = np.log(WIDTH_SCALE * np.where(loose, occupied, box.length))

    def _traits(self) -> dict[str, Any]:
        own = self.component is not normal_component
        return super()._traits() | {
            "kernel": getattr(self.component, "__name__", "") if own else ""
        }

    def __call__(self, points: Numbers) -> jax.Array:
        return self.curve("density", points)

    def curve(self, kind: str, points: Numbers) -> jax.Array:
        shared = shared_by(self.atoms)
        G = shared if shared and kind == "shared" else self.atoms._of_site
        law = Mixture(G, self.component)
        if jnp.shape(points)[1:] != law.event_shape:
            raise ValueError(
                f"`x` must have rows of the shape {law.event_shape}, not {jnp.shape(points)[1:]}."
            )
        points = jnp.asarray(points, int if law.support.is_discrete else None)
        if shared:  # each component is then evaluated once for all groups
            each = jax.vmap(lambda mark: self.component(mark).log_prob(points))(shared.marks)
            return jnp.matmul(G.weights, jnp.exp(each), precision="highest")
        points = jnp.expand_dims(points, range(1, 1 + G.count.ndim))
        return jnp.moveaxis(jnp.exp(log_density(G, self.component, points, law.event_dim)), 0, -1)


def mixture(
    name: str,
    *,
    domain: Data = None,
    concentration: Data = None,
    num_atoms: int | None = None,
    measure: Measure | None = None,
    component: Component | None = None,
    groups: int | None = None,
    group_concentration: Data = None,
) -> Mixture:
    """A random density, to be observed with `obs=`: by default a Dirichlet mixture of Normals.

    Records the measure as the site `name + "_atoms"`, and 1 / Σ weight², the effective number of
    components, as `name + "_diversity"`.

    :param domain: `(low, high)`, or one pair per column: roughly where the data lie, as numbers or
        dates. It scales the prior of the marks `"centre"` and `"width"`. The density
        reaches beyond it. If the data occupy only a small part, `RJMCMC` scales the widths to that.
    :param concentration: that of the Dirichlet process; 1 by default. It may have a prior.
    :param num_atoms: how many of the largest atoms are kept; by default enough to misplace 1e-6
        of the mass.
    :param measure: a normalised measure in place of the Dirichlet process, or a function that
        makes one from the default marks.
    :param component: maps a mark to a distribution, in place of the Normal.
    :param groups: a number of groups that share the components and each have weights of their own:
        a hierarchical Dirichlet process. Observe `density[group]`, with each row's group numbered
        from 0. The measure above is then the site `name + "_shared"`.
    :param group_concentration: how closely the groups' weights follow the shared ones. By default
        it is learnt, as the site `name + "_group_concentration"` with the prior LogNormal(1, 1.5).

    >>> def model(y):
    ...     numpyro.sample("y", nl.mixture("density", domain=(0, 10)), obs=y)
    >>> list(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(np.ones(3)))[-2:]
    ['density_diversity', 'y']
    """
    own_marks = has_own_marks(measure)
    if groups is None and group_concentration is not None:
        raise ValueError("`group_concentration` needs `groups`, the number of groups.")
    if domain is None and not own_marks:
        raise TypeError("`mixture` needs `domain`, the rough range of the data.")
    box: Any = None if domain is None else Domain.of(domain)
    # A component or marks of the user's are in the data's own coordinates.
    centred = component is None and not own_marks
    if centred:
        box = box.measured_from(box.centre)
    elif box is not None and box.unit != NUMBERS:
        raise TypeError(
            "Your own `component` or marks work on plain numbers, so `domain` and the observations "
            "must be numbers too: express times as days since a start."
        )
    density = Density(name, box, component or normal_component, placed=centred)
    if measure is None:
        concentration = 1.0 if concentration is None else concentration
        marks, size = density.marks_on(box), atom_count("num_atoms", num_atoms)
        measure = DirichletProcess(concentration, marks=marks, num_atoms=size).ordered()
    else:
        replaced = {"concentration": concentration, "num_atoms": num_atoms}
        measure = given_measure(measure, lambda: density.marks_on(box), None, **replaced)
    fields = require_measure(measure).mark_space.fields
    if component is None and not {"centre", "width"} <= set(fields):
        raise ValueError(
            'The Normal components need the marks "centre" and "width". For other marks, pass '
            "the `component` that reads them."
        )

    if groups is not None:
        measure = density.over_groups(measure, as_count("groups", groups), group_concentration)
    density.sample_atoms(measure)
    G = density.atoms
    density.record("diversity", 1 / jnp.sum(G.weights**2, -1))
    return CentredMixture(density, box) if centred else SharedMixture(G, density.component)
