"""Incomplete gamma and beta tails and their inverses, on the log scale at both ends.

JAX's own `gammaincc` has no negative shapes, and underflows early.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import digamma
from jax.typing import ArrayLike

from numpyro_levy.laws.exponential_integral import log_exp1
from numpyro_levy.laws.polynomials import gamma_ratio, polynomial

BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
BETA_TERMS = 12


def as_float(value: ArrayLike) -> jax.Array:
    """`value` in the default floating type."""
    return jnp.asarray(value, jnp.result_type(float))


def by_precision(value: jax.Array, single: int, double: int) -> int:
    """The number of terms or steps that the precision of `value` calls for."""
    return double if value.dtype == np.float64 else single


def exprel(z: jax.Array) -> jax.Array:
    """expm1(z) / z, with an accurate gradient near zero."""
    small = jnp.abs(z) < 0.1
    near, far = jnp.where(small, z, 0), jnp.where(small, 1, z)
    series = polynomial([1 / math.factorial(k + 1) for k in range(by_precision(z, 6, 11))], near)
    return jnp.where(small, series, jnp.expm1(far) / far)


def log_one_minus_exp(log_x: jax.Array) -> jax.Array:
    """log(1 - exp(-x)) from log x."""
    small = log_x < 0
    near, far = jnp.where(small, log_x, 0), jnp.where(small, 0, jnp.minimum(log_x, 10))
    return jnp.where(
        small, near + jnp.log(exprel(-jnp.exp(near))), jnp.log1p(-jnp.exp(-jnp.exp(far)))
    )


def log_minus_log_one_minus(log_v: jax.Array) -> jax.Array:
    """log(-log(1 - v)) from log v < 0: the inverse of `log_one_minus_exp`."""
    tiny, large = log_v < -40, log_v > -1
    middle, near_one = jnp.where(tiny | large, -1, log_v), jnp.where(large, log_v, -1)
    rest = jnp.where(large, jnp.log(-jnp.expm1(near_one)), jnp.log1p(-jnp.exp(middle)))
    return jnp.where(tiny, log_v, jnp.log(-rest))


def _upper_gamma_and_slope(
    order: jax.Array, log_x: jax.Array, rough: bool = False
) -> tuple[jax.Array, jax.Array]:
    """`rough` stops at the accuracy of float32."""
    double = log_x.dtype == np.float64 and not rough
    limit = jnp.finfo(log_x.dtype).max
    log_x = jnp.clip(log_x, -limit / 2, math.log(limit) - 2)
    x = jnp.exp(log_x)
    near, far, below = jnp.minimum(x, 1), jnp.maximum(x, 1), jnp.minimum(log_x, 0)
    ratio = gamma_ratio(order, far, double)

    # Below 1, integrate the series of e^-x down from 1, with x^-order factored out.
    terms = [(-1) ** k / math.factorial(k) / (k - order) for k in range(2, 19 if double else 11)]
    at_one = math.exp(-1) / gamma_ratio(order, jnp.ones_like(order), double) + sum(terms)
    scaled = jnp.exp(order * below) * (at_one + below * exprel((1 - order) * below))
    scaled = scaled - below * exprel(order * below) - polynomial(terms, near) * near * near

    logarithm = jnp.log(jnp.where(log_x > 0, ratio, scaled))
    value = jnp.where(log_x > 0, -far - logarithm, logarithm) - order * log_x
    return value, -jnp.where(log_x > 0, ratio, jnp.exp(-near) / scaled)


def _partial_in_parameter(function: Callable, parameter: jax.Array, point: jax.Array) -> jax.Array:
    return jax.jvp(lambda p: function(p, point)[0], (parameter,), (jnp.ones_like(parameter),))[1]


def _with_known_slope(function: Callable) -> Callable:
    """`function(parameter, point) -> (value, slope)` as a differentiable value."""

    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        value, slope = function(*primals)
        change = jnp.zeros_like(value)
        if not isinstance(tangents[0], SymbolicZero):
            change += _partial_in_parameter(function, *primals) * tangents[0]
        if not isinstance(tangents[1], SymbolicZero):
            change += slope * tangents[1]
        return value, change

    wrapped = jax.custom_jvp(lambda parameter, point: function(parameter, point)[0])
    wrapped.defjvp(rule, symbolic_zeros=True)
    return jax.jit(wrapped)


def _implicit_inverse(function: Callable, search: Callable) -> Callable:
    """The inverse of `function` in its point, differentiated implicitly, not through the loop."""

    solve = jax.custom_jvp(search)

    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        point = solve(*primals)
        change = jnp.zeros_like(point)
        if not isinstance(tangents[0], SymbolicZero):
            change -= _partial_in_parameter(function, primals[0], point) * tangents[0]
        if not isinstance(tangents[1], SymbolicZero):
            change += tangents[1]
        return point, change * (1 / function(primals[0], point)[1])

    solve.defjvp(rule, symbolic_zeros=True)
    return jax.jit(solve)


def _upper_gamma_start(order: jax.Array, log_y: jax.Array) -> jax.Array:
    shifted = jnp.logaddexp(log_y, math.log(np.euler_gamma))
    small = jnp.where(
        order > 0, -jax.nn.softplus(jnp.log(order) + shifted) / order, -jnp.exp(shifted)
    )
    large = jnp.log(jnp.maximum(-log_y - (1 + order) * jnp.log1p(jnp.abs(log_y)), 0.5))
    return jnp.where(log_y > -1.5, small, large)


def _search_upper_gamma(order: jax.Array, log_y: jax.Array) -> jax.Array:
    def halley(log_x: jax.Array, rough: bool) -> jax.Array:
        value, slope = _upper_gamma_and_slope(order, log_x, rough)
        step = (value - log_y) / slope
        bend = jnp.clip(order + jnp.exp(jnp.minimum(log_x, 10)) + slope, -1, 0)
        return log_x - step / jnp.maximum(1 + step * bend / 2, 0.5)

    # Each step triples the digits, so only float64's last one needs the long polynomials.
    start, steps = _upper_gamma_start(order, log_y), by_precision(log_y, 3, 2)
    log_x = jax.lax.fori_loop(0, steps, lambda _, log_x: halley(log_x, True), start)
    return halley(log_x, False) if log_y.dtype == np.float64 else log_x


_upper_gamma = _with_known_slope(_upper_gamma_and_slope)
_inverse_upper_gamma = _implicit_inverse(_upper_gamma_and_slope, _search_upper_gamma)


def log_upper_gamma(order: ArrayLike, log_x: ArrayLike) -> jax.Array:
    """log Γ(-order, x) for 0 ≤ order < 1. Order 0 is the exponential integral E1.

    >>> round(float(jnp.exp(log_upper_gamma(0.0, 0.0))), 5)
    0.21938
    """
    return _upper_gamma(as_float(order), as_float(log_x))


def inverse_upper_gamma(order: ArrayLike, log_y: ArrayLike) -> jax.Array:
    """log x such that Γ(-order, x) = y.

    >>> round(float(inverse_upper_gamma(0.5, log_upper_gamma(0.5, -3.0))), 4)
    -3.0
    """
    return _inverse_upper_gamma(as_float(order), as_float(log_y))


def _beta_tail_and_slope(concentration: jax.Array, log_s: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log Σ_k e^(-(c + k) s) / (c + k): twelve terms and an Euler–Maclaurin remainder."""
    s = jnp.exp(log_s)
    decay, end = jnp.exp(-s), concentration + BETA_TERMS
    capped = jnp.minimum(s, 50)
    correction, partial_sum, power = 0.5 / end, 1 / end, jnp.ones_like(s)
    for i in range(1, 2 * len(BERNOULLI_NUMBERS)):
        power = power * capped / i
        partial_sum = (partial_sum + power) / end
        if i % 2:
            correction += BERNOULLI_NUMBERS[i // 2] / (i + 1) * partial_sum
    scaled = correction
    for k in reversed(range(BETA_TERMS)):
        scaled = scaled * decay + 1 / (concentration + k)
    scaled += jnp.exp(concentration * s + log_exp1(jnp.log(end) + log_s))
    return jnp.log(scaled) - concentration * s, -1 / (exprel(-s) * scaled)


def _beta_tail_start(concentration: jax.Array, log_y: jax.Array) -> jax.Array:
    small = -jnp.exp(log_y) - digamma(concentration) - np.euler_gamma
    excess = -log_y - jnp.log(concentration)
    leading = jnp.where(excess > 0, jnp.log(jnp.abs(excess) / concentration), -jnp.inf)
    like_gamma = _upper_gamma_start(jnp.zeros_like(log_y), log_y) - jnp.log(concentration)
    large = jnp.maximum(leading, jnp.where(concentration < 1, -0.5, like_gamma))
    return jnp.where((log_y > 0) & (small < -jnp.log1p(concentration)), small, large)


def _search_beta_tail(concentration: jax.Array, log_y: jax.Array) -> jax.Array:
    def newton(_: int, log_s: jax.Array) -> jax.Array:
        value, slope = _beta_tail_and_slope(concentration, log_s)
        return log_s - (value - log_y) / slope

    start = _beta_tail_start(concentration, log_y)
    return jax.lax.fori_loop(0, by_precision(log_y, 4, 5), newton, start)


_beta_tail = _with_known_slope(_beta_tail_and_slope)
_inverse_beta_tail = _implicit_inverse(_beta_tail_and_slope, _search_beta_tail)


def log_beta_tail(concentration: ArrayLike, log_s: ArrayLike) -> jax.Array:
    """log ∫ₓ¹ (1 - v)^(concentration - 1) / v dv, where s = -log(1 - x).

    >>> round(float(jnp.exp(log_beta_tail(1.0, math.log(math.log(2))))), 5)  # -log(1/2)
    0.69315
    """
    return _beta_tail(as_float(concentration), as_float(log_s))


def inverse_beta_tail(concentration: ArrayLike, log_y: ArrayLike) -> jax.Array:
    """log s at which `log_beta_tail` equals log y.

    >>> round(float(inverse_beta_tail(2.0, log_beta_tail(2.0, -1.0))), 4)
    -1.0
    """
    return _inverse_beta_tail(as_float(concentration), as_float(log_y))
