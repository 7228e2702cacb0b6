"""Errors that depend on values which may only be known inside compiled code."""

from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


@custom_vmap
def any_in_batch(flag: jax.Array) -> jax.Array:
    """`flag.any()`, taken over `vmap` axes too, so that a `cond` on it stays a branch."""
    return jnp.any(flag)


@any_in_batch.def_vmap
def _any_in_batch_rule(size: int, batched: Any, flag: jax.Array) -> tuple[jax.Array, bool]:
    return any_in_batch(flag), False


def fail_if(failed: Any, message: str, value: Tree) -> Tree:
    """Return `value`, or raise `message` if any of `failed` is true.

    Outside compiled code this is a `ValueError`. Inside, JAX raises its own runtime error with
    the same text; the check is tied to `value`, and the host is called only on failure.
    """

    def fail() -> NoReturn:
        raise ValueError(message)

    failed = jnp.any(failed)
    if not isinstance(failed, jax.core.Tracer):
        return fail() if failed else value
    flag = jax.ShapeDtypeStruct((), bool)
    passed = jax.lax.cond(
        any_in_batch(failed), lambda: jax.pure_callback(fail, flag), lambda: jnp.array(True)
    )
    return jax.tree.map(lambda leaf: jnp.where(passed, leaf, jnp.zeros_like(leaf)), value)
