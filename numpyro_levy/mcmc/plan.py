"""The size of a sweep's rounds, and how each takes its block out of the table."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.block import Block, BlockTarget, take_out
from numpyro_levy.mcmc.library import borrow, posterior_scatter
from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Chain, Target
from numpyro_levy.mcmc.warmup import Learnt, Phase
from numpyro_levy.mcmc.window import Window, choose_window, whole
from numpyro_levy.measures.table import Table


class Plan(NamedTuple):
    """It follows the reference's count, never the current one."""

    seats: int
    is_whole: bool
    rounds: Array
    work: Array
    most_work: float
    learnt: Learnt
    phase: Phase
    settings: Settings

    @classmethod
    def of(
        cls, target: Target, reference: Table, learnt: Learnt, phase: Phase, settings: Settings
    ) -> "Plan":
        capacity = len(reference.sign)
        is_whole = capacity < settings.seats or (
            target.jumps.sample is None and capacity <= settings.largest_whole_series
        )
        most_work = max(settings.atoms_per_round, capacity * is_whole)
        work = settings.effort * jnp.maximum(reference.count, settings.fewest_atoms)
        rounds = jnp.ceil(work / most_work).astype(jnp.int32)
        seats = capacity + 1 if is_whole else settings.seats
        return cls(seats, is_whole, rounds, work / rounds, most_work, learnt, phase, settings)

    def window(self, key: Array, scene: Scene, table: Table, zoom: float) -> tuple[Window, Array]:
        marks, reference = scene.target.marks, scene.reference.table
        if self.is_whole and zoom == 1:
            return whole(marks, table, self.seats)
        return choose_window(
            key, marks, scene.guide, table, reference, self.seats, zoom, self.settings
        )

    def open(
        self,
        key: Array,
        scene: Scene,
        chain: Chain,
        window: Window,
        inside: Array,
        resolves: Callable[[Array], Array] = lambda mark: jnp.array(True),
    ) -> tuple[Block, BlockTarget]:
        (target, guide, _), table, seats = scene, chain.table, self.seats

        def admits(mark: Array) -> Array:
            return window.holds(target.marks, guide.spread, mark) & resolves(mark)

        taken = inside & jax.vmap(resolves)(table.marks)
        atoms, columns, rest = take_out(table, taken, target.column, guide.linked_columns, seats)
        # Atoms in the window that cannot move still count towards its number.
        log_odds = jnp.take(
            window.log_odds, np.arange(seats) + inside.sum() - taken.sum(), mode="clip"
        )
        counts = rest.size + np.arange(seats)
        log_odds += target.jumps.log_count_odds(counts)
        log_odds = jnp.where(counts < len(table.sign), log_odds, -jnp.inf)
        library = self.learnt.library
        borrowed = borrow(key, library, jax.vmap(admits)(library.marks), self.settings)
        scatter = posterior_scatter(target, guide, borrowed)
        sizes = scatter, self.work, self.most_work, self.learnt.log_step, self.settings
        local = BlockTarget(
            target, rest, guide, window._replace(log_odds=log_odds), admits, borrowed, *sizes
        )
        return Block(atoms, chain.linked, columns), local
