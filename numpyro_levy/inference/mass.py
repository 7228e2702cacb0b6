"""The mass of a default prior, integrated out of the births and deaths.

Given the mass the count can hardly move, nor the mass given the count.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from numpyro_levy.inference.execution import Run
from numpyro_levy.inference.posterior import Posterior
from numpyro_levy.measures.table import Table
from numpyro_levy.models.function import MASS_SHAPE, function_at


class Mass(NamedTuple):
    """A site with a gamma prior, that multiplies a Lévy measure."""

    site: str
    value: jax.Array
    rate: jax.Array
    """Given k atoms, it is Gamma(k + `MASS_SHAPE`, `rate`)."""

    @classmethod
    def of(cls, posterior: Posterior, run: Run, name: str) -> "Mass | None":
        """None unless the measure alone reads it."""
        function = function_at(run.sites[name])
        site = function.site("mass") if function and function.has_own_mass else None
        if site not in run.latent or run.sites[site]["scale"] is not None:
            return None
        readers = {term for term, inputs in posterior.term_inputs.items() if site in inputs}
        if readers != {site, name} or any(site in its for its in posterior.field_inputs.values()):
            return None
        value = run.latent[site]
        return cls(
            site, value, run.sites[site]["fn"].rate + run.measure(name).expected_count / value
        )

    def log_count_odds(self, count: jax.Array) -> jax.Array:
        return jnp.log((count + MASS_SHAPE) / (self.rate * self.value))

    def redraw(self, key: jax.Array, table: Table) -> jax.Array:
        """As a sum of exponentials, which is far quicker to compile than a gamma sampler."""
        terms = jax.random.exponential(key, (len(table.sign) + MASS_SHAPE,))
        total = terms.sum(where=jnp.arange(len(terms)) < table.count + MASS_SHAPE)
        return total / self.rate
