"""One sweep over a table of atoms: rounds, each of which makes every move on one block.

Where there is a Gaussian part, the last round walks its hyperparameters, and HMC then moves it.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from numpyro_levy.mcmc import smooth, smooth_walk, surrogate
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.exchange import EXCHANGE
from numpyro_levy.mcmc.guide import guide_for
from numpyro_levy.mcmc.hmc import HMC
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.nodes import place_nodes
from numpyro_levy.mcmc.plan import Plan
from numpyro_levy.mcmc.scan import aimed_at, suspects
from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.split_merge import SPLIT_MERGE
from numpyro_levy.mcmc.target import Chain, Target, Terms, change_in

MOVES: tuple[Move, ...] = (SPLIT_MERGE, EXCHANGE, HMC)
KINDS = (*(kind for move in MOVES for kind in move.kinds), surrogate.KIND)


def empty_tally(has_part: bool) -> Tally:
    return Tally.empty(KINDS + (smooth.KIND, smooth_walk.KIND) * has_part)


def make(
    move: Move, target: BlockTarget, key: Array, block: Block, tally: Tally
) -> tuple[Block, Tally]:
    block, made = move.step(key, block, target)
    return block, tally.merge(made._replace(peak=made.peak + target.rest.size))


def end_round(
    key: Array,
    scene: Scene,
    start: Chain,
    block: Block,
    target: BlockTarget,
    plan: Plan,
    is_last: Array,
) -> tuple[Chain, Tally]:
    """The chain with the block put back. `scene` and `start` are linked."""
    draw, tally = start.draw, Tally.empty(())
    if draw is not None:
        walk = partial(smooth_walk.walk, key, target, scene.reference, plan.learnt)
        walks = is_last & (plan.phase.power >= plan.settings.smooth_held_below)
        draw, block, counts = jax.lax.cond(
            walks, walk, lambda *same: (*same, jnp.zeros(2)), draw, block
        )
        tally = Tally({smooth_walk.KIND: counts}, target.rest.size + block.atoms.count)
    field = target.field(block.atoms.weights, block.columns)
    return scene.unlink(Chain(target.rest.joined(block.atoms), field, block.linked, draw)), tally


def exact_rounds(
    key: Array, chain: Chain, whole: Scene, moves: list[Move], plan: Plan
) -> tuple[Chain, Tally]:
    def one_round(index: Array, state: tuple[Chain, Tally]) -> tuple[Chain, Tally]:
        (scene, chain), tally = whole.link(state[0]), state[1]
        keys = jax.random.split(jax.random.fold_in(key, index), 3 + len(moves))
        window, inside = plan.window(keys[0], scene, chain.table, 1)
        block, local = plan.open(keys[1], scene, chain, window, inside)
        for move, move_key in zip(moves, keys[3:], strict=True):
            block, tally = make(move, local, move_key, block, tally)
        chain, made = end_round(keys[2], scene, chain, block, local, plan, index == plan.rounds - 1)
        return chain, tally.merge(made)

    # Every round sums the field afresh, so the first need not be computed.
    start = chain._replace(field=jnp.zeros_like(chain.field)), empty_tally(chain.draw is not None)
    return jax.lax.fori_loop(0, plan.rounds, one_round, start)


def surrogate_rounds(
    key: Array, chain: Chain, whole: Scene, moves: list[Move], plan: Plan
) -> tuple[Chain, Tally]:
    """A Gaussian part's walk has a round to itself, which keeps each round reversible."""
    target, settings, has_part = whole.target, plan.settings, chain.draw is not None
    line, geometry = target.line, target.marks.geometry
    assert line is not None and geometry is not None
    points = len(line.points)
    size = min(max(points // 16, settings.nodes[0]), settings.nodes[1])
    # The test costs a pass over all the points, so longer data get more moves for each.
    stages = len(moves) * math.ceil(math.sqrt(points / (32 * size)))
    expansion, (key, scan_key) = surrogate.expand(whole, line, chain.linked), jax.random.split(key)
    whole, plan = aimed_at(suspects(scan_key, expansion, line, plan.phase.power), whole, plan)

    def one_round(index: Array, state: tuple[Chain, Terms, Tally]) -> tuple[Chain, Terms, Tally]:
        (chain, terms, tally), keys = state, jax.random.split(jax.random.fold_in(key, index), 5)
        window, inside = plan.window(keys[0], whole, chain.table, size / (5 * points))
        is_parts = index == plan.rounds
        nodes = place_nodes(keys[1], size, whole, window, is_parts, settings)
        stand_in = surrogate.on_nodes(expansion, line, nodes)
        scene, linked = stand_in.link(chain)
        resolves = partial(nodes.resolves, geometry, settings)
        before, local = plan.open(keys[2], scene, linked, window, inside, resolves)
        start, direction, uniform = jax.random.uniform(keys[3], (3,))

        def stage(index: Array, state: tuple[Block, Tally]) -> tuple[Block, Tally]:
            # The moves take turns from a random one in a random direction, which is reversible.
            turn = (start * len(moves)).astype(int) + jnp.where(direction < 0.5, index, -index)
            branches = [partial(make, move, local) for move in moves]
            return jax.lax.switch(
                turn % len(moves), branches, jax.random.fold_in(keys[4], index), *state
            )

        block, made = jax.lax.fori_loop(
            0, ~is_parts * stages, stage, (before, empty_tally(has_part))
        )
        after, walked = end_round(keys[4], scene, linked, block, local, plan, is_parts)
        first = chain._replace(field=local.field(before.atoms.weights, before.columns))
        promised = change_in(stand_in.target.terms_at(after), stand_in.target.terms_at(first))
        moved, made = after._replace(field=target.field(after.table)), made.merge(walked)
        moved_terms = target.terms_at(moved)
        gain = change_in(moved_terms, terms)
        log_ratio = surrogate.log_check_ratio(gain, promised)
        # Early gains are so large that no surrogate gets them right, and warm-up need not be exact.
        log_ratio += plan.phase.warming * jnp.maximum(gain, 0)
        (chain, terms), kept = accept(log_ratio, uniform, (moved, moved_terms), (chain, terms))
        counts = made.counts | {surrogate.KIND: jnp.stack([1.0, kept])}
        return chain, terms, tally.merge(Tally(counts, kept * made.peak))

    start = chain, target.terms_at(chain), empty_tally(has_part)
    chain, _, tally = jax.lax.fori_loop(0, plan.rounds + has_part, one_round, start)
    return chain, tally


def sweep(
    key: Array, chain: Chain, target: Target, reference: Chain, plan: Plan
) -> tuple[Chain, Tally]:
    settings, keys = plan.settings, jax.random.split(key, 3)
    reference = reference._replace(field=target.function(reference))
    scene = Scene(target, guide_for(keys[0], target, reference), reference)
    moves = [move for move in MOVES if move.suits(target, settings)]
    is_long = target.line and target.differentiable and chain.field.size >= settings.long_data
    chain, tally = (surrogate_rounds if is_long else exact_rounds)(
        keys[1], chain, scene, moves, plan
    )
    if chain.draw is not None:
        chain, counts = smooth.move_terms(keys[2], chain, scene, plan.learnt.log_angle, settings)
        tally = tally.merge(Tally({smooth.KIND: counts}, tally.peak))
    return chain, tally._replace(peak=jnp.maximum(tally.peak, chain.table.count))
