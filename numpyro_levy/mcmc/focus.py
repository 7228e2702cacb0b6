"""The place where an exchange looks for atoms to take, and for atoms to clone.

Rival explanations of one feature only meet if both are drawn from near it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from numpyro_levy.mcmc.arithmetic import get_row, log_uniform, pick
from numpyro_levy.mcmc.block import BlockTarget

SHARE, ATOM, RADIUS, FOCUS_UNIFORMS = range(4)


class Focus(NamedTuple):
    """It never depends on the current atoms."""

    aim: Array
    radius: Array
    """In prior spreads of the centre."""
    is_sharp: Array
    """Otherwise it is the block's window, in which all atoms are equally near."""

    @classmethod
    def wide(cls, target: BlockTarget) -> "Focus":
        return cls(target.window.aim, target.window.radius, jnp.array(False))

    @classmethod
    def draw(cls, target: BlockTarget, uniforms: Array) -> "Focus":
        """Often around a borrowed atom."""
        geometry, borrowed, wide = target.whole.marks.geometry, target.borrowed, cls.wide(target)
        if geometry is None:
            return wide
        mark = get_row(borrowed.marks, pick(borrowed.live, uniforms[ATOM]))
        radius = jnp.mean(geometry.span(mark) / target.guide.spread[geometry.centre])
        radius += log_uniform(uniforms[RADIUS], *target.settings.focus_radii)
        is_sharp = borrowed.live.any() & (uniforms[SHARE] < target.settings.focus_share)
        aim = jnp.where(is_sharp, mark[geometry.centre], wide.aim)
        return cls(aim, jnp.where(is_sharp, radius, wide.radius), is_sharp)

    def nearness(self, target: BlockTarget, marks: Array) -> Array:
        """From 1 at the aim towards 0."""
        geometry = target.whole.marks.geometry
        if geometry is None:
            return jnp.ones(marks.shape[:-1])
        gaps = (marks[..., geometry.centre] - self.aim) / target.guide.spread[geometry.centre]
        return jnp.where(self.is_sharp, 1 / (1 + jnp.sum((gaps / self.radius) ** 2, -1)), 1)
