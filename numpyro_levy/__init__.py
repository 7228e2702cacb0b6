"""Lévy random measures for NumPyro."""

from numpyro_levy import kernels, laws, processes, theory
from numpyro_levy.analysis import plots
from numpyro_levy.analysis.atom_table import atom_probability, atom_table
from numpyro_levy.analysis.clusters import clusters
from numpyro_levy.analysis.curves import band, curve
from numpyro_levy.analysis.diagnosis import diagnose
from numpyro_levy.analysis.features import feature_table
from numpyro_levy.analysis.fit import Fit
from numpyro_levy.analysis.inference_data import to_arviz
from numpyro_levy.analysis.storage import load, save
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
from numpyro_levy.primitives import (
    Intensity,
    Mixture,
    Survival,
    gamma_hazard,
    hazard,
    intensity,
    lark,
    mixture,
    point_pattern,
)
from numpyro_levy.sampler import RJMCMC, JumpGibbs

__all__ = [
    "Atoms",
    "BetaProcess",
    "CompoundPoisson",
    "DirichletProcess",
    "Fit",
    "GammaMeasure",
    "GeneralizedGammaMeasure",
    "Intensity",
    "JumpGibbs",
    "LevyMeasure",
    "Mixture",
    "PitmanYor",
    "RJMCMC",
    "StableMeasure",
    "Survival",
    "atom_probability",
    "atom_table",
    "band",
    "clusters",
    "curve",
    "diagnose",
    "feature_table",
    "gamma_hazard",
    "hazard",
    "intensity",
    "kernels",
    "lark",
    "laws",
    "load",
    "mixture",
    "point_pattern",
    "plots",
    "processes",
    "sample",
    "save",
    "theory",
    "to_arviz",
]
