"""The cost of a default move at n = 1024, beside the log density with a full sum over 256 atoms."""

import time

import jax
import jax.numpy as jnp
from fitting import regression, report
from numpyro.infer.util import log_density
from signals import SIGNALS, simulate

import numpyro_levy as nl

REPEATS, SWEEPS = 500, 200
x, _, _ = simulate("bumps", 0)
model = regression(x)


def cpu_seconds(function, *arguments):
    jax.block_until_ready(function(*arguments))
    start = time.process_time()
    result = jax.block_until_ready(function(*arguments))
    return time.process_time() - start, result


@jax.jit
def sweeps(state, y):
    def sweep(state, _):
        return sampler.sample(state, (y,), {}), None

    return jax.lax.scan(sweep, state, length=SWEEPS)[0]


@jax.jit
def full_sums(tables, others, y):
    return jax.lax.map(lambda t: log_density(model, (y,), {}, others | {"f_atoms": t})[0], tables)


sampler = nl.RJMCMC(model)
start = sampler.init(jax.random.key(0), SWEEPS, None, (simulate("bumps", 0)[2],), {})
for name in SIGNALS:
    y = simulate(name, 100)[2]
    seconds, state = cpu_seconds(sweeps, sweeps(start, y), y)
    per_move = seconds / state.moves["f_atoms"].proposed.sum()

    draw = sampler.postprocess_fn((y,), {})(state.z)
    live = draw["f_atoms"][draw["f_atoms"][:, 0] != 0]
    tables = jnp.tile(jnp.resize(live, draw["f_atoms"].shape), (REPEATS, 1, 1))
    per_sum = cpu_seconds(full_sums, tables, draw, y)[0] / REPEATS
    report(
        name, {"move_us": 1e6 * per_move, "full_sum_us": 1e6 * per_sum, "ratio": per_sum / per_move}
    )
