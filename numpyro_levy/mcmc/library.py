"""Atoms seen during the warm-up. Their clones let a chain return to an explanation that it left."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import finite
from numpyro_levy.mcmc.guide import Guide
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Target
from numpyro_levy.mcmc.walk import with_centre
from numpyro_levy.measures.table import Table

ROWS_PER_SWEEP = 4
CENTRE_ERROR, JUMP_ERROR, SHAPE_ERROR, MARK_ERROR = 0.8, 4.0, 4.0, 1.8
"""Least squares errors of a lone peak or step, times its signal-to-noise ratio."""


def with_some_of(key: Array, library: Array, table: Table, progress: Array) -> Array:
    """The library with a few of the table's atoms, in the place for this share of the warm-up."""
    rows = (jax.random.uniform(key, (ROWS_PER_SWEEP,)) * table.count).astype(jnp.int32)
    place = ROWS_PER_SWEEP * (progress * (len(library) // ROWS_PER_SWEEP)).astype(jnp.int32)
    return jax.lax.dynamic_update_slice_in_dim(library, table.array[rows], place, 0)


def borrow(key: Array, library: Table, allowed: Array, settings: Settings) -> Table:
    """Some of the allowed atoms, the larger the more likely."""
    scores = jnp.where(
        library.live & allowed, library.log_size + jax.random.gumbel(key, allowed.shape), -jnp.inf
    )
    scores, rows = jax.lax.top_k(scores, settings.borrowed)
    chosen = library.rows(rows)
    return chosen._replace(sign=chosen.sign * (scores > -jnp.inf))


def posterior_scatter(target: Target, guide: Guide, atoms: Table) -> Array:
    """How closely the data would fix each coordinate of these marks, in its longest steps."""
    prior, columns = target.marks, jax.vmap(target.column)(atoms.marks)
    norms = guide.curvature.norms(columns)[:, None]
    errors = jax.lax.rsqrt(1 + finite((atoms.weights[:, None] / guide.unit) ** 2 * norms))
    scatter = errors * np.where(prior.bounded, SHAPE_ERROR, MARK_ERROR)
    if prior.geometry is None:
        return scatter
    # The error in the place of a jump falls with the square of the signal, down to one point.
    of_jump = JUMP_ERROR * errors**2 + 1 / max(columns.shape[1], 1)
    is_jump = jax.vmap(prior.geometry.span)(atoms.marks) == 0
    of_centre = jnp.where(is_jump, of_jump, CENTRE_ERROR * errors)
    return jax.vmap(partial(with_centre, prior))(scatter, of_centre)
