"""Lévy random measures for NumPyro."""

from numpyro_levy import laws, processes, theory
from numpyro_levy.measures import (
    Atoms,
    BetaProcess,
    CompoundPoisson,
    DirichletProcess,
    GammaMeasure,
    GeneralizedGammaMeasure,
    LevyMeasure,
    PitmanYor,
    StableMeasure,
    sample,
)

__all__ = [
    "Atoms",
    "BetaProcess",
    "CompoundPoisson",
    "DirichletProcess",
    "GammaMeasure",
    "GeneralizedGammaMeasure",
    "LevyMeasure",
    "PitmanYor",
    "StableMeasure",
    "laws",
    "processes",
    "sample",
    "theory",
]
