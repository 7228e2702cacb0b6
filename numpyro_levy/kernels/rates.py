"""The kernels behind decreasing hazards and the intensities of point patterns."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special
from jax.typing import ArrayLike

from numpyro_levy.kernels.base import Kernel, centre_of
from numpyro_levy.kernels.shapes import Step


class ReversedStep(Step):
    """1 before the centre and 0 from it on."""

    def __call__(self, x: ArrayLike, mark: Any) -> jax.Array:
        return jnp.where(jnp.all(x < centre_of(mark)), 1.0, 0.0)

    def integral(self, low: ArrayLike, high: ArrayLike, mark: Any) -> jax.Array:
        centre = centre_of(mark)
        return jnp.prod(jnp.minimum(high, centre) - jnp.minimum(low, centre))


class Cluster(Kernel):
    """A Gaussian whose integral over all space is that of 1 over a window with these `sides`.

    In the plane its widths are `mark["width"]` times `stretch`, the first multiplied and the
    second divided by `mark["aspect"]`.
    """

    def __init__(self, sides: ArrayLike, stretch: ArrayLike = 1.0) -> None:
        super().__init__()
        self.sides, self.stretch = sides, stretch
        if jnp.ndim(sides):
            self.mark_fields = (*self.mark_fields, "aspect")

    def width(self, mark: Any) -> jax.Array:
        if "aspect" not in self.mark_fields:
            return mark["width"]
        return mark["width"] * self.stretch * jnp.stack([mark["aspect"], 1 / mark["aspect"]])

    def __call__(self, x: ArrayLike, mark: Any) -> jax.Array:
        width = self.width(mark)
        height = jnp.prod(self.sides / (math.sqrt(2 * math.pi) * width))
        return height * jnp.exp(-0.5 * jnp.sum(((x - mark["centre"]) / width) ** 2))

    def integral(self, low: ArrayLike, high: ArrayLike, mark: Any) -> jax.Array:
        scale = math.sqrt(2) * self.width(mark)
        lower, upper = (special.erf((end - mark["centre"]) / scale) for end in (low, high))
        return jnp.prod(self.sides * (upper - lower) / 2)
