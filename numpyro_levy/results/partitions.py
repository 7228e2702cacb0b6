"""Summaries of drawn labels in which only their equality matters."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from numpyro_levy.inputs.limits import MOST_VALUES, require_at_most
from numpyro_levy.results.fit import evenly_spaced

COMPARED_DRAWS = 100
CHUNK_VALUES = 2**24
MASKED = -1


def coclustering(draws: np.ndarray) -> np.ndarray:
    size, atoms = draws.shape[1], np.arange(draws.max() + 1)
    require_at_most("The size of `coclustering`", size**2, MOST_VALUES, "Use `partition`.")
    together = np.zeros((size, size))
    step = max(CHUNK_VALUES // (size * len(atoms)), 1)
    for start in range(0, len(draws), step):
        members = draws[start : start + step].T[..., None] == atoms
        indicators = members.reshape(size, -1).astype(np.float32)
        indicators = indicators[:, indicators.any(0)]
        together += indicators @ indicators.T
    kept = draws[0] != MASKED
    return np.where(np.outer(kept, kept), together / len(draws), np.nan)


def best_partition(draws: np.ndarray, likeliest: np.ndarray) -> np.ndarray:
    rows = evenly_spaced(len(draws), COMPARED_DRAWS)
    kept = draws[0] != MASKED
    draws, likeliest = (_by_size(labels[rows][:, kept]) for labels in (draws, likeliest))
    best = min([*likeliest, *draws], key=lambda labels: _expected_loss(labels, draws))
    partition = np.full(len(kept), MASKED)
    partition[kept] = best
    return partition


def _by_size(draws: np.ndarray) -> np.ndarray:
    """Each row relabelled 0, 1, ... from its largest cluster down."""
    ranks = (np.argsort(np.argsort(-np.bincount(row), stable=True))[row] for row in draws)
    return np.stack(list(ranks))


def _expected_loss(labels: np.ndarray, draws: np.ndarray) -> float:
    """n times the mean variation of information from the draws, less a term of theirs alone."""
    own, theirs = labels.max() + 1, draws.max() + 1
    cells = np.bincount(((np.arange(len(draws))[:, None] * theirs + draws) * own + labels).ravel())
    sizes = np.bincount(labels)
    return xlogy(sizes, sizes).sum() - 2 * xlogy(cells, cells).sum() / len(draws)


def shares_of_atoms(draws: np.ndarray, partition: np.ndarray, atoms: int) -> sparse.coo_array:
    """How much of each draw's atom (a column) belongs to each cluster of the partition (a row).

    An atom goes to the cluster that most of its members are in, and a cluster always gets the atom
    that most of its members picked. An atom with several clusters is shared by its members.
    """
    kept, clusters = partition != MASKED, partition.max() + 1
    columns = np.arange(len(draws))[:, None] * atoms + draws[:, kept]
    cells, members = np.unique(columns * clusters + partition[kept], return_counts=True)
    column, cluster = np.divmod(cells, clusters)

    def is_most(within: np.ndarray) -> np.ndarray:
        most = np.zeros(within.max() + 1, int)
        np.maximum.at(most, within, members)
        return members == most[within]

    linked = is_most(column) | is_most(column // atoms * clusters + cluster)
    column, cluster, members = column[linked], cluster[linked], members[linked]
    shares = members / np.bincount(column, members)[column]
    return sparse.coo_array((shares, (cluster, column)), (clusters, len(draws) * atoms))
