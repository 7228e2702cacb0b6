"""What the moves sample from."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from numpyro_levy.mcmc.part import Draw, Part
from numpyro_levy.measures.table import Table

Terms = dict[str, Array]
"""Log densities, point by point."""


class Geometry(NamedTuple):
    """Where an atom sits, for marks that have a centre. The functions take one flat mark."""

    centre: slice
    """The centre's place in the flat mark."""
    span: Callable[[Array], Array]
    """`Kernel.span`, broadcast to the centre's shape. It does not depend on the centre."""
    detail: Callable[[Array], Array]
    log_centre: Callable[[Array], Array]
    """The prior log density of a centre."""
    follow: Callable[[Array, Array], Array]


class MarkPrior(NamedTuple):
    """The distribution of one atom's flat mark."""

    sample: Callable[[Array, tuple[int, ...]], Array]
    """From the prior, but with rare categories made less so, or a chain could lose one for good."""
    log_excess: Callable[[Array], Array]
    """The log of the density of `sample` over the prior's."""
    log_prob: Callable[[Array], Array]
    field_index: np.ndarray
    """For each coordinate, which independent field it belongs to."""
    walkable: np.ndarray
    """For each coordinate, whether it is continuous and free to move alone."""
    logarithmic: np.ndarray
    """For each coordinate, whether it walks on the log scale."""
    bounded: np.ndarray
    """For each coordinate, whether it walks on the linear scale between `bounds`."""
    bounds: Array
    periods: np.ndarray
    """For each coordinate, a shift that the kernel hardly notices; or 0."""
    clonable: bool
    """Whether every coordinate is walkable or discrete."""
    relevant: Callable[[Array], ArrayLike]
    """For each coordinate, whether this atom's kernel reads it. Walks must not change this."""
    smooth: bool
    """Whether the kernel is known to jump nowhere but at its centre."""
    geometry: Geometry | None
    widths: slice | None


class JumpPrior(NamedTuple):
    """The Lévy measure of the weights, given as sign and log size."""

    log_intensity: Callable[[Array, Array], Array]
    """The log density in log size: -inf below the cutoff."""
    sample: Callable[[Array, tuple[int, ...]], tuple[Array, Array]] | None
    """Independent jumps; None for a series of fixed size."""
    log_mass: Array
    """The log of the expected number of atoms."""
    log_end: Callable[[Table], Array] | None
    """For a series, the log chance of no other jumps above a table's smallest."""
    continuous: bool
    sign: int
    """That of every weight; 0 if they have both."""
    crosses_zero: bool
    """Whether a weight can change its sign by small steps."""
    normalized: bool
    log_count_odds: Callable[[Array], Array] = jnp.zeros_like
    """Where the mass is integrated out, what that adds for a birth beside so many atoms."""


class Line(NamedTuple):
    """The field's points, for a kernel of one input."""

    points: Array
    """In increasing order."""
    sort: Callable[[Array], Array]
    """Takes the last axis from the field's order to that of `points`."""
    unsort: Callable[[Array], Array]
    column: Callable[[Array, Array], Array]
    """One atom's kernel at the given points."""
    edges: Callable[[Array], Array] | None
    """The two ends of an atom, if it jumps there."""


class Linked(NamedTuple):
    """Parameters that add to the field, as an intercept does, and are refitted with the weights."""

    columns: Callable[["Chain"], Array]
    """The change in the field that each acts like, at a state."""
    precision: Array
    """That of each one's prior."""


class Target(NamedTuple):
    """The posterior of one measure's atoms, given all else."""

    jumps: JumpPrior
    marks: MarkPrior
    column: Callable[[Array], Array]
    """One atom's contribution to the field, per unit weight."""
    field: Callable[[Table], Array]
    log_terms: Callable[[Array, Table, Array], Terms]
    """From field, table and linked values: every other term of the log density."""
    slopes: Callable[[Array, Table, Array], tuple[Terms, Array, Array]]
    """The terms, and their sum's gradient in field and linked values; zero if it has none."""
    differentiable: bool
    """Whether the terms have a gradient, and `column` a derivative."""
    linked: Linked | None = None
    line: Line | None = None
    part: Part | None = None
    """If there is one, the field that the terms take is the atoms' sum plus this."""

    def function(self, chain: "Chain") -> Array:
        if self.part is None or chain.draw is None:
            return chain.field
        return chain.field + self.part.values(chain.draw)

    def terms_at(self, chain: "Chain") -> Terms:
        return self.log_terms(self.function(chain), chain.table, chain.linked)


class Chain(NamedTuple):
    """A table with its live rows first, its field, the linked values, and any Gaussian part."""

    table: Table
    field: Array
    linked: Array
    draw: Draw | None = None


def with_slopes(log_terms: Callable[[Array, Table, Array], Terms]) -> Callable:
    """`Target.slopes`, traced once however many moves call it."""

    @jax.jit
    def slopes(field: Array, table: Table, linked: Array) -> tuple[Terms, Array, Array]:
        terms, pull_back = jax.vjp(lambda f, values: log_terms(f, table, values), field, linked)
        by_field, by_linked = pull_back(jax.tree.map(jnp.ones_like, terms))
        return terms, by_field, by_linked

    return slopes


def change_in(new: Terms, old: Terms) -> Array:
    """The sum of pointwise differences: a difference of sums loses too much in float32."""
    return sum((jnp.sum(new[name] - old[name]) for name in new), jnp.zeros(()))


def compact(table: Table) -> Table:
    """Live rows first, in their order, and zeros after."""
    places = jnp.where(table.live, jnp.cumsum(table.live) - 1, len(table.sign))
    return Table.of(jnp.zeros_like(table.array).at[places].set(table.array, mode="drop"))
