"""The law of a measure's largest jump."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints

from numpyro_levy.laws import JumpLaw
from numpyro_levy.laws.base import safe_log
from numpyro_levy.laws.special import as_float
from numpyro_levy.measures.truncations import exponentials, log_expected_count
from numpyro_levy.theory.host import law_of


class LargestJump(Distribution):
    """The largest |v| of an untruncated measure, or of a jump law: P(≤ x) = exp(-ν(|v| > x)).

    A finite law may have no jump, which counts as size 0. `log_prob` is a log probability there.

    >>> import numpyro_levy as nl
    >>> round(float(LargestJump(nl.laws.Gamma(1.0)).icdf(0.5)), 4)
    0.4056
    """

    pytree_data_fields = ("law",)
    has_rsample = True

    def __init__(self, measure: Any) -> None:
        self.law: JumpLaw = law_of(measure)
        super().__init__(self.law.batch_shape)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.unit_interval if self.law.below_one else constraints.nonnegative

    def _log_count(self) -> jax.Array:
        return log_expected_count(self.law, None) if self.law.finite else as_float(jnp.inf)

    def _above(self, value: jax.Array) -> jax.Array:
        tail = self.law.log_tail(jnp.log(jnp.where(value > 0, value, 0.5)))
        return jnp.exp(jnp.where(value > 0, tail, self._log_count()))

    def _size(self, arrival: jax.Array) -> jax.Array:
        exists = jnp.log(arrival) < self._log_count()
        inside = jnp.where(exists, jnp.log(arrival), jnp.minimum(self._log_count() - 1, 0))
        return jnp.where(exists, jnp.exp(self.law.inverse_tail(inside)), 0)

    def cdf(self, value: Any) -> jax.Array:
        value = as_float(value)
        return jnp.where(value < 0, 0, jnp.exp(-self._above(value)))

    def icdf(self, q: Any) -> jax.Array:
        q = as_float(q)
        largest = 1.0 if self.law.below_one else jnp.inf
        return jnp.where(q == 1, largest, self._size(-jnp.log(jnp.where(q == 1, 0.5, q))))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self._size(exponentials(key, (*sample_shape, *self.batch_shape)))

    def log_prob(self, value: Any) -> jax.Array:
        value = as_float(value)
        log_size = jnp.log(jnp.where(value > 0, value, 0.5))
        density = self.law.log_density(log_size)
        at_size = (
            density - log_size if self.law.continuous else safe_log(-jnp.expm1(-jnp.exp(density)))
        )
        log_prob = jnp.where(value > 0, at_size, 0) - self._above(value)
        return jnp.where(value < 0, -jnp.inf, log_prob)
