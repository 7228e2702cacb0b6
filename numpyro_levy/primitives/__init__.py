"""One-line model components, built from measures and kernels."""

from numpyro_levy.primitives.hazards import gamma_hazard, hazard
from numpyro_levy.primitives.mixture_distribution import Mixture
from numpyro_levy.primitives.mixtures import mixture
from numpyro_levy.primitives.point_patterns import intensity, point_pattern
from numpyro_levy.primitives.rates import Intensity
from numpyro_levy.primitives.regression import lark
from numpyro_levy.primitives.survival import Survival

__all__ = [
    "Intensity",
    "Mixture",
    "Survival",
    "gamma_hazard",
    "hazard",
    "intensity",
    "lark",
    "mixture",
    "point_pattern",
]
