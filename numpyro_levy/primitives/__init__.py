"""One-line model components, built from measures and kernels."""

from numpyro_levy.primitives.mixture_distribution import Mixture
from numpyro_levy.primitives.mixtures import mixture
from numpyro_levy.primitives.regression import lark

__all__ = ["Mixture", "lark", "mixture"]
