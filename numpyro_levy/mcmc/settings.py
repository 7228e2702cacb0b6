"""The sampler's tuning constants. None of them changes the posterior."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are the sampler. Tests and benchmarks switch a move off by a count of 0."""

    effort: float = 1.0
    """Multiplies the number of moves in a sweep."""

    # Blocks
    seats: int = 16
    """The rows of a block. One always stays empty, for proposals."""
    largest_whole_series: int = 32
    """A measure with `num_atoms` up to this is one block."""
    block_size_power: float = 1.5
    """A window is for k atoms with a chance proportional to (k + 1) to this power."""
    atoms_per_round: float = 10.0
    fewest_atoms: float = 5.0
    """A sweep makes at least the moves of this many atoms."""
    thinned_share: float = 0.1
    """The share of blocks that are a random subset in place of a window."""
    most_linked: int = 48

    # Birth, death, walk and redraw
    exchanges_per_atom: float = 2.5
    bounded_effort: float = 1.6
    """The factor on those where weights cannot cross zero, since fewer pass."""
    candidates: int = 7
    """For each of an exchange's two seats."""
    exchange_rates: tuple[float, ...] = (0.6, 0.25, 0.15)
    """The shares of seats whose candidates are born, walked and redrawn."""
    fixed_size_rates: tuple[float, ...] = (0.0, 0.6, 0.4)
    empty_seat_odds: tuple[float, float] = (0.8, 0.02)
    """Against taking an atom: for births; and for walks and redraws, which then do nothing."""
    focus_share: float = 0.5
    focus_radii: tuple[float, float] = (0.01, 0.4)
    """In prior spreads of the centre, beyond the span of the atom at the focus."""
    plain_shares: tuple[float, float] = (0.05, 0.4)
    """The share of exchanges that use no derivative; the second where weights cannot cross zero."""
    least_plain_weight: float = 0.05
    """The least chance that a new weight is proposed without the data."""
    clone_share: float = 0.5
    neighbour_share: float = 0.4
    library: int = 512
    borrowed: int = 32
    """How many atoms of the library a block may clone."""
    borrowed_share: float = 0.75
    borrowed_steps: tuple[float, float] = (0.8, 2.5)
    """Their clones stray by so many posterior standard deviations."""
    borrowed_slack: float = 0.15
    widest_clone: float = 0.6
    clone_steps: tuple[float, float] = (0.05, 0.5)
    neighbour_distances: tuple[float, float] = (2e-3, 1.0)
    shear_floors: tuple[float, float] = (0.02, 0.7)
    """Where weights may not cross zero, those below this many typical ones are not refitted."""

    # Hamiltonian Monte Carlo
    hmc_per_atom: float = 0.15
    hmc_atoms: int = 6
    hmc_idle_below: float = 0.1
    """Where weights cannot cross zero, atoms below this many typical ones are seldom among them."""
    hmc_steps: tuple[int, int] = (3, 2)
    """Leapfrog steps: the first number, and the second for each atom whose marks move."""
    short_data: int = 400
    """Up to this many points, evaluating unused columns is quicker than skipping them."""
    hmc_tether: float = 3.0
    hmc_loosest: float = 0.3
    hmc_long_below: float = 0.15
    """A tighter tether than this makes trajectories longer."""
    hmc_damping: float = 2.0
    hmc_weakest: float = 3.0
    """The signal-to-noise ratio from which an atom's marks move."""
    hmc_acceptance: float = 0.65
    hmc_step_sizes: tuple[float, float] = (0.1, 0.7)
    adaptation_rate: float = 0.1

    # The Gaussian part
    broad_terms: int = 24
    """So many of its terms are refitted with the weights."""
    dense_values: int = 2**18
    """Where all its columns hold fewer values, a product with them is quicker than an FFT."""
    smooth_angles: tuple[float, float] = (0.01, 1.1)
    smooth_leapfrogs: int = 8
    smooth_walks: int = 16
    smooth_walk_steps: tuple[float, float] = (0.25, 3.0)
    smooth_jump_share: float = 0.5
    smooth_jump_scatters: tuple[float, float] = (0.15, 0.8)
    smooth_switch_shares: tuple[float, float] = (0.8, 0.25)
    """Of the jumps and of the steps, those that come with a birth or a death."""

    # Split and merge
    splits_per_atom: float = 8.0
    exchanges_beside_splits: float = 0.04
    hmc_beside_splits: float = 0.3
    """The factors on the other moves of a measure that has splits. Its exchanges seldom matter."""
    split_walk_share: float = 0.5
    matched_share: float = 0.6
    """In the other splits the first atom keeps its mark, as it must if the two lie far apart."""
    near_split_share: float = 0.5
    near_split_step: float = 0.4

    # Long data
    long_data: int = 2048
    """From this many points on, the moves see a surrogate."""
    nodes: tuple[int, int] = (512, 1024)
    zoom_share: float = 0.25
    coarsest_cell: float = 0.5
    """An atom moves only where the cells are shorter than this many times its detail."""

    # Warm-up
    references: int = 8
    """Sweeps take turns with this many tables from the warm-up, so one odd table does no harm."""
    first_power: float = 0.03
    first_points: float = 30.0
    """On long data the power starts lower, at the worth of this many points."""
    annealed_share: float = 0.6
    smooth_held_below: float = 0.7
    """Up to this power a Gaussian part stays smooth. It would be slow to give up peaks it took."""

    def __post_init__(self) -> None:
        if not (isinstance(self.effort, int | float) and 0 < self.effort < math.inf):
            raise ValueError(f"`effort` must be a positive number, but it is {self.effort!r}.")
