"""What the chains learn from each other between two checks."""

import numpy as np
import pytest

from numpyro_levy.inference.retuning import LINGERING_SHARE, worth_cloning

CHAINS, DRAWS, ROOM = 4, 100, 512
STEADY, FLEETING, LINGERING = 0.2, 0.5, 0.8


def atoms_at(rng, centre, present):
    log_size, offset = rng.normal(0, 0.01, (2, CHAINS, DRAWS))
    return np.stack([present, log_size, centre + offset], -1)


def test_the_library_favours_the_atom_that_only_one_chain_holds(rng):
    in_one_chain = np.broadcast_to(np.arange(CHAINS)[:, None] == 0, (CHAINS, DRAWS))
    rows = (
        atoms_at(rng, STEADY, np.ones((CHAINS, DRAWS))),
        atoms_at(rng, FLEETING, rng.random((CHAINS, DRAWS)) < 1 / CHAINS),
        atoms_at(rng, LINGERING, in_one_chain),
    )
    centres = worth_cloning(np.stack(rows, 2), ROOM)[:, 2]
    steady, fleeting, lingering = (
        np.mean(abs(centres - centre) < 0.1) for centre in (STEADY, FLEETING, LINGERING)
    )
    # The last two are equally probable, each a sixth of all the atoms.
    assert lingering > 3 * fleeting and steady >= (1 - LINGERING_SHARE) * 0.6


@pytest.mark.parametrize("count", [0, 1, 13, 14, 300])
def test_the_library_holds_only_live_atoms_however_few_and_alike(rng, count):
    tables = np.zeros((CHAINS, DRAWS, 2, 3))
    tables.reshape(-1, 3)[rng.choice(2 * CHAINS * DRAWS, count, replace=False)] = 1, 2, 3
    library = worth_cloning(tables, ROOM)
    assert min(count, 1) <= len(library) <= ROOM and (library == [1, 2, 3]).all()
