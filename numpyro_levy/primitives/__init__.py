"""One-line model components, built from measures and kernels."""

from numpyro_levy.primitives.regression import lark

__all__ = ["lark"]
