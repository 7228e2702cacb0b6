"""Moves on a normalised measure from which each of some items picks one atom.

`resplit` sums the picks out. It keeps a pair's merged mark as `split_merge.py` does, but works on
log likelihoods, since one item may stand for hundreds of rows, and under any law of the sizes.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import (
    get_row,
    log_normal_density,
    log_uniform,
    pick,
    put_pair,
    uniforms_and_normals,
)
from numpyro_levy.mcmc.move import accept

STEPS = np.geomspace(1e-4, 1, 9).astype(np.float32)
"""Those of a mark, in units of the prior's spread. Each is as likely, so nothing is tuned."""
FRESH_SHARE, MATCHED_SHARE, NEAR_SHARE = 0.5, 0.6, 0.6
IDLE_SECONDS = 4.0
"""As the second of a pair, all idle atoms together count for this many busy ones."""
LARGEST_MATCHED_ODDS = 3.0
"""Beyond these log odds, solving for the first atom loses its digits."""
SIZE_STEPS = 24
FRESH, MATCH, NEAR, SHARE, STEP, ACCEPT, FIRST, SECOND, PICKS = range(9)


class Prior(NamedTuple):
    """Marks are unconstrained here."""

    log_sizes: Callable[[Array], Array]
    """The joint log density of the log sizes, in any order."""
    log_mark: Callable[[Array], Array]
    walkable: np.ndarray
    spread: Array
    """Zero where a mark is discrete."""
    centres: slice | None
    log_widths: slice | None


class Mix(NamedTuple):
    log_size: Array
    marks: Array
    columns: Array
    """The log likelihood of each item under each atom, atoms first."""


def draw_labels(key: Array, log_joint: Array) -> Array:
    """Along the first axis."""
    ends = jnp.cumsum(jnp.exp(log_joint - log_joint.max(0)), 0)
    return jnp.sum(ends[:-1] <= jax.random.uniform(key, ends.shape[1:]) * ends[-1], 0)


def some_step(prior: Prior, uniform: Array) -> Array:
    return get_row(jnp.asarray(STEPS), (uniform * len(STEPS)).astype(int)) * prior.spread


def blend(prior: Prior, share: Array, a: Array, b: Array) -> Array:
    """The mark that merges `a` with `b`, which has this share. A negative share takes `b` out."""
    mark, widths = a + share * prior.walkable * (b - a), prior.log_widths
    if widths is None:
        return mark
    apart, log_ratio = (b - a)[prior.centres] * jnp.exp(-a[widths]), (b - a)[widths]
    variance = (1 - share) * (1 + share * apart**2) + share * jnp.exp(2 * log_ratio)
    log_width = a[widths] + 0.5 * jnp.log(variance)
    return jnp.concatenate([mark[: widths.start], log_width, mark[widths.stop :]])


def log_blend_jacobian(prior: Prior, odds: Array, a: Array, merged: Array) -> Array:
    """Of the merged mark with respect to `a`."""
    widened = 0 if prior.log_widths is None else 2 * (a - merged)[prior.log_widths].sum()
    return prior.walkable.sum() * jax.nn.log_sigmoid(-odds) + widened


def resplit(
    key: Array,
    mix: Mix,
    prior: Prior,
    column: Callable[[Array], Array],
    used: Array,
    from_prior: Array,
) -> tuple[Mix, Array]:
    """Metropolis steps on pairs of atoms, and the numbers proposed and accepted.

    :param used: which items count.
    :param from_prior: a mark for each pair and each of its steps.
    """
    (pairs, steps, size), rows, items = from_prior.shape, np.arange(len(mix.marks)), used.sum()
    randoms = uniforms_and_normals(key, pairs * steps, PICKS + 2 + 2 * size, 2 + 2 * size)
    ladder = STEPS[:, None] * jnp.where(prior.walkable, prior.spread, 1)

    def chances(log_size: Array) -> tuple[Array, Array]:
        held = items * jax.nn.softmax(log_size)
        return held / (1 + held) + 0.001, held / (1 + held) + IDLE_SECONDS / len(rows)

    def on_a_pair(state: tuple[Mix, Array], inputs: tuple) -> tuple[tuple[Mix, Array], None]:
        (mix, accepted), choosing = state, inputs[0][0]
        as_first, as_second = chances(mix.log_size)
        first = pick(as_first, choosing[FIRST])
        second = pick(jnp.where(rows == first, 0, as_second), choosing[SECOND])
        others = jnp.where((rows == first) | (rows == second), -jnp.inf, mix.log_size)
        rest = jax.nn.logsumexp(others[:, None] + mix.columns, 0)
        smallest = jnp.where(others > -jnp.inf, others, jnp.inf).min()

        def scored(pair: Mix) -> tuple[Array, Array]:
            """Each item's log likelihood; and the log prior, with the chance of this pair."""
            log_size = jnp.where(rows == first, pair.log_size[0], mix.log_size)
            log_size = jnp.where(rows == second, pair.log_size[1], log_size)
            own = pair.log_size[:, None] + pair.columns
            top = jnp.maximum(rest, jnp.maximum(*own))
            total = jnp.exp(rest - top) + jnp.exp(own[0] - top) + jnp.exp(own[1] - top)
            terms = jnp.where(used, top + jnp.log(total) - jax.nn.logsumexp(log_size), 0)
            as_first, as_second = chances(log_size)
            choice = get_row(as_first, first) * get_row(as_second, second) / as_first.sum()
            choice /= as_second.sum() - get_row(as_second, first)
            log_prior = prior.log_sizes(log_size) + prior.log_mark(pair.marks).sum()
            return terms, log_prior + jnp.log(choice)

        def step(state: tuple, inputs: tuple) -> tuple[tuple, Array]:
            (old, (terms, log_prior)), (uniforms, noise, anywhere) = state, inputs
            fresh, matched = uniforms[FRESH] < FRESH_SHARE, uniforms[MATCH] < MATCHED_SHARE
            log_sum, odds = jnp.logaddexp(*old.log_size), old.log_size[1] - old.log_size[0]
            merged = blend(prior, matched * jax.nn.sigmoid(odds), *old.marks)
            stride = some_step(prior, uniforms[STEP]) * noise[2:].reshape(2, size)

            # A walk of some coordinates,
            moving = uniforms[PICKS:] <= jnp.maximum(uniforms[PICKS:].min(), 0.4)
            bold = 2 * jax.lax.rsqrt(1.0 + items) ** uniforms[SHARE] * noise[:2] * moving[:2]
            walk = stride * moving[2:].reshape(2, size)

            # or a fresh start: any share near the merged mark, or a log-uniform share anywhere.
            near, depth = uniforms[NEAR] < NEAR_SHARE, jnp.clip(log_sum - smallest, 3, 40)
            log_share = jnp.where(near, jnp.log(uniforms[SHARE]), -depth * uniforms[SHARE])

            def log_fresh_density(odds: Array, mark: Array) -> Array:
                log_share = jax.nn.log_sigmoid(odds)
                apart = log_normal_density(mark, merged, ladder)
                apart = jnp.where(prior.walkable, apart, jnp.log(1.0 * (mark == merged))).sum(1)
                beside = log_share + jax.nn.logsumexp(apart) + np.log(NEAR_SHARE / len(STEPS))
                far = jnp.log((1 - NEAR_SHARE) * (log_share > -depth) / depth)
                return jnp.logaddexp(beside, far + prior.log_mark(mark)) + log_share - odds

            new_odds = jnp.where(fresh, log_share - jnp.log(-jnp.expm1(log_share)), odds + bold[1])
            new_merged = jnp.where(fresh, merged, merged + walk[0])
            mark = jnp.where(near, merged + stride[1], anywhere)
            mark = jnp.where(fresh, mark, old.marks[1] + walk[1])
            remainder = blend(prior, -jnp.where(matched, jnp.exp(new_odds), 0), new_merged, mark)
            shares = jax.nn.log_sigmoid(jnp.stack([-new_odds, new_odds]))
            marks = jnp.stack([remainder, mark])
            new = Mix(log_sum + ~fresh * bold[0] + shares, marks, jax.vmap(column)(marks))

            new_terms, new_log_prior = scores = scored(new)
            log_ratio = jnp.sum(new_terms - terms) + new_log_prior - log_prior
            both = jnp.stack([odds, new_odds]), jnp.stack([old.marks[1], mark])
            log_ratio += jnp.where(fresh, jnp.subtract(*jax.vmap(log_fresh_density)(*both)), 0)
            jacobians = log_blend_jacobian(prior, odds, old.marks[0], merged)
            jacobians -= log_blend_jacobian(prior, new_odds, remainder, new_merged)
            solvable = jnp.maximum(odds, new_odds) < LARGEST_MATCHED_ODDS
            log_ratio += jnp.where(matched, jnp.where(solvable, jacobians, -jnp.inf), 0)
            return accept(log_ratio, uniforms[ACCEPT], (new, scores), state)

        pair = Mix(*(jnp.stack([get_row(part, first), get_row(part, second)]) for part in mix))
        (pair, _), moved = jax.lax.scan(step, (pair, scored(pair)), inputs)
        parts = zip(mix, pair, strict=True)
        mix = Mix(*(put_pair(all, (first, second), two) for all, two in parts))
        return (mix, accepted + moved.sum()), None

    inputs = *(each.reshape(pairs, steps, -1) for each in randoms), from_prior
    (mix, accepted), _ = jax.lax.scan(on_a_pair, (mix, jnp.zeros(())), inputs)
    return mix, jnp.stack([pairs * steps, accepted])


def resize(key: Array, log_size: Array, prior: Prior, counts: Array) -> Array:
    """Metropolis steps on the log sizes, given how many items picked each atom.

    A step shifts them all, or shakes them, or stretches the idle tail. The shift and the stretch
    are what a concentration's posterior waits for.
    """

    def log_density(log_size: Array) -> Array:
        return prior.log_sizes(log_size) + jnp.sum(counts * jax.nn.log_softmax(log_size))

    def step(state: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, None]:
        (log_size, before), ((kind, boldness, uniform), noise) = state, inputs
        pivot = jnp.where(counts > 0, log_size, log_size.max()).min()
        tail = log_size < pivot
        shifted = log_size + log_uniform(boldness, 0.2, 4.0) * noise[0]
        shaken = log_size + log_uniform(boldness, 0.2, 1.5) * noise * jax.lax.rsqrt(1 + counts)
        stretch = 2 * noise[0] * jax.lax.rsqrt(1.0 + tail.sum())
        stretched = jnp.where(tail, pivot + (log_size - pivot) * jnp.exp(stretch), log_size)
        moved = jnp.where(kind < 0.3, stretched, jnp.where(kind < 0.55, shifted, shaken))
        after = log_density(moved)
        log_ratio = after - before + jnp.where(kind < 0.3, tail.sum() * stretch, 0)
        return accept(log_ratio, uniform, (moved, after), state)[0], None

    randoms = uniforms_and_normals(key, SIZE_STEPS, 3, len(log_size))
    return jax.lax.scan(step, (log_size, log_density(log_size)), randoms)[0][0]
