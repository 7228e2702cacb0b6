"""The auxiliary variables of HMC: a noisy copy of each atom, and coordinates around the copies.

A mass matrix has to suit the atoms, and may not depend on them. It may depend on their copies,
whose density then joins the target as a tether. A few atoms, the members, move their marks; all
move their weights. A weight that can cross zero moves as it is, and others on the log scale.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import refit, walk
from numpyro_levy.mcmc.arithmetic import dot, finite, get_row, log_normal_density, log_uniform, pick
from numpyro_levy.mcmc.block import BlockTarget
from numpyro_levy.measures.table import Table

TETHER, PLACE, SEATS = range(3)
"""The uniform draws; `SEATS` has one for each."""


def mark_scatter(target: BlockTarget, tether: Array, marks: Array) -> Array:
    """It shrinks towards the ends of an interval, which keeps the motion inside."""
    prior, (low, high) = target.whole.marks, target.whole.marks.bounds
    room = 2 * jnp.abs((marks - low) / (high - low) * (high - marks)) + 1e-3 * (high - low)
    spread = target.guide.spread
    if prior.geometry is not None:  # an atom wider than the domain hardly changes as it slides
        room_to_slide = spread[prior.geometry.centre] * (target.settings.hmc_loosest / tether)
        spread = walk.with_centre(prior, spread, room_to_slide)
    longest = jax.vmap(lambda mark: walk.longest_steps(prior, spread, mark))(marks)
    return tether * jnp.where(prior.bounded, room, longest)


def weight_scatter(target: BlockTarget, tether: Array, values: Array) -> Array:
    return tether * (jnp.abs(values) + 0.3 if target.whole.jumps.crosses_zero else 2.0)


def choose_members(
    target: BlockTarget, live: Array, values: Array, marks: Array, uniforms: Array
) -> tuple[Array, Array]:
    """The seats of a few atoms near a random place, and which of them count. Those come first."""
    geometry, distances = target.whole.marks.geometry, uniforms[SEATS:]
    if geometry is not None:
        spans = jax.vmap(geometry.span)(marks)
        live &= spans[:, 0] > 0  # a step has no slope
        place = get_row(target.borrowed.marks, pick(target.borrowed.live, uniforms[PLACE]))
        gaps = jnp.abs(marks - place)[:, geometry.centre] / spans
        distances = (1 + gaps.max(1)) * (1 + distances)
    if not target.whole.jumps.crosses_zero:  # a mixture's idle atoms outnumber those with data
        distances *= 1 + (target.settings.hmc_idle_below * jnp.exp(-jnp.maximum(values, -20))) ** 2
    most = min(target.settings.hmc_atoms, len(live))
    scores, seats = jax.lax.top_k(jnp.where(live, -distances, -jnp.inf), most)
    return jnp.where(scores > -jnp.inf, seats, jnp.argmax(live)), scores > -jnp.inf


class Copies(NamedTuple):
    target: BlockTarget
    atoms: Table
    """Where the trajectory starts."""
    tether: Array
    values: Array
    """Each seat's weight, on the scale on which it moves; `value_copies` are their copies."""
    value_copies: Array
    seats: Array
    present: Array
    marks: Array
    units: Array
    steps: Array
    """For each member: the mark's copy, a unit for steps from it, and the steps to the mark."""

    @classmethod
    def draw(cls, target: BlockTarget, atoms: Table, uniforms: Array, noise: Array) -> "Copies":
        prior, guide, settings = target.whole.marks, target.guide, target.settings
        # The stronger the signal, the shorter the distance over which one mass matrix serves.
        tether = settings.hmc_tether * (1 + guide.curvature.mass.sum()) ** -0.25
        tether = jnp.minimum(tether, settings.hmc_loosest) * log_uniform(uniforms[TETHER], 0.6, 1.4)
        values = atoms.live * (atoms.log_size - jnp.log(guide.unit))
        values = atoms.sign * jnp.exp(values) if target.whole.jumps.crosses_zero else values
        value_copies = values + weight_scatter(target, tether, values) * noise[:, 0]
        away = mark_scatter(target, tether, atoms.marks) * noise[:, 1:]
        away = jnp.where(prior.walkable, away, 0)
        marks = jax.vmap(lambda mark, step: walk.followed(prior, mark, step))(atoms.marks, away)
        seats, present = choose_members(target, atoms.live, value_copies, marks, uniforms)
        units = mark_scatter(target, tether, marks[seats])
        steps = (-away[seats] / units)[:, prior.walkable]
        return cls(
            target, atoms, tether, values, value_copies, seats, present, marks[seats], units, steps
        )

    @property
    def group(self) -> Array:
        """A row for each member, which is true at its seat."""
        return self.present[:, None] & (self.seats[:, None] == np.arange(len(self.values)))

    @property
    def tethered(self) -> Array:
        """The seats whose `value_copies` the mass matrix may use."""
        return self.group.any(0) if self.target.whole.jumps.crosses_zero else self.atoms.live

    @property
    def weights(self) -> Array:
        if self.target.whole.jumps.crosses_zero:
            return self.value_copies
        return self.atoms.sign * jnp.exp(self.value_copies)

    @property
    def axes(self) -> np.ndarray:
        """From steps to coordinates of a mark."""
        walkable = self.target.whole.marks.walkable
        return np.eye(len(walkable), dtype=np.float32)[walkable]

    def _mark_at(self, copy: Array, unit: Array, steps: Array) -> Array:
        return walk.followed(self.target.whole.marks, copy, unit * dot(steps, self.axes))

    def tangents(self, steps: Array) -> Array:
        """For each member, the change in its mark along each step."""
        return jax.vmap(jax.jacfwd(self._mark_at, 2))(self.marks, self.units, steps).mT

    def moved(
        self, values: Array, steps: Array, weights_move: Array, steps_move: Array
    ) -> tuple[Table, Array, Array]:
        """The atoms, the members' marks, and the terms of their log prior and of the tether."""
        target, atoms, group = self.target, self.atoms, self.group
        prior, linear = target.whole.marks, target.whole.jumps.crosses_zero
        marks = jax.vmap(self._mark_at)(self.marks, self.units, steps)
        marks = jnp.where(dot(steps_move, self.axes) > 0, marks, atoms.marks[self.seats])
        log_size = jnp.log(jnp.abs(jnp.where(atoms.live, values, 1))) if linear else values
        new = Table(
            atoms.live * jnp.sign(values) if linear else atoms.sign,
            jnp.where(weights_move, log_size + jnp.log(target.guide.unit), atoms.log_size),
            jnp.where(group.any(0)[:, None], dot(group.T, marks), atoms.marks),
        )
        stride = self.units * dot(steps, self.axes)
        log_copies = log_normal_density(stride, 0, mark_scatter(target, self.tether, marks))
        log_copies = jnp.where(prior.walkable, log_copies, 0) + prior.logarithmic * stride
        log_marks = jnp.where(self.present, prior.log_prob(marks) + log_copies.sum(1), 0)
        scatter = weight_scatter(target, self.tether, values)
        log_weights = self.tethered * log_normal_density(self.value_copies, values, scatter)
        log_weights += refit.log_intensities(target, new) - linear * atoms.live * log_size
        return new, marks, jnp.append(log_weights, log_marks)

    def differentiate(self, marks: Array, steps: Array, buffer: Array) -> Array:
        """For each member its column, then that column's derivative along each step."""
        tangents = jnp.pad(self.tangents(steps), ((0, 0), (1, 0), (0, 0)))
        batch = len(marks) if buffer.shape[-1] <= self.target.settings.short_data else 1

        def along(mark: Array, tangent: Array, index: Array) -> Array:
            column, change = jax.jvp(self.target.whole.column, (mark,), (tangent,))
            return jnp.where(index == 0, column, finite(change))

        def fill(index: Array, buffer: Array) -> Array:
            some = partial(
                jax.lax.dynamic_slice_in_dim, start_index=index * batch, slice_size=batch
            )
            rows = jax.vmap(jax.vmap(along, (None, 0, 0)), (0, 0, None))
            own = rows(some(marks), some(tangents), jnp.arange(tangents.shape[1]))
            return jax.lax.dynamic_update_slice_in_dim(buffer, own, index * batch, 0)

        return jax.lax.fori_loop(0, -(-self.present.sum() // batch), fill, buffer)
