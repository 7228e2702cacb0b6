"""The sum of weighted kernels, announced as a message so that a sampler can cache it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.primitives import apply_stack

from numpyro_levy.failure import any_in_batch

FIELD_MESSAGE = "levy_field"
CHUNK_ATOMS = 16

Column = Callable[[jax.Array], jax.Array]
"""Maps one atom's flat mark to its kernel's value at every point."""


def sum_columns(column: Column, weights: jax.Array, marks: jax.Array) -> jax.Array:
    """Σ weights[j] · column(marks[j]), skipping chunks of rows whose weights are all zero."""
    size = min(CHUNK_ATOMS, len(weights))
    padding = -len(weights) % size
    weights = jnp.pad(weights, (0, padding)).reshape(-1, size)
    marks = jnp.pad(marks, ((0, padding), (0, 0)), mode="edge")
    marks = marks.reshape(*weights.shape, marks.shape[-1])
    shape = jax.eval_shape(column, marks[0, 0]).shape

    @jax.checkpoint
    def add(total: jax.Array, weights: jax.Array, marks: jax.Array) -> jax.Array:
        # Unused rows borrow a live atom's mark, so their padding never reaches the kernel.
        used = weights != 0
        marks = jnp.where(used[:, None], marks, marks[jnp.argmax(used)])
        columns = jax.vmap(column)(marks).astype(total.dtype)
        return total + jnp.where(used.any(), jnp.matmul(weights, columns, precision="highest"), 0)

    def step(total: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        needed = any_in_batch(chunk[0] != 0)
        return jax.lax.cond(needed, add, lambda total, *_: total, total, *chunk), None

    return jax.lax.scan(step, jnp.zeros(shape, weights.dtype), (weights, marks))[0]


def weighted_sum(
    site_value: jax.Array,
    weights: jax.Array,
    marks: jax.Array,
    unflatten: Callable[[jax.Array], Any],
    kernel: Callable[[Any, Any], Any],
    points: Any,
) -> jax.Array:
    """Σ_j weights[..., j] · kernel(points[i], mark_j), of shape `batch + (n,)`.

    :param site_value: the sample site's value itself; samplers recognise the site by identity.
    :param weights: `batch + (capacity,)`, zero in unused rows.
    :param marks: flat marks, `batch + (capacity, size)`.
    :param unflatten: turns one flat mark into what the kernel takes.
    :param points: an array, or a pytree of arrays, whose leading axis has length n.
    """
    column = partial(kernel_column, kernel, unflatten, points)
    total = jnp.vectorize(partial(sum_columns, column), signature="(j),(j,d)->(n)")
    message = {
        "type": FIELD_MESSAGE,
        "site_value": site_value,
        "kernel": kernel,
        "column": column,
        "mark": jax.ShapeDtypeStruct(marks.shape[-1:], marks.dtype),
        "points": points,
        "fn": total,
        "args": (weights, marks),
        "kwargs": {},
        "value": None,
        "cond_indep_stack": [],
    }
    return apply_stack(message)["value"]


def kernel_column(
    kernel: Callable[[Any, Any], Any],
    unflatten: Callable[[jax.Array], Any],
    points: Any,
    flat_mark: jax.Array,
) -> jax.Array:
    """One atom's kernel at every point."""
    mark = unflatten(flat_mark)
    values = jnp.asarray(jax.vmap(lambda point: kernel(point, mark))(points))
    if values.ndim != 1:
        raise ValueError(
            "`kernel(x, mark)` must return a scalar for one point and one mark, "
            f"but it returned shape {values.shape[1:]}."
        )
    return values.astype(flat_mark.dtype)
