"""The same target seen through a window of consecutive points.

An atom whose kernel is constant on each side of the window changes the field outside it only by
what it changes at the window's two ends. Kernels are then evaluated in the window alone. The
likelihood is still that of the whole field, so nothing is assumed about its form.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from numpyro_levy.moves.guide import Aim, Guide
from numpyro_levy.moves.target import Array, Chain, Line, Target


def window_size(num_points: int, smallest: int) -> int | None:
    """The points in a window; None where the data are too short to gain from one."""
    return None if num_points < 2 * smallest else smallest * max(1, round(num_points**0.5 / 128))


def fits_in_window(line: Line, size: int, marks: Array) -> Array:
    """Whether each atom reaches so few points that a good share of windows hold it."""
    low, high = jax.vmap(line.reach)(marks)
    return jnp.searchsorted(line.points, high) - jnp.searchsorted(line.points, low) < size // 2


def through_window(
    uniform: Array, size: int, chain: Chain, target: Target, guide: Guide
) -> tuple[Chain, Target, Guide, Callable[[Chain], Chain]]:
    """A random window's chain, target and guide, and the map back to the whole chain.

    The window's field holds the change since it was opened.
    """
    line = target.line
    assert line is not None and guide.aim is not None
    total = len(line.points)
    # Windows may start before the data, or the ends would be visited too seldom.
    start = jnp.clip((uniform * total).astype(int) - size // 2, 0, total - size)
    points = jax.lax.dynamic_slice_in_dim(line.points, start, size)
    before, after = jnp.arange(total) < start, jnp.arange(total) >= start + size

    def widen(change: Array) -> Array:
        ends = jnp.where(before, change[0], jnp.where(after, change[-1], 0))
        return line.unsort(ends + jax.lax.dynamic_update_slice_in_dim(0 * ends, change, start, 0))

    def admits(mark: Array) -> Array:
        low, high = line.reach(mark)
        return ((low > points[0]) | (start == 0)) & ((high < points[-1]) | (start == total - size))

    def close(local: Chain) -> Chain:
        return local._replace(field=chain.field + widen(local.field))

    local_target = target._replace(
        column=lambda mark: line.column(points, mark),
        log_terms=lambda change, *rest: target.log_terms(chain.field + widen(change), *rest),
        admits=admits,
    )
    middle, half = (points[:1] + points[-1:]) / 2, (points[-1:] - points[:1]) / 2
    local_guide = guide._replace(
        curvature=jax.linear_transpose(widen, jnp.zeros(size))(guide.curvature)[0],
        aim=Aim(middle, jnp.maximum(half / 1.5, 1e-6 * guide.aim.radius), jnp.array(0.55)),
        linked_columns=jnp.zeros((0, size)),
        linked_units=jnp.zeros(0),
    )
    return chain._replace(field=jnp.zeros(size)), local_target, local_guide, close
