"""What a round on long data sees. test_exactness.py and test_primitives.py test its moves."""

from types import SimpleNamespace

import numpy as np
import pytest

from numpyro_levy.mcmc import scan, surrogate
from numpyro_levy.mcmc.nodes import Nodes


def running_sums(*rows):
    return np.pad(np.cumsum(rows, 1), ((0, 0), (1, 0)))


def test_nodes_share_the_points_as_linear_interpolation_does(rng):
    points, values = np.sort(rng.uniform(size=4000)), rng.normal(size=4000)
    indices = np.linspace(0, 3999, 21).astype(int)
    nodes, line = Nodes(indices, points[indices], None), SimpleNamespace(points=points)
    (shares,) = surrogate.shared_out(running_sums(values), line, nodes)
    hats = np.array([np.interp(points, nodes.places, row) for row in np.eye(21)])
    # A staircase of k steps misses a ramp by 1 / (k √12) in the root mean square.
    error = np.sqrt(2 * 200 / 12) / surrogate.CUTS
    assert np.abs(shares - hats @ values).max() < 4 * error < np.abs(shares).max() / 3
    assert shares.sum() == pytest.approx(values.sum(), abs=1e-3)


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_the_scan_scores_noise_as_chi_squared_and_finds_a_bump(correlation, rng):
    points, cell = 20_000, 4
    # The slope of a likelihood has the covariance of its curvature.
    mass, stiffness = np.full((2, points), [[(1 - correlation) ** 2], [correlation]])
    slope = np.sqrt(mass) * rng.normal(size=points)
    slope += np.sqrt(stiffness) * np.diff(rng.normal(size=points + 1))
    scores = scan.squared_scores(running_sums(slope, mass, stiffness), cell)
    assert scores.mean() == pytest.approx(1, abs=4 * np.sqrt(6 / len(scores)))
    slope[1000 * cell : 1001 * cell] += 6
    assert scan.squared_scores(running_sums(slope, mass, stiffness), cell).argmax() + 1 == 1000
