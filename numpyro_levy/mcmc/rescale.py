"""Putting a chain and its reference on one scale.

No likelihood can see the total of a normalised measure. It wanders over its prior, while the
informed moves need a reference table on the chain's own scale. So each sweep first moves the total
under the prior alone, and then pins it with an auxiliary variable u ~ Gamma(k, rate=total). The
sweep and its reference may depend on u.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import get_row, log_uniform
from numpyro_levy.mcmc.move import accept
from numpyro_levy.mcmc.target import Chain, JumpPrior, Target, Terms, change_in
from numpyro_levy.measures.table import Table

PROPOSALS, STEPS = 4, (0.1, 5.0)
LOG_FACTORS = np.linspace(-2.4, 2.4, 13, dtype=np.float32)


def log_total(table: Table) -> Array:
    return jax.nn.logsumexp(jnp.where(table.live, table.log_size, -jnp.inf))


def scaled(chain: Chain, log_factor: Array) -> Chain:
    log_size = chain.table.log_size + jnp.where(chain.table.live, log_factor, 0)
    table = chain.table._replace(log_size=log_size)
    return chain._replace(table=table, field=chain.field * jnp.exp(log_factor))


def rescale(key: Array, chain: Chain, jumps: JumpPrior) -> Chain:
    """A Metropolis walk of all the log sizes together."""

    def log_prior(log_factor: Array) -> Array:
        table = scaled(chain, log_factor).table
        terms = jnp.where(table.live, jumps.log_intensity(table.sign, table.log_size), 0)
        return terms.sum() + (0 if jumps.log_end is None else jumps.log_end(table))

    return scaled(chain, walk_log_factor(key, log_prior, PROPOSALS, STEPS))


def walk_log_factor(
    key: Array, log_prior: Callable[[Array], Array], proposals: int, steps: tuple[float, float]
) -> Array:
    """Where a Metropolis walk from 0 ends."""

    def step(log_factor: Array, uniforms: Array) -> tuple[Array, None]:
        proposal = log_factor + (2 * uniforms[0] - 1) * log_uniform(uniforms[1], *steps)
        log_ratio = jnp.subtract(*jax.vmap(log_prior)(jnp.stack([proposal, log_factor])))
        return accept(log_ratio, uniforms[2], proposal, log_factor)[0], None

    uniforms = jax.random.uniform(key, (proposals, 3))
    return jax.lax.scan(step, jnp.zeros(()), uniforms)[0]


def best_multiple(reference: Chain, target: Target) -> Chain:
    """The reference on the scale that the other sites, such as a rate's level, now ask for."""

    def log_density(log_factor: Array) -> Array:
        terms = target.terms_at(scaled(reference, log_factor))
        return sum(map(jnp.sum, terms.values()), jnp.zeros(()))

    densities = jax.lax.map(log_density, LOG_FACTORS) - LOG_FACTORS**2 / 8
    return scaled(reference, get_row(jnp.asarray(LOG_FACTORS), jnp.nanargmax(densities)))


def pin_total(
    key: Array, chain: Chain, target: Target, reference: Chain, power: Array
) -> tuple[Chain, Target, Chain]:
    """The chain, target and reference of one sweep."""
    rescale_key, check_key, pin_key = jax.random.split(key, 3)
    moved = rescale(rescale_key, chain, target.jumps)
    # This change is zero, unless the model reads the site's raw array.
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), moved, chain)
    terms = jax.lax.map(target.terms_at, both)
    change = change_in(*({name: its[i] for name, its in terms.items()} for i in (0, 1)))
    chain = accept(change, jax.random.uniform(check_key), moved, chain)[0]
    # With k observations, this cancels the total from a mixture's likelihood but for exp(-u·total).
    k = jnp.maximum(power * (chain.field.size - 1), 1)
    log_pin = log_total(chain.table) - jnp.log(jax.random.gamma(pin_key, k) / k)

    def with_pin(terms: Terms, table: Table) -> Terms:
        offset = log_total(table) - log_pin
        return {**terms, " pin": k * (offset - jnp.expm1(offset))}

    def slopes(field: Array, table: Table, linked: Array) -> tuple[Terms, Array, Array]:
        terms, by_field, by_linked = target.slopes(field, table, linked)
        return with_pin(terms, table), by_field, by_linked

    pinned = target._replace(
        log_terms=lambda field, table, linked: with_pin(
            target.log_terms(field, table, linked), table
        ),
        slopes=slopes,
    )
    return chain, pinned, scaled(reference, log_pin - log_total(reference.table))
