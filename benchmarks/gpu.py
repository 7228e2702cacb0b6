"""Default moves per second at n = 1024: vectorised chains on a GPU, over one CPU core."""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import jax
from fitting import CHAINS, regression, report
from signals import SIGNALS, simulate

import numpyro_levy as nl


def compile_sweep(signal, warmup, key):
    """Compiled maps from a key to a state and from a state to the next. Keys may be batched."""
    x, _, y = simulate(signal, 100)
    sampler = nl.RJMCMC(regression(x))
    init = jax.jit(lambda key: sampler.init(key, warmup, None, (y,), {}))
    return init, jax.jit(lambda state: sampler.sample(state, (y,), {})).lower(init(key)).compile()


def run(sweep, state, sweeps):
    """The state after these sweeps, and the seconds that they took."""
    start = time.perf_counter()
    for _ in range(sweeps):
        state = sweep(state)
    return jax.block_until_ready(state), time.perf_counter() - start


def moves(state):
    """Those proposed since the warm-up, in all chains."""
    return float(state.moves["f_atoms"].proposed.sum())


def on_one_core(signal, warmup, sweeps):
    """Moves per second, with chains in sequence. It needs a process that has not yet used JAX."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax.config.update("jax_platforms", "cpu")
    keys = jax.random.split(jax.random.key(0), CHAINS)
    init, sweep = compile_sweep(signal, warmup, keys[0])
    runs = [run(sweep, run(sweep, init(key), warmup)[0], sweeps) for key in keys]
    return sum(moves(state) for state, _ in runs) / sum(seconds for _, seconds in runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signal", choices=SIGNALS, default="bumps")
    parser.add_argument("--chains", type=int, nargs="+", default=[1024])
    parser.add_argument("--warmup", type=int, default=100)
    parser.add_argument("--sweeps", type=int, default=16, help="the CPU makes ten times as many")
    arguments = parser.parse_args()
    signal, warmup, sweeps = arguments.signal, arguments.warmup, arguments.sweeps

    print("device:", jax.devices()[0].device_kind)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        baseline = pool.submit(on_one_core, signal, warmup, 10 * sweeps)
        for chains in arguments.chains:
            start = time.perf_counter()
            keys = jax.random.split(jax.random.key(0), chains)
            init, sweep = compile_sweep(signal, warmup, keys)
            figures = {"compile_seconds": time.perf_counter() - start}
            state, seconds = run(sweep, run(sweep, init(keys), warmup)[0], sweeps)
            rate = moves(state) / seconds
            figures |= {"seconds_per_sweep": seconds / sweeps, "moves_per_second": rate}
            report(f"{chains} chains", figures | {"ratio": rate / baseline.result()})
    report("one CPU core", {"moves_per_second": baseline.result()})


if __name__ == "__main__":
    main()
