"""Narrow features of long data that the reference lacks. Blind births would seldom hit them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import finite, put_slice
from numpyro_levy.mcmc.plan import Plan
from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.surrogate import Expansion
from numpyro_levy.mcmc.target import Line, compact
from numpyro_levy.mcmc.walk import with_centre
from numpyro_levy.measures.table import Table

SUSPECTS, SHORTEST, FEWEST_CELLS = 6, 2, 64
LOG_PROMINENCE = 3.0
"""Suspects count as this much larger than typical atoms, so that blocks borrow them."""


def squared_scores(sums: Array, cell: int) -> Array:
    """The evidence for a bump in each run of so many points, against its two neighbours."""
    slope, mass, stiffness = jnp.diff(sums[:, ::cell])
    contrast = 2 * slope[1:-1] - slope[2:] - slope[:-2]
    variance = 4 * mass[1:-1] + mass[2:] + mass[:-2] + 20 * stiffness[1:-1] / cell
    return finite(contrast**2 / variance)


def suspects(key: Array, expansion: Expansion, line: Line, power: Array) -> Table:
    """Marks from the prior, with the places and widths of some bumps that noise cannot explain."""
    (target, guide, _), points = expansion.scene, len(line.points)
    prior, scales = target.marks, max(int(math.log2(points / (SHORTEST * FEWEST_CELLS))), 1)
    cells = SHORTEST * 2 ** np.arange(scales)
    scores = [squared_scores(expansion.sums, cell) for cell in cells.tolist()]
    # The likelihood's power scales the scores, and so the largest that noise would give.
    least = power * 2 * math.log(points / SHORTEST)
    ends = jnp.cumsum(jnp.maximum(jnp.concatenate(scores) - least, 0))
    chosen = jnp.searchsorted(ends, ends[-1] * jax.random.uniform(key, (SUSPECTS,)))
    firsts = np.cumsum([0, *map(len, scores[:-1])])
    scale = jnp.sum(chosen[:, None] >= firsts[1:], 1)
    cell, place = jnp.asarray(cells)[scale], chosen - jnp.asarray(firsts)[scale]
    low, high = line.points[(place + 1) * cell], line.points[(place + 2) * cell]

    def placed(mark: Array, centre: Array, width: Array) -> Array:
        mark = with_centre(prior, mark, centre[None])
        return mark if prior.widths is None else put_slice(mark, prior.widths, width[None])

    marks = jax.vmap(placed)(guide.marks[:SUSPECTS], (low + high) / 2, (high - low) / 2)
    found = (ends[-1] > 0) & (high > low)
    return Table(1.0 * found, jnp.full(SUSPECTS, jnp.log(guide.unit) + LOG_PROMINENCE), marks)


def aimed_at(found: Table, scene: Scene, plan: Plan) -> tuple[Scene, Plan]:
    """These atoms join the reference's, which draw nodes and windows, and the library's."""
    reference = scene.reference._replace(table=compact(scene.reference.table.beside(found)))
    learnt = plan.learnt._replace(library=plan.learnt.library.beside(found))
    return scene._replace(reference=reference), plan._replace(learnt=learnt)
