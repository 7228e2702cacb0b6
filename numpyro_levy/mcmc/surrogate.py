"""A surrogate transition for long data: moves on a few nodes, then one test on all the points.

The surrogate expands the log-likelihood to second order around the reference's field, and takes
the departure from that field as linear between neighbouring nodes. It does not depend on the
current atoms. So a run of moves that is reversible under it is a proposal whose Metropolis ratio
is the true change in log-likelihood less the surrogate's, and nothing is neglected.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import dot, finite
from numpyro_levy.mcmc.guide import Curvature
from numpyro_levy.mcmc.nodes import Nodes
from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.target import Line, Terms, with_slopes
from numpyro_levy.measures.table import Table

KIND = "surrogate"
ROUGHEST_LINKED = 1e-3
"""The mean square step of a linked column, beyond which nodes cannot follow it."""
CUTS = 4
"""The ramp between two nodes is taken as so many steps."""


class Expansion(NamedTuple):
    """The log-likelihood around the reference, at the sorted points and in the guide's units."""

    scene: Scene
    sums: Array
    """Running sums of the slope, the curvature's mass and its stiffness, after a zero."""
    linked_slope: Array


def expand(whole: Scene, line: Line, linked: Array) -> Expansion:
    (target, guide, reference), (mass, stiffness, _) = whole, whole.guide.curvature
    assert stiffness is not None
    columns = line.sort(guide.linked_columns)
    smooth = jnp.mean(jnp.diff(columns) ** 2, axis=-1) < ROUGHEST_LINKED
    guide = guide._replace(
        linked_columns=columns * smooth[:, None], linked_units=guide.linked_units * smooth
    )
    # A value that is held still is no part of the move, so the surrogate may use it.
    linked = jnp.where(guide.linked_units != 0, reference.linked, linked)
    _, slope, by_linked = target.slopes(reference.field, reference.table, linked)
    sums = [line.sort(finite(guide.unit * slope)), line.sort(mass), jnp.append(stiffness, 0)]
    return Expansion(
        Scene(target, guide, reference._replace(field=line.sort(reference.field), linked=linked)),
        jnp.pad(jnp.stack(sums).cumsum(1), ((0, 0), (1, 0))),
        finite(guide.linked_units * by_linked),
    )


def shared_out(sums: Array, line: Line, nodes: Nodes) -> Array:
    """From running sums, the part of each node, which falls to zero at its neighbours."""
    places, shares = nodes.places, (np.arange(CUTS)[:, None] + 0.5) / CUTS
    # Tied points fall on one side of a cut.
    cuts = jnp.searchsorted(line.points, places[:-1] + shares * jnp.diff(places), side="right")
    ends = sum(sums[:, cut] for cut in cuts) / CUTS
    return jnp.diff(ends, prepend=0, append=sums[:, -1:])


def on_nodes(expansion: Expansion, line: Line, nodes: Nodes) -> Scene:
    indices, (target, guide, reference) = nodes.indices, expansion.scene
    slope, mass = shared_out(expansion.sums[:2], line, nodes)
    steps = jnp.diff(indices)
    stiffness = jnp.diff(expansion.sums[2, indices]) / jnp.maximum(steps, 1) ** 2
    curvature = Curvature(jnp.maximum(mass, 0), jnp.maximum(stiffness, 0))
    columns, anchor = guide.linked_columns[:, indices], reference.field[indices]

    def log_terms(field: Array, table: Table, linked: Array) -> Terms:
        departure = (field - anchor) / guide.unit
        shifts = finite((linked - reference.linked) / guide.linked_units)
        total = departure + dot(shifts, columns)
        return {
            "points": slope * departure - total * curvature.times(total) / 2,
            "linked": shifts * (expansion.linked_slope - guide.linked_precision * shifts / 2),
        }

    surrogate = target._replace(
        column=lambda mark: line.column(nodes.places, mark),
        log_terms=log_terms,
        slopes=with_slopes(log_terms),
        part=target.part and target.part._replace(basis=target.part.basis_at(nodes.places)),
    )
    guide = guide._replace(slope=slope, curvature=curvature, linked_columns=columns)
    return Scene(surrogate, guide, reference._replace(field=anchor))


def log_check_ratio(gain: Array, predicted: Array) -> Array:
    return gain - predicted
