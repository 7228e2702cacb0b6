"""Lévy random measures for NumPyro."""

from numpyro_levy import kernels, laws, processes, theory
from numpyro_levy.analysis.clusters import clusters
from numpyro_levy.analysis.curves import band, curve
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
from numpyro_levy.primitives import Mixture, lark, mixture
from numpyro_levy.sampler import RJMCMC, JumpGibbs

__all__ = [
    "Atoms",
    "BetaProcess",
    "CompoundPoisson",
    "DirichletProcess",
    "GammaMeasure",
    "GeneralizedGammaMeasure",
    "JumpGibbs",
    "LevyMeasure",
    "Mixture",
    "PitmanYor",
    "RJMCMC",
    "StableMeasure",
    "band",
    "clusters",
    "curve",
    "kernels",
    "lark",
    "laws",
    "mixture",
    "processes",
    "sample",
    "theory",
]
