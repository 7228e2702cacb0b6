"""The chain that `MCMC` would run, in a program that JAX can keep in its cache.

JAX caches no program that may call the host, as `MCMC`'s does to raise an error. Here the checks
are returned with the result, and raised afterwards.
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import jax

from numpyro_levy.failure import deferred, fail_if_any

STATISTICS = "diverging", "num_steps", "potential_energy"


def deferring(function):
    """It returns its checks too. Pass the pair to `checked`, outside any loop or `jit`."""

    def run(*args):
        with deferred() as failures:
            return function(*args), failures

    return run


def checked(value, failures):
    return fail_if_any(failures, value)


def cached_jit(function, **options):
    compiled = jax.jit(deferring(function), **options)
    return lambda *args: checked(*compiled(*args))


class Chain(NamedTuple):
    samples: dict[str, Any]
    stats: dict[str, Any]
    last_state: Any


def chain_of(sampler, *, warmup, draws, within=nullcontext):
    """From a key and the model's arguments, which are traced, to a `Chain`.

    Its steps are traced inside `within(*switches)`, and the switches are traced too.
    """
    start = cached_jit(
        lambda key, args: sampler.init(key, warmup, None, args, {}),
        compiler_options={"xla_backend_optimization_level": 0},  # it runs only once
    )

    @cached_jit
    def walk(state, args, switches):
        @deferring
        def advance(state):
            state = sampler.sample(state, args, {})
            stats = {name: getattr(state, name) for name in STATISTICS}
            return state, (sampler.postprocess_fn(args, {})(state.z), stats)

        def step(state, _):
            (state, draw), failures = advance(state)
            return state, (draw, failures)

        with within(*switches):
            end, path = jax.lax.scan(step, state, length=warmup + draws)
        return Chain(*jax.tree.map(lambda rows: rows[warmup:], checked(*path)), end)

    return lambda key, *args, switches=(): walk(start(key, args), args, switches)


def run_chain(sampler, key, **lengths):
    """The draws of a model without arguments, and their statistics."""
    return jax.device_get(chain_of(sampler, **lengths)(key)[:2])
