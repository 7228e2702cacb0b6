"""Random hazards: a kernel mixture for continuous times, and the gamma process for grouped ones."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from numpyro_levy import kernels
from numpyro_levy.inputs.columns import Data, Numbers, arrays_for, read, without_column_axis
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.kernels.base import PlainFunction, as_kernel
from numpyro_levy.kernels.early import Early, WithEarly
from numpyro_levy.kernels.rates import ReversedStep
from numpyro_levy.laws.parameters import is_traced
from numpyro_levy.measures.guard import PlateGuard
from numpyro_levy.models.options import (
    Measure,
    has_own_marks,
    one_kernel,
    parameter,
    positive_number,
    width_range,
)
from numpyro_levy.models.rate_priors import RandomIntensity, RandomRate
from numpyro_levy.models.rates import Intensity

SHAPES = {"free": kernels.Gaussian, "increasing": kernels.Step, "decreasing": ReversedStep}
WIDTHS = (0.02, 1.0)


class Hazard(RandomRate):
    kinds = ("hazard", "cumulative_hazard", "survival")
    typical_mass = 2.0
    level_spread = 3.0
    level_follows_mass = False  # so wide a prior need not, and the moves integrate the mass out
    room = 128
    is_given_a_kernel = False

    def curve(self, kind: str, points: Numbers) -> jax.Array:
        if kind == "hazard":
            return self(points)
        cumulative = self.integral(jnp.full(len(points), self.domain.corners[0]), points)
        return jnp.exp(-cumulative) if kind == "survival" else cumulative


def hazard(
    name: str,
    *,
    domain: Data,
    shape: str = "free",
    rate: Data = None,
    widths: tuple[Data, Data] | None = None,
    cutoff: Data = None,
    max_atoms: int | None = None,
    kernel: kernels.Kernel | Sequence[kernels.Kernel] | None = None,
    measure: Measure | None = None,
) -> Intensity:
    """A random hazard, rate · level · (floor + Σ weight · kernel(t, mark)), for `Survival`.

    `nl.curve` and `nl.band` give its `"hazard"`, `"cumulative_hazard"` and `"survival"`.

    :param domain: `(start, end)` of the time scale. It must cover every time.
    :param shape: `"free"` (Gaussian kernels), or `"increasing"` or `"decreasing"` (steps).
        Free and decreasing hazards also have atoms for early events, on any scale of time.
    :param rate: a rough size of the hazard; by default one event in the length of the domain.
    :param widths: the narrowest and widest kernel; by default 2% and 100% of the domain. With
        `widths`, `kernel` or `measure` there are no early atoms.
    :param cutoff: the smallest weight of the gamma measure, whose rate is 1; 0.05 by default.
    :param max_atoms: the room for atoms; 128 by default.
    :param kernel: a non-negative `nl.kernels.Kernel` with an integral, or several whose shares are
        learnt, in place of `shape`.
    :param measure: a positive measure in place of the default, with marks in units of time; or a
        function that builds one on the default marks.

    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     h = nl.hazard("h", domain=(0, 10), shape="increasing")
    >>> bool(h.rate(2.0) <= h.rate(8.0))
    True
    """
    box = Domain.of(domain)
    if box.shape:
        raise ValueError(f"A hazard's `domain` must be one pair (start, end), not {domain!r}.")
    if shape not in list(SHAPES):
        raise ValueError(f"`shape` must be one of {list(SHAPES)}, but it is {shape!r}.")
    unit = 1 / box.length if rate is None else positive_number("rate", rate)
    if kernel is None:
        chosen = SHAPES[shape]()
    elif shape != "free":
        raise ValueError("`kernel` replaces `shape`, so give only one of them.")
    elif isinstance(chosen := as_kernel(one_kernel(kernel)), PlainFunction):
        raise TypeError(f"`kernel` must be a `nl.kernels.Kernel` with an integral, not {kernel!r}.")
    if widths is not None and "width" not in chosen.mark_fields:
        raise ValueError("This `shape` or `kernel` has no width to learn: leave out `widths`.")

    box = box.measured_from(box.low * (chosen.shift_invariant and not has_own_marks(measure)))
    if kernel is None and measure is None and widths is None and shape != "increasing":
        chosen = WithEarly([chosen, Early(float(box.length), falling=shape == "decreasing")])

    function = Hazard(name, box, chosen, unit)
    function.is_given_a_kernel = kernel is not None
    ends = width_range(widths, box) or (WIDTHS[0] * box.length, WIDTHS[1] * box.length)
    function.sample_sites(measure, ends, widths=widths, cutoff=cutoff, max_atoms=max_atoms)
    return RandomIntensity(function)


class GammaProcess(Hazard):
    """A cumulative hazard that jumps at the end of each group. Its rate is a group's average."""

    recorded = ("jumps",)
    level_spread = 0.1
    """The jumps' total is free already, so the level has only the covariates' origin to carry."""

    def __init__(
        self,
        name: str,
        box: Domain,
        edges: np.ndarray,
        rate: Numbers,
        concentration: Numbers,
        has_level: bool,
    ) -> None:
        """`edges` are local."""
        super().__init__(name, box, None, rate)
        self.edges, self.concentration, lengths = edges, concentration, np.diff(edges)
        # A time that differs from an edge by rounding alone, as 0.3 does from 3 * 0.1, is on it.
        self.slack = min(max(1e-6 * box.length, box.resolution), lengths.min() / 4)
        # Gamma(a) is Gamma(a + 1) · exp(-Exponential / a), whose log is finite however small a is.
        shapes = concentration * rate * lengths
        with PlateGuard(self.in_a_plate):
            if has_level:
                self.sample_level(0.0)
            size = self.sample("size", dist.Gamma(shapes + 1).to_event(1))
        decay = self.sample_last("decay", dist.Exponential(np.ones(len(lengths))).to_event(1))
        self.log_jumps = jnp.log(size / concentration) - decay / shapes
        self.record("jumps", jnp.exp(self.log_level + self.log_jumps))

    def _traits(self) -> dict[str, Any]:
        scale = [self.unit, self.concentration]
        return super()._traits() | {"scale": scale, "settings": [self.edges]}

    def group_of(self, t: Numbers) -> Numbers:
        """The j for which edges[j] < t ≤ edges[j + 1]; -1 at the first edge."""
        return arrays_for(t).searchsorted(self.edges + self.slack, t) - 1

    def ends_of_group(self, t: Numbers) -> tuple[Numbers, Numbers]:
        edges, group = arrays_for(t).asarray(self.edges), self.group_of(t)
        return edges[group.clip(0)], edges[group + 1]

    def _jumps_within(self, low: Numbers, high: Numbers) -> Numbers:
        places = self.edges[1:] - self.slack
        return (low[..., None] < places) & (places <= high[..., None])

    def _unlevelled(self, points: Numbers) -> jax.Array:
        return (jnp.exp(self.log_jumps) / np.diff(self.edges))[self.group_of(points).clip(0)]

    def _unlevelled_integral(self, low: Numbers, high: Numbers) -> jax.Array:
        return jnp.where(self._jumps_within(low, high), jnp.exp(self.log_jumps), 0).sum(-1)

    def log_integral(self, low: Numbers, high: Numbers) -> jax.Array:
        within = self._jumps_within(low, high)
        empty = ~within.any(-1)
        total = jax.nn.logsumexp(self.log_jumps, -1, where=within | empty[:, None])
        return jnp.where(empty, -jnp.inf, self.log_level + total)


class GroupedHazard(RandomIntensity):
    function: GammaProcess

    def _log_integral_over(self, low: Numbers, high: Numbers) -> jax.Array:
        return self._each("integral", self.function.log_integral, low, high) + self._log_ratio


def gamma_hazard(
    name: str, edges: Data, *, rate: Data = None, concentration: Data = 1.0
) -> Intensity:
    """The gamma process as the cumulative hazard, for grouped or tied times.

    Its increment over each group `(edges[j], edges[j + 1]]` is Gamma(concentration · rate ·
    length, concentration), and falls at the group's end. `Survival` then scores an event by the
    exact chance of its group. There are no atoms, so NUTS and SVI can fit the model.

    :param edges: increasing times, from the start of the time scale to its end.
    :param rate: the prior mean hazard, one number or one per group; it may be sampled. By default
        a typical subject expects one event in the whole span.
    :param concentration: the weight of that mean, in subjects at risk; it may be sampled.

    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     h = nl.gamma_hazard("h", edges=[0, 1, 2, 3])
    >>> float(h.integral(1.0, 1.5))
    0.0
    """
    if is_traced(edges):
        raise TypeError("`edges` must be constant: the prior cannot depend on traced values.")
    column = read(edges, "`edges`")
    times = without_column_axis(column.floats)
    is_list = times.ndim == 1 and len(times) > 1 and np.isfinite(times).all()
    if not (is_list and np.all(np.diff(times) > 0)):
        raise ValueError(f"`edges` must be two or more finite, increasing times, not {edges!r}.")
    box = Domain.of(column._replace(values=times[[0, -1]])).measured_from(times[0])
    concentration, lengths = positive_number("concentration", concentration), np.diff(times)
    has_level, rate = rate is None, parameter("rate", 1 / box.length if rate is None else rate)
    if np.shape(rate) not in ((), lengths.shape):
        raise ValueError(
            f"`rate` must be one number, or one for each of the {len(lengths)} groups, but it has "
            f"shape {np.shape(rate)}."
        )
    return GroupedHazard(GammaProcess(name, box, times - box.low, rate, concentration, has_level))
