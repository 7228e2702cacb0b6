"""LARK: a function that is a sum of an unknown number of kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from numpyro_levy import kernels, laws
from numpyro_levy.laws.parameters import as_count, as_parameter, require_positive
from numpyro_levy.measures import Atoms, GammaMeasure, LevyMeasure, StableMeasure, sample
from numpyro_levy.primitives.curve import CURVE, Curve
from numpyro_levy.primitives.domain import Domain

KernelFunction = Callable[[Any, Any], Any]

MARGIN = 0.05
"""Centres may lie this share of the domain beyond each end, so that the ends are not special."""
WIDTHS = (2e-4, 0.5)
SIZE_SPREAD = 1.1
MAX_ATOMS = 256
LARGEST_RECORDED = 100_000


class BriefOrLongWave(kernels.Wave):
    """The last two kinds of the default dictionary. As one object they are evaluated once."""

    def cycle_range(self, mark: Any) -> tuple[jax.Array, jax.Array]:
        brief = mark["kind"] == 2
        return jnp.where(brief, 0.3, 1.5), jnp.where(brief, 1.5, 24.0)


def default_kernel(domain: Domain, signed: bool, fixed_size: bool) -> KernelFunction:
    if fixed_size:
        return kernels.RoundedPeak()
    if domain.low.ndim:
        return kernels.Peak()
    waves = [BriefOrLongWave()] * 2 if signed else []
    return kernels.Dictionary([kernels.Peak(), kernels.Step(), *waves])


def is_shift_invariant(kernel: KernelFunction) -> bool:
    if isinstance(kernel, kernels.Dictionary):
        return all(map(is_shift_invariant, kernel.kernels))
    # A subclass may read the centre itself, so only the library's own classes are known to be.
    return isinstance(kernel, kernels.Kernel) and type(kernel).__module__.startswith(
        "numpyro_levy."
    )


def default_marks(
    name: str, kernel: KernelFunction, domain: Domain, origin: np.ndarray, widths: Any
) -> dict[str, dist.Distribution]:
    """The fields that the kernel reads. The shares of a dictionary's kinds are learnt."""
    narrowest, widest = np.multiply.outer(WIDTHS, domain.length) if widths is None else widths
    narrowest, widest = (
        np.broadcast_to(end, domain.low.shape) * 1.0 for end in (narrowest, widest)
    )
    if not np.all((narrowest > 0) & (narrowest < widest) & np.isfinite(widest)):
        raise ValueError(f"`widths` must be (low, high) with 0 < low < high, not {widths!r}.")
    margin = MARGIN * domain.length
    marks = {
        "centre": dist.Uniform(domain.low - origin - margin, domain.high - origin + margin),
        "width": dist.LogUniform(narrowest, widest),
        "shape": dist.Uniform(0.0, 1.0),
        # Wrapped onto one turn this is uniform to 1e-8, and it has no ends to stop a walk.
        "phase": dist.Normal(0.0, 1.0),
    }
    if isinstance(kernel, kernels.Dictionary):
        shares = numpyro.sample(f"{name}_shares", dist.Dirichlet(np.full(len(kernel.kernels), 0.5)))
        marks["kind"] = dist.Categorical(shares)
    wanted = ("centre", *getattr(kernel, "mark_fields", kernels.Kernel.mark_fields))
    if unknown := set(wanted) - set(marks):
        raise ValueError(f"`lark` has no prior for the marks {sorted(unknown)}; pass `measure=`.")
    return {field: prior for field, prior in marks.items() if field in wanted}


def variable_size_measure(name: str, amplitude: Any, signed: bool, **options: Any) -> LevyMeasure:
    count = numpyro.sample(f"{name}_mass", dist.Exponential(0.1))
    size = numpyro.sample(f"{name}_size", dist.LogNormal(-1.0, 0.7))
    law = laws.LogNormal(count, size * amplitude, SIZE_SPREAD)
    return LevyMeasure(laws.Symmetric(law) if signed else law, **options)


def fixed_size_measure(
    name: str, amplitude: Any, signed: bool, stability: Any, **options: Any
) -> LevyMeasure:
    # Gamma jumps fall by a factor e every `mass` atoms, so the last is typically e^-8 of the first.
    typical = options["num_atoms"] / 8 if stability is None else 1.0
    mass = numpyro.sample(f"{name}_mass", dist.Gamma(2.0, 2 / typical))
    if stability is None:
        return GammaMeasure(mass, 1 / (2 * amplitude), signed=signed, **options)
    scale = 4 * amplitude  # most atoms cover only a small part of the domain
    return StableMeasure(stability, 0.0 if signed else 1.0, mass * scale**stability, **options)


def lark(
    name: str,
    x: Any,
    *,
    domain: Any,
    amplitude: Any = None,
    kernel: KernelFunction | Sequence[KernelFunction] | None = None,
    signed: bool = True,
    widths: tuple[Any, Any] | None = None,
    num_atoms: int | None = None,
    stability: Any = None,
    max_atoms: int | None = None,
    measure: dist.Distribution | None = None,
    record: bool | None = None,
) -> jax.Array:
    """A random function f(x) = Σ weight · kernel(x, mark) that fits spikes, jumps and waves.

    Records f as the site `name`, the number of atoms as `name + "_count"`, and the measure as
    `name + "_atoms"`.

    :param x: `(n,)`, or `(n, d)`; numbers or dates inside `domain`.
    :param domain: `(low, high)`, or one pair per column. It fixes the prior, so it must cover
        every point to be fitted or predicted.
    :param amplitude: the rough standard deviation of f.
    :param kernel: a `kernel(x, mark)`, or several whose shares are learnt. A plain function gets
        the mark `{"centre": ..., "width": ...}`.
    :param signed: False allows positive weights only.
    :param widths: the narrowest and widest atom in the units of x (seconds for dates); by default
        1/5000 and 1/2 of the domain.
    :param num_atoms: keep this many of the largest jumps of a gamma measure, with a smooth kernel,
        so that NUTS and SVI can fit the model too.
    :param stability: with `num_atoms`, use stable weights of this index.
    :param max_atoms: the room for atoms; 256 by default.
    :param measure: a measure in place of the default prior, with marks in the units of x.
    :param record: whether f is stored with each draw; by default, up to 100,000 points.

    >>> with numpyro.handlers.seed(rng_seed=0):
    ...     nl.lark("f", [0.0, 0.5, 1.0], domain=(0, 1), amplitude=2.0).shape
    (3,)
    """
    box = Domain.of(domain)
    if kernel is None:
        if measure is not None:
            raise ValueError(
                "With your own `measure`, also pass the `kernel` that reads its marks."
            )
        kernel = default_kernel(box, signed, num_atoms is not None)
    elif isinstance(kernel, Sequence):
        kernel = kernel[0] if len(kernel) == 1 else kernels.Dictionary(kernel)
    origin = box.centre if measure is None and is_shift_invariant(kernel) else 0 * box.centre
    points = box.shifted(x, origin)

    if measure is not None:
        unused = {"amplitude": amplitude, "widths": widths, "num_atoms": num_atoms}
        unused |= {"stability": stability, "max_atoms": max_atoms, "signed": None if signed else 0}
        if given := [option for option, value in unused.items() if value is not None]:
            raise ValueError(f"`measure` replaces the default prior, so leave out {given}.")
    else:
        if amplitude is None:
            raise TypeError("`lark` needs `amplitude`, the rough standard deviation of f.")
        amplitude = as_parameter("amplitude", amplitude)
        require_positive("amplitude", amplitude)
        if np.ndim(amplitude):
            raise ValueError(
                f"`amplitude` must be one number, but has shape {np.shape(amplitude)}."
            )
        marks = default_marks(name, kernel, box, origin, widths)
        if num_atoms is not None:
            options = {"num_atoms": as_count("num_atoms", num_atoms), "max_atoms": max_atoms}
            measure = fixed_size_measure(name, amplitude, signed, stability, marks=marks, **options)
        elif stability is not None:
            raise ValueError(
                "`stability` needs `num_atoms`; or pass a `StableMeasure` as `measure`."
            )
        else:
            room = MAX_ATOMS if max_atoms is None else max_atoms
            measure = variable_size_measure(name, amplitude, signed, marks=marks, max_atoms=room)

    about = Curve({"f": lambda at: atoms.convolve(kernel, at)}, box, origin, kernel, points)
    atoms: Atoms = sample(f"{name}_atoms", measure, infer={CURVE: about})
    f = atoms.convolve(kernel, points)
    # What `deterministic` returns may be a stored value for other points, so it is not used.
    if len(points) <= LARGEST_RECORDED if record is None else record:
        numpyro.deterministic(name, f)
    numpyro.deterministic(f"{name}_count", atoms.count)
    return f
