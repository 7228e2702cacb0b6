"""Reading and checking the numbers that users give as parameters."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def as_parameter(name: str, value: Any) -> Any:
    """`value` as floats. Python and NumPy constants stay on the host, so they can fix sizes."""
    if isinstance(value, list | tuple) and not is_constant(value):
        value = jax.numpy.asarray(value)
    if isinstance(value, jax.Array):
        return value if jax.numpy.issubdtype(value.dtype, np.floating) else value.astype(float)
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must be a number or an array, but it is {value!r}.") from None
    return array if array.ndim else float(array)


def is_constant(tree: Any) -> bool:
    """Whether `tree` holds no JAX array, and so cannot have been drawn from a prior."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))


def is_traced(tree: Any) -> bool:
    """Whether `tree` holds a value that is not known yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def require(name: str, value: Any, holds: Callable[[np.ndarray], Any], wanted: str) -> None:
    """Refuse a known `value` that is not finite or for which `holds` is false."""
    if is_traced(value):
        return
    array = np.asarray(value)
    valid = np.isfinite(array) & holds(array)
    if not valid.all():
        found = np.broadcast_to(array, valid.shape)[~valid][0]
        raise ValueError(f"`{name}` must be {wanted}, but it is {found}.")


def require_positive(name: str, value: Any) -> None:
    """Refuse a known `value` that is not positive and finite."""
    require(name, value, lambda array: array > 0, "positive and finite")


def broadcast_parameters(**parameters: Any) -> tuple[int, ...]:
    """The shape that the parameters broadcast to."""
    shapes = {name: np.shape(value) for name, value in parameters.items()}
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"The shapes of the parameters do not broadcast: {shapes}.") from None


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """`value` as a Python integer that can be part of a shape."""
    if is_traced(value):
        raise TypeError(f"`{name}` fixes a shape, so it must be a Python integer, not traced.")
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, but it is {value!r}.") from None
    if count < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}, but it is {count}.")
    return count
