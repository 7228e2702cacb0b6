"""Small numerical steps that several moves share."""

import math
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Tree = TypeVar("Tree")


SMALL_PRODUCT = 1024
"""Up to this many terms, a library call does not pay."""
OLD_EMITTERS = jax.__version_info__ < (0, 11)
"""With the later ones, a CPU takes ten times longer over a product with a vector than its sum."""


def dot(a: Array | np.ndarray, b: Array | np.ndarray) -> Array:
    """A matrix product that a GPU may not round to fewer bits."""
    if b.ndim == 1 and not OLD_EMITTERS:
        return jnp.sum(a * b, -1, dtype=float)
    is_slow = a.ndim == 1 and not OLD_EMITTERS
    if b.ndim == 2 and (is_slow or a.size * b.shape[1] <= SMALL_PRODUCT):
        return jnp.sum(a[..., None] * b, -2, dtype=float)
    return jnp.matmul(a, b, precision="highest")


def cross(few: Array, many: Array) -> Array:
    """The inner products of rows. A CPU copies the second factor, so that must be the small one."""
    return jax.lax.optimization_barrier(dot(many, few.T)).T


def select(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def put_row(array: Array, index: ArrayLike, row: Array) -> Array:
    """Unlike `.at[].set`, this is no scatter, which is slow on a CPU."""
    return jax.lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def put_pair(array: Array, indices: Array | tuple[Array, Array], rows: Array) -> Array:
    return put_row(put_row(array, indices[0], rows[0]), indices[1], rows[1])


def put_slice(vector: Array, place: slice, values: Array) -> Array:
    """By selection, which is far quicker on a CPU than joining the parts again."""
    is_placed = np.isin(range(len(vector)), range(len(vector))[place])
    if len(values) > 1:
        values = jnp.pad(values, (place.start, len(vector) - place.stop))
    return jnp.where(is_placed, values, vector)


def get_row(array: Array, index: ArrayLike) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)


def get_rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def diagonal(matrices: Array) -> Array:
    """`jnp.diagonal` holds a branch for each platform."""
    return matrices.reshape(*matrices.shape[:-2], -1)[..., :: matrices.shape[-1] + 1]


def uniforms_and_normals(key: Array, rows: int, uniforms: int, normals: int) -> tuple[Array, Array]:
    """Both kinds from one call of the generator, because each call is slow to compile."""
    draws = jax.random.uniform(key, (rows, uniforms + normals))
    half_step = jnp.finfo(draws.dtype).eps
    return draws[:, :uniforms], 2**0.5 * jax.lax.erf_inv(2 * draws[:, uniforms:] - 1 + half_step)


def log_uniform(uniform: Array, low: float, high: float) -> Array:
    return low * jnp.exp(math.log(high / low) * uniform)


def log_normal_density(value: Array, mean: ArrayLike, scale: ArrayLike) -> Array:
    return -0.5 * ((value - mean) / scale) ** 2 - jnp.log(math.sqrt(2 * math.pi) * scale)


def running_sum(values: Array) -> Array:
    """Of a few values, for which a product with a triangle is quicker than `cumsum`."""
    return dot(np.tri(len(values), dtype=np.float32), values.astype(float))


def pick(chances: Array, uniform: Array) -> Array:
    """An index, in proportion to a few unnormalised chances."""
    ends = running_sum(chances)
    return jnp.minimum(jnp.sum(ends <= uniform * ends[-1], dtype=jnp.int32), len(chances) - 1)
