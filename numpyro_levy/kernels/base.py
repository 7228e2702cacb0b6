"""What a kernel may declare beyond its value: its width, reach, integral and average."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

QUADRATURE_NODES = 32


def centre_of(mark: Any) -> Any:
    return mark["centre"] if isinstance(mark, Mapping) else mark


class Kernel:
    """A profile placed at the mark's centre and stretched by its width.

    A subclass writes `profile`, and may add `antiderivative` (for integrals and averages) and
    `extent` (so that sums on long data touch only the points in reach). In several dimensions
    the kernel is the product of the profile along each axis.

    :param width: a fixed width, or one per axis; it may be sampled. By default each atom has its
        own, `mark["width"]`.

    >>> class Triangle(nl.kernels.Kernel):
    ...     def profile(self, t, mark):
    ...         return jnp.maximum(1 - jnp.abs(t), 0)
    >>> float(Triangle(width=2.0)(1.5, 1.0))
    0.75
    """

    mark_fields: tuple[str, ...] = ("centre", "width")
    """The entries of a dict mark that the kernel reads."""
    has_edges: bool = False
    """Whether the kernel jumps anywhere but at its centre."""

    def __init_subclass__(cls) -> None:
        # A new shape does not have the reach and the integral of the one that it replaces.
        if {"profile", "__call__"} & set(vars(cls)):
            for declared in {"antiderivative", "integral", "extent", "reach"} - set(vars(cls)):
                setattr(cls, declared, getattr(Kernel, declared))

    def __init__(self, width: ArrayLike | None = None) -> None:
        if width is not None and not isinstance(width, jax.core.Tracer):
            width = np.asarray(width, float)
            if not np.all(width > 0):
                raise ValueError(f"A kernel's `width` must be positive, but it is {width}.")
        self.fixed_width = width
        if width is not None:
            self.mark_fields = tuple(name for name in self.mark_fields if name != "width")

    def profile(self, t: jax.Array, mark: Any) -> jax.Array:
        """The value at t = (x - centre) / width, elementwise."""
        raise NotImplementedError

    def antiderivative(self, t: jax.Array, mark: Any) -> jax.Array:
        """Any antiderivative of `profile` in t."""
        raise NotImplementedError(f"{type(self).__name__} declares no integral.")

    def extent(self, mark: Any) -> tuple[ArrayLike, ArrayLike]:
        """The range of t outside which `profile` is zero, or below rounding error."""
        return -jnp.inf, jnp.inf

    def width(self, mark: Any) -> jax.Array:
        """The atom's width."""
        if self.fixed_width is not None:
            return jnp.asarray(self.fixed_width)
        if not isinstance(mark, Mapping) or "width" not in mark:
            raise ValueError(
                f"{type(self).__name__} has no width: give it `width=`, or give the measure "
                "`marks={'centre': ..., 'width': ...}`."
            )
        return mark["width"]

    def span(self, mark: Any) -> jax.Array:
        """How far the centre can move before the atom looks quite different; 0 if any move does."""
        return self.width(mark)

    def detail(self, mark: Any) -> jax.Array:
        """The shortest distance over which the kernel changes much, its centre aside."""
        return self.span(mark)

    def __call__(self, x: ArrayLike, mark: Any) -> jax.Array:
        return jnp.prod(self.profile((x - centre_of(mark)) / self.width(mark), mark))

    def reach(self, mark: Any) -> tuple[jax.Array, jax.Array]:
        """The corners of the box outside which the kernel is constant, to rounding error."""
        if type(self).extent is Kernel.extent:
            return jnp.array(-jnp.inf), jnp.array(jnp.inf)
        low, high = self.extent(mark)
        return centre_of(mark) + low * self.width(mark), centre_of(mark) + high * self.width(mark)

    def integral(self, low: ArrayLike, high: ArrayLike, mark: Any) -> jax.Array:
        """The integral over x in the interval or box with corners `low` and `high`."""
        centre, width = centre_of(mark), self.width(mark)
        upper = self.antiderivative((high - centre) / width, mark)
        return jnp.prod(width * (upper - self.antiderivative((low - centre) / width, mark)))

    def average(self, x: ArrayLike, marks: Any) -> jax.Array:
        """The mean value at x over `marks`, whose centres must be uniform.

        The centre is integrated exactly, and each other field by quadrature over its quantiles.
        """
        centres = centre_of(marks)
        centres = centres.base_dist if isinstance(centres, dist.Independent) else centres
        if not isinstance(centres, dist.Uniform):
            raise NotImplementedError("A ready kernel's average needs Uniform centres.")
        low, high = jnp.broadcast_arrays(centres.low, centres.high)
        nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)

        def over(fields: tuple[str, ...], mark: dict[str, jax.Array]) -> jax.Array:
            if not fields:
                return self.integral(x - high, x - low, mark) / jnp.prod(high - low)
            name, prior = fields[0], marks[fields[0]]
            if prior.shape():
                raise NotImplementedError(f"A ready kernel's average needs a scalar {name!r}.")
            values = prior.icdf((nodes + 1) / 2)
            means = jax.vmap(lambda v: over(fields[1:], {**mark, name: v}))(values)
            return jnp.sum(means * weights / 2)

        others = tuple(name for name in self.mark_fields if name != "centre")
        return over(others, {"centre": jnp.zeros_like(low, float)})

    def follow(self, old: Any, new: Any) -> Any:
        """Adjust a walk from `old` to `new` so that the fit changes less.

        It may only shift unbounded fields, by amounts that are computed from the other fields
        and that change sign when `old` and `new` swap.
        """
        return new
