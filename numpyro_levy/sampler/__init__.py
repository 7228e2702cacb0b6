"""The adapter between NumPyro models and the moves."""

from numpyro_levy.sampler.block import JumpGibbs
from numpyro_levy.sampler.rjmcmc import RJMCMC

__all__ = ["RJMCMC", "JumpGibbs"]
