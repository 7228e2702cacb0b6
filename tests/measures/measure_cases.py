"""Every kind of measure, as a function of two positive parameters and its marks."""

import jax.numpy as jnp
import numpyro.distributions as dist

import numpyro_levy as nl


class Lomax(nl.laws.JumpLaw):
    """A user's law with no inverse: ν(v > x) = mass · log(1 + (scale / x)³)."""

    def __init__(self, mass, scale):
        self.mass, self.scale = mass, scale

    def log_density(self, log_size):
        return jnp.log(3 * self.mass) - jnp.logaddexp(0, 3 * (log_size - jnp.log(self.scale)))

    def log_tail(self, log_size):
        z = 3 * (jnp.log(self.scale) - log_size)
        softplus = jnp.logaddexp(0, jnp.maximum(z, -30))
        return jnp.log(self.mass) + jnp.where(z < -30, z, jnp.log(softplus))


def fraction(b):
    return b / (1 + b)


LEVY = {
    "gamma": lambda a, b, **kw: nl.GammaMeasure(a, b, **kw),
    "signed gamma": lambda a, b, **kw: nl.GammaMeasure(a, b, signed=True, **kw),
    "generalized gamma": lambda a, b, **kw: nl.GeneralizedGammaMeasure(a, fraction(b), b, **kw),
    "stable": lambda a, b, **kw: nl.StableMeasure(2 * fraction(b), 0.5, a, drift=0.1, **kw),
    "beta": lambda a, b, **kw: nl.BetaProcess(a, b, **kw),
    "compound Poisson": lambda a, b, **kw: nl.CompoundPoisson(a, dist.Normal(0.0, b), **kw),
    "own law": lambda a, b, **kw: nl.LevyMeasure(Lomax(a, b), **kw),
}
OTHER_FIXED_SIZE = {
    "Dirichlet": lambda a, b, **kw: nl.DirichletProcess(a + 0 * b, **kw),
    "ordered Dirichlet": lambda a, b, **kw: nl.DirichletProcess(a + 0 * b, **kw).ordered(),
    "Pitman-Yor": lambda a, b, **kw: nl.PitmanYor(a, fraction(b), **kw),
    "gamma sticks": lambda a, b, **kw: nl.measures.StickBreakingGamma(a, b, **kw),
    "posterior": lambda a, b, **kw: nl.PitmanYor(a, fraction(b), **kw).posterior([0.2, 0.7, 0.2]),
}
FIXED_SIZE = LEVY | OTHER_FIXED_SIZE
