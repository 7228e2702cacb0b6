"""A Gaussian part, Σ scale · term · basis with standard normal terms, beside a table of atoms."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Draw(NamedTuple):
    hyperparameters: Array
    terms: Array


class Basis(NamedTuple):
    """The terms' functions at some points."""

    sum: Callable[[Array], Array]
    """From the scaled terms to the values."""
    broad_columns: Callable[[], Array]
    """Their mean square is about 1. Long data never need them at all the points."""


class Part(NamedTuple):
    scales: Callable[[Array], Array]
    log_prior: Callable[[Array], Array]
    """Both take the hyperparameters, unconstrained."""
    turns: np.ndarray
    """Each term's phase shift between neighbouring points."""
    broad: np.ndarray
    """The terms that compete most with the atoms."""
    basis: Basis
    """At the points of the field that it adds to."""
    basis_at: Callable[[Array], Basis]

    @property
    def is_fine(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.turns)), self.broad)

    def with_broad(self, draw: Draw, broad: Array) -> Draw:
        places = np.zeros(len(self.turns), int)
        places[self.broad] = np.arange(len(self.broad))
        return draw._replace(terms=jnp.where(self.is_fine, draw.terms, broad[places]))

    def values(self, draw: Draw) -> Array:
        return self.basis.sum(self.scales(draw.hyperparameters) * draw.terms)
