"""Fits spread over devices and processes, and what a sweep asks of an accelerator."""

import os
import pickle
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.extend.core import jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpyro.infer import MCMC
from test_known_answers import EXACT, assert_mean

import numpyro_levy as nl

pytestmark = pytest.mark.xdist_group("devices")

CHAINS, DRAWS = 8, 500
SPLIT = PartitionSpec("fits")
LENGTH = {"num_warmup": 50, "num_samples": DRAWS, "progress_bar": False}


def model(y):
    """That of `EXACT`."""
    G = nl.sample("G", nl.GammaMeasure(1.0, marks=dist.Uniform(0, 1), cutoff=0.5, max_atoms=16))
    f = numpyro.deterministic("f", G.convolve(lambda x, mark: 1.0, [0.0])[0])
    numpyro.sample("y", dist.Normal(f, 1.0), obs=y)


def spread(function):
    mesh = Mesh(jax.devices(), "fits")
    batched = jax.vmap(function)
    return jax.jit(
        jax.shard_map(batched, mesh=mesh, in_specs=SPLIT, out_specs=SPLIT, check_vma=False)
    )


def fit(sampler, key, y):
    mcmc = MCMC(sampler, **LENGTH)
    mcmc.run(key, y)
    return mcmc.get_samples()


@pytest.fixture(scope="module")
def on_one_device(plain_rjmcmc):
    return jax.jit(jax.vmap(partial(fit, plain_rjmcmc(model))))


def assert_right(draws, expected, ys):
    # Rounding depends on the size of a batch, and may part two chains in the long run.
    same = np.isclose(draws["f"], expected["f"], atol=1e-3)[:, :20]
    assert same.all(1).mean() > 0.5
    assert len(np.unique(draws["f"], axis=0)) == CHAINS
    for y in set(ys):
        mean, variance, counts = EXACT[y]
        f, count = (np.asarray(draws[name])[ys == y].ravel() for name in ("f", "G_count"))
        assert_mean(f, mean)
        assert_mean((f - mean) ** 2, variance)
        assert_mean(count == 1, counts[1])


def test_sharded_chains_are_those_of_one_device(plain_rjmcmc, on_one_device, key):
    mcmc = MCMC(plain_rjmcmc(model), num_chains=CHAINS, chain_method=spread, **LENGTH)
    mcmc.run(key, 3.0)
    assert mcmc.last_state.i.sharding.device_set == set(jax.devices())
    ys = np.full(CHAINS, 3.0)
    expected = on_one_device(jax.random.split(key, CHAINS), ys)
    assert_right(mcmc.get_samples(group_by_chain=True), expected, ys)


def run_process(folder, address, process):
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(process),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    assert jax.device_count() == 2 * jax.local_device_count()
    sampler, seed, ys = pickle.loads(Path(folder, "job").read_bytes())
    sharding = NamedSharding(Mesh(jax.devices(), "fits"), SPLIT)
    mine = np.split(ys, 2)[jax.process_index()]
    ys = jax.make_array_from_process_local_data(sharding, mine)
    draws = spread(partial(fit, sampler))(jax.random.split(jax.random.key(seed), CHAINS), ys)
    np.savez(Path(folder, process), **process_allgather(draws, tiled=True))


def test_two_processes_fit_data_sets_as_one_device_does(
    plain_rjmcmc, on_one_device, seed, tmp_path
):
    ys = np.repeat(list(EXACT), CHAINS // 2)
    (tmp_path / "job").write_bytes(pickle.dumps((plain_rjmcmc(model), seed, ys)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    # gRPC would send even loopback traffic to a proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    script = "import sys, test_devices; test_devices.run_process(*sys.argv[1:])"
    command = [sys.executable, "-c", script, tmp_path, address]
    processes = [subprocess.Popen([*command, i], env=environment) for i in "01"]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected = on_one_device(jax.random.split(jax.random.key(seed), CHAINS), ys)
    for process in "01":
        assert_right(np.load(tmp_path / f"{process}.npz"), expected, ys)


def equations(jaxpr, inside=()):
    """Every equation, with the names of the primitives that it is nested in."""
    for equation in jaxpr.eqns:
        yield equation, inside
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, (*inside, equation.primitive.name))


def test_a_vectorised_sweep_keeps_full_precision_and_calls_the_host_only_to_fail(key):
    def regression():
        intercept = numpyro.sample("intercept", dist.Normal())
        f = nl.lark("f", np.linspace(0, 1, 16), domain=(0, 1), amplitude=1.0)
        numpyro.sample("y", dist.Normal(intercept + f), obs=np.zeros(16))

    sampler = nl.RJMCMC(regression)
    state = jax.eval_shape(lambda keys: sampler.init(keys, 10), jax.random.split(key))
    found = list(equations(jax.make_jaxpr(lambda state: sampler.sample(state, (), {}))(state)))
    products = [e for e, _ in found if e.primitive.name == "dot_general"]
    # A product of two vectors, such as NUTS's kinetic energy, never goes to tensor cores.
    rounded = [
        e.source_info.traceback
        for e in products
        if max(operand.aval.ndim for operand in e.invars) > 2
        and "HIGHEST" not in str(e.params["precision"])
    ]
    assert products and not rounded, str(rounded[0])
    callbacks = [inside for e, inside in found if "callback" in e.primitive.name]
    assert callbacks and all(inside[-1:] == ("cond",) for inside in callbacks), callbacks
