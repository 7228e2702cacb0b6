"""The exponential integral E1 and its inverse, on the log scale and without loops.

Every gamma measure needs these, and JAX's own `exp1` can stall on small arguments. Knowing
that the order is 0 makes the inverse several times faster than `inverse_upper_gamma`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import exp1

from numpyro_levy.laws.polynomials import fit, gamma_ratio, polynomial

SHIFT = 3.0
LARGEST_FITTED = 600.0
"""The inverse is interpolated for log y above minus this, and is asymptotic below."""
LARGEST_SMALL_ROOT = math.exp(-1 - np.euler_gamma)
LOG_SHIFTED_RANGE = (math.log(SHIFT), math.log(SHIFT + LARGEST_FITTED))


def _reference_inverse(log_y: np.ndarray) -> np.ndarray:
    low, high = np.full_like(log_y, -20), np.full_like(log_y, 6.5)
    for _ in range(64):
        middle = (low + high) / 2
        too_small = np.log(exp1(np.exp(middle))) > log_y
        low, high = np.where(too_small, middle, low), np.where(too_small, high, middle)
    return low


def _small_root_target(z: np.ndarray) -> np.ndarray:
    leading = LARGEST_SMALL_ROOT * (1 + z) / 2
    return _reference_inverse(np.log(-np.log(leading) - np.euler_gamma)) - np.log(leading)


def _large_root_target(z: np.ndarray) -> np.ndarray:
    log_shifted = np.interp(z, (-1, 1), LOG_SHIFTED_RANGE)
    return _reference_inverse(SHIFT - np.exp(log_shifted)) - log_shifted


def _value_and_slope(log_x: jax.Array) -> tuple[jax.Array, jax.Array]:
    limit = jnp.finfo(log_x.dtype).max
    log_x = jnp.clip(log_x, -limit / 2, math.log(limit) - 2)
    x = jnp.exp(log_x)
    near, far = jnp.minimum(x, 1), jnp.maximum(x, 1)
    double = x.dtype == np.float64
    terms = range(1, 19 if double else 11)
    series = near * polynomial([-((-1) ** k) / (k * math.factorial(k)) for k in terms], near)
    small = series - np.euler_gamma - log_x
    ratio = gamma_ratio(None, far, double)
    logarithm = jnp.log(jnp.where(log_x > 0, ratio, small))
    value = jnp.where(log_x > 0, -far - logarithm, logarithm)
    return value, -jnp.where(log_x > 0, ratio, jnp.exp(-near) / small)


@jax.custom_jvp
def _log_exp1(log_x: jax.Array) -> jax.Array:
    return _value_and_slope(log_x)[0]


@_log_exp1.defjvp
def _log_exp1_rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value, slope = _value_and_slope(primals[0])
    return value, slope * tangents[0]


@jax.custom_jvp
def _inverse_exp1(log_y: jax.Array) -> jax.Array:
    double = log_y.dtype == np.float64
    leading = -jnp.exp(jnp.clip(log_y, 0, math.log(jnp.finfo(log_y.dtype).max) - 2))
    leading -= np.euler_gamma
    z = 2 / LARGEST_SMALL_ROOT * jnp.exp(leading) - 1
    small = leading + polynomial(fit(_small_root_target, double), z)

    shifted = SHIFT - jnp.minimum(log_y, 0)
    log_shifted, (low, high) = jnp.log(shifted), LOG_SHIFTED_RANGE
    fitted = polynomial(
        fit(_large_root_target, double), (log_shifted - low) * (2 / (high - low)) - 1
    )
    # Beyond the fit, x = shifted · (1 - deficit) solves x + log(x + 1 - 1/x) = -log y.
    small_step, log_series = 1 / shifted, [0, -1, -1 / 2, -1 / 3, -1 / 4]
    deficit = (SHIFT + log_shifted) * small_step
    for _ in range(2):
        inner = deficit - small_step * (1 - small_step)
        deficit = (SHIFT + log_shifted + polynomial(log_series, inner)) * small_step
    asymptotic = polynomial(log_series, deficit)
    large = log_shifted + jnp.where(log_shifted <= high, fitted, asymptotic)
    return jnp.where(log_y > 0, small, large)


@_inverse_exp1.defjvp
def _inverse_exp1_rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    log_x = _inverse_exp1(primals[0])
    return log_x, tangents[0] * (1 / _value_and_slope(log_x)[1])


@jax.jit
def log_exp1(log_x: Any) -> jax.Array:
    """log E1(x), where E1(x) is the integral of e^-v / v from x upwards.

    >>> round(float(jnp.exp(log_exp1(0.0))), 5)
    0.21938
    """
    return _log_exp1(jnp.asarray(log_x, jnp.result_type(float)))


@jax.jit
def inverse_exp1(log_y: Any) -> jax.Array:
    """log x such that E1(x) = y.

    >>> round(float(inverse_exp1(0.0)), 4)
    -1.329
    """
    return _inverse_exp1(jnp.asarray(log_y, jnp.result_type(float)))
