"""All that a round's exchanges draw, at once: inside their loop the generator would be slow."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import refit, split_merge
from numpyro_levy.mcmc.arithmetic import uniforms_and_normals
from numpyro_levy.mcmc.block import BlockTarget
from numpyro_levy.mcmc.candidates import BORN, OWN_UNIFORMS, PICKS, WALKED, Randomness
from numpyro_levy.mcmc.focus import FOCUS_UNIFORMS, Focus

PLAIN, ACCEPT, PER_EXCHANGE = range(3)
KIND, SEAT, WEIGHT, STEP, PER_SEAT = range(5)
ALWAYS_EMPTY = 1e9


class Draws(NamedTuple):
    """Those of one exchange. The first six have a row for each seat."""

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
    """One for each pair of options."""
    to_accept: Array


def draw_all(key: Array, target: BlockTarget, size: int) -> tuple[Draws, Array, Array]:
    """A row for each exchange that there may be; how many there are; and the floor of refits."""
    settings, jumps, keys = target.settings, target.whole.jumps, jax.random.split(key, 3)
    per_atom = settings.exchanges_per_atom * (1 if jumps.crosses_zero else settings.bounded_effort)
    if split_merge.suits(target.whole, settings):
        per_atom *= settings.exchanges_beside_splits
    most, options = target.most_repeats(per_atom) + 1, settings.candidates + 1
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
    for_floor, for_repeats = common[-1]  # no exchange has the last row
    floor = refit.choose_floor(target, for_floor)

    informed = (common[:, PLAIN] >= settings.plain_shares[not jumps.crosses_zero]) & (
        floor < jnp.inf
    )
    rates = jnp.asarray(settings.exchange_rates if jumps.sample else settings.fixed_size_rates)
    kinds = jnp.sum(own[..., KIND, None] >= jnp.cumsum(rates)[:-1], -1, dtype=jnp.int32)
    focus = jax.vmap(partial(Focus.draw, target))(for_focus)
    typical_nearness = jnp.where(focus.is_sharp, 1, target.work)[:, None]
    emptiness = typical_nearness * jnp.where(kinds == BORN, *settings.empty_seat_odds)
    # Two blind proposals at once would hardly ever pass.
    is_idle = ~informed[:, None] & np.array([False, True])
    draws = Draws(
        jnp.where(is_idle, WALKED, kinds),
        jnp.where(is_idle, ALWAYS_EMPTY, emptiness),
        own,
        jumps.sample(keys[1], (most, 2)) if jumps.sample else (jnp.zeros((most, 2)),) * 2,
        Randomness(*for_marks),
        noise[:, :2],
        informed,
        focus,
        -jnp.log(-jnp.log(for_pairs + jnp.finfo(for_pairs.dtype).tiny)),
        common[:, ACCEPT],
    )
    return draws, target.repeats(per_atom, for_repeats), floor
