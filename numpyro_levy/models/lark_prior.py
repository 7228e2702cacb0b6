"""The default prior of `lark`: its kernels and its weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from numpyro_levy import kernels, laws
from numpyro_levy.inputs.columns import Data
from numpyro_levy.inputs.domain import Domain
from numpyro_levy.kernels import interactions
from numpyro_levy.kernels.base import KernelFunction, Mark, Widths
from numpyro_levy.laws.lomax import Lomax
from numpyro_levy.measures import GammaMeasure, LevyMeasure, StableMeasure
from numpyro_levy.models.function import RandomFunction
from numpyro_levy.models.options import atom_count, positive_number

SIZE_TAIL = 4.0
SIZE_SCALE = 1 / (2 ** (1 / SIZE_TAIL) - 1)
"""This makes the site `size` the median weight, in amplitudes."""
MAX_ATOMS = 256
ATOMS, ATOMS_BESIDE_SMOOTH = 10.0, 5.0
"""The prior mean count. A needed atom hardly feels it, but idle ones multiply where it is large."""


class BriefOrLongWave(kernels.Wave):
    """Two kinds of a dictionary. As one object they are evaluated once."""

    shift_invariant = True
    label = "Wave"

    def __init__(self, brief_kind: int) -> None:
        super().__init__()
        self.brief_kind = brief_kind

    def cycle_range(self, mark: Mark) -> tuple[jax.Array, jax.Array]:
        brief = mark["kind"] == self.brief_kind
        return jnp.where(brief, 0.3, 1.5), jnp.where(brief, 1.5, 24.0)


def default_kernel(domain: Domain, signed: bool, fixed_size: bool) -> KernelFunction:
    if fixed_size:
        return kernels.RoundedPeak()
    if domain.shape:
        return kernels.Peak()
    positive = [kernels.Peak(), kernels.Step()]
    waves = [BriefOrLongWave(brief_kind=len(positive))] * 2 if signed else []
    return kernels.Dictionary([*positive, *waves])


def variable_size_measure(
    name: str, amplitude: Any, signed: bool, count: jax.Array, **options: Any
) -> LevyMeasure:
    size = numpyro.sample(f"{name}_size", dist.LogNormal(-1.0, 0.7))
    law = Lomax(count, SIZE_SCALE * size * amplitude, SIZE_TAIL)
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


def default_measure(
    function: RandomFunction,
    widths: Widths | None,
    *,
    amplitude: Data,
    signed: bool,
    num_atoms: int | None,
    stability: Data,
    max_atoms: int | None,
) -> LevyMeasure:
    """Samples the hyperparameters, and returns the measure given them."""
    amplitude = positive_number("amplitude", amplitude)
    if isinstance(function.kernel, interactions.FewInputs):
        amplitude = interactions.GAIN * amplitude
    if num_atoms is None and stability is not None:
        raise ValueError("`stability` needs `num_atoms`; or pass a `StableMeasure` as `measure`.")
    name, marks = function.name, function.default_marks(widths)
    if num_atoms is not None:
        options = {"num_atoms": atom_count("num_atoms", num_atoms), "max_atoms": max_atoms}
        with function.hyperpriors():
            return fixed_size_measure(name, amplitude, signed, stability, marks=marks, **options)
    room = atom_count("max_atoms", max_atoms, MAX_ATOMS)
    count = function.sample_mass(ATOMS_BESIDE_SMOOTH if "smooth" in function.kinds else ATOMS)
    with function.hyperpriors():
        return variable_size_measure(name, amplitude, signed, count, marks=marks, max_atoms=room)
