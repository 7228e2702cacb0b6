"""The jump laws with infinitely many atoms."""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from numpyro_levy.failure import fail_if
from numpyro_levy.laws import special
from numpyro_levy.laws.base import JumpLaw, safe_log
from numpyro_levy.laws.exponential_integral import inverse_exp1, log_exp1
from numpyro_levy.laws.parameters import (
    as_parameter,
    is_constant,
    is_traced,
    require,
    require_positive,
)


def _capped_exp(log_x: jax.Array) -> jax.Array:
    """exp that stays finite, so that gradients at absurd sizes are not NaN."""
    return jnp.exp(jnp.minimum(log_x, math.log(jnp.finfo(jnp.result_type(float)).max) - 2))


class Gamma(JumpLaw):
    """ν(dv) = mass · e^(-rate·v) / v dv, whose jumps sum to a Gamma(mass, rate) variable.

    >>> round(float(jnp.exp(Gamma(10.0, 1.0).log_tail(math.log(0.1)))), 3)
    18.229
    """

    def __init__(self, mass: Any, rate: Any = 1.0) -> None:
        self.mass, self.rate = as_parameter("mass", mass), as_parameter("rate", rate)

    def validate(self) -> None:
        require_positive("mass", self.mass)
        require_positive("rate", self.rate)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        return jnp.log(self.mass) - _capped_exp(log_size + jnp.log(self.rate))

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        return jnp.log(self.mass) + log_exp1(log_size + jnp.log(self.rate))

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        return inverse_exp1(log_mass - jnp.log(self.mass)) - jnp.log(self.rate)


class GeneralizedGamma(JumpLaw):
    """ν(dv) = mass · v^(-1-discount) e^(-rate·v) / Γ(1 - discount) dv, for 0 ≤ discount < 1.

    >>> round(float(jnp.exp(GeneralizedGamma(1.0, 0.5, 1.0).log_tail(0.0))), 4)
    0.1005
    """

    def __init__(self, mass: Any, discount: Any, rate: Any = 1.0) -> None:
        self.mass, self.rate = as_parameter("mass", mass), as_parameter("rate", rate)
        self.discount = as_parameter("discount", discount)

    def validate(self) -> None:
        require_positive("mass", self.mass)
        require_positive("rate", self.rate)
        require("discount", self.discount, lambda d: (d >= 0) & (d < 1), "in [0, 1)")

    def _log_scale(self) -> jax.Array:
        return jnp.log(self.mass) + self.discount * jnp.log(self.rate) - gammaln(1 - self.discount)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        scaled = log_size + jnp.log(self.rate)
        return self._log_scale() - self.discount * scaled - _capped_exp(scaled)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        scaled = log_size + jnp.log(self.rate)
        return self._log_scale() + special.log_upper_gamma(self.discount, scaled)

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        scaled = special.inverse_upper_gamma(self.discount, log_mass - self._log_scale())
        return scaled - jnp.log(self.rate)


class Stable(JumpLaw):
    """ν(dv) = mass · c (1 + skew · sgn v) α |v|^(-1-α) dv, with c = Γ(α) sin(πα/2) / π.

    The total is SciPy's `levy_stable(α, skew, scale=mass ** (1 / α))`, in its default form S1.
    Small jumps are replaced by a drift where α ≥ 1, and with `compensate=True` for every α.

    >>> round(float(jnp.exp(Stable(1.0, 0.0, math.pi).log_tail(0.0))), 4)
    2.0
    """

    static_fields = ("signs", "compensated", "compensate")
    power_tail = True

    def __init__(self, stability: Any, skew: Any, mass: Any, compensate: bool = False) -> None:
        self.stability = as_parameter("stability", stability)
        self.skew, self.mass = as_parameter("skew", skew), as_parameter("mass", mass)
        self.compensate = compensate
        self.signs = tuple(sign for sign in (1, -1) if not self._skew_is(-sign))
        summable = is_constant(self.stability) and bool(np.all(self.stability < 1))
        self.compensated = compensate or not (summable or self._skew_is(0))

    def _skew_is(self, value: int) -> bool:
        return is_constant(self.skew) and bool(np.all(self.skew == value))

    def validate(self) -> None:
        require("stability", self.stability, lambda a: (a > 0) & (a < 2), "in (0, 2)")
        require("skew", self.skew, lambda b: abs(b) <= 1, "in [-1, 1]")
        require_positive("mass", self.mass)

    def summable(self) -> "Stable":
        """This law, checked to need no compensation even if its stability has a prior."""
        law = copy.copy(self)
        message = "`stability` must be below 1 here, or the jumps need compensation."
        if is_traced(self.stability):
            law.stability = fail_if(self.stability >= 1, message, self.stability)
        elif np.any(np.asarray(self.stability) >= 1):
            raise ValueError(message)
        law.compensated = self.compensate
        return law

    def _log_scale(self) -> jax.Array:
        # Reflecting about α = 1 keeps the sine accurate near α = 2.
        nearest = jnp.where(self.stability < 1, self.stability, 2 - self.stability)
        sine = jnp.sin(math.pi / 2 * nearest)
        return jnp.log(self.mass) + gammaln(self.stability) + jnp.log(2 / math.pi * sine)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        return jnp.log(self.stability) + self.log_tail(log_size)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        return self._log_scale() - self.stability * log_size

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        return (self._log_scale() - log_mass) / self.stability

    def log_share(self, sign: Any) -> jax.Array:
        return safe_log(special.as_float(abs(sign) + sign * self.skew) / 2)

    def compensation(self, sign: int, log_size: jax.Array) -> jax.Array:
        alpha = special.as_float(self.stability)
        needed = (alpha >= 1) | self.compensate
        log_size = jnp.where(needed, log_size, 0)
        gap = jnp.where(alpha == 1, 1, 1 - alpha)
        power = alpha * jnp.exp((1 - alpha) * log_size) / gap
        drift = jnp.where(alpha == 1, log_size + np.euler_gamma - 1, power)
        return jnp.where(needed, (sign + self.skew) / 2 * jnp.exp(self._log_scale()) * drift, 0)


class Beta(JumpLaw):
    """ν(dv) = mass · c (1 - v)^(c - 1) / v dv on (0, 1), where c is the concentration.

    >>> round(float(jnp.exp(Beta(3.0, 1.0).log_tail(-2.0))), 4)
    6.0
    """

    below_one = True

    def __init__(self, mass: Any, concentration: Any = 1.0) -> None:
        self.mass = as_parameter("mass", mass)
        self.concentration = as_parameter("concentration", concentration)

    def validate(self) -> None:
        require_positive("mass", self.mass)
        require_positive("concentration", self.concentration)

    def _log_scale(self) -> jax.Array:
        return jnp.log(self.mass) + jnp.log(self.concentration)

    def log_density(self, log_size: jax.Array) -> jax.Array:
        log_rest = jnp.log(-jnp.expm1(jnp.where(log_size < 0, log_size, -1.0)))
        density = self._log_scale() + (self.concentration - 1) * log_rest
        return jnp.where(log_size < 0, density, -jnp.inf)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        log_s = special.log_minus_log_one_minus(jnp.where(log_size < 0, log_size, -1.0))
        tail = self._log_scale() + special.log_beta_tail(self.concentration, log_s)
        return jnp.where(log_size < 0, tail, -jnp.inf)

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        log_s = special.inverse_beta_tail(self.concentration, log_mass - self._log_scale())
        # A small concentration puts sizes nearer to 1 than even their logarithm can show.
        return jnp.minimum(special.log_one_minus_exp(log_s), -1e4 * jnp.finfo(log_s.dtype).tiny)


class Symmetric(JumpLaw):
    """The sizes of a positive law, with half of its mass given to each sign.

    >>> Symmetric(Gamma(1.0)).signs
    (1, -1)
    """

    static_fields = ("below_one", "finite", "power_tail")
    signs = (1, -1)

    def __init__(self, law: JumpLaw) -> None:
        if law.signs != (1,) or not law.continuous:
            raise ValueError("`law` must have positive jumps with a density to be made symmetric.")
        self.law = law
        self.below_one, self.finite, self.power_tail = law.below_one, law.finite, law.power_tail

    def validate(self) -> None:
        self.law.validate()

    def log_density(self, log_size: jax.Array) -> jax.Array:
        return self.law.log_density(log_size)

    def log_tail(self, log_size: jax.Array) -> jax.Array:
        return self.law.log_tail(log_size)

    def inverse_tail(self, log_mass: jax.Array) -> jax.Array:
        return self.law.inverse_tail(log_mass)

    def log_share(self, sign: Any) -> jax.Array:
        return jnp.where(sign != 0, special.as_float(-math.log(2)), -jnp.inf)
