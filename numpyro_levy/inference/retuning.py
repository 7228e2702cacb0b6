"""What `run` learns between two checks from the draws of all its chains."""

from typing import Any

import numpy as np
from scipy import spatial, stats

from numpyro_levy.inference.state import RJMCMCState
from numpyro_levy.mcmc.warmup import Tuning
from numpyro_levy.measures.table import Table
from numpyro_levy.results.fit import evenly_spaced

Samples = dict[str, np.ndarray]
SURVEYED, NEIGHBOURS = 100, 12
LINGERING_SHARE = 0.65
"""Of the library. The rest follows the posterior."""


def lingering(rows: np.ndarray, chain: np.ndarray, time: np.ndarray, per_draw: float) -> np.ndarray:
    """For each atom, the share of those most like it that are from its own stretch of its chain.

    That is small for an atom that is always there, and for one that soon comes and goes.
    """
    _, log_size, marks = Table.of(rows)  # type: ignore[arg-type]
    places = stats.rankdata(marks[:, 0]) * (2 * per_draw / len(rows))
    kinds = marks[:, (marks == marks.round()).all(0)]
    traits = np.column_stack([places, 2 * log_size, 10 * kinds])
    alike = spatial.KDTree(traits).query(traits, range(2, NEIGHBOURS + 2))[1]
    return np.mean((chain[alike] == chain[:, None]) & (abs(time[alike] - time[:, None]) < 0.2), 1)


def worth_cloning(tables: np.ndarray, room: int) -> np.ndarray:
    """Rows of these draws, above all of the atoms that the chains are slow to gain or lose."""
    chain, draw, _ = live = np.nonzero(Table.of(tables).live)  # type: ignore[arg-type]
    rows, (chains, length) = tables[live], tables.shape[:2]
    if len(rows) <= NEIGHBOURS + 1:
        return rows[:room]
    scores = lingering(rows, chain, draw / length, len(rows) / (chains * length)) ** 3 + 1e-9
    chances = LINGERING_SHARE * scores / scores.sum() + (1 - LINGERING_SHARE) / len(rows)
    # Sorted by size, an even pick cannot fall into step with the tables' rows.
    order = np.argsort(Table.of(rows).log_size)  # type: ignore[arg-type]
    return rows[order[np.searchsorted(chances[order].cumsum(), (np.arange(room) + 0.5) / room)]]


def from_draws(tuning: Tuning, tables: np.ndarray, samples: Samples) -> Tuning:
    """References from the latest draws, and one library from all.

    A chain gets a few references from the others, which may hold an explanation that it lacks.
    """
    chains, references, groups, capacity, _ = tuning.tables.shape
    tables = tables.reshape(chains, -1, groups, *tables.shape[-2:])
    length = tables.shape[1]
    latest = np.linspace(length // 2, length - 1, references).astype(int)
    offsets = np.where(np.arange(references) < references // 2, np.arange(references), 0)
    picked = (np.arange(chains)[:, None] + offsets) % chains, latest
    padding = [(0, 0)] * 3 + [(0, capacity - tables.shape[-2]), (0, 0)]
    library = np.zeros_like(tuning.library)
    for group in range(groups):
        rows = worth_cloning(tables[:, evenly_spaced(length, SURVEYED), group], library.shape[2])
        library[:, group, : len(rows)] = rows
    linked = {name: samples[name][picked] for name in tuning.linked}
    learnt: dict[str, Any] = {"tables": np.pad(tables[picked], padding), "linked": linked}
    return tuning._replace(**learnt, library=library)  # type: ignore[arg-type]


def retuned(state: RJMCMCState, samples: Samples) -> RJMCMCState:
    tuning = {name: from_draws(its, samples[name], samples) for name, its in state.tuning.items()}
    return state._replace(tuning=tuning)


def with_shorter_steps(state: RJMCMCState) -> RJMCMCState:
    adapt_state = state.adapt_state._replace(step_size=state.adapt_state.step_size / 2)
    return state._replace(adapt_state=adapt_state)
