"""The interface of a jump law, and all that follows from its density and tail."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from numpyro_levy.laws.special import as_float, by_precision

LARGEST_SEARCHED_LOG_SIZE = 1e15


class JumpLaw(ABC):
    """A Lévy measure ν(dv) for the weights of atoms, written on the scale of log|v|.

    A subclass defines `log_density` and `log_tail`, elementwise and in JAX. Its attributes are its
    parameters: they may be batched or have priors, unless `static_fields` names them.

    >>> class PowerLaw(JumpLaw):  # ν(dv) = mass · v^-1.5 dv / 2
    ...     def __init__(self, mass):
    ...         self.mass = mass
    ...     def log_density(self, log_size):
    ...         return jnp.log(self.mass / 2) - log_size / 2
    ...     def log_tail(self, log_size):
    ...         return jnp.log(self.mass) - log_size / 2
    >>> round(float(jnp.exp(PowerLaw(3.0).inverse_tail(0.0))), 3)
    9.0
    """

    static_fields: ClassVar[tuple[str, ...]] = ()
    """Attributes that are settings, not numbers."""
    below_one: bool = False
    """Whether all sizes lie in (0, 1)."""
    finite: bool = False
    """Whether ν has finite mass, so that a measure has finitely many atoms."""
    continuous: bool = True
    """Whether sizes have a density."""
    power_tail: bool = False
    """Whether the tail is close to a power of the size, which picks NUTS's coordinates."""
    signs: tuple[int, ...] = (1,)
    """The signs that weights can have, positive first."""
    compensated: bool = False
    """Whether `compensation` may be other than zero."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], Any]:
        names = tuple(name for name in sorted(vars(self)) if name not in self.static_fields)
        settings = tuple((name, getattr(self, name)) for name in self.static_fields)
        return [getattr(self, name) for name in names], (names, settings)

    @classmethod
    def _unflatten(cls, static: Any, parameters: Any) -> Self:
        law = object.__new__(cls)
        vars(law).update(zip(static[0], parameters, strict=True), **dict(static[1]))
        return law

    @abstractmethod
    def log_density(self, log_size: jax.Array) -> jax.Array:
        """The log density of ν, over both signs, with respect to log size: log(|v| ν(|v|))."""

    @abstractmethod
    def log_tail(self, log_size: jax.Array) -> jax.Array:
        """log ν(|v| > size)."""

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        """The log size at which `log_tail` equals `log_mass`; by default found by bisection."""
        return invert_tail(self.log_tail, self.log_density, log_mass, self.below_one)

    def validate(self) -> None:
        """Raise a `ValueError` for impossible parameters.

        The default checks that the density is the derivative of the tail.
        """
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            return
        with jax.ensure_compile_time_eval():
            points = as_float(np.reshape([-7.0, -2.0, -0.5], (3,) + (1,) * len(self.batch_shape)))
            tail, slope = jax.jvp(self.log_tail, (points,), (jnp.ones_like(points),))
            stated = -jnp.exp(self.log_density(points) - tail)
        if any(isinstance(array, jax.core.Tracer) for array in (slope, stated)):
            return
        if not np.all(np.isclose(slope, stated, rtol=0.02, atol=1e-6) | (np.asarray(tail) < -50)):
            raise ValueError(
                f"`law`: the `log_density` and `log_tail` of {type(self).__name__} disagree or are "
                "NaN. Both take log|v|, and the density is with respect to log|v|: log(|v| ν(v))."
            )

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The broadcast shape of the parameters."""
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))

    def select(self, pick: Callable[[Any], jax.Array]) -> Self:
        """The law whose every parameter is `pick` of this one's."""
        return jax.tree.map(pick, self)

    def log_share(self, sign: Any) -> jax.Array:
        """The log of the part of ν that has this sign."""
        return jnp.where(sign > 0, as_float(0), -jnp.inf)

    def log_signed_density(self, sign: Any, log_size: jax.Array) -> jax.Array:
        """`log_density` for one sign."""
        return self.log_share(sign) + self.log_density(log_size)

    def side(self, sign: int) -> "JumpLaw":
        """The law of the sizes of the jumps that have this sign."""
        return self if len(self.signs) == 1 else Thinned(self, self.log_share(sign))

    def sample_signs(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Independent signs; `shape` ends with the batch shape."""
        if len(self.signs) == 1:
            return jnp.full(shape, self.signs[0], jnp.result_type(float))
        positive = jax.random.uniform(key, shape) < jnp.exp(self.log_share(1))
        return as_float(jnp.where(positive, 1, -1))

    def sample_above(
        self, key: jax.Array, shape: tuple[int, ...], log_floor: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Independent signs and log sizes from ν above a floor, normalised."""
        sign_key, size_key = jax.random.split(key)
        log_mass = self.log_tail(log_floor) - jax.random.exponential(size_key, shape)
        return self.sample_signs(sign_key, shape), just_above(
            self.inverse_tail(log_mass), log_floor
        )

    def compensation(self, sign: int, log_size: jax.Array) -> jax.Array:
        """What stands in for the jumps of this sign below a size, where they cannot be dropped."""
        return as_float(0)


class Thinned(JumpLaw):
    """A fixed share of another law's sizes."""

    def __init__(self, law: JumpLaw, log_share: jax.Array) -> None:
        # A series needs some mass for its log sizes to be finite.
        self.law, self.log_factor = law, jnp.maximum(log_share, -80.0)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        return self.log_factor + self.law.log_density(log_size)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        return self.log_factor + self.law.log_tail(log_size)

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        return self.law.inverse_tail(log_mass - self.log_factor)


def just_above(log_size: jax.Array, log_floor: jax.Array) -> jax.Array:
    """Lift sizes that rounding left at or under the floor."""
    precision = jnp.finfo(log_size.dtype)
    lifted = log_floor * (1 + 2 * precision.eps * jnp.sign(log_floor)) + precision.tiny
    return jnp.maximum(log_size, lifted)


def safe_log(value: jax.Array) -> jax.Array:
    """A logarithm that is -inf, with zero gradient, at zero and below."""
    return jnp.where(value > 0, jnp.log(jnp.where(value > 0, value, 1)), -jnp.inf)


def bisect_tail(log_tail: Callable, log_mass: jax.Array, below_one: bool = False) -> jax.Array:
    """The log size where the tail falls to `log_mass`. It has no gradient."""

    def step(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bounds[0] + bounds[1]) / 2
        # A tail that overflowed to NaN is taken as huge on the left and as zero on the right.
        tail = jax.lax.stop_gradient(log_tail(jnp.sinh(middle)))
        too_small = jnp.where(jnp.isnan(tail), middle < 0, tail > log_mass)
        return jnp.where(too_small, middle, bounds[0]), jnp.where(too_small, bounds[1], middle)

    # Halving arcsinh(log size) covers sizes that no float could hold.
    shape = jax.eval_shape(lambda: log_tail(log_mass) + log_mass).shape
    edge = jnp.full(shape, np.arcsinh(LARGEST_SEARCHED_LOG_SIZE), log_mass.dtype)
    start = (-edge, jnp.zeros_like(edge) if below_one else edge)
    low, high = jax.lax.fori_loop(0, by_precision(log_mass, 32, 60), step, start)
    return jnp.sinh((low + high) / 2)


def invert_tail(
    log_tail: Callable, log_density: Callable, log_mass: Any, below_one: bool = False
) -> jax.Array:
    """`bisect_tail` with the gradient that the implicit function theorem gives."""
    log_mass = as_float(log_mass)
    root = bisect_tail(log_tail, log_mass, below_one)
    tail = log_tail(root)
    slope = jax.lax.stop_gradient(jnp.exp(log_density(root) - tail))
    usable = jnp.isfinite(slope) & (slope > 0)
    residual = jnp.where(usable, tail - log_mass, 0)
    return root + (residual - jax.lax.stop_gradient(residual)) / jnp.where(usable, slope, 1)
