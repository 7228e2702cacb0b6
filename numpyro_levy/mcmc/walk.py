"""A random walk on one atom's mark."""

import math
from functools import partial

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from numpyro_levy.mcmc.arithmetic import log_normal_density, put_slice
from numpyro_levy.mcmc.target import MarkPrior


def choose_some(uniforms: Array, allowed: ArrayLike, share: ArrayLike) -> Array:
    """One of the allowed entries for certain, and each other with probability `share`."""
    uniforms = jnp.where(allowed, uniforms, 2.0)
    return ((uniforms < share) | (uniforms == uniforms.min())) & allowed


def with_centre(prior: MarkPrior, values: Array, centre: Array) -> Array:
    assert prior.geometry is not None
    return put_slice(values, prior.geometry.centre, centre)


def longest_steps(prior: MarkPrior, spread: Array, mark: Array) -> Array:
    """For each coordinate, about the step that makes this atom quite another."""
    steps = jnp.where(prior.logarithmic, jnp.minimum(spread, 1), spread)
    if prior.geometry is None:
        return steps
    span, own = prior.geometry.span(mark), spread[prior.geometry.centre]
    # A small change in the period of a long wave puts its ends out of phase.
    detail = prior.geometry.detail(mark)
    seen = jnp.where(span[0] > 0, jnp.minimum(span[0], 2 * own[0]), 1)
    fineness = jnp.where(span[0] > 0, jnp.minimum(detail / seen, 1), 1)
    # A coordinate that follows the centre, as a phase does, matters as much as the centre.
    start, end = (with_centre(prior, mark, share * detail + 0 * span) for share in (0, 1))
    carried = jnp.abs(prior.geometry.follow(start, end) - end)
    steps = jnp.where(prior.logarithmic, steps * fineness, jnp.where(carried > 0, carried, steps))
    return with_centre(prior, steps, jnp.where(span > 0, jnp.minimum(own, 2 * span), own))


def stepped(prior: MarkPrior, mark: Array, step: Array) -> Array:
    return jnp.where(prior.logarithmic, mark * jnp.exp(step), mark + step)


def followed(prior: MarkPrior, mark: Array, step: Array, side: Array | None = None) -> Array:
    """A step, with the shift that the kernel asks for to keep its fit. `-step` undoes it.

    :param side: the centre also shifts by this many times the change in the span.
    """
    new, geometry = stepped(prior, mark, step), prior.geometry
    if geometry is None:
        return new
    if side is not None:
        shift = side * (geometry.span(new) - geometry.span(mark))
        new = with_centre(prior, new, new[geometry.centre] + shift)
    return geometry.follow(mark, new)


def log_step_jacobian(prior: MarkPrior, step: Array) -> Array:
    return jnp.sum(jnp.where(prior.logarithmic, step, 0))


def log_step_ratio(moving: Array, step: Array, sizes: Array, reverse_sizes: Array) -> Array:
    """The reverse step's log density over the forward step's."""
    ratios = log_normal_density(step, 0, reverse_sizes) - log_normal_density(step, 0, sizes)
    return jnp.sum(jnp.where(moving, ratios, 0))


def log_walk_density(prior: MarkPrior, starts: Array, sizes: Array, end: Array) -> Array:
    """The log density of `end` after one `followed` step in every walkable coordinate.

    `starts` and `sizes` may have a row for each of several walks.
    """
    carried = jnp.zeros_like(starts)
    if prior.geometry is not None:
        back = jnp.vectorize(partial(prior.geometry.follow, end), signature="(d)->(d)")
        carried = back(starts) - starts
    logs, log_end = (jnp.log(jnp.where(prior.logarithmic, abs(each), 1)) for each in (starts, end))
    total = (
        -jnp.where(prior.walkable, jnp.log(math.sqrt(2 * math.pi) * sizes), 0).sum(-1)
        - log_end.sum()
    )
    inverse_sizes = 1 / sizes
    # One coordinate at a time, so that the walks are the axis that XLA vectorises.
    for k, (walkable, logarithmic) in enumerate(
        zip(prior.walkable, prior.logarithmic, strict=True)
    ):
        step = (
            log_end[k] - logs[..., k] if logarithmic else end[k] - starts[..., k] + carried[..., k]
        )
        total -= (
            0.5 * (step * inverse_sizes[..., k]) ** 2
            if walkable
            else jnp.where(step == 0, 0, jnp.inf)
        )
    return total
