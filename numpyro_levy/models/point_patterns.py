"""Poisson and Cox processes on an interval or a rectangle."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import constraints

from numpyro_levy.failure import fail_if
from numpyro_levy.inputs.columns import Data, Numbers, arrays_for, has_hidden_entries, read
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.inputs.limits import MOST_CELLS, MOST_EVENTS, require_at_most
from numpyro_levy.kernels.rates import Cluster
from numpyro_levy.laws.parameters import as_count, is_traced
from numpyro_levy.models.hazards import GroupedHazard
from numpyro_levy.models.options import Measure, has_own_marks, positive_number, width_range
from numpyro_levy.models.rate_priors import RandomIntensity, RandomRate
from numpyro_levy.models.rates import Events, Intensity

WIDTHS = (0.01, 0.5)
CELLS = 64
EVENTS_PER_BATCH = 128


class ClusterField(RandomRate):
    kinds = ("intensity",)
    typical_mass = 4.0
    level_spread = 0.5
    room = 512


def intensity(
    name: str,
    *,
    domain: Data,
    count: Data,
    widths: tuple[Data, Data] | None = None,
    cutoff: Data = None,
    max_atoms: int | None = None,
    measure: Measure | None = None,
) -> Intensity:
    """A Poisson/gamma random field: a floor plus Gaussian clusters with gamma weights.

    Pass it to `point_pattern`, or use its `integral` as the mean of binned counts. The rate is
    count · level · (floor / area + Σ weight · Normal(x; centre, width)). With the name `"rate"`:

    - The weights, `rate_atoms`, are a gamma measure whose mass, `rate_mass`, is gamma with
      shape 3 and mean 4. `rate_count` is their number.
    - Centres are uniform on the window, widened by 5% on each side. Widths are log-uniform, and in
      the plane are multiplied and divided by an aspect that is LogNormal(0, 0.2).
    - The floor, `rate_floor`, is Exponential(1).
    - The level's logarithm, `rate_log_level`, is Normal(−log(1 + mass), 0.5). The data fix only the
      level times the rest, so the sampler has a move that trades one against the other.

    :param domain: the window that was watched: `(low, high)`, or two such pairs.
    :param count: the rough number of events in the window.
    :param widths: the narrowest and widest cluster in the units of x, along either axis. By
        default they are 1% and 50% of each side.
    :param cutoff: the smallest weight of the gamma measure, whose rate is 1; 0.05 by default.
    :param max_atoms: the room for atoms; 512 by default.
    :param measure: a positive measure in place of the default. Its marks are `"centre"` and
        `"width"` in the units of x, and in the plane `"aspect"`, which is 1 for a circle. Or a
        function that builds one on the default marks.

    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     rate = nl.intensity("rate", domain=[(0, 2), (0, 1)], count=100)
    >>> rate.rate([[0.5, 0.5], [1.5, 0.2], [2.0, 1.0]]).shape
    (3,)
    """
    box = Domain.of(domain)
    if box.size > 2:
        raise ValueError(f"`domain` must be an interval or a rectangle, but it is {domain!r}.")
    count, volume = positive_number("count", count), np.prod(box.length)
    own, side = has_own_marks(measure), volume ** (1 / box.size)
    kernel = Cluster(box.length, box.length / side if widths is None and not own else 1.0)
    function = ClusterField(
        name, box.measured_from(0.0 if own else box.centre), kernel, count / volume
    )
    ends = width_range(widths, box) or (WIDTHS[0] * side, WIDTHS[1] * side)
    function.sample_sites(measure, ends, widths=widths, cutoff=cutoff, max_atoms=max_atoms)
    result = RandomIntensity(function)
    if not is_traced(count):
        result.max_events = math.ceil(20 * count) + 100
    return result


class PaddedEvents(constraints.Constraint):
    """Rows of events, with NaN in the rows that hold none."""

    def __init__(self, event_dim: int) -> None:
        self._event_dim = event_dim

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self._event_dim

    def __call__(self, x: Any) -> Any:
        return ~arrays_for(x).isinf(x).any(tuple(range(-self.event_dim, 0)))

    def feasible_like(self, prototype: Any) -> jax.Array:
        return jnp.full(jnp.shape(prototype), jnp.nan)

    def tree_flatten(self) -> tuple:
        return (), ((), {"_event_dim": self._event_dim})


class PoissonProcess(Events):
    """The events in each cell of a grid, padded with NaN. The cells are the batch.

    :param grid: the number of cells along each axis; `()` for the whole domain, with no batch.
    :param room: the rows for events in each cell.
    :param most: a bound on the events in all cells, so that traced padding is not evaluated.
    """

    pytree_data_fields = ()
    pytree_aux_fields = ("grid", "most")

    def __init__(self, intensity: Intensity, grid: tuple[int, ...], room: int, most: int) -> None:
        self.intensity, self.grid, self.most = intensity, grid, most
        super().__init__((math.prod(grid),) if grid else (), (room, *intensity.domain.shape))

    @property
    def filler(self) -> np.ndarray:
        return np.array(np.nan)

    @property
    def support(self) -> constraints.Constraint:
        return PaddedEvents(self.event_dim)

    @property
    def has_rsample(self) -> bool:
        return False

    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The local corners of the cells, with the last axis changing fastest."""
        start, length = self.domain.corners[0], self.domain.length
        grid = self.grid or (1,) * start.size
        index = np.indices(grid).reshape(start.size, -1).T
        low, high = start + length * index / grid, start + length * (index + 1) / grid
        return low.reshape(-1, *start.shape), high.reshape(-1, *start.shape)

    def log_prob(self, value: Any) -> jax.Array:
        arrays, intensity = arrays_for(value), self.intensity
        value = arrays.asarray(value)
        shape = value.shape[: value.ndim - self.event_dim]
        shape = np.broadcast_shapes(shape, self.batch_shape)
        room, axes = self.event_shape[0], intensity.domain.size
        rows = arrays.broadcast_to(value, shape + self.event_shape).reshape(-1, axes)
        present = ~arrays.isnan(rows).all(-1)
        patterns = math.prod(shape) // math.prod(self.batch_shape)
        # Events come first. One row is always kept, since a field needs a point.
        kept = max(self.most * patterns if arrays is jnp else present.sum(), 1)
        chosen = arrays.argsort(~present, stable=True)[:kept]
        used = present[chosen]
        points = arrays.where(used[:, None], rows[chosen], arrays.asarray(intensity.domain.centre))
        rate = intensity._rate_at(self.domain.local(self.domain.observed(points, "`obs`"), "obs"))
        log_rate = jnp.log(jnp.where(used, rate, 1))
        at_events = jax.ops.segment_sum(log_rate, chosen // room, math.prod(shape))
        expected = intensity._integral_over(*self._cells())
        return at_events.reshape(shape) - expected.reshape(self.batch_shape)

    def _place(self, key: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
        """One event in each box: halve it again and again, choosing halves by their integrals."""
        intensity, axes = self.intensity, self.domain.size
        axis_of = np.arange(axes).reshape(intensity.domain.shape)

        def halve(step: jax.Array, box: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = box
            cut, middle = axis_of == step % axes, (low + high) / 2
            lows = jnp.stack([low, jnp.where(cut, middle, low)])
            highs = jnp.stack([jnp.where(cut, middle, high), high])
            first, second = intensity._integral_over(lows, highs)
            uniform = jax.random.uniform(jax.random.fold_in(key, step + 1), first.shape)
            chosen = (uniform * (first + second) >= first).astype(int), np.arange(len(low))
            return lows[chosen], highs[chosen]

        # Past half the digits, rounding in the integrals outweighs the rate's change in the box.
        depth = jnp.finfo(low.dtype).nmant // 2 + 1
        low, high = jax.lax.fori_loop(0, depth * axes, halve, (low, high))
        return low + (high - low) * jax.random.uniform(jax.random.fold_in(key, 0), low.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        count_key, place_key = jax.random.split(key)
        (low, high), room = self._cells(), self.event_shape[0]
        expected = self.intensity._integral_over(low, high)
        message = "The integral of the intensity is negative or NaN."
        expected = fail_if(~(expected >= 0), message, expected)
        # The cap keeps a huge mean within the integers; it overflows the room all the same.
        means = jnp.minimum(expected, 2 * room + 1000)
        counts = jax.random.poisson(count_key, means, (math.prod(sample_shape), len(low)))
        message = f"A simulated pattern has more than `max_events` = {room} events. Raise it."
        counts = fail_if(counts > room, message, counts).ravel()
        ends = jnp.cumsum(counts)

        def fill(batch: jax.Array, events: jax.Array) -> jax.Array:
            number = batch * EVENTS_PER_BATCH + np.arange(EVENTS_PER_BATCH)
            slot = jnp.searchsorted(ends, number, side="right")
            corners = (jnp.asarray(corner)[slot % len(low)] for corner in (low, high))
            placed = self._place(jax.random.fold_in(place_key, batch), *corners)
            return events.at[slot, number - (ends - counts)[slot]].set(placed, mode="drop")

        # Only as many batches as there are events, so that ample room costs no time.
        empty = jnp.full((len(counts), *self.event_shape), jnp.nan, expected.dtype)
        events = jax.lax.fori_loop(0, -(-ends[-1] // EVENTS_PER_BATCH), fill, empty)
        return self.domain.simulated(events).reshape(self.shape(sample_shape))


def read_grid(cells: Any, axes: int) -> tuple[int, ...]:
    cells = round(CELLS ** (1 / axes)) if cells is None else cells
    grid = tuple(cells) if np.ndim(cells) else (cells,) * axes
    if len(grid) != axes:
        raise ValueError(f"`cells` must be one number, or one per axis, but it is {cells!r}.")
    grid = tuple(as_count("cells", count) for count in grid)
    require_at_most("The number of `cells`", math.prod(grid), MOST_CELLS)
    return grid


def sort_into_cells(intensity: Intensity, events: Numbers, grid: tuple[int, ...]) -> Numbers:
    """Local events as an array in the user's units, with a NaN-padded row for each cell."""
    arrays, n = arrays_for(events), len(events)
    shares = ((events - intensity.domain.corners[0]) / intensity.domain.length).reshape(
        n, len(grid)
    )
    index = arrays.floor(shares * np.array(grid)).astype(int)
    cell = arrays.ravel_multi_index(tuple(index.T), grid, mode="clip")
    order = arrays.argsort(cell, stable=True)
    cell, events = cell[order], events[order] + intensity.domain.origin
    place = np.arange(n) - arrays.searchsorted(cell, cell)
    room = max(n, 1) if arrays is jnp else place.max(initial=0) + 1
    padded = arrays.full((math.prod(grid), room, *intensity.domain.shape), np.nan)
    if arrays is jnp:
        return padded.at[cell, place].set(events)
    padded[cell, place] = events
    return padded


def point_pattern(
    name: str,
    intensity: Intensity,
    obs: Data = None,
    *,
    cells: Any = None,
    max_events: int | None = None,
) -> jax.Array:
    """A sample site for a Poisson process; with a random `intensity`, a Cox process.

    The likelihood is exact, and has the term Σ log λ(event) − ∫ λ for each cell of a grid, since
    the cells are independent and the events are not. The grid's last axis changes fastest.

    Without `obs` it simulates the whole domain, as `max_events` unordered rows of which the last
    are NaN. Each event is placed by halving the window by its integrals, 12 times along each axis
    in float32 and 27 in float64, and is uniform within the last box.

    :param intensity: from `nl.intensity`, or an `nl.Intensity` of your own.
    :param obs: every event in the domain, `(n,)` or `(n, d)`, in any order.
    :param cells: the number of cells along each axis; by default 64, or 8 by 8. It decides what
        `log_likelihood` leaves out at a time, and does not change the posterior.
    :param max_events: the room for simulated events. Running out is an error. By default 20 times
        the intensity's `count`, plus 100; 1000 for an `Intensity` of your own.

    >>> flat = nl.Intensity(lambda t: 5.0, lambda low, high: 5 * (high - low), domain=(0, 10))
    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     padded = nl.point_pattern("events", flat, max_events=200)
    >>> 20 < len(padded[~np.isnan(padded)]) < 90
    True
    """
    if not isinstance(intensity, Intensity) or isinstance(intensity, GroupedHazard):
        raise TypeError("`intensity` must come from `nl.intensity`, `nl.hazard` or `nl.Intensity`.")
    grid = read_grid(cells, intensity.domain.size)
    room = as_count("max_events", intensity.max_events if max_events is None else max_events)
    intensity._check_integral()
    if obs is None:
        subject = "`max_events`, by default 20 times the intensity's `count`,"
        require_at_most(subject, room, MOST_EVENTS, "Simulate counts in bins instead.")
        return jnp.asarray(numpyro.sample(name, PoissonProcess(intensity, (), room, room)))
    if has_hidden_entries(obs):
        obs = obs[~obs.mask.reshape(len(obs), -1).all(1)]
    column, events = read(obs, "`obs`"), np.zeros((0, *intensity.domain.shape))
    if column.values.size:
        events = intensity.domain.local(column, "obs")
    padded = sort_into_cells(intensity, events, grid)
    process = PoissonProcess(intensity, grid, padded.shape[1], len(events))
    return jnp.asarray(numpyro.sample(name, process, obs=padded))
