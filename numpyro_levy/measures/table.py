"""Named access to a Lévy measure's array."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Table(NamedTuple):
    """Atoms in rows. In an unused row the sign is 0, and the rest is finite and never read.

    A site's value is `array`: its columns are part of the file format.
    """

    sign: jax.Array
    log_size: jax.Array
    marks: jax.Array
    """Flat, on one more axis."""

    @classmethod
    def of(cls, array: jax.Array) -> Self:
        return cls(array[..., 0], array[..., 1], array[..., 2:])

    @property
    def array(self) -> jax.Array:
        return jnp.concatenate([self.sign[..., None], self.log_size[..., None], self.marks], -1)

    @property
    def live(self) -> jax.Array:
        return self.sign != 0

    @property
    def count(self) -> jax.Array:  # type: ignore[override]
        return self.live.sum(-1, dtype=jnp.int32)

    @property
    def weights(self) -> jax.Array:
        return jnp.where(self.live, self.sign * jnp.exp(self.log_size), 0)

    def beside(self, other: "Table") -> "Table":
        return Table.of(jnp.concatenate([self.array, other.array], -2))

    def rows(self, which: ArrayLike | slice) -> Self:
        """Of a table with no leading axes."""
        return type(self)(*(column[which] for column in self))
