"""The prior of a random rate: a floor plus kernels with positive weights, times a level."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from numpyro_levy.kernels import Kernel
from numpyro_levy.laws.parameters import as_parameter, require_positive
from numpyro_levy.measures import Atoms, GammaMeasure, LevyMeasure, sample, unwrap
from numpyro_levy.primitives.curve import CURVE, Curve
from numpyro_levy.primitives.domain import Domain
from numpyro_levy.primitives.guard import PredictionGuard
from numpyro_levy.primitives.rates import Intensity

CUTOFF = 0.05
MARGIN = 0.05
"""Centres may lie this share of the domain beyond each end, so that the ends are not special."""


def positive_number(name: str, value: Any) -> Any:
    value = as_parameter(name, value)
    require_positive(name, value)
    if np.ndim(value):
        raise ValueError(f"`{name}` must be one number, but it has shape {np.shape(value)}.")
    return value


def refuse_plate(name: str, value: Any, shape: tuple[int, ...] = ()) -> None:
    if jnp.shape(value) != shape:
        raise ValueError(
            f"{name!r} is one function, so it cannot be inside a `numpyro.plate`. Move it out; "
            "for groups, give each its own name."
        )


def centres_and_widths(box: Domain, origin: Any, widths: Any) -> dict[str, dist.Distribution]:
    ends = np.asarray(widths, float)
    if ends.shape != (2,) or not 0 < ends[0] < ends[1] < np.inf:
        raise ValueError(f"`widths` must be (low, high) with 0 < low < high, not {widths!r}.")
    margin = MARGIN * box.length
    return {
        "centre": dist.Uniform(box.low - origin - margin, box.high - origin + margin),
        "width": dist.LogUniform(*ends),
    }


def gamma_measure(
    name: str, typical_mass: float, cutoff: Any, **options: Any
) -> tuple[LevyMeasure, Any]:
    """A measure whose mass is learnt, and the log level that offsets its size and the floor's."""
    cutoff = positive_number("cutoff", CUTOFF if cutoff is None else cutoff)
    mass = numpyro.sample(f"{name}_mass", dist.Exponential(1 / typical_mass))
    return GammaMeasure(mass, cutoff=cutoff, **options), -jnp.log1p(mass)


def check_own_measure(measure: Any, **replaced: Any) -> None:
    if given := [option for option, value in replaced.items() if value is not None]:
        raise ValueError(f"`measure` replaces the default prior, so leave out {given}.")
    inner = unwrap(measure)
    if isinstance(inner, LevyMeasure) and min(inner.law.signs) < 0:
        raise ValueError("A rate cannot be negative, so `measure` must have positive weights only.")


def random_rate(
    name: str,
    box: Domain,
    origin: np.ndarray,
    kernel: Kernel,
    measure: dist.Distribution,
    level_prior: dist.Distribution,
    unit: Any,
    curves: Callable[[Intensity], dict[str, Callable[[Any], jax.Array]]],
) -> Intensity:
    """unit · level · (floor + Σ weight · kernel), whose `curves` the analysis can find."""
    guard = PredictionGuard()
    with guard:
        # Both stay outside the sums over atoms, so NUTS moves them without computing those again.
        level = numpyro.sample(f"{name}_level", level_prior)
        floor = numpyro.sample(f"{name}_floor", dist.Exponential(1.0))
        refuse_plate(name, level)
    volume = np.prod(box.length)

    def rate(x: Any) -> jax.Array:
        return unit * level * (floor + atoms.convolve(kernel, x))

    def integral(low: Any, high: Any) -> jax.Array:
        # As shares of the domain, the cached sums are the same in any units.
        share = ((high - low) / box.length).reshape(len(low), box.low.size).prod(-1)
        sums = atoms.convolve(lambda ends, mark: kernel.integral(*ends, mark) / volume, (low, high))
        return unit * volume * level * (floor * share + sums)

    result = Intensity(rate, integral, box, origin=origin)
    about = Curve(curves(result), box, origin, kernel)
    with guard:
        atoms: Atoms = sample(f"{name}_atoms", measure, infer={CURVE: about})
    numpyro.deterministic(f"{name}_count", atoms.count)
    return result
