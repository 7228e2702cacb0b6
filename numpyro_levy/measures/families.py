"""The named Lévy measures. `LevyMeasure` describes the arguments that they share."""

from typing import Any

from numpyro.distributions import Distribution

from numpyro_levy import laws
from numpyro_levy.measures.levy import LevyMeasure
from numpyro_levy.measures.marks import Marks


class GammaMeasure(LevyMeasure):
    """ν(dv dω) = mass · e^(-rate·v) / v dv · marks(dω), so G(A) ~ Gamma(mass · marks(A), rate).

    `signed=True` gives each sign half the mass.

    >>> import numpyro.distributions as dist
    >>> measure = GammaMeasure(10.0, 1.0, marks=dist.Uniform(0, 1), cutoff=0.1)
    >>> round(float(measure.expected_count), 3)
    18.229
    """

    def __init__(
        self,
        mass: Any,
        rate: Any = 1.0,
        *,
        marks: Marks,
        cutoff: Any = None,
        num_atoms: int | None = None,
        signed: bool = False,
        max_atoms: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        law = laws.Gamma(mass, rate)
        super().__init__(
            laws.Symmetric(law) if signed else law,
            marks=marks,
            cutoff=cutoff,
            num_atoms=num_atoms,
            max_atoms=max_atoms,
            validate_args=validate_args,
        )


class GeneralizedGammaMeasure(LevyMeasure):
    """ν(dv dω) = mass · v^(-1-discount) e^(-rate·v) / Γ(1 - discount) dv · marks(dω).

    Discount 0 is the gamma measure. With discount ½ the total is inverse Gaussian, with mean
    mass / √rate and shape 2 · mass².

    >>> import numpyro.distributions as dist
    >>> GeneralizedGammaMeasure(2.0, 0.5, marks=dist.Normal(), num_atoms=100).num_atoms
    100
    """

    def __init__(
        self,
        mass: Any,
        discount: Any,
        rate: Any = 1.0,
        *,
        marks: Marks,
        cutoff: Any = None,
        num_atoms: int | None = None,
        signed: bool = False,
        max_atoms: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        law = laws.GeneralizedGamma(mass, discount, rate)
        super().__init__(
            laws.Symmetric(law) if signed else law,
            marks=marks,
            cutoff=cutoff,
            num_atoms=num_atoms,
            max_atoms=max_atoms,
            validate_args=validate_args,
        )


class StableMeasure(LevyMeasure):
    """The α-stable measure: its total is `levy_stable(α, skew, drift, mass ** (1 / α))` in S1.

    `mass` is scale^α, which adds over sets. Where α ≥ 1 and the skew is not 0, the dropped jumps
    are replaced by a drift. `compensate=True` does so for every α, which removes the mean error.

    >>> import numpyro.distributions as dist
    >>> measure = StableMeasure(0.5, 1.0, 2.0, marks=dist.Uniform(0, 1), cutoff=0.01)
    >>> round(float(measure.expected_count), 2)
    15.96
    """

    def __init__(
        self,
        stability: Any,
        skew: Any,
        mass: Any,
        *,
        marks: Marks,
        drift: Any = 0.0,
        cutoff: Any = None,
        num_atoms: int | None = None,
        max_atoms: int | None = None,
        compensate: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            laws.Stable(stability, skew, mass, compensate),
            marks=marks,
            cutoff=cutoff,
            num_atoms=num_atoms,
            max_atoms=max_atoms,
            drift=drift,
            validate_args=validate_args,
        )


class BetaProcess(LevyMeasure):
    """ν(dv dω) = mass · c (1 - v)^(c-1) / v dv · marks(dω) on 0 < v < 1, with c the concentration.

    >>> import numpyro.distributions as dist
    >>> round(float(BetaProcess(2.0, 1.0, marks=dist.Normal(), cutoff=0.1).expected_count), 3)
    4.605
    """

    def __init__(
        self,
        mass: Any,
        concentration: Any = 1.0,
        *,
        marks: Marks,
        cutoff: Any = None,
        num_atoms: int | None = None,
        max_atoms: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            laws.Beta(mass, concentration),
            marks=marks,
            cutoff=cutoff,
            num_atoms=num_atoms,
            max_atoms=max_atoms,
            validate_args=validate_args,
        )


class CompoundPoisson(LevyMeasure):
    """Poisson(rate) atoms with independent weights from `jumps`. It needs no truncation.

    >>> import numpyro.distributions as dist
    >>> float(CompoundPoisson(1.0, dist.Normal(0, 2), marks=dist.Uniform(0, 1)).expected_count)
    1.0
    """

    def __init__(
        self,
        rate: Any,
        jumps: Distribution,
        *,
        marks: Marks,
        cutoff: Any = None,
        num_atoms: int | None = None,
        max_atoms: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            laws.CompoundPoisson(rate, jumps),
            marks=marks,
            cutoff=cutoff,
            num_atoms=num_atoms,
            max_atoms=max_atoms,
            validate_args=validate_args,
        )
