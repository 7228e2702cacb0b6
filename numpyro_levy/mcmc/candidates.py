"""The marks that compete for one seat. If it is taken, the first of them is its holder's."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import walk
from numpyro_levy.mcmc.arithmetic import finite, log_normal_density, log_uniform, pick
from numpyro_levy.mcmc.block import BlockTarget
from numpyro_levy.mcmc.focus import Focus

BORN, WALKED, REDRAWN = range(3)
SCALE, SHARE, PICKS = range(3)
"""The uniform draws that the candidates share; `PICKS` has one for each coordinate."""
PARENT, CLONE, PLACE, OWN_UNIFORMS = range(4)
AIMED_SHARE = 0.9
"""Of the births in a window that are not beside an atom."""


class Randomness(NamedTuple):
    """All but `shared` have a row for each candidate."""

    shared: Array
    uniforms: Array
    noise: Array
    from_prior: Array


class Births(NamedTuple):
    """A mixture of the prior, marks near the aim, marks beside an atom, and clones of one."""

    target: BlockTarget
    focus: Focus
    parents: Array
    chances: Array
    """Of each parent: the atoms that stay in place whoever takes the seat, and borrowed ones."""
    scale: Array

    @classmethod
    def of(
        cls, target: BlockTarget, focus: Focus, marks: Array, present: Array, scale: Array
    ) -> "Births":
        share, borrowed = target.settings.borrowed_share, target.borrowed
        parts = zip((present, borrowed.live), (1 - share, share), strict=True)
        chances = jnp.concatenate(
            [live * (part / jnp.maximum(live.sum(), 1)) for live, part in parts]
        )
        parents = jnp.concatenate([marks, borrowed.marks])
        chances *= focus.nearness(target, parents) ** 2
        return cls(target, focus, parents, finite(chances / chances.sum()), scale)

    def _shares(self) -> tuple[Array, Array, Array]:
        settings, some, radius = self.target.settings, self.chances.any(), self.focus.radius
        beside = jnp.where(some, settings.neighbour_share, 0)
        aimed = jnp.where((radius > 0) & (radius < 1), AIMED_SHARE * (1 - beside), 0)
        cloned = jnp.where(some, settings.clone_share * self.target.whole.marks.clonable, 0)
        return cloned, beside, aimed

    def _radii(self, mark: Array) -> tuple[Array, Array]:
        """The scatter of a centre around a neighbour's, and around the aim."""
        geometry, radius = self.target.whole.marks.geometry, self.focus.radius
        assert geometry is not None
        reach = self.target.guide.spread[geometry.centre] * jnp.minimum(jnp.abs(radius), 1)
        near = reach * log_uniform(self.scale, *self.target.settings.neighbour_distances)
        span = geometry.span(mark)
        return jnp.where(span > 0, jnp.minimum(2 * span, near), near), 0.7 * reach

    def clone_sizes(self) -> Array:
        target, settings = self.target, self.target.settings
        prior, spread = target.whole.marks, target.guide.spread
        own = (len(self.parents) - settings.borrowed, self.parents.shape[1])
        tightest, loosest = (steps * target.borrowed_scatter for steps in settings.borrowed_steps)
        # Even a strong atom is loose where others can take over from it.
        loosest = jnp.maximum(loosest, settings.borrowed_slack)
        borrowed = tightest * (loosest / tightest) ** self.scale
        likeness = jnp.concatenate(
            [
                jnp.full(own, log_uniform(self.scale, *settings.clone_steps)),
                jnp.minimum(borrowed, settings.widest_clone),
            ]
        )

        def sizes(parent: Array, likeness: Array) -> Array:
            longest = walk.longest_steps(prior, spread, parent)
            return longest * jnp.where(prior.relevant(parent), likeness, 1)

        return jax.vmap(sizes)(self.parents, likeness)

    def clone(self, sizes: Array, uniform: Array, noise: Array) -> Array:
        prior, index = self.target.whole.marks, pick(self.chances, uniform)
        step = jnp.where(prior.walkable, sizes[index] * noise, 0)
        return walk.followed(prior, self.parents[index], step)

    def log_clones(self, sizes: Array, mark: Array) -> Array:
        """The density of the mark as a clone of each parent."""
        return walk.log_walk_density(self.target.whole.marks, self.parents, sizes, mark)

    def propose(self, sizes: Array, uniforms: Array, noise: Array, from_prior: Array) -> Array:
        prior = self.target.whole.marks
        assert prior.geometry is not None
        centre, (cloned, beside, aimed) = prior.geometry.centre, self._shares()
        index, (near, reach) = pick(self.chances, uniforms[PARENT]), self._radii(from_prior)
        parent, choice, aim = self.parents[index], uniforms[PLACE], self.focus.aim
        place = jnp.where(1 - choice < aimed, aim + reach * noise[centre], from_prior[centre])
        place = jnp.where(choice < beside, parent[centre] + near * noise[centre], place)
        clone = self.clone(sizes, uniforms[PARENT], noise)
        return jnp.where(
            uniforms[CLONE] < cloned, clone, walk.with_centre(prior, from_prior, place)
        )

    def log_over_prior(self, sizes: Array, mark: Array, log_prior: Array) -> Array:
        """The log of the proposal's density over the prior's."""
        prior = self.target.whole.marks
        assert prior.geometry is not None
        centre, (cloned, beside, aimed) = prior.geometry.centre, self._shares()
        log_centre, (near, reach) = (prior.geometry.log_centre(mark[centre]), self._radii(mark))

        def around(middle: Array, radius: Array) -> Array:
            return jnp.exp(log_normal_density(mark[centre], middle, radius).sum(-1) - log_centre)

        log_clones = self.log_clones(sizes, mark)
        placed = (1 - cloned) * jnp.exp(prior.log_excess(mark))
        by_parent = placed * beside * around(self.parents[:, centre], near)
        by_parent += jnp.where(cloned > 0, cloned * jnp.exp(log_clones - log_prior), 0)
        related = jnp.where(self.chances > 0, self.chances * by_parent, 0).sum()
        alone = 1 - beside - aimed + aimed * around(self.focus.aim, reach)
        return jnp.log(related + placed * alone)


def boldness(target: BlockTarget, mark: Array, uniform: Array) -> Array:
    """The share of the longest step that a walk takes. A jump may be placed to within a point."""
    prior, line = target.whole.marks, target.whole.line
    smooth = prior.smooth and prior.geometry is not None and prior.geometry.span(mark)[0] > 0
    points = max(len(target.rest.field if line is None else line.points), 300)
    depth = jnp.where(
        smooth & target.whole.differentiable, 1.5 * uniform**2, np.log10(points) * uniform**0.7
    )
    return 0.7 * 0.1**depth


def candidates(
    target: BlockTarget,
    births: tuple[Focus, Array, Array],
    kind: Array,
    holder: Array,
    taken: Array,
    draws: Randomness,
) -> tuple[Array, Array]:
    """The marks, and for each the log of its prior density over its proposal's, less a constant.

    :param births: the focus, the marks of the block, and which of them may be parents.
    """
    prior, spread, shared = target.whole.marks, target.guide.spread, draws.shared
    is_holder = taken & (np.arange(len(draws.noise)) == 0)[:, None]

    def born() -> tuple[Array, Array]:
        if prior.geometry is None:
            marks = jnp.where(is_holder, holder, draws.from_prior)
            return marks, -prior.log_excess(marks)
        mixture = Births.of(target, *births, shared[SCALE])
        sizes = mixture.clone_sizes()
        marks = jax.vmap(mixture.propose, (None, 0, 0, 0))(sizes, *draws[1:])
        marks = jnp.where(is_holder, holder, marks)
        log_odds = -jax.vmap(mixture.log_over_prior, (None, 0, 0))(
            sizes, marks, log_priors := prior.log_prob(marks)
        )
        return marks, jnp.where(log_priors > -jnp.inf, log_odds, -jnp.inf)

    def walked() -> tuple[Array, Array]:
        """From a hidden mark one step from the holder's, so that all are exchangeable."""
        moving = walk.choose_some(
            shared[PICKS:], prior.walkable & prior.relevant(holder), shared[SHARE]
        )
        share = boldness(target, holder, shared[SCALE])
        away = jnp.where(
            moving, share * walk.longest_steps(prior, spread, holder) * draws.noise[0], 0
        )
        # An atom with edges may keep either one in place as its width changes.
        side = None if prior.smooth else jnp.round(2.6 * (draws.uniforms[0, CLONE] - 0.5))
        hidden = walk.followed(prior, holder, away, side)
        sizes = share * walk.longest_steps(prior, spread, hidden)
        steps = jnp.where(is_holder, -away, jnp.where(moving, sizes * draws.noise, 0))
        # Each step may also jump by a period, as often forth as back.
        turns = jnp.round(1.4 * (draws.uniforms[:, PLACE, None] - 0.5))
        marks = jax.vmap(partial(walk.followed, prior, hidden, side=side))(steps)
        marks = jnp.where(is_holder, holder, marks + (turns[0] + turns) * prior.periods)

        def log_odds(mark: Array, step: Array) -> Array:
            back = share * walk.longest_steps(prior, spread, mark)
            return walk.log_step_ratio(moving, step, sizes, back) + walk.log_step_jacobian(
                prior, step
            )

        return marks, prior.log_prob(marks) + jax.vmap(log_odds)(marks, steps)

    def redrawn() -> tuple[Array, Array]:
        fields = walk.choose_some(
            shared[PICKS:][: prior.field_index.max() + 1], True, shared[SHARE]
        )
        marks = jnp.where(fields[prior.field_index] & ~is_holder, draws.from_prior, holder)
        return marks, -prior.log_excess(marks)

    marks, log_odds = jax.lax.switch(
        kind, [born if target.whole.jumps.sample else redrawn, walked, redrawn]
    )
    return marks, jnp.where(jax.vmap(target.admits)(marks), log_odds, -jnp.inf)
