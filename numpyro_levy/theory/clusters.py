"""Ties among draws from a Dirichlet or Pitman–Yor process whose base has no atoms."""

from typing import Any

import numpy as np

from numpyro_levy.laws.parameters import as_count, require


def _read(concentration: Any, n: int, discount: Any) -> tuple[np.ndarray, int, np.ndarray]:
    """The parameters, broadcast and with a last axis to run over draws."""
    c, d = np.broadcast_arrays(np.asarray(concentration, float), np.asarray(discount, float))
    require("discount", d, lambda d: (d >= 0) & (d < 1), "in [0, 1)")
    require("concentration", c, lambda c: c > -d, "above -discount" if d.any() else "positive")
    return c[..., None], as_count("n", n), d[..., None]


def tie_probability(concentration: Any, n: int, discount: Any = 0.0) -> np.ndarray:
    """The probability that two or more of n draws are equal.

    >>> float(tie_probability(1.0, 3).round(4))
    0.8333
    """
    c, n, d = _read(concentration, n, discount)
    earlier = np.arange(1, n)
    return -np.expm1(-np.log1p(earlier * (1 - d) / (c + earlier * d)).sum(-1))


def expected_clusters(concentration: Any, n: int, discount: Any = 0.0) -> np.ndarray:
    """The mean number of distinct values among n draws.

    >>> float(expected_clusters(1.0, 10).round(4))
    2.929
    """
    c, n, d = _read(concentration, n, discount)
    # Draw m + 1 is new with mean probability Π_{i<m} (c + d + i) / (c + 1 + i).
    earlier = np.arange(n - 1)
    return 1 + np.cumprod((c + d + earlier) / (c + 1 + earlier), -1).sum(-1)


def cluster_count_pmf(concentration: Any, n: int, discount: Any = 0.0) -> np.ndarray:
    """The probabilities of 0, 1, ..., n distinct values among n draws, on the last axis.

    >>> cluster_count_pmf(1.0, 3).round(4).tolist()
    [0.0, 0.3333, 0.5, 0.1667]
    """
    c, n, d = _read(concentration, n, discount)
    pmf = np.zeros((*c.shape[:-1], n + 1))
    pmf[..., 1] = 1
    for drawn in range(1, n):
        clusters, reachable = np.arange(1, drawn + 1), pmf[..., 1 : drawn + 1]
        opened = reachable * (c + clusters * d) / (c + drawn)
        reachable *= (drawn - clusters * d) / (c + drawn)
        pmf[..., 2 : drawn + 2] += opened
    return pmf
