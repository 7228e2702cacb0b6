"""Steps and jumps of a Gaussian part's hyperparameters, some with the birth or death of an atom.

Where either a broad atom or the part can explain the data, having both is improbable. So the two
must change places in one move.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import refit
from numpyro_levy.mcmc.arithmetic import (
    dot,
    finite,
    get_row,
    log_normal_density,
    log_uniform,
    pick,
    select,
    uniforms_and_normals,
)
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.collapsed import Collapsed, Point
from numpyro_levy.mcmc.guide import Guide
from numpyro_levy.mcmc.hmc import inverse_root
from numpyro_levy.mcmc.move import accept
from numpyro_levy.mcmc.part import Draw, Part
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.spares import Spares
from numpyro_levy.mcmc.target import Chain, change_in
from numpyro_levy.mcmc.warmup import Learnt

KIND = "smooth walk"
STEP, JUMP, SWITCH, SEAT, LANDING, ACCEPT, PICKS = range(7)


def step_shape(part: Part, guide: Guide, typical: Draw) -> Array:
    """A root of the inverse information about the hyperparameters, whose posterior is a ridge."""
    scales = part.scales(typical.hyperparameters)
    rates = jax.jacfwd(part.scales)(typical.hyperparameters).T / scales
    information = finite(2 * dot(rates * (1 - guide.term_widths(scales) ** 2), rates.T))
    return inverse_root(information, jnp.ones(len(rates)), jnp.ones(len(rates), bool))


def stepped(old: Array, shape: Array, u: Array, noise: Array, settings: Settings) -> Array:
    moving = u[PICKS:] <= jnp.maximum(1.5 / len(old), u[PICKS:].min())
    stride = moving * log_uniform(u[STEP], *settings.smooth_walk_steps) * noise
    # Half are bolder, to reach sizes at which the reference's ridge does not hold.
    return old + jnp.where(u[LANDING] < 0.5, dot(shape, stride), 2 * stride)


def jumped(
    old: Array, landings: Array, u: Array, noise: Array, settings: Settings
) -> tuple[Array, Array]:
    """Hyperparameters near those of a reference, and the log of the reverse density over theirs."""
    scatter = log_uniform(u[STEP], *settings.smooth_jump_scatters) * (landings.std(0) + 0.3)
    new = get_row(landings, (u[LANDING] * len(landings)).astype(jnp.int32)) + scatter * noise
    ends = jnp.stack([old, new])[:, None]
    log_old, log_new = jax.nn.logsumexp(log_normal_density(ends, landings, scatter).sum(-1), 1)
    return new, log_old - log_new


def walk(
    key: Array, target: BlockTarget, reference: Chain, learnt: Learnt, draw: Draw, block: Block
) -> tuple[Draw, Block, Array]:
    """Also returns the numbers of steps proposed and accepted.

    :param target: with the broad terms of `draw` linked. The block holds their values.
    """
    settings, size, keys = target.settings, len(draw.hyperparameters), jax.random.split(key)
    part, typical, landings = target.whole.part, reference.draw, learnt.landings
    assert part is not None and typical is not None and landings is not None
    seats, rows = len(block.atoms.sign), settings.smooth_walks + 1
    uniforms, noises = uniforms_and_normals(keys[0], rows + seats, PICKS + size, size)
    spares, shape = Spares.draw(keys[1], block, target), step_shape(part, target.guide, typical)
    floor = refit.choose_floor(target, uniforms[0, STEP])
    collapsed = Collapsed.of(part, draw, spares, target, reference, floor)
    (atoms, linked, columns), switchable = spares.block, spares.log_odds > -jnp.inf

    def step(index: Array, carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        (old, place, count), u, is_first = carry, get_row(uniforms, index), index == 0
        here, noise = old.draw.hyperparameters, get_row(noises, index)
        is_jump = u[JUMP] < settings.smooth_jump_share
        landing, log_ratio = jumped(here, landings, u, noise, settings)
        there = jnp.where(is_jump, landing, stepped(here, shape, u, noise, settings))
        switches = ~is_first & (u[SWITCH] < jnp.where(is_jump, *settings.smooth_switch_shares))
        switched = switches & switchable & (np.arange(seats) == pick(switchable, u[SEAT]))
        there = jnp.where(is_first, here, there)
        new, place = collapsed.point(there, old.atoms.live ^ switched, place, is_first)
        log_ratio = jnp.where(is_jump, log_ratio, 0) + change_in(new.terms, old.terms)
        log_ratio = jnp.where(is_first, jnp.inf, log_ratio)
        point, accepted = accept(log_ratio, u[ACCEPT], new, old)
        return point, place, count + (accepted & ~is_first)

    place = jnp.pad(noises[rows:, 0], (0, len(linked)))
    blank = jax.eval_shape(collapsed.point, draw.hyperparameters, atoms.live, place, True)[0]
    start = jax.tree.map(jnp.zeros_like, blank)._replace(draw=draw, atoms=atoms)
    end, _, count = jax.lax.fori_loop(0, rows, step, (start, place, jnp.zeros(())))
    # Where the stand-in fails, even the first point is NaN.
    draw, atoms, linked = select(count > 0, end[:3], (draw, atoms, linked))
    return draw, Block(atoms, linked, columns), jnp.stack([settings.smooth_walks, count])
