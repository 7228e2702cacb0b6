"""Several kernels behind one discrete mark."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from numpyro_levy.kernels.base import Kernel


class Dictionary(Kernel):
    """The kernel `kernels[mark["kind"]]`. Each one sees the whole mark.

    >>> both = nl.kernels.Dictionary([nl.kernels.Gaussian(), nl.kernels.Step()])
    >>> float(both(9.0, {"centre": 0.0, "width": 1.0, "kind": 1}))
    1.0
    """

    def __init__(self, kernels: Sequence[Callable[[Any, Any], Any]]) -> None:
        super().__init__()
        self.kernels = tuple(kernels)
        if not self.kernels or not all(map(callable, self.kernels)):
            raise ValueError("`kernels` must be a non-empty sequence of kernel(x, mark) functions.")
        fields = [getattr(kernel, "mark_fields", Kernel.mark_fields) for kernel in self.kernels]
        self.mark_fields = (*dict.fromkeys(name for names in fields for name in names), "kind")
        self.has_edges = any(getattr(kernel, "has_edges", True) for kernel in self.kernels)

    def _select(self, mark: Any, ask: Callable[[Any], Any]) -> Any:
        # A kind with no kernel gives NaN, rather than passing for another kernel.
        def pick(*answers: jax.Array) -> jax.Array:
            chosen = jnp.asarray(jnp.nan)
            for kind, answer in enumerate(answers):
                chosen = jnp.where(mark["kind"] == kind, answer, chosen)
            return chosen

        return jax.tree.map(pick, *map(ask, self.kernels))

    def _declared(self, kernel: Any) -> Kernel:
        if not isinstance(kernel, Kernel):
            raise NotImplementedError(f"{kernel!r} is a plain function and declares no integral.")
        return kernel

    def __call__(self, x: ArrayLike, mark: Any) -> jax.Array:
        return self._select(mark, lambda kernel: kernel(x, mark))

    def span(self, mark: Any) -> jax.Array:
        return self._select(mark, lambda k: k.span(mark) if isinstance(k, Kernel) else 0.0)

    def detail(self, mark: Any) -> jax.Array:
        return self._select(mark, lambda k: k.detail(mark) if isinstance(k, Kernel) else 0.0)

    def reach(self, mark: Any) -> tuple[jax.Array, jax.Array]:
        everywhere = (-jnp.inf, jnp.inf)
        return self._select(mark, lambda k: k.reach(mark) if isinstance(k, Kernel) else everywhere)

    def integral(self, low: ArrayLike, high: ArrayLike, mark: Any) -> jax.Array:
        return self._select(mark, lambda kernel: self._declared(kernel).integral(low, high, mark))

    def average(self, x: ArrayLike, marks: Any) -> jax.Array:
        shares = jnp.exp(marks["kind"].log_prob(jnp.arange(len(self.kernels))))
        means = jnp.stack([self._declared(k).average(x, marks) for k in self.kernels])
        return jnp.sum(shares * means)

    def follow(self, old: Any, new: Any) -> Any:
        moved = self._select(old, lambda k: k.follow(old, new) if isinstance(k, Kernel) else new)
        return jax.tree.map(lambda value, like: value.astype(like.dtype), moved, new)
