"""The finite jump law made of a Poisson rate and a NumPyro distribution."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Delta, Distribution

from numpyro_levy.failure import fail_if
from numpyro_levy.laws.base import JumpLaw, bisect_tail, invert_tail, safe_log
from numpyro_levy.laws.parameters import as_parameter, is_constant, require_positive
from numpyro_levy.laws.special import as_float

NO_TAIL = (
    "`jumps` has no `cdf`, which the tail above a size needs. Leave out `cutoff` and `num_atoms` "
    "to keep every jump."
)
TOO_FAR_IN_THE_TAIL = "`cutoff` is so far into the tail of `jumps` that hardly any draw passes it."
MAX_REJECTION_ROUNDS = 20_000
LOG_SIZE_TOLERANCE = 8
"""How many roundings a stored log size may be from a point that carries mass."""


def distribution_function(law: Distribution, at: jax.Array) -> jax.Array:
    """`law.cdf`, which many distributions extrapolate or make NaN outside their support."""
    support = law.support
    at = jnp.floor(at) if support.is_discrete else at
    at = jnp.broadcast_to(at, jnp.broadcast_shapes(at.shape, law.shape()))
    low = getattr(support, "lower_bound", -jnp.inf)
    under = (at < low) | (at == -jnp.inf) if support.is_discrete else at <= low
    over = at >= getattr(support, "upper_bound", jnp.inf)
    inside = law.cdf(jnp.where(under | over, support.feasible_like(at), at))
    return jnp.where(under, 0, jnp.where(over, 1, inside))


class CompoundPoisson(JumpLaw):
    """ν(dv) = rate · jumps(dv), for any scalar distribution. Jumps of zero are no atoms.

    The tail above a positive size needs `jumps.cdf`, or a support that can be listed.

    >>> import numpyro.distributions as dist
    >>> law = CompoundPoisson(4.0, dist.Exponential(1.0))
    >>> round(float(jnp.exp(law.log_tail(math.log(math.log(2))))), 4)
    2.0
    """

    static_fields = ("signs", "continuous", "has_tail", "num_listed")
    finite = True

    def __init__(self, rate: Any, jumps: Distribution) -> None:
        if not isinstance(jumps, Distribution) or jumps.event_shape:
            raise TypeError("`jumps` must be a NumPyro distribution of scalars.")
        self.rate, self.jumps = as_parameter("rate", rate), jumps
        self.index: jax.Array | None = None
        self.continuous = not (isinstance(jumps, Delta) or jumps.support.is_discrete)
        has_cdf = isinstance(jumps, Delta) or _has_cdf(jumps)
        self.num_listed = 0 if has_cdf else _support_size(jumps)
        self.has_tail = has_cdf or self.num_listed > 0
        low = jumps.v if isinstance(jumps, Delta) else getattr(jumps.support, "lower_bound", -1)
        high = jumps.v if isinstance(jumps, Delta) else getattr(jumps.support, "upper_bound", 1)
        if is_constant(low) and np.all(np.asarray(low) >= 0):
            self.signs = (1,)
        else:
            self.signs = (-1,) if is_constant(high) and np.all(np.asarray(high) <= 0) else (1, -1)

    def validate(self) -> None:
        require_positive("rate", self.rate)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        jumps = self.jumps.batch_shape if self.index is None else ()
        return np.broadcast_shapes(np.shape(self.rate), jumps)

    def select(self, pick: Callable[[Any], jax.Array]) -> Self:
        # A distribution's own arrays may have event axes, so it stays whole and is indexed in use.
        law, shape = copy.copy(self), self.jumps.batch_shape
        law.rate = pick(self.rate)
        if shape and self.index is None:
            law.index = pick(np.arange(math.prod(shape)).reshape(shape))
        return law

    def _own(self, batched: jax.Array) -> jax.Array:
        if self.index is None:
            return batched
        leading = batched.shape[: batched.ndim - len(self.jumps.batch_shape)]
        return batched.reshape(*leading, -1)[..., self.index]

    def _evaluate(self, function: Callable[[jax.Array], Any], at: jax.Array) -> jax.Array:
        shape = self.jumps.batch_shape
        if self.index is not None:
            at = at.reshape(at.shape + (1,) * len(shape))
        return self._own(function(jnp.broadcast_to(at, np.broadcast_shapes(at.shape, shape))))

    def _log_prob(self, weight: jax.Array) -> jax.Array:
        support = self.jumps.support
        inside = support(weight) & jnp.isfinite(weight)
        weight = jnp.where(inside, weight, support.feasible_like(weight))
        log_prob = self.jumps.log_prob(weight.astype(int) if support.is_discrete else weight)
        return jnp.where(inside, log_prob, -jnp.inf)

    def _snap(self, weight: jax.Array) -> jax.Array:
        """Undo the rounding that storing a logarithm does to a discrete jump."""
        point = as_float(self.jumps.v) if isinstance(self.jumps, Delta) else jnp.round(weight)
        slack = LOG_SIZE_TOLERANCE * jnp.finfo(weight.dtype).eps * jnp.abs(point)
        slack *= 1 + jnp.abs(jnp.log(jnp.where(point == 0, 1, jnp.abs(point))))
        return jnp.where(jnp.abs(weight - point) <= slack, point, weight)

    def _beyond(self, sign: int, size: jax.Array) -> jax.Array:
        """P(sign · v > size)."""
        jumps = self.jumps
        edge = sign * size if self.continuous else self._snap(sign * size)
        if isinstance(jumps, Delta):
            return as_float(sign * jumps.v > sign * edge)
        if self.num_listed:
            steps = np.arange(self.num_listed).reshape((-1,) + (1,) * len(jumps.batch_shape))
            values = as_float(getattr(jumps.support, "lower_bound", 0) + steps)
            values = jnp.broadcast_to(values, (self.num_listed, *jumps.batch_shape))
            masses = jnp.moveaxis(jnp.exp(self._log_prob(values)), 0, -1)
            return (masses * (sign * jnp.moveaxis(values, 0, -1) > sign * edge[..., None])).sum(-1)
        if not self.continuous and sign < 0:
            edge = jnp.ceil(edge) - 1
        below = distribution_function(jumps, edge)
        return 1 - below if sign > 0 else below

    def log_total(self) -> jax.Array:
        """The log of the expected number of non-zero jumps."""
        if self.continuous:
            return jnp.log(as_float(self.rate))
        zero = jnp.exp(self._evaluate(self._log_prob, as_float(0)))
        return jnp.log(self.rate) + safe_log(1 - zero)

    def log_signed_density(self, sign: Any, log_size: jax.Array) -> jax.Array:
        weight = sign * jnp.exp(jnp.minimum(as_float(log_size), _largest_log_size()))
        if self.continuous:
            log_prob = self._evaluate(self._log_prob, weight) + log_size
        else:
            log_prob = self._evaluate(lambda v: self._log_prob(self._snap(v)), weight)
        return jnp.where(weight != 0, jnp.log(self.rate) + log_prob, -jnp.inf)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        sides = [self.log_signed_density(sign, log_size) for sign in self.signs]
        return jax.nn.logsumexp(jnp.stack(sides), 0)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        size = jnp.exp(jnp.minimum(as_float(log_size), _largest_log_size()))
        if not self.has_tail:
            return fail_if(size > 0, NO_TAIL, self.log_total() + jnp.zeros_like(size))
        beyond = self._evaluate(lambda at: sum(self._beyond(s, at) for s in self.signs), size)
        return jnp.log(self.rate) + safe_log(beyond)

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        if self.continuous:
            return invert_tail(self.log_tail, self.log_density, log_mass)
        if isinstance(self.jumps, Delta):
            size = self._evaluate(lambda at: jnp.abs(self.jumps.v) + at, jnp.zeros_like(log_mass))
            return safe_log(size)
        return safe_log(jnp.round(jnp.exp(bisect_tail(self.log_tail, as_float(log_mass)))))

    def side(self, sign: int) -> JumpLaw:
        law = copy.copy(self)
        law.signs = (sign,)
        return law

    def sample_above(
        self, key: jax.Array, shape: tuple[int, ...], log_floor: jax.Array, needed: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """Draws by rejection, where `needed`. The sign is 0 if no jump is above the floor."""
        if needed is None:
            needed = self.log_tail(log_floor) > -jnp.inf

        def draw(key: jax.Array) -> jax.Array:
            if self.index is not None:
                return as_float(self._own(self.jumps.sample(key, shape)))
            return as_float(self.jumps.expand(shape).sample(key))

        def passes(weight: jax.Array) -> jax.Array:
            return safe_log(jnp.abs(weight)) > log_floor

        def redraw(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            rounds, weight = state
            fresh = jax.lax.stop_gradient(draw(jax.random.fold_in(key, rounds)))
            return rounds + 1, jnp.where(passes(weight), weight, fresh)

        _, weight = jax.lax.while_loop(
            lambda state: (state[0] < MAX_REJECTION_ROUNDS) & (needed & ~passes(state[1])).any(),
            redraw,
            (jnp.array(0), as_float(jnp.zeros(shape))),
        )
        found = passes(weight)
        weight = fail_if(needed & ~found, TOO_FAR_IN_THE_TAIL, weight)
        return jnp.where(found, jnp.sign(weight), 0), jnp.log(jnp.where(found, jnp.abs(weight), 1))


def _has_cdf(jumps: Distribution) -> bool:
    try:
        jax.eval_shape(lambda: jumps.cdf(jnp.ones(jumps.batch_shape)))
    except NotImplementedError:
        return False
    return True


def _support_size(jumps: Distribution) -> int:
    """How many values the distribution can list; 0 if it cannot."""
    try:
        return len(jax.eval_shape(lambda: jumps.enumerate_support(expand=False)))
    except (NotImplementedError, jax.errors.ConcretizationTypeError):
        return 0


def _largest_log_size() -> float:
    """Keeps the square of a size finite."""
    return math.log(jnp.finfo(jnp.result_type(float)).max) / 2 - 2
