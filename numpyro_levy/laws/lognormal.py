"""The jump law of `lark`'s default prior."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr, ndtri

from numpyro_levy.laws.base import JumpLaw
from numpyro_levy.laws.parameters import as_parameter, require_positive


class LogNormal(JumpLaw):
    """A Poisson(`count`) number of jumps, log-normal around `median` with log scale `spread`.

    It needs no cutoff, so no size is out of reach.

    >>> round(float(jnp.exp(LogNormal(10.0, 1.0, 1.0).log_tail(0.0))), 3)
    5.0
    """

    finite = True

    def __init__(self, count: Any, median: Any, spread: Any) -> None:
        self.count, self.median = as_parameter("count", count), as_parameter("median", median)
        self.spread = as_parameter("spread", spread)

    def validate(self) -> None:
        for name, value in vars(self).items():
            require_positive(name, value)

    def _standardized(self, log_size: jax.Array) -> jax.Array:
        # The clip keeps gradients finite at the size 0 that stands for "no cutoff".
        return (jnp.clip(log_size, -1e6, 1e6) - jnp.log(self.median)) / self.spread

    def log_density(self, log_size: jax.Array) -> jax.Array:
        height = self.count / (self.spread * math.sqrt(2 * math.pi))
        return jnp.log(height) - 0.5 * self._standardized(log_size) ** 2

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        return jnp.log(self.count) + log_ndtr(-jnp.maximum(self._standardized(log_size), -10))

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        share = jnp.exp(log_mass - jnp.log(self.count))
        share = jnp.minimum(share, 1 - jnp.finfo(share.dtype).epsneg)
        return jnp.log(self.median) - self.spread * ndtri(share)
