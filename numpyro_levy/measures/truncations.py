"""Draws and densities of a jump law cut at a size, or after a number of atoms.

Arrays of atoms have the atom axis first here, so that they broadcast against a batched law.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numpyro_levy.laws import CompoundPoisson, JumpLaw
from numpyro_levy.laws.base import just_above
from numpyro_levy.laws.parameters import is_constant

DEFAULT_CAPACITY = 256
LARGEST_DEFAULT_CAPACITY = 2**24

Series = tuple[tuple[int, int], ...]
"""The sign and the length of each one-sided series."""


def exponentials(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Exp(1) draws that are neither zero nor infinite."""
    smallest = jnp.finfo(jnp.result_type(float)).eps / 2
    return -jnp.log(jax.random.uniform(key, shape) + smallest)


def _running(combine: Callable, rows: jax.Array) -> jax.Array:
    """A cumulative sum or minimum. For many draws, a CPU runs this loop ten times as fast."""

    def step(so_far: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        so_far = combine(so_far, row)
        return so_far, so_far

    start = jnp.full_like(rows[0], 0 if combine is jnp.add else jnp.inf)
    return jax.lax.scan(step, start, rows)[1]


def _log_arrivals(gaps: jax.Array) -> jax.Array:
    return jnp.log(_running(jnp.add, gaps))


def log_expected_count(law: JumpLaw, cutoff: Any) -> jax.Array:
    """log ν(|v| > cutoff), where None keeps all the jumps of a finite law."""
    if cutoff is not None:
        return law.log_tail(jnp.log(cutoff))
    if isinstance(law, CompoundPoisson):
        return law.log_total()
    return law.log_tail(jnp.array(-math.sqrt(jnp.finfo(jnp.result_type(float)).max)))


def default_capacity(law: JumpLaw, cutoff: Any) -> int:
    """Room for the atoms above a cutoff.

    A parameter with a prior is a tracer in one trace and may be a NumPy number in the next, so the
    answer departs from 256 only for constants whose prior draws would not safely fit in 256.
    """
    if isinstance(law, CompoundPoisson) and cutoff is None and is_constant(law.rate):
        count = float(np.max(law.rate))
    elif is_constant((law, cutoff)):
        with jax.ensure_compile_time_eval():
            log_count = log_expected_count(law, cutoff)
        if isinstance(log_count, jax.core.Tracer):
            return DEFAULT_CAPACITY
        count = math.exp(min(float(np.asarray(log_count).max()), 100))
    else:
        return DEFAULT_CAPACITY
    spread = 8 * math.sqrt(count)
    if not count + spread > DEFAULT_CAPACITY:
        return DEFAULT_CAPACITY
    if 1.5 * count > LARGEST_DEFAULT_CAPACITY:
        raise ValueError(
            f"This measure has about {count:.3g} atoms above its `cutoff`. Raise `cutoff`, or set "
            "`max_atoms` if you do want that many."
        )
    return 64 * math.ceil((1.5 * count + spread) / 64)


@partial(jax.jit, static_argnames=("capacity", "shape"))
def sample_above_cutoff(
    key: jax.Array, law: JumpLaw, cutoff: Any, capacity: int, shape: tuple[int, ...]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Signs, log sizes, and whether more than `capacity` atoms were needed."""
    arrival_key, jump_key = jax.random.split(key)
    log_arrivals = _log_arrivals(exponentials(arrival_key, (capacity + 1, *shape)))
    log_count = log_expected_count(law, cutoff)
    live = log_arrivals < log_count
    log_floor = jnp.array(-jnp.inf) if cutoff is None else jnp.log(cutoff)
    if isinstance(law, CompoundPoisson):
        signs, log_sizes = law.sample_above(jump_key, (capacity, *shape), log_floor, live[:-1])
    else:
        signs = law.sample_signs(jump_key, (capacity, *shape))
        log_sizes = just_above(law.inverse_tail(log_arrivals[:-1]), log_floor)
    return jnp.where(live[:-1], signs, 0), jnp.where(live[:-1], log_sizes, 0), live[-1]


def split_series(law: JumpLaw, num_atoms: int) -> Series:
    """One series of `num_atoms`, or one of about half as many for each sign."""
    if len(law.signs) == 1:
        return ((law.signs[0], num_atoms),)
    return ((1, (num_atoms + 1) // 2), (-1, num_atoms // 2))


def each_series(series: Series, rows: jax.Array) -> list[tuple[int, jax.Array]]:
    """The sign of each series, with its part of `rows`."""
    parts = jnp.split(rows, np.cumsum([length for _, length in series])[:-1])
    return [(sign, part) for (sign, _), part in zip(series, parts, strict=True)]


def series_signs(series: Series, like: jax.Array) -> jax.Array:
    """The sign of every row."""
    return jnp.concatenate([jnp.full_like(part, sign) for sign, part in each_series(series, like)])


@partial(jax.jit, static_argnames="series")
def largest_jumps(law: JumpLaw, series: Series, gaps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse Lévy measure algorithm: signs and log sizes from the gaps of a Poisson process.

    The sign is 0 after a finite law has run out of jumps.
    """
    signs, log_sizes = [], []
    for sign, part in each_series(series, gaps):
        side, log_arrivals = law.side(sign), _log_arrivals(part)
        live = jnp.array(True)
        if law.finite:
            log_count = jax.lax.stop_gradient(side.log_tail(jnp.array(-1e18)))
            live = log_arrivals < log_count
            inside = jnp.where(jnp.isfinite(log_count), log_count - 1, 0)
            log_arrivals = jnp.where(live, log_arrivals, inside)
        sizes = jnp.where(live, side.inverse_tail(log_arrivals), 0)
        if not law.finite:
            # Neighbours can be closer than the rounding error of the inverse.
            fixed = jax.lax.stop_gradient(sizes)
            sizes = _running(jnp.minimum, fixed) + (sizes - fixed)
        signs.append(jnp.where(live, jnp.full_like(sizes, sign), 0))
        log_sizes.append(sizes)
    return jnp.concatenate(signs), jnp.concatenate(log_sizes)


@partial(jax.jit, static_argnames="series")
def series_log_prob(law: JumpLaw, series: Series, log_sizes: jax.Array) -> jax.Array:
    """The density of the largest jumps: ν at each, and no other jump above the smallest."""
    total = jnp.zeros(log_sizes.shape[1:], log_sizes.dtype)
    for sign, part in each_series(series, log_sizes):
        side = law.side(sign)
        total += side.log_density(part).sum(0) - jnp.exp(side.log_tail(part[-1]))
    return total
