"""A random rate: a floor plus kernels with positive weights, times a level."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import get_opaque_trace_state

from numpyro_levy.inputs.columns import Data, Numbers
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.kernels.base import Kernel, Widths
from numpyro_levy.measures import GammaMeasure, LevyMeasure, unwrap
from numpyro_levy.measures.guard import PlateGuard
from numpyro_levy.models.function import RandomFunction
from numpyro_levy.models.options import Measure, atom_count, given_measure, positive_number
from numpyro_levy.models.rates import Intensity

CUTOFF = 0.05


class RandomRate(RandomFunction):
    """unit · level · (floor + Σ weight · kernel). A subclass holds its prior's constants."""

    recorded = ("count",)
    in_a_plate = (
        "A hazard or an intensity is one function, so it cannot be inside a `numpyro.plate`. Move "
        "it out; for groups, give each its own name."
    )
    typical_mass: float
    level_spread: float
    level_follows_mass = True
    room: int
    domain: Domain
    kernel: Kernel
    log_level: Numbers = 0.0
    typical_ratio: Numbers = None
    """The mean `log_ratio` of the first likelihood that uses it."""
    _level_prior: dist.Normal | None = None

    def __init__(self, name: str, domain: Domain, kernel: Kernel | None, unit: Numbers) -> None:
        super().__init__(name, domain, kernel)
        self.unit, self._trace_state = unit, get_opaque_trace_state()

    def _traits(self) -> dict[str, Any]:
        return super()._traits() | {"scale": [self.unit]}

    def sample_sites(
        self,
        measure: Measure | None,
        ends: Widths,
        *,
        widths: Data,
        cutoff: Data,
        max_atoms: int | None,
    ) -> None:
        """`ends` are the `widths` as numbers, or their default."""
        log_level: Numbers = 0.0
        if measure is None:
            cutoff = positive_number("cutoff", CUTOFF if cutoff is None else cutoff)
            room, marks = atom_count("max_atoms", max_atoms, self.room), self.default_marks(ends)
            mass = self.sample_mass(self.typical_mass)
            measure = GammaMeasure(mass, cutoff=cutoff, marks=marks, max_atoms=room)
            # This offsets the size of the measure and of the floor.
            log_level = -jnp.log1p(mass if self.level_follows_mass else self.typical_mass)
        else:
            replaced = {"cutoff": cutoff, "max_atoms": max_atoms}
            measure = given_measure(measure, lambda: self.default_marks(ends), widths, **replaced)
            if isinstance(inner := unwrap(measure), LevyMeasure) and min(inner.law.signs) < 0:
                raise ValueError(
                    "A rate cannot be negative, so `measure` must have positive weights only."
                )
        with PlateGuard(self.in_a_plate):
            # Both stay outside the sums over atoms, so NUTS moves them without computing those.
            self.sample_level(log_level)
            self.floor = self.sample("floor", dist.Exponential(1.0))
        self.sample_atoms(measure)
        self.record("count", self.atoms.count)

    def sample_level(self, log_median: Numbers) -> None:
        self._level_prior = dist.Normal(log_median, self.level_spread)
        self.log_level = self.sample("log_level", self._level_prior)

    def centre_prior(self, log_ratio: Numbers) -> None:
        """Make the level's prior that of a row with this log ratio, which may be far from 0.

        Samplers read the prior once the model has run. The site still holds the level at a log
        ratio of 0, so the draws mean the same whatever rows they are later used on.
        """
        is_first = self.typical_ratio is None and get_opaque_trace_state() == self._trace_state
        if is_first and self._level_prior is not None:
            self.typical_ratio = log_ratio
            self._level_prior.loc = self._level_prior.loc - log_ratio

    def _times_level(self, values: jax.Array, log_ratio: Numbers) -> jax.Array:
        # The level may overflow at a log ratio that no row has.
        return jnp.where(values == 0, 0, jnp.exp(self.log_level + log_ratio) * values)

    def __call__(self, points: Numbers, log_ratio: Numbers = 0.0) -> jax.Array:
        return self._times_level(self._unlevelled(points), log_ratio)

    def integral(self, low: Numbers, high: Numbers, log_ratio: Numbers = 0.0) -> jax.Array:
        return self._times_level(self._unlevelled_integral(low, high), log_ratio)

    def judged(self, points: Numbers) -> jax.Array:
        return self(points, 0.0 if self.typical_ratio is None else self.typical_ratio)

    def _unlevelled(self, points: Numbers) -> jax.Array:
        return self.unit * (self.floor + super().__call__(points))

    def _unlevelled_integral(self, low: Numbers, high: Numbers) -> jax.Array:
        box, volume = self.domain, np.prod(self.domain.length)
        # As shares of the domain, the cached sums are the same in any units.
        share = ((high - low) / box.length).reshape(len(low), box.size).prod(-1)
        sums = self.atoms.convolve(
            lambda at, mark: self.kernel.integral(at[0], at[1], mark) / volume, (low, high)
        )
        return self.unit * volume * (self.floor * share + sums)


class RandomIntensity(Intensity):
    """A `RandomRate` as the likelihoods and the user see it."""

    _is_checked = True

    def __init__(self, function: RandomRate, log_ratio: Numbers = 0.0) -> None:
        rate, integral = (partial(f, log_ratio=log_ratio) for f in (function, function.integral))
        super().__init__(rate, integral, function.domain, origin=function.domain.origin)
        self.function, self._log_ratio = function, log_ratio

    def _with_ratios(self, log_ratio: Numbers) -> tuple[Intensity, Numbers]:
        typical = log_ratio.sum() / max(log_ratio.size, 1)
        self.function.centre_prior(self._log_ratio + typical)
        return type(self)(self.function, self._log_ratio + typical), log_ratio - typical
