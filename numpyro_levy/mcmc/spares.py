"""Auxiliary marks in a block's empty seats, so that a birth or a death is the flip of one switch.

They are clones of atoms from the warm-up, whose density q is Carlin and Chib's pseudo-prior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import finite, uniforms_and_normals
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.candidates import Births
from numpyro_levy.mcmc.focus import Focus
from numpyro_levy.measures.table import Table

PARENT, RANK, SCALE, OWN_UNIFORMS = range(4)


class Spares(NamedTuple):
    block: Block
    """With its seats in a random order. An empty one has the size of the guide's unit."""
    log_odds: Array
    """For each seat, the log of its mark's prior density over q; -inf if it may not be switched."""
    log_count_odds: Array
    """For each number of atoms, the log factor for one more."""

    @classmethod
    def draw(cls, key: Array, block: Block, target: BlockTarget) -> "Spares":
        prior, (seats, size) = target.whole.marks, block.atoms.marks.shape
        uniforms, noise = uniforms_and_normals(key, seats, OWN_UNIFORMS, size)
        order = jnp.argsort(uniforms[:, RANK])
        atoms, log_odds = block.atoms.rows(order), jnp.full(seats, -jnp.inf)
        marks, columns = atoms.marks, block.columns[order]
        if prior.clonable and prior.geometry is not None and target.whole.jumps.sample is not None:
            births = Births.of(
                target, Focus.wide(target), marks[:0], atoms.live[:0], uniforms[0, SCALE]
            )
            sizes = births.clone_sizes()
            clones = jax.vmap(births.clone, (None, 0, 0))(sizes, uniforms[:, PARENT], noise)
            marks = jnp.where(atoms.live[:, None], marks, clones)
            columns = jax.vmap(target.whole.column)(marks)
            log_clones = jax.vmap(births.log_clones, (None, 0))(sizes, marks)
            log_odds = prior.log_prob(marks) - jax.nn.logsumexp(log_clones, 1, births.chances)
            allowed = jax.vmap(target.admits)(marks) & jnp.isfinite(columns).all(1)
            log_odds = jnp.where(allowed & (log_odds < jnp.inf), log_odds, -jnp.inf)
        usable = atoms.live | (log_odds > -jnp.inf)
        log_size = jnp.where(atoms.live, atoms.log_size, jnp.log(target.guide.unit))
        columns = jnp.concatenate([jnp.where(usable[:, None], columns, 0), block.columns[seats:]])
        block = Block(Table(atoms.sign, log_size, finite(marks)), block.linked, columns)
        return cls(block, log_odds, target.window.log_odds - np.log(seats - np.arange(seats)))

    def log_factor(self, seated: Array) -> Array:
        """That of having atoms in these seats, over the block's own, their weights aside."""
        atoms, change = self.block.atoms, 1.0 * seated - self.block.atoms.live
        switched = jnp.where(self.log_odds > -jnp.inf, change * self.log_odds, -jnp.inf)
        counts = np.arange(len(seated))
        steps = 1.0 * (counts < seated.sum()) - (counts < atoms.count)
        return jnp.sum(
            jnp.where(change != 0, switched, 0)
            + jnp.where(steps != 0, steps * self.log_count_odds, 0)
        )
