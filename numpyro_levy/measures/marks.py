"""Marks as users give them, and as one flat row of floats per atom."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution

from numpyro_levy.laws.special import as_float

Marks: TypeAlias = Distribution | Mapping[str, Distribution]


@jax.custom_jvp
def _not_learnt(bound: jax.Array) -> jax.Array:
    """The identity. A constant and a learnt array differ only in being differentiated."""
    return bound


@_not_learnt.defjvp
def _refuse_learnt_bounds(primals: Any, tangents: Any) -> NoReturn:
    raise ValueError(
        "The bounds of `marks` depend on a learnt value, which a measure of fixed size would get "
        "silently wrong under NUTS and SVI. Draw the marks on a fixed range, such as "
        "Uniform(0, 1), and rescale them in the kernel."
    )


@jax.tree_util.register_pytree_node_class
class MarkSpace:
    """The law of one atom's mark: a distribution, or a dict of independent ones.

    A distribution's batch shape counts as part of the mark.

    >>> import numpyro.distributions as dist
    >>> space = MarkSpace({"place": dist.Uniform(0, jnp.ones(2)), "kind": dist.Bernoulli(0.5)})
    >>> space.size, space.slices["kind"]
    (3, slice(2, 3, None))
    >>> int(space.unflatten(jnp.array([0.2, 0.7, 1.0]))["kind"])
    1
    """

    def __init__(self, marks: Marks) -> None:
        fields: dict[Any, Any] = dict(marks) if isinstance(marks, Mapping) else {None: marks}
        if not fields or not all(isinstance(field, Distribution) for field in fields.values()):
            raise TypeError(
                f"`marks` must be a NumPyro distribution or a dict of them, but it is {marks!r}."
            )
        self.fields: dict[Any, Distribution] = fields

    def tree_flatten(self) -> tuple[tuple[Distribution, ...], tuple[Any, ...]]:
        return tuple(self.fields.values()), tuple(self.fields)

    @classmethod
    def tree_unflatten(cls, names: tuple[Any, ...], fields: Any) -> "MarkSpace":
        space = object.__new__(cls)
        space.fields = dict(zip(names, fields, strict=True))
        return space

    @property
    def marks(self) -> Any:
        """The distribution or dict that was given."""
        return self._as_given(self.fields)

    @property
    def slices(self) -> dict[Any, slice]:
        """Where each field lies in the flat mark."""
        ends = [0, *accumulate(math.prod(field.shape()) for field in self.fields.values())]
        return {name: slice(*ends[i : i + 2]) for i, name in enumerate(self.fields)}

    @property
    def size(self) -> int:
        """The length of a flat mark."""
        return sum(math.prod(field.shape()) for field in self.fields.values())

    @property
    def has_discrete(self) -> bool:
        """Whether any field is discrete."""
        return any(field.support.is_discrete for field in self.fields.values())

    @property
    def has_rsample(self) -> bool:
        """Whether draws are differentiable in the parameters of every field."""
        return not self.has_discrete and all(field.has_rsample for field in self.fields.values())

    def refuse_learnt_bounds(self) -> None:
        """Raise if the support is being differentiated, as it is when a bound is learnt."""
        for bound in jax.tree.leaves([field.support for field in self.fields.values()]):
            if isinstance(bound, jax.core.Tracer):
                _not_learnt(bound)

    def _as_given(self, values: dict[Any, Any]) -> Any:
        return values[None] if None in values else dict(values)

    def _split(self, flat: jax.Array) -> dict[Any, jax.Array]:
        return {
            name: flat[..., part].reshape(flat.shape[:-1] + self.fields[name].shape())
            for name, part in self.slices.items()
        }

    def unflatten(self, flat: Any) -> Any:
        """Marks in the form given, from `(..., size)`. Discrete fields become integers."""
        return self._as_given(
            {
                name: part.astype(int) if self.fields[name].support.is_discrete else part
                for name, part in self._split(flat).items()
            }
        )

    def flatten(self, mark: Any) -> jax.Array:
        """The inverse of `unflatten`."""
        columns = []
        for name, field in self.fields.items():
            part = as_float(mark if name is None else mark[name])
            leading = part.shape[: part.ndim - len(field.shape())]
            columns.append(part.reshape(*leading, math.prod(field.shape())))
        return jnp.concatenate(columns, -1)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
        """Independent flat marks, `shape + (size,)`."""
        pairs = zip(self.fields.items(), jax.random.split(key, len(self.fields)), strict=True)
        draws = {name: field.sample(subkey, shape) for (name, field), subkey in pairs}
        return self.flatten(self._as_given(draws))

    def feasible(self) -> jax.Array:
        """One flat mark inside the support."""
        points = {
            name: field.support.feasible_like(as_float(jnp.zeros(field.shape())))
            for name, field in self.fields.items()
        }
        return jax.lax.stop_gradient(self.flatten(self._as_given(points)))

    def contains(self, flat: jax.Array) -> jax.Array:
        """Whether each flat mark is inside the support."""
        inside = jnp.isfinite(flat).all(-1)
        for name, part in self._split(flat).items():
            checks = jnp.asarray(self.fields[name].support(part))
            inside &= checks.all(range(flat.ndim - 1, checks.ndim))
        return inside

    def log_prob(self, flat: jax.Array) -> jax.Array:
        """The log density of each flat mark; -inf outside the support."""
        flat = as_float(flat)
        inside = self.contains(flat)
        mark = self.unflatten(jnp.where(inside[..., None], flat, self.feasible()))
        total = jnp.zeros(inside.shape, flat.dtype)
        for name, field in self.fields.items():
            terms = jnp.asarray(field.log_prob(mark if name is None else mark[name]))
            total += terms.sum(range(inside.ndim, terms.ndim))
        return jnp.where(inside & ~jnp.isnan(total), total, -jnp.inf)
