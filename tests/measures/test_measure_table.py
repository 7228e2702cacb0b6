"""Every measure through shapes, transforms, gradients and validation, in both precisions."""

import itertools
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from measure_cases import FIXED_SIZE, LEVY
from measure_checks import UNIT, key_for, quick_jit
from numpyro.distributions.transforms import biject_to

NUM_ATOMS = 12
CASES = {
    f"{name}, cutoff": partial(make, cutoff=0.9, max_atoms=2048) for name, make in LEVY.items()
}
CASES |= {name: partial(make, num_atoms=NUM_ATOMS) for name, make in FIXED_SIZE.items()}
CASES["gamma, cutoff"] = partial(LEVY["gamma"], cutoff=0.9, max_atoms=8192)
CASES["signed gamma, cutoff"] = partial(LEVY["signed gamma"], cutoff=0.9, max_atoms=8192)
CASES["generalized gamma, cutoff"] = partial(LEVY["generalized gamma"], cutoff=0.9, max_atoms=8192)
CASES["own law, cutoff"] = partial(LEVY["own law"], cutoff=500.0, max_atoms=4096)
EXTREMES = np.array(list(itertools.product([1e-3, 1.0, 1e3], repeat=2))).T


@pytest.mark.parametrize("x64", [False, True], ids=["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_finite_from_a_thousandth_to_a_thousand(name, x64):
    make, fixed = partial(CASES[name], marks=UNIT), "cutoff" not in name

    @quick_jit
    def run(a, b):
        measure = make(a, b)
        value = measure.sample(key_for(name), (2,))
        atoms = measure.atoms(value)
        assert value.shape == (2, 9, *measure.event_shape)
        result = {"inside": measure.support(value), "value": value, "active": atoms.active}
        result["log_weights"] = jnp.where(atoms.active, atoms.log_weights, 0)
        if fixed:
            transform = biject_to(measure.support)
            free = transform.inv(value)
            assert free.shape == transform.inverse_shape(value.shape)
            assert value.shape == transform.forward_shape(free.shape)
            result["back"] = transform(free)
            result["jacobian"] = transform.log_abs_det_jacobian(free, value)
        result["log_prob"], pull_back = jax.vjp(lambda a, b, v: make(a, b).log_prob(v), a, b, value)
        result["gradients"] = pull_back(jnp.ones((2, 9)))
        return result

    with jax.enable_x64(x64):
        result = jax.tree.map(np.asarray, run(*EXTREMES))
    assert result["value"].dtype == (np.float64 if x64 else np.float32)
    assert result["log_prob"].shape == (2, 9)
    assert result["inside"].all()
    for path, leaf in jax.tree.leaves_with_path(result):
        assert np.isfinite(leaf).all(), path
    if fixed:
        tolerance = 1e-9 if x64 else 2e-4
        np.testing.assert_allclose(result["back"], result["value"], tolerance, tolerance)
    if fixed and name != "compound Poisson":
        assert result["active"].all()
    if name in ("gamma", "Dirichlet"):
        # A mass of 1e-3 puts the last weight thousands of decades below the smallest float.
        assert result["log_weights"][:, 0, -1].max() < -2000


@pytest.mark.parametrize("name", CASES)
def test_impossible_parameters_are_refused_by_name(name):
    make = partial(CASES[name], marks=UNIT)
    if "own law" in name:
        with pytest.raises(ValueError, match="`law`"):
            make(-1.0, 1.0)
        return
    for bad in (-1.0, np.nan, np.inf, [1.0, -2.0], jnp.array(-1.0)):
        with pytest.raises(ValueError, match="`(mass|rate|concentration)` must be"):
            make(np.array(bad) if isinstance(bad, list) else bad, 1.0)
    assert make(-1.0, 1.0, validate_args=False).batch_shape == ()


@pytest.mark.parametrize("name", CASES)
def test_batches_agree_with_vmap_and_survive_jit_and_pickle(name):
    make = partial(CASES[name], marks=UNIT)
    a, b = np.array([2.0, 3.0, 5.0]), np.array([0.5, 2.0, 1.2])
    measure = pickle.loads(pickle.dumps(make(a, b)))
    assert measure.batch_shape == (3,)

    def read(measure, value):
        return measure.log_prob(value), measure.atoms(value).total()

    # Drawing is costly to compile, and any value in the support will do.
    shape = jax.eval_shape(measure.expand((2, 3)).sample, key_for(name)).shape
    assert shape == (2, 3, *measure.event_shape)

    @quick_jit
    def run(measure):
        if "cutoff" in name:
            log_size = np.log(make.keywords["cutoff"] * 1.05)
            value = np.broadcast_to([1, log_size, 0.5], (2, 3, 4, 3))
        else:
            value = measure.support.feasible_like(jnp.zeros(shape))
        apart = jax.vmap(lambda a, b, value: read(make(a, b), value), (0, 0, 1), 1)(a, b, value)
        return read(measure, value), apart

    together, apart = run(measure)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together, apart, rtol=2e-4, atol=1e-4)


MIXED_MARKS = {
    "place": dist.Uniform(np.zeros(2), np.array([1.0, 5.0])),
    "shares": dist.Dirichlet(np.ones(3)),
    "width": dist.LogNormal(),
}


@pytest.mark.parametrize("name", ["signed gamma", "stable", "beta", "Pitman-Yor"])
def test_log_jacobian_matches_differentiation(name):
    with jax.enable_x64():
        measure = FIXED_SIZE[name](2.0, 1.5, marks=MIXED_MARKS, num_atoms=5)
        transform = biject_to(measure.support)
        free = jax.random.normal(key_for(name), transform.inverse_shape(measure.event_shape))
        # The sign, and the last share of each simplex, follow from the other coordinates.
        keep = np.ones(measure.event_shape, bool)
        if measure.is_table:
            keep[:, [0, 6]] = False
        else:
            keep[4 + 4 :: 6] = False
        matrix = quick_jit(jax.jacfwd(lambda z: transform(z)[keep]))(free).reshape(free.size, -1)
        stated = quick_jit(lambda z: transform.log_abs_det_jacobian(z, transform(z)))(free)
    np.testing.assert_allclose(stated, np.linalg.slogdet(matrix)[1], rtol=1e-9)


@pytest.mark.parametrize("name", ["gamma", "generalized gamma", "beta", "own law"])
def test_draws_are_differentiable_in_the_parameters(name):
    def smallest(parameters):
        measure = FIXED_SIZE[name](*parameters, marks=UNIT, num_atoms=5)
        return measure.atoms(measure.rsample(key_for(name))).log_weights.sum()

    with jax.enable_x64():
        at, steps = np.array([2.0, 0.7]), 1e-6 * np.eye(2)
        both = quick_jit(jax.value_and_grad(smallest))
        differences = [(both(at + step)[0] - both(at - step)[0]) / 2e-6 for step in steps]
        np.testing.assert_allclose(both(at)[1], differences, rtol=1e-6, atol=1e-7)
