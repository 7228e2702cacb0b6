"""Polynomials that replace loops in the special functions, fitted on the host at first use."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

RATIO_SHIFT = 3.0
ORDER_DEGREE = 13


def polynomial(coefficients: list[Any], z: jax.Array) -> jax.Array:
    """Estrin's scheme, whose products, unlike Horner's, need not wait for each other."""
    while len(coefficients) > 1:
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        unpaired = coefficients[-1:] if len(coefficients) % 2 else []
        coefficients, z = [low + high * z for low, high in pairs] + unpaired, z * z
    return coefficients[0]


@cache
def fit(target: Callable, double: bool) -> list[float]:
    """The Chebyshev interpolant of `target` on [-1, 1], as coefficients of powers."""
    series = chebyshev.chebtrim(chebyshev.chebinterpolate(target, 48), 8e-15 if double else 1e-8)
    return chebyshev.cheb2poly(series).tolist()


@cache
def _ratio_table(double: bool) -> np.ndarray:
    """Coefficients of `gamma_ratio`: rows for powers of 2·order - 1, columns for powers of z."""
    degree = 32 if double else 15
    nodes = chebyshev.chebpts1(ORDER_DEGREE + 1), chebyshev.chebpts1(degree + 1)
    order = (nodes[0][:, None] + 1) / 2
    x = 2 * (1 + RATIO_SHIFT) / (1 + nodes[1]) - RATIO_SHIFT
    rest = np.zeros_like(order + x)
    for k in range(300, 0, -1):
        rest = k * (k + order) / (x + 2 * k + 1 + order - rest)
    table: np.ndarray = (1 + order - rest) / x
    for points in nodes:
        table = np.linalg.solve(np.vander(points, increasing=True), table).T
    return table


def gamma_ratio(order: jax.Array | None, x: jax.Array, double: bool) -> jax.Array:
    """x^-order e^-x / Γ(-order, x) for x ≥ 1, where an order of None is a constant 0."""
    table, powers = _ratio_table(double), range(ORDER_DEGREE + 1)
    if order is None:
        coefficients = (np.power(-1.0, powers) @ table).tolist()
    else:
        basis = jnp.stack([(2 * order - 1) ** power for power in powers], -1)
        coefficients = list(jnp.moveaxis(jnp.matmul(basis, table, precision="highest"), -1, 0))
    return x * (1 + polynomial(coefficients, 2 * (1 + RATIO_SHIFT) / (x + RATIO_SHIFT) - 1))
