"""Bringing measures to the host, where the closed forms are worked out in float64."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from numpyro_levy.laws import JumpLaw
from numpyro_levy.laws.parameters import is_traced
from numpyro_levy.measures import RandomMeasure

Function = TypeVar("Function", bound=Callable)


def on_host(function: Function) -> Function:
    """Run `function(measure, ...)` at once and in float64, even while a model is being traced."""

    @functools.wraps(function)
    def wrapper(measure: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(measure, RandomMeasure | JumpLaw):
            raise TypeError(f"`measure` must be a random measure or a jump law, not {measure!r}.")
        if is_traced(measure):
            raise ValueError("`measure` has traced parameters, but closed forms need their values.")
        if measure.batch_shape:
            raise ValueError(
                f"`measure` has batch shape {measure.batch_shape}. Ask about one at a time, such "
                "as `measure.member(0)`."
            )
        with jax.enable_x64(), jax.ensure_compile_time_eval():
            if isinstance(measure, JumpLaw):
                measure.validate()
            return function(jax.tree.map(_widen, measure), *args, **kwargs)

    return wrapper  # type: ignore[return-value]


def _widen(leaf: Any) -> Any:
    narrow = isinstance(leaf, jax.Array | np.ndarray) and leaf.dtype == np.float32
    return np.asarray(leaf, np.float64) if narrow else leaf


def law_of(measure: Any) -> JumpLaw:
    """The jump law of a measure that assigns independent masses to disjoint sets."""
    if isinstance(measure, JumpLaw):
        return measure
    if not isinstance(measure, RandomMeasure):
        raise TypeError(f"`measure` must be a random measure or a jump law, not {measure!r}.")
    if measure.is_normalized:
        raise ValueError("`measure` is normalised, and this closed form is for Lévy measures.")
    return measure.law  # type: ignore[attr-defined]
