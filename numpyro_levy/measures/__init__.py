"""Random measures as NumPyro distributions, and the view of their atoms."""

from numpyro_levy.measures import bijections  # noqa: F401  (registers them with NumPyro)
from numpyro_levy.measures.atoms import Atoms
from numpyro_levy.measures.base import RandomMeasure, sample, unwrap
from numpyro_levy.measures.families import (
    BetaProcess,
    CompoundPoisson,
    GammaMeasure,
    GeneralizedGammaMeasure,
    StableMeasure,
)
from numpyro_levy.measures.levy import LevyMeasure
from numpyro_levy.measures.marks import MarkSpace
from numpyro_levy.measures.sticks import DirichletProcess, PitmanYor, StickBreakingGamma
from numpyro_levy.measures.urn import PolyaUrn

__all__ = [
    "Atoms",
    "BetaProcess",
    "CompoundPoisson",
    "DirichletProcess",
    "GammaMeasure",
    "GeneralizedGammaMeasure",
    "LevyMeasure",
    "MarkSpace",
    "PitmanYor",
    "PolyaUrn",
    "RandomMeasure",
    "StableMeasure",
    "StickBreakingGamma",
    "sample",
    "unwrap",
]
