"""Jump laws: the part ν(dv) of a Lévy measure that concerns the weights."""

from numpyro_levy.laws.base import JumpLaw
from numpyro_levy.laws.compound import CompoundPoisson
from numpyro_levy.laws.families import Beta, Gamma, GeneralizedGamma, Stable, Symmetric
from numpyro_levy.laws.lognormal import LogNormal

__all__ = [
    "Beta",
    "CompoundPoisson",
    "Gamma",
    "GeneralizedGamma",
    "JumpLaw",
    "LogNormal",
    "Stable",
    "Symmetric",
]
