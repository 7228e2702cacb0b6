"""The two seats of an exchange, the options for each, and the prior odds of a pair of options."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import finite, get_row, get_rows, pick
from numpyro_levy.mcmc.block import BlockTarget
from numpyro_levy.mcmc.candidates import BORN, candidates
from numpyro_levy.mcmc.exchange_draws import SEAT, Draws
from numpyro_levy.measures.table import Table


def log_birth_odds(target: BlockTarget, left: Array, nearness: Array, emptiness: Array) -> Array:
    """For each pair of options, the log chance that the block and the seats would be chosen."""
    is_atom = np.arange(nearness.shape[1]) < nearness.shape[1] - 1
    own, chances = is_atom * nearness, jnp.where(is_atom, nearness, emptiness[:, None])
    second = left.sum() + own[1]
    first = chances[0, :, None] / (emptiness[0] + second + own[0, :, None])
    count, added = jnp.sum(left > 0, dtype=jnp.int32), 1 * is_atom[:, None] + is_atom
    log_odds = [jnp.where(added > i, get_row(target.window.log_odds, count + i), 0) for i in (0, 1)]
    return jnp.log(first * chances[1] / (emptiness[1] + second)) + sum(log_odds)


class Seats(NamedTuple):
    places: Array
    atoms: Table
    """Those in the two places."""
    left: Array
    """The nearness of each atom that stays in another."""
    marks: Array
    log_odds: Array
    """For each seat, what `candidates` gives. The last of them stands for the empty seat."""

    @classmethod
    def choose(cls, target: BlockTarget, atoms: Table, draws: Draws) -> "Seats":
        left, rows = atoms.live * draws.focus.nearness(target, atoms.marks), []
        numbers = np.arange(len(left))
        for turn, empty in enumerate((jnp.argmin(atoms.live), jnp.max(~atoms.live * numbers))):
            chances = jnp.where(numbers == empty, draws.emptiness[turn], left)
            rows.append(pick(chances, draws.uniforms[turn, SEAT]))
            left = jnp.where(numbers == rows[-1], 0, left)
        places, births = jnp.stack(rows), (draws.focus, atoms.marks, left > 0)
        held = Table(*(get_rows(its, places) for its in atoms))
        by_seat = draws.kinds, held.marks, held.live, draws.for_marks
        options = jax.lax.map(lambda own: candidates(target, births, *own), by_seat)
        return cls(places, held, left, *options)

    def log_pair_odds(self, target: BlockTarget, draws: Draws, usable: Array) -> Array:
        """The weights' mass is included."""
        tries, is_born, taken = target.settings.candidates, draws.kinds == BORN, self.atoms.live
        possible = usable & (self.log_odds < jnp.inf) & (is_born | taken)[:, None]
        own = self.log_odds + (target.whole.jumps.log_mass - is_born[:, None] * math.log(tries))
        own = jnp.where(
            np.arange(tries + 1) < tries,
            jnp.where(possible, own, -jnp.inf),
            jnp.where(is_born | ~taken, 0, -jnp.inf)[:, None],
        )
        nearness = finite(draws.focus.nearness(target, self.marks))
        log_choice = log_birth_odds(target, self.left, nearness, draws.emptiness)
        return own[0, :, None] + own[1] + log_choice
