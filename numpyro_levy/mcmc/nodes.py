"""The points of long data at which a round evaluates the kernels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Geometry
from numpyro_levy.mcmc.window import Window

FLANK = 4.0
"""Nodes crowd within this many spans of an atom."""


class Nodes(NamedTuple):
    indices: Array
    """Into the sorted points, in order. Some may repeat."""
    places: Array
    gaps: Array
    """The distance to the next node; 0 if no other point lies between."""

    def resolves(self, geometry: Geometry, settings: Settings, mark: Array) -> Array:
        """Whether they show this atom's shape. A step's place may be as vague as its cell."""
        probes = mark[geometry.centre] + np.array([-1, 0, 1]) * geometry.span(mark)
        before = (self.places[:-1] <= probes[:, None]) & (probes[:, None] < self.places[1:])
        gap, detail = jnp.max(jnp.where(before, self.gaps[:-1], 0)), geometry.detail(mark)
        return (gap <= settings.coarsest_cell * detail) | (detail == 0)


def place_nodes(
    key: Array, size: int, scene: Scene, window: Window, evenly: Array, settings: Settings
) -> Nodes:
    """Some evenly over the data, some over the window, and most at the reference's atoms in it.

    :param evenly: all over the data, as a Gaussian part needs them.
    """
    prior, line, spread = scene.target.marks, scene.target.line, scene.guide.spread
    geometry, reference, even = prior.geometry, scene.reference.table, size // 5
    assert geometry is not None and line is not None
    points = line.points
    distances = jax.vmap(lambda mark: window.distance(prior, spread, mark))(reference.marks)
    near = reference.live & (distances <= window.radius)
    most = min(2 * settings.seats, len(distances))
    marks = reference.marks[jax.lax.top_k(jnp.where(near, -distances, -jnp.inf), most)[1]]
    count = jnp.clip(near.sum(), 1, most)
    uniforms = jax.random.uniform(key, (2 + most,))
    spacing, length = (points[-1] - points[0]) / len(points), points[-1] - points[0]

    foci, detail = marks[:, geometry.centre], jax.vmap(geometry.detail)(marks)
    outer = jnp.where(detail > 0, FLANK * jax.vmap(geometry.span)(marks)[:, 0], length / even)
    if line.edges is not None:
        foci, detail = jax.vmap(line.edges)(marks), 0 * detail
    count *= foci.shape[1]
    # A cusp needs nodes as close as a step's, a smooth peak does not; so rounds differ.
    inner = spacing * jnp.maximum(detail / spacing, 1) ** jnp.sqrt(uniforms[2:])
    turn, focus = jnp.divmod(np.arange(size - 2 * even), count)
    atom, per_focus = focus // foci.shape[1], (size - 2 * even) / count
    knee = jnp.minimum(3 * inner, outer)[atom]
    offsets = knee * jnp.sinh((2 * (turn + 0.5) / per_focus - 1) * jnp.arcsinh(outer[atom] / knee))
    crowded = foci.ravel()[focus] + offsets

    radius = jnp.abs(window.radius) * spread[geometry.centre][0]
    low, high = (jnp.clip(window.aim[0] + side * radius, points[0], points[-1]) for side in (-1, 1))
    shares = (np.arange(even) + uniforms[:2, None]) / even
    wanted = [points[0] + length * shares[0], low + (high - low) * shares[1], crowded]
    all_even = points[0] + length * (np.arange(size) + uniforms[0]) / size
    ordered = jnp.where(evenly, all_even, jnp.sort(jnp.concatenate(wanted)))
    indices = jnp.minimum(jnp.searchsorted(points, ordered), len(points) - 1)
    places = points[indices]
    following = points[jnp.minimum(jnp.searchsorted(points, places, side="right"), len(points) - 1)]
    ahead = jnp.append(places[1:], places[-1])
    return Nodes(indices, places, jnp.where(following < ahead, ahead - places, 0))
