"""Hamiltonian Monte Carlo on all the weights of a block and the marks of a few nearby atoms.

Overlapping atoms fit the data along narrow curved ridges, which one-atom walks cross but hardly
follow. A position holds the seats' weights, the linked values, and each member's steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from numpyro_levy.mcmc import split_merge
from numpyro_levy.mcmc.arithmetic import (
    cross,
    diagonal,
    dot,
    finite,
    get_row,
    log_uniform,
    put_row,
    select,
    uniforms_and_normals,
)
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.mcmc.copies import SEATS, Copies, weight_scatter
from numpyro_levy.mcmc.move import Move, Tally, accept
from numpyro_levy.mcmc.refit import least_jitter, masked_cholesky, prior_precision
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Target, Terms, change_in
from numpyro_levy.measures.table import Table

KIND = "HMC"
STEP, ACCEPT, COPIES = range(3)


class Point(NamedTuple):
    atoms: Table
    linked: Array
    derivatives: Array
    """For each member, its column and that column's derivatives."""
    terms: Terms


def gauss_newton(block: Block, copies: Copies, derivatives: Array) -> Array:
    """The information about a position, if the members stood at their copies."""
    curvature, (seats,), rows = (
        copies.target.guide.curvature,
        copies.values.shape,
        len(block.columns),
    )
    own, weighted = derivatives.reshape(-1, derivatives.shape[-1]), curvature.times(block.columns)
    across, within = cross(own, weighted), dot(curvature.times(own), own.T)
    products = jnp.block([[dot(weighted, block.columns.T), across.T], [across, within]])
    own_rows = rows + np.arange(len(own)).reshape(derivatives.shape[:2])
    seat_rows = jnp.where(
        copies.group.any(0), (copies.group * own_rows[:, :1]).sum(0), np.arange(seats)
    )
    order = jnp.concatenate([seat_rows, np.arange(seats, rows), own_rows[:, 1:].ravel()])
    by_value = jnp.ones(seats) if copies.target.whole.jumps.crosses_zero else copies.weights
    by_step = jnp.repeat(copies.present * copies.weights[copies.seats], copies.steps.shape[1])
    rates = jnp.concatenate([by_value, jnp.ones(rows - seats), by_step])
    return products[order][:, order] * rates * rates[:, None]


def inverse_root(matrix: Array, ridge: Array, used: Array) -> Array:
    """R, for which R Rᵀ inverts the used rows and columns of the matrix plus the ridge."""
    scale, identity = jax.lax.rsqrt(diagonal(matrix) + ridge), jnp.eye(len(matrix))
    factor = masked_cholesky((matrix + identity * ridge) * scale * scale[:, None], used)
    inverse = solve_triangular(factor, identity, lower=True, trans=1)
    return jnp.where(used, scale, 0)[:, None] * inverse


def own_information(copies: Copies, linear: Array) -> Array:
    """About each weight, beyond what the other weights and the linked values could take over."""
    target, seats = copies.target, len(copies.values)
    ridge = diagonal(linear) * least_jitter() + prior_precision(target, seats)
    used = jnp.append(copies.atoms.live, target.guide.linked_units != 0)
    return 1 / jnp.sum(inverse_root(linear, ridge, used)[:seats] ** 2, 1)


def whitening_for(copies: Copies, metric: Array) -> tuple[Array, Array]:
    """Which coordinates move, and a square root of the inverse mass matrix."""
    target, information, seats = copies.target, diagonal(metric), len(copies.values)
    guide, jumps, settings = target.guide, target.whole.jumps, target.settings
    rows = seats + len(guide.linked_units)
    weights_move = copies.atoms.live & jumps.continuous
    signals = own_information(copies, metric[:rows, :rows])
    if jumps.crosses_zero:
        signals *= copies.weights**2
    else:  # a weight just above a cutoff would run into it
        below = copies.value_copies + jnp.log(guide.unit) - 4 * copies.tether
        weights_move &= jumps.log_intensity(copies.atoms.sign, below) > -jnp.inf
    # Walks serve weak atoms better. A mark with no slope is unused, or is the place of a jump.
    is_strong = jnp.repeat(signals[copies.seats] > settings.hmc_weakest**2, copies.steps.shape[1])
    steps_move = is_strong & (information[rows:] > 0)
    moving = jnp.concatenate([weights_move, guide.linked_units != 0, steps_move])

    ridge = jnp.maximum(jumps.crosses_zero * guide.unit / (2 * guide.prior_size), 1) ** 2
    tethers = (
        ridge + copies.tethered * weight_scatter(target, copies.tether, copies.value_copies) ** -2
    )
    diagonals = jnp.concatenate([tethers, guide.linked_precision + 1e-6, jnp.ones(len(steps_move))])
    # The copies' ridges point a little the wrong way, so the mass along them is not left too small.
    is_copied = jnp.concatenate([copies.tethered, np.zeros(rows - seats, bool), steps_move])
    damping = settings.hmc_damping * copies.tether**2 * is_copied
    return moving, inverse_root(
        metric, diagonals + information * (damping + least_jitter()), moving
    )


def kinetic_energy(momentum: Array) -> Array:
    return 0.5 * jnp.sum(momentum**2)


def trajectory(
    block: Block, target: BlockTarget, uniforms: Array, noise: Array
) -> tuple[Block, Array]:
    guide, settings = target.guide, target.settings
    (seats, size), (rows, points) = block.atoms.marks.shape, block.columns.shape
    copy_noise, momentum = jnp.split(noise, [seats * (1 + size)])
    copies = Copies.draw(target, block.atoms, uniforms[COPIES:], copy_noise.reshape(seats, -1))
    (members, axes), group = copies.steps.shape, copies.group
    buffer = copies.differentiate(
        copies.marks, jnp.zeros_like(copies.steps), jnp.zeros((members, 1 + axes, points))
    )
    moving, whitening = whitening_for(copies, gauss_newton(block, copies, buffer))
    is_member, steps_move = group.any(0), moving[rows:].reshape(members, axes)

    def point_and_force(offset: Array, buffer: Array) -> tuple[Point, Array]:
        def moved(values: Array, steps: Array) -> tuple[tuple[Array, Array], tuple[Table, Array]]:
            atoms, marks, log_prior = copies.moved(values, steps, moving[:seats], steps_move)
            return (atoms.weights / guide.unit, log_prior), (atoms, marks)

        values, steps = (
            copies.values + offset[:seats],
            copies.steps + offset[rows:].reshape(members, axes),
        )
        (weights, log_prior), pull_back, (atoms, marks) = jax.vjp(
            moved, values, steps, has_aux=True
        )
        buffer = copies.differentiate(marks, steps, buffer)
        own, linked = (
            buffer.reshape(-1, points),
            block.linked + offset[seats:rows] * guide.linked_units,
        )
        by_row = jnp.pad(dot(group, atoms.weights)[:, None], ((0, 0), (0, axes))).ravel()
        field = target.field(~is_member * atoms.weights, block.columns) + dot(by_row, own)
        terms, slope, by_linked = target.slopes(field, atoms, linked)
        by_own = dot(own, slope).reshape(members, -1)
        by_weight = jnp.where(
            is_member, dot(by_own[:, 0], group), dot(block.columns, slope)[:seats]
        )
        by_value, by_step = pull_back((by_weight, jnp.ones_like(log_prior)))
        by_step += dot(group, weights)[:, None] * by_own[:, 1:]
        force = finite(jnp.concatenate([by_value, by_linked, by_step.ravel()]))
        return Point(atoms, linked, buffer, {**terms, " prior": log_prior}), dot(force, whitening)

    step_size = jnp.exp(target.log_step) * log_uniform(uniforms[STEP], 0.7, 1.3)
    length = settings.hmc_steps[0] + settings.hmc_steps[1] * steps_move.any(1).sum()
    # Ridges grow narrower with the signal, faster than the mass matrix can follow.
    length = (length * jnp.clip(settings.hmc_long_below / copies.tether, 1, 5)).astype(jnp.int32)

    def leapfrog(index: Array, carry: tuple[Array, Array, Terms, Point]) -> tuple:
        offset, momentum, first, point = carry
        offset += (index > 0) * step_size * dot(whitening, momentum)
        point, force = point_and_force(offset, point.derivatives)
        momentum += jnp.where((index == 0) | (index == length), 0.5, 1) * step_size * force
        return offset, momentum, select(index == 0, point.terms, first), point

    terms = jax.eval_shape(target.slopes, target.rest.field, block.atoms, block.linked)[0]
    terms = jax.tree.map(jnp.zeros_like, terms) | {" prior": jnp.zeros(seats + members)}
    start = jnp.zeros(len(moving)), moving * momentum, terms, Point(*block[:2], buffer, terms)
    _, last_momentum, first, end = jax.lax.fori_loop(0, length + 1, leapfrog, start)
    log_ratio = (
        change_in(end.terms, first) + kinetic_energy(start[1]) - kinetic_energy(last_momentum)
    )
    admitted = jnp.all(jax.vmap(target.admits)(end.atoms.marks) | ~is_member)
    log_ratio = jnp.where(admitted & (log_ratio < jnp.inf), log_ratio, -jnp.inf)
    (atoms, linked), accepted = accept(log_ratio, uniforms[ACCEPT], end[:2], block[:2])

    def store(member: Array, columns: Array) -> Array:
        return put_row(columns, get_row(copies.seats, member), get_row(end.derivatives, member)[0])

    columns = jax.lax.fori_loop(0, accepted * copies.present.sum(), store, block.columns)
    # No step size helps a trajectory that leaves the window, so those do not count.
    return Block(atoms, linked, columns), (moving.any() & admitted) * jnp.stack([1.0, accepted])


def step(key: Array, block: Block, target: BlockTarget) -> tuple[Block, Tally]:
    settings, prior, (seats, size) = target.settings, target.whole.marks, block.atoms.marks.shape
    dimension = len(block.columns) + min(settings.hmc_atoms, seats) * prior.walkable.sum()
    has_splits = split_merge.suits(target.whole, settings)
    per_atom = settings.hmc_per_atom * (settings.hmc_beside_splits if has_splits else 1)
    most = target.most_repeats(per_atom)
    uniforms, noises = uniforms_and_normals(
        key, most + 1, COPIES + SEATS + seats, seats * (1 + size) + dimension
    )

    def once_more(index: Array, carry: tuple[Block, Array]) -> tuple[Block, Array]:
        block, counts = trajectory(
            carry[0], target, get_row(uniforms, index), get_row(noises, index)
        )
        return block, carry[1] + counts

    repeats = target.repeats(per_atom, uniforms[-1, 0])
    block, counts = jax.lax.fori_loop(0, repeats, once_more, (block, jnp.zeros(2)))
    return block, Tally({KIND: counts}, block.atoms.count)


def adapted(
    log_step: Array, counts: Array, sizes: tuple[float, float], settings: Settings
) -> Array:
    """The log of the step size, moved towards the wanted share of accepted trajectories."""
    proposed, accepted = counts
    excess = (accepted - settings.hmc_acceptance * proposed) / jnp.maximum(proposed, 1)
    return jnp.clip(log_step + settings.adaptation_rate * excess, *np.log(sizes))


def suits(target: Target, settings: Settings) -> bool:
    return settings.hmc_per_atom > 0 and target.differentiable


HMC = Move(step, (KIND,), suits)
