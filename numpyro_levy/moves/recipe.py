"""How much of each move a sweep holds."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax.typing import ArrayLike

from numpyro_levy.moves.target import Array


@dataclass(frozen=True)
class Recipe:
    """The defaults are the sampler. Tests and the ablation benchmark switch parts off."""

    effort: float = 1.0
    """Multiplies the number of rounds."""
    atoms_per_round: float = 9.0
    refit_moves: int = 256
    plain_moves: int = 16
    leapfrog_steps: int = 32
    block_slots: int = 32
    window_points: int = 1024
    shear_share: float = 0.9
    clone_share: float = 0.4
    neighbour_share: float = 0.4
    linked_share: float = 0.5
    first_power: float = 0.03
    annealed_share: float = 0.6

    def __post_init__(self) -> None:
        if not (isinstance(self.effort, int | float) and 0 < self.effort < math.inf):
            raise ValueError(f"`effort` must be a positive number, but it is {self.effort!r}.")

    def likelihood_power(self, iteration: ArrayLike, num_warmup: ArrayLike) -> Array:
        """Rises to 1 in warm-up: a chain that fits greedily keeps its first, clumsy explanation."""
        progress = (iteration + 1.0) / jnp.maximum(self.annealed_share * num_warmup, 1)
        return self.first_power ** jnp.maximum(1 - progress, 0)
