"""What the warm-up does, and what it leaves behind."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.measures.table import Table

FIRST_LOG_STEP = math.log(0.3)


class Tuning(NamedTuple):
    """What warm-up learns about one measure. It is frozen afterwards."""

    tables: Array
    """Typical tables of atoms, the references, from which proposals take their bearings."""
    linked: dict[str, Array]
    """The values of the unbounded sites, and of a Gaussian part's, that went with each."""
    log_step: Array
    library: Array
    log_angle: Array | None
    """The step of a Gaussian part's HMC."""


class Learnt(NamedTuple):
    """What one table's sweep takes from the `Tuning`, besides its reference."""

    log_step: Array
    library: Table
    log_angle: Array | None = None
    landings: Array | None = None
    """The hyperparameters of a Gaussian part at all the references."""


class Phase(NamedTuple):
    """Where a sweep stands in the run."""

    power: Array
    """The power of the likelihood."""
    warming: Array
    reference: Array
    """The reference that a warm-up sweep stores, or that a later sweep uses."""
    progress: Array
    """From 0 to 1 over the part of the warm-up that fills the library."""

    @classmethod
    def at(cls, iteration: Array, num_warmup: Array, points: int, settings: Settings) -> Self:
        # The power rises to 1: a chain that fits greedily keeps its first, clumsy explanation.
        progress = (iteration + 1.0) / jnp.maximum(settings.annealed_share * num_warmup, 1)
        first = min(settings.first_power, settings.first_points / max(points, 1))
        warming = iteration < num_warmup
        # The references end up spread over the last fifth of the warm-up.
        stride = jnp.where(warming, jnp.maximum(num_warmup // (5 * settings.references), 1), 1)
        power = first ** jnp.maximum(1 - progress, 0)
        return cls(
            power,
            warming,
            iteration // stride % settings.references,
            jnp.maximum(iteration / jnp.maximum(num_warmup, 1) - 0.3, 0) / 0.7,
        )
