"""Birth, death, walk and redraw: two seats, for each of which several candidates compete.

The pair is chosen jointly, so one atom can give way to two, or shift as its neighbour dies.

The other weights shift by least squares to make room, and the new weights are drawn from their
Gaussian conditional. Under a Gaussian likelihood and prior, that is the move with every weight
integrated out. Elsewhere it is only a proposal, and the true density judges it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import refit
from numpyro_levy.mcmc.arithmetic import (
    dot,
    finite,
    get_row,
    get_rows,
    log_normal_density,
    put_pair,
    select,
)
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.candidates import BORN, WALKED
from numpyro_levy.mcmc.exchange_draws import STEP, WEIGHT, Draws, draw_all
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.offers import Inverse, Offer, Projection, own_entries, pair_entry
from numpyro_levy.mcmc.seats import Seats
from numpyro_levy.mcmc.target import Terms, change_in
from numpyro_levy.measures.table import Table

KINDS = ("birth", "death", "walk", "redraw")
"""A death may also seat another atom."""


class State(NamedTuple):
    """What a rejection leaves as it was."""

    atoms: Table
    linked: Array
    terms: Terms
    log_intensities: Array
    slopes: tuple[Array, Array]
    """In the field; and in the coefficients, with the Gaussian stand-in for the weights' prior."""
    inverse: Inverse

    @classmethod
    def at(cls, target: BlockTarget, block: Block, inverse: Inverse) -> "State":
        (atoms, linked, columns), seats = block, len(block.atoms.sign)
        terms, slope, by_linked = target.slopes(target.field(atoms.weights, columns), atoms, linked)
        pull = dot(columns, slope) - refit.coefficients(target, atoms)
        pull = jnp.where(np.arange(len(pull)) < seats, pull, jnp.pad(by_linked, (seats, 0)))
        return cls(
            atoms, linked, terms, refit.log_intensities(target, atoms), (slope, pull), inverse
        )


def counts_of(draws: Draws, taken: Array, changed: Array) -> Array:
    """For each of `KINDS`, the seats that tried it and those that changed."""
    kinds = jnp.where(taken, 1 + draws.kinds, jnp.where(draws.kinds == BORN, 0, -1))
    is_kind = np.arange(len(KINDS)) == kinds[:, None]
    return jnp.sum(is_kind[..., None] & (np.array([True, False]) | changed[:, None])[:, None], 0)


def exchange(
    state: State, columns: Array, target: BlockTarget, floor: Array, draws: Draws
) -> tuple[State, Array, Array]:
    """The next state and columns, and the tally's counts."""
    jumps, settings, atoms, u = target.whole.jumps, target.settings, state.atoms, draws.uniforms
    tries, is_series, informed = settings.candidates, jumps.sample is None, draws.informed
    options, log_unit = Seats.choose(target, atoms, draws), jnp.log(target.guide.unit)
    seats, old, marks = options.places, options.atoms, options.marks
    holders, least_share = ~old.live * tries, jnp.where(informed, settings.least_plain_weight, 1)
    signs = old.sign if is_series else jnp.full(2, float(jumps.sign)) if jumps.sign else None

    def in_units(atoms: Table) -> Table:
        return atoms._replace(log_size=atoms.log_size - log_unit)

    inverse = state.inverse.without(seats[0]).without(seats[1])
    projection = Projection.of(target, marks, columns, inverse)
    log_odds = options.log_pair_odds(target, draws, jnp.isfinite(projection.norms))
    offer = partial(projection.offer, log_odds, signs, informed)
    forward = offer(state.slopes, holders, in_units(old).weights)
    best = jnp.argmax(forward.scores.ravel() + draws.gumbels).astype(jnp.int32)
    chosen = jnp.where(np.array([True, False]), best // (tries + 1), best % (tries + 1))

    # The weights: from their conditional, or else from the prior or near the old ones.
    nearby, weight_steps = (draws.kinds == WALKED) | is_series, 1.5 * 0.01 ** (u[:, STEP] ** 2)
    nudged = old.sign, old.log_size + jumps.continuous * weight_steps * draws.noise
    law, plain = projection.weight_law(forward, chosen), select(nearby, nudged, draws.jumps)

    def weighted(first: Array) -> Table:
        means, scales, shares = law.given(first, least_share)
        gaussian = means + scales * draws.noise
        fitted = jnp.sign(gaussian), jnp.log(jnp.abs(gaussian)) + log_unit
        sign, log_size = select(u[:, WEIGHT] >= shares, fitted, plain)
        return Table((chosen < tries) * sign, log_size, own_entries(marks, chosen))

    new = weighted(in_units(weighted(jnp.zeros(()))).weights[0])
    log_nudges = log_normal_density(new.log_size, old.log_size, weight_steps) * jumps.continuous
    log_nudges = jnp.where(new.sign == old.sign, log_nudges, -jnp.inf)

    def taken_over(which: Array, atoms: Table) -> Array:
        return dot(in_units(atoms).weights, projection.of_options(projection.explained, which))

    def with_columns(which: Array) -> Array:
        return put_pair(columns, seats, finite(projection.of_options(projection.columns, which)))

    shift = informed * (taken_over(holders, old) - taken_over(chosen, new))
    moved, linked, log_ratio = refit.shifted(target, atoms, state.linked, shift, floor)
    moved = jax.tree.map(lambda column, rows: put_pair(column, seats, rows), moved, new)
    columns = with_columns(chosen)
    inverse = projection.inverse_with(chosen, seats, jnp.abs(in_units(new).weights) > floor)
    after = State.at(target, Block(moved, linked, columns), inverse)
    reverse = offer(after.slopes, chosen, in_units(new).weights)

    def log_balance(state: State, offer: Offer, which: Array, atoms: Table) -> Array:
        """One end's prior odds over the density of proposing it, the weights' intensities aside."""
        log_priors = get_rows(state.log_intensities, seats) - jumps.log_mass
        log_others = jnp.where(nearby, log_nudges, log_priors)
        law = projection.weight_law(offer, which)
        log_weights = law.log_density(in_units(atoms), least_share, log_others)
        log_proposal = offer.log_chance(which) + jnp.sum(log_weights + atoms.live * jumps.log_mass)
        return pair_entry(log_odds, which) - log_proposal

    log_ratio += log_balance(after, forward, chosen, new)
    log_ratio -= log_balance(state, reverse, holders, old)
    log_ratio += jnp.sum(after.log_intensities - state.log_intensities)
    log_ratio += change_in(after.terms, state.terms)
    sound = jnp.all((chosen == tries) | new.live & (signs is None or new.sign == signs))
    sound &= (seats[0] != seats[1]) & (log_ratio < jnp.inf)
    state, accepted = accept(jnp.where(sound, log_ratio, -jnp.inf), draws.to_accept, after, state)
    counts = counts_of(draws, old.live, accepted & (chosen != holders))
    return state, with_columns(jnp.where(accepted, chosen, holders)), counts


def step(key: Array, block: Block, target: BlockTarget) -> tuple[Block, Tally]:
    draws, repeats, floor = draw_all(key, target, block.atoms.marks.shape[1])

    def once_more(index: Array, carry: tuple[State, Array, Array, Array]) -> tuple:
        state, columns, counts, peak = carry
        own = jax.tree.map(lambda rows: get_row(rows, index), draws)
        state, columns, made = exchange(state, columns, target, floor, own)
        return state, columns, counts + made, jnp.maximum(peak, state.atoms.count)

    state = State.at(target, block, Inverse.of(block, target, floor))
    start = state, block.columns, jnp.zeros((len(KINDS), 2)), block.atoms.count
    state, columns, counts, peak = jax.lax.fori_loop(0, repeats, once_more, start)
    tally = Tally(dict(zip(KINDS, counts, strict=True)), peak)
    return Block(state.atoms, state.linked, columns), tally


EXCHANGE = Move(step, KINDS, lambda target, settings: settings.exchanges_per_atom > 0)
