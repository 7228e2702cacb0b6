"""Hamiltonian Monte Carlo on all the terms of a Gaussian part."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import finite, log_uniform, select, uniforms_and_normals
from numpyro_levy.mcmc.move import accept
from numpyro_levy.mcmc.scene import Scene
from numpyro_levy.mcmc.settings import Settings
from numpyro_levy.mcmc.target import Chain, Terms, change_in

KIND = "smooth HMC"


def move_terms(
    key: Array, chain: Chain, scene: Scene, log_angle: Array | None, settings: Settings
) -> tuple[Chain, Array]:
    """Its steps are exact rotations where the diagonal mass matrix is the precision."""
    target, part, draw = scene.target, scene.target.part, chain.draw
    assert part is not None and draw is not None and log_angle is not None
    scales = part.scales(draw.hyperparameters)
    width = scene.guide.term_widths(scales)
    (uniforms,), (first_momentum,) = uniforms_and_normals(key, 1, 2, len(scales))
    angle = jnp.exp(log_angle) * log_uniform(uniforms[0], 0.4, 1.0)
    length = jnp.minimum(jnp.ceil(np.pi / 2 / angle), settings.smooth_leapfrogs).astype(int)

    def leapfrog(index: Array, carry: tuple[Array, Array, Terms, Terms]) -> tuple:
        position, momentum, first, _ = carry
        position += (index > 0) * jnp.sin(angle) * width * momentum
        values, pull_back = jax.vjp(part.basis.sum, scales * position)
        terms, slope, _ = target.slopes(chain.field + values, chain.table, chain.linked)
        force = width * finite(scales * pull_back(slope)[0] - position)
        momentum += (2 - (index == 0) - (index == length)) * jnp.tan(angle / 2) * force
        return position, momentum, select(index == 0, terms, first), terms

    blank = jax.eval_shape(target.slopes, chain.field, chain.table, chain.linked)[0]
    start = draw.terms, first_momentum, *jax.tree.map(jnp.zeros_like, (blank, blank))
    position, momentum, first, last = jax.lax.fori_loop(0, length + 1, leapfrog, start)
    log_ratio = change_in(last, first) + energy_lost(draw.terms, position)
    log_ratio += energy_lost(first_momentum, momentum)
    position, accepted = accept(log_ratio, uniforms[1], position, draw.terms)
    return chain._replace(draw=draw._replace(terms=position)), jnp.stack([1.0, accepted])


def energy_lost(before: Array, after: Array) -> Array:
    return jnp.sum(before**2 - after**2) / 2
