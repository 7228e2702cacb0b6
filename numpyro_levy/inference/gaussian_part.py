"""A function's Gaussian part, as the moves see it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from numpyro_levy.inference.execution import Run, Values
from numpyro_levy.inputs.columns import Numbers
from numpyro_levy.mcmc.arithmetic import dot
from numpyro_levy.mcmc.part import Basis, Draw, Part
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.models.smooth import Smooth


def gaussian_parts(run: Run, tables: list[str]) -> dict[str, int]:
    """For each measure whose sweep can move a Gaussian part too, that part's call.

    NUTS takes any other, such as one with a site that a handler has fixed.
    """
    found = {}
    for index, call in enumerate(run.calls):
        if not isinstance(call.kernel, Smooth):
            continue
        name = call.kernel.function.site("atoms")
        sums = [other.value.shape for other in run.calls if other.site == name]
        plain = all(site in run.latent for site in call.kernel.sites)
        if plain and name in tables and sums == [call.value.shape]:
            found[name] = index
    return {name: index for name, index in found.items() if not run.measure(name).is_normalized}


class GaussianPart:
    def __init__(self, run: Run, index: int, settings: Settings) -> None:
        call = run.calls[index]
        smooth: Smooth = call.kernel
        self.index, self.sites, count = index, smooth.sites, max(len(call.points), 1)
        self._unravel = ravel_pytree([run.latent[site] for site in self.sites[:-1]])[1]
        priors = [run.sites[site]["fn"] for site in self.sites[:-1]]

        def log_prior(logs: jax.Array) -> jax.Array:
            pairs = zip(priors, self._unravel(jnp.exp(logs)), strict=True)
            return logs.sum() + sum(prior.log_prob(value).sum() for prior, value in pairs)

        basis = smooth.basis
        broad, terms = basis.broadest(settings.broad_terms), np.arange(np.prod(basis.shape))

        def columns(terms: np.ndarray, points: Numbers) -> jax.Array:
            values = basis.columns(terms, smooth.shares(points))
            return jax.lax.optimization_barrier(jnp.asarray(values, float))

        def basis_at(points: Numbers) -> Basis:
            total = jax.jit(partial(smooth.sum, points=points))
            return Basis(total, partial(columns, broad, points))

        own = basis_at(call.points)
        if len(terms) * count < settings.dense_values:
            own = own._replace(sum=partial(dot, b=columns(terms, call.points)))
        self.part = Part(
            scales=jax.jit(lambda logs: smooth.scales(*self._unravel(jnp.exp(logs)))),
            log_prior=jax.jit(log_prior),
            turns=np.pi * np.minimum(np.tile(basis.orders[:, 0], basis.parts) / count, 1),
            broad=broad,
            basis=own,
            basis_at=basis_at,
        )

    def draw(self, values: Values) -> Draw:
        *hyperparameters, terms = (values[site] for site in self.sites)
        return Draw(jnp.log(ravel_pytree(hyperparameters)[0]), terms)

    def values(self, draw: Draw) -> Values:
        hyperparameters = self._unravel(jnp.exp(draw.hyperparameters))
        return dict(zip(self.sites, [*hyperparameters, draw.terms], strict=True))
