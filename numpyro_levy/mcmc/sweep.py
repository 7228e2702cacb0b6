"""One sweep over a table of atoms: rounds, each of which makes every move on one block."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import surrogate
from numpyro_levy.mcmc.block import Block, BlockTarget, take_out
from numpyro_levy.mcmc.exchange import EXCHANGE
from numpyro_levy.mcmc.guide import Guide, guide_for
from numpyro_levy.mcmc.hmc import HMC
from numpyro_levy.mcmc.library import borrow, posterior_scatter
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.nodes import place_nodes
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.split_merge import SPLIT_MERGE
from numpyro_levy.mcmc.target import Chain, Target, Terms, change_in
from numpyro_levy.mcmc.window import Window, choose_window, whole
from numpyro_levy.measures.table import Table

MOVES: tuple[Move, ...] = (SPLIT_MERGE, EXCHANGE, HMC)
KINDS = (*(kind for move in MOVES for kind in move.kinds), surrogate.KIND)


class Plan(NamedTuple):
    """The size of a sweep's rounds. It follows the reference's count, never the current one."""

    seats: int
    is_whole: bool
    rounds: Array
    work: Array
    most_work: float
    log_step: Array
    library: Table
    settings: Settings

    @classmethod
    def of(
        cls, target: Target, reference: Chain, log_step: Array, library: Table, settings: Settings
    ) -> "Plan":
        capacity = len(reference.table.sign)
        is_whole = capacity < settings.seats or (
            target.jumps.sample is None and capacity <= settings.largest_whole_series
        )
        most_work = max(settings.atoms_per_round, capacity * is_whole)
        work = settings.effort * jnp.maximum(reference.table.count, settings.fewest_atoms)
        rounds = jnp.ceil(work / most_work).astype(jnp.int32)
        seats = capacity + 1 if is_whole else settings.seats
        return cls(seats, is_whole, rounds, work / rounds, most_work, log_step, library, settings)

    def window(
        self, key: Array, target: Target, guide: Guide, table: Table, reference: Table, zoom: float
    ) -> tuple[Window, Array]:
        if self.is_whole and zoom == 1:
            return whole(target.marks, table, self.seats)
        return choose_window(
            key, target.marks, guide, table, reference, self.seats, zoom, self.settings
        )

    def open(
        self,
        key: Array,
        chain: Chain,
        target: Target,
        guide: Guide,
        window: Window,
        inside: Array,
        resolves: Callable[[Array], Array] = lambda mark: jnp.array(True),
    ) -> tuple[Block, BlockTarget]:
        def admits(mark: Array) -> Array:
            return window.holds(target.marks, guide.spread, mark) & resolves(mark)

        table, seats = chain.table, self.seats
        taken = inside & jax.vmap(resolves)(table.marks)
        atoms, columns, rest = take_out(table, taken, target.column, guide.linked_columns, seats)
        # Atoms in the window that cannot move still count towards its number.
        log_odds = jnp.take(
            window.log_odds, np.arange(seats) + inside.sum() - taken.sum(), mode="clip"
        )
        counts = rest.size + np.arange(seats)
        log_odds += target.jumps.log_count_odds(counts)
        log_odds = jnp.where(counts < len(table.sign), log_odds, -jnp.inf)
        borrowed = borrow(key, self.library, jax.vmap(admits)(self.library.marks), self.settings)
        scatter = posterior_scatter(target, guide, borrowed)
        sizes = scatter, self.work, self.most_work, self.log_step, self.settings
        local = BlockTarget(
            target, rest, guide, window._replace(log_odds=log_odds), admits, borrowed, *sizes
        )
        return Block(atoms, chain.linked, columns), local


def make(
    move: Move, target: BlockTarget, key: Array, block: Block, tally: Tally
) -> tuple[Block, Tally]:
    if move is not SPLIT_MERGE and SPLIT_MERGE.suits(target.whole, target.settings):
        share = target.settings.beside_splits
        target = target._replace(work=share * target.work, most_work=share * target.most_work)
    block, made = move.step(key, block, target)
    return block, tally.merge(made._replace(peak=made.peak + target.rest.size))


def exact_rounds(
    key: Array,
    chain: Chain,
    target: Target,
    guide: Guide,
    reference: Chain,
    moves: list[Move],
    plan: Plan,
) -> tuple[Chain, Tally]:
    def one_round(index: Array, state: tuple[Chain, Tally]) -> tuple[Chain, Tally]:
        (chain, tally), keys = (
            state,
            jax.random.split(jax.random.fold_in(key, index), 2 + len(moves)),
        )
        window, inside = plan.window(keys[0], target, guide, chain.table, reference.table, 1)
        block, local = plan.open(keys[1], chain, target, guide, window, inside)
        for move, move_key in zip(moves, keys[2:], strict=True):
            block, tally = make(move, local, move_key, block, tally)
        field = local.field(block.atoms.weights, block.columns)
        return Chain(local.rest.joined(block.atoms), field, block.linked), tally

    # Every round sums the field afresh, so the first need not be computed.
    start = chain._replace(field=jnp.zeros_like(chain.field)), Tally.empty(KINDS)
    return jax.lax.fori_loop(0, plan.rounds, one_round, start)


def surrogate_rounds(
    key: Array,
    chain: Chain,
    target: Target,
    guide: Guide,
    reference: Chain,
    moves: list[Move],
    plan: Plan,
    warming: Array,
) -> tuple[Chain, Tally]:
    line, geometry, settings = target.line, target.marks.geometry, plan.settings
    assert line is not None and geometry is not None
    points = len(line.points)
    size = min(max(points // 16, settings.nodes[0]), settings.nodes[1])
    # The test costs a pass over all the points, so longer data get more moves for each.
    stages = len(moves) * math.ceil(math.sqrt(points / (32 * size)))
    expansion = surrogate.expand(target, line, guide, reference, chain.linked)

    def one_round(index: Array, state: tuple[Chain, Terms, Tally]) -> tuple[Chain, Terms, Tally]:
        (chain, terms, tally), keys = state, jax.random.split(jax.random.fold_in(key, index), 5)
        window, inside = plan.window(
            keys[0], target, guide, chain.table, reference.table, size / (5 * points)
        )
        nodes = place_nodes(
            keys[1], size, line, target.marks, guide.spread, window, reference.table, settings
        )
        stand_in, its_guide = surrogate.on_nodes(target, line, expansion, nodes)
        resolves = partial(nodes.resolves, geometry, settings)
        before, local = plan.open(keys[2], chain, stand_in, its_guide, window, inside, resolves)
        start, direction, uniform = jax.random.uniform(keys[3], (3,))

        def stage(index: Array, state: tuple[Block, Tally]) -> tuple[Block, Tally]:
            # The moves take turns from a random one in a random direction, which is reversible.
            turn = (start * len(moves)).astype(int) + jnp.where(direction < 0.5, index, -index)
            branches = [partial(make, move, local) for move in moves]
            return jax.lax.switch(
                turn % len(moves), branches, jax.random.fold_in(keys[4], index), *state
            )

        def predicted(block: Block) -> Terms:
            field = local.field(block.atoms.weights, block.columns)
            return stand_in.log_terms(field, block.atoms, block.linked)

        after, made = jax.lax.fori_loop(0, stages, stage, (before, Tally.empty(KINDS)))
        table = local.rest.joined(after.atoms)
        moved = Chain(table, target.field(table), after.linked)
        moved_terms = target.log_terms(moved.field, table, moved.linked)
        gain = change_in(moved_terms, terms)
        promised = change_in(predicted(after), predicted(before))
        # Early gains are so large that no surrogate gets them right, and warm-up need not be exact.
        log_ratio = jnp.where(warming & (gain > 0), 0, surrogate.log_check_ratio(gain, promised))
        (chain, terms), kept = accept(log_ratio, uniform, (moved, moved_terms), (chain, terms))
        counts = made.counts | {surrogate.KIND: jnp.stack([1.0, kept])}
        return chain, terms, tally.merge(Tally(counts, kept * made.peak))

    start = chain, target.log_terms(chain.field, chain.table, chain.linked), Tally.empty(KINDS)
    chain, _, tally = jax.lax.fori_loop(0, plan.rounds, one_round, start)
    return chain, tally


def sweep(
    key: Array, chain: Chain, target: Target, reference: Chain, plan: Plan, warming: Array
) -> tuple[Chain, Tally, Guide]:
    settings, (key, guide_key) = plan.settings, jax.random.split(key)
    guide = guide_for(guide_key, target, reference)
    moves = [move for move in MOVES if move.suits(target, settings)]
    common = key, chain, target, guide, reference, moves
    if target.line is not None and target.differentiable and chain.field.size >= settings.long_data:
        chain, tally = surrogate_rounds(*common, plan, warming)
    else:
        chain, tally = exact_rounds(*common, plan)
    return chain, tally._replace(peak=jnp.maximum(tally.peak, chain.table.count)), guide
