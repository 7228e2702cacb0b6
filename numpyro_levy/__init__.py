"""Lévy random measures for NumPyro."""

from numpyro_levy import laws
from numpyro_levy.measures import (
    Atoms,
    BetaProcess,
    CompoundPoisson,
    GammaMeasure,
    GeneralizedGammaMeasure,
    LevyMeasure,
    StableMeasure,
    sample,
)

__all__ = [
    "Atoms",
    "BetaProcess",
    "CompoundPoisson",
    "GammaMeasure",
    "GeneralizedGammaMeasure",
    "LevyMeasure",
    "StableMeasure",
    "laws",
    "sample",
]
