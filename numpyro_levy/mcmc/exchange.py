"""Birth, death, walk and redraw: two seats, for each of which several candidates compete.

The pair is chosen jointly, so one atom can give way to two, or shift as its neighbour dies.
The other weights shift by least squares to make room, and the new weights are drawn from their
Gaussian conditional. Under a Gaussian likelihood and prior, that is the move with every weight
integrated out. Elsewhere it is only a proposal, and the true density judges it.
"""

import math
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
    pick,
    put_row,
    select,
    uniforms_and_normals,
)
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.candidates import BORN, OWN_UNIFORMS, PICKS, WALKED, Randomness, candidates
from numpyro_levy.mcmc.focus import FOCUS_UNIFORMS, Focus
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.offers import Inverse, Offer, Projection, own_entries, pair_entry
from numpyro_levy.mcmc.target import Terms, change_in
from numpyro_levy.measures.table import Table

KINDS = ("birth", "death", "walk", "redraw")
"""A death may also seat another atom."""
PLAIN, ACCEPT, PER_EXCHANGE = range(3)
KIND, SEAT, WEIGHT, STEP, PER_SEAT = range(5)
EMPTINESS = 0.8, 0.02
"""For births, and for walks and redraws, which leave an empty seat empty."""
ALWAYS = 1e9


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


class Draws(NamedTuple):
    """What one exchange draws beforehand. The first five have a row for each seat."""

    kinds: Array
    emptiness: Array
    """The weight of an empty seat in the choice of seats, beside the atoms' nearness."""
    uniforms: Array
    jumps: tuple[Array, Array]
    for_marks: Randomness
    noise: Array
    informed: Array
    focus: Focus
    gumbels: Array
    last: Array
    """The uniform draw of the accept step."""


def choose_seats(live: Array, nearness: Array, draws: Draws) -> tuple[Array, Array]:
    """Two seats, and the nearness of the atoms that stay in the others."""
    left, rows, seats = live * nearness, np.arange(len(live)), []
    for turn, empty in enumerate((jnp.argmin(live), jnp.max(~live * rows))):
        chances = jnp.where(rows == empty, draws.emptiness[turn], left)
        seats.append(pick(chances, draws.uniforms[turn, SEAT]))
        left = jnp.where(rows == seats[-1], 0, left)
    return jnp.stack(seats), left


def log_birth_odds(target: BlockTarget, left: Array, nearness: Array, emptiness: Array) -> Array:
    """For each pair of options, the log chance that the block and the seats would be chosen."""
    is_atom = np.arange(nearness.shape[1]) < nearness.shape[1] - 1
    own, chances = is_atom * nearness, jnp.where(is_atom, nearness, emptiness[:, None])
    second = left.sum() + own[1]
    first = chances[0, :, None] / (emptiness[0] + second + own[0, :, None])
    count, added = jnp.sum(left > 0, dtype=jnp.int32), 1 * is_atom[:, None] + is_atom
    log_odds = [jnp.where(added > i, get_row(target.window.log_odds, count + i), 0) for i in (0, 1)]
    return jnp.log(first * chances[1] / (emptiness[1] + second)) + sum(log_odds)


def put_rows(array: Array, seats: Array, rows: Array) -> Array:
    return put_row(put_row(array, seats[0], rows[0]), seats[1], rows[1])


def exchange(
    state: State, columns: Array, target: BlockTarget, floor: Array, draws: Draws
) -> tuple[State, Array, Array]:
    """The next state and columns, and the tally's counts."""
    jumps, settings, atoms, u = target.whole.jumps, target.settings, state.atoms, draws.uniforms
    tries, is_series, informed = settings.candidates, jumps.sample is None, draws.informed
    seats, left = choose_seats(atoms.live, draws.focus.nearness(target, atoms.marks), draws)
    old, is_born, log_unit = (
        Table(*(get_rows(its, seats) for its in atoms)),
        draws.kinds == BORN,
        jnp.log(target.guide.unit),
    )
    holders, least_share = ~old.live * tries, jnp.where(informed, settings.least_plain_weight, 1)
    signs = old.sign if is_series else jnp.full(2, float(jumps.sign)) if jumps.sign else None

    def in_units(atoms: Table) -> Table:
        return atoms._replace(log_size=atoms.log_size - log_unit)

    # The options and their prior odds, the weights' mass included.
    births = draws.focus, atoms.marks, left > 0
    marks, log_odds = jax.lax.map(
        lambda own: candidates(target, *own[:3], births, own[3]),
        (draws.kinds, old.marks, old.live, draws.for_marks),
    )
    inverse = state.inverse.without(seats[0]).without(seats[1])
    projection = Projection.of(target, marks, columns, inverse)
    possible = jnp.isfinite(projection.norms) & (log_odds < jnp.inf) & (is_born | old.live)[:, None]
    log_odds += jumps.log_mass - is_born[:, None] * math.log(tries)
    log_odds = jnp.where(
        np.arange(tries + 1) < tries,
        jnp.where(possible, log_odds, -jnp.inf),
        jnp.where(is_born | ~old.live, 0, -jnp.inf)[:, None],
    )
    nearness = finite(draws.focus.nearness(target, marks))
    log_odds = log_odds[0, :, None] + log_odds[1]
    log_odds += log_birth_odds(target, left, nearness, draws.emptiness)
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
        return put_rows(columns, seats, finite(projection.of_options(projection.columns, which)))

    shift = informed * (taken_over(holders, old) - taken_over(chosen, new))
    moved, linked, log_ratio = refit.shifted(target, atoms, state.linked, shift, floor)
    moved = jax.tree.map(lambda column, rows: put_rows(column, seats, rows), moved, new)
    columns = with_columns(chosen)
    inverse = projection.inverse_with(chosen, seats, jnp.abs(in_units(new).weights) > floor)
    after = State.at(target, Block(moved, linked, columns), inverse)
    reverse = offer(after.slopes, chosen, in_units(new).weights)

    def log_balance(state: State, offer: Offer, which: Array, atoms: Table) -> Array:
        """One end's prior odds over the density of proposing it, the weights' intensities aside."""
        log_others = jnp.where(
            nearby, log_nudges, get_rows(state.log_intensities, seats) - jumps.log_mass
        )
        law = projection.weight_law(offer, which)
        log_weights = law.log_density(in_units(atoms), least_share, log_others)
        log_proposal = offer.log_chance(which) + jnp.sum(log_weights + atoms.live * jumps.log_mass)
        return pair_entry(log_odds, which) - log_proposal

    log_ratio += log_balance(after, forward, chosen, new) - log_balance(
        state, reverse, holders, old
    )
    log_ratio += jnp.sum(after.log_intensities - state.log_intensities)
    log_ratio += change_in(after.terms, state.terms)
    sound = jnp.all((chosen == tries) | new.live & (signs is None or new.sign == signs))
    sound &= (seats[0] != seats[1]) & (log_ratio < jnp.inf)
    state, accepted = accept(jnp.where(sound, log_ratio, -jnp.inf), draws.last, after, state)
    kinds = jnp.where(old.live, 1 + draws.kinds, jnp.where(is_born, 0, -1))
    counts = jnp.where(np.array([True, False]), True, accepted & (chosen != holders)[:, None])
    counts = (np.arange(len(KINDS)) == kinds[:, None])[..., None] & counts[:, None]
    return state, with_columns(jnp.where(accepted, chosen, holders)), counts.sum(0)


def draw_all(key: Array, target: BlockTarget, size: int) -> tuple[Draws, Array, Array]:
    """A row for each exchange that there may be; how many there are; and the floor of refits."""
    settings, jumps, keys = target.settings, target.whole.jumps, jax.random.split(key, 3)
    most, options = target.most_repeats(settings.exchanges_per_atom) + 1, settings.candidates + 1
    shapes = (
        (PER_EXCHANGE,),
        (FOCUS_UNIFORMS,),
        (options**2,),
        (2, PER_SEAT),
        (2, PICKS + size),
        (2, options, OWN_UNIFORMS),
    )
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    uniforms, noise = uniforms_and_normals(keys[0], most, ends[-1], 2 + 2 * options * size)
    parts = zip(jnp.split(uniforms, ends[:-1], 1), shapes, strict=True)
    common, for_focus, for_pairs, own, *for_marks = (a.reshape(most, *shape) for a, shape in parts)
    for_marks.append(noise[:, 2:].reshape(most, 2, options, size))
    for_marks.append(target.whole.marks.sample(keys[2], (most, 2, options)))
    floor = refit.choose_floor(target, common[-1, PLAIN])

    informed = (common[:, PLAIN] >= settings.plain_shares[jumps.sample is None]) & (floor < jnp.inf)
    rates = jnp.asarray(settings.exchange_rates if jumps.sample else settings.fixed_size_rates)
    kinds = jnp.sum(own[..., KIND, None] >= jnp.cumsum(rates)[:-1], -1, dtype=jnp.int32)
    focus = jax.vmap(partial(Focus.draw, target))(for_focus)
    emptiness = jnp.where(focus.is_sharp, 1, target.work)[:, None] * jnp.where(
        kinds == BORN, *EMPTINESS
    )
    # Two blind proposals at once would hardly ever pass.
    is_idle = ~informed[:, None] & np.array([False, True])
    draws = Draws(
        jnp.where(is_idle, WALKED, kinds),
        jnp.where(is_idle, ALWAYS, emptiness),
        own,
        jumps.sample(keys[1], (most, 2)) if jumps.sample else (jnp.zeros((most, 2)),) * 2,
        Randomness(*for_marks),
        noise[:, :2],
        informed,
        focus,
        -jnp.log(-jnp.log(for_pairs + jnp.finfo(for_pairs.dtype).tiny)),
        common[:, ACCEPT],
    )
    return draws, target.repeats(settings.exchanges_per_atom, common[-1, ACCEPT]), floor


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
