"""What a round's moves see: all the points or a surrogate's nodes, and what is refitted there."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from numpyro_levy.mcmc.arithmetic import dot, finite
from numpyro_levy.mcmc.guide import Guide
from numpyro_levy.mcmc.target import Chain, Target, Terms
from numpyro_levy.measures.table import Table

PART_PRIOR = " smooth"


class Scene(NamedTuple):
    target: Target
    guide: Guide
    reference: Chain
    """Its field includes any Gaussian part."""

    def link(self, chain: Chain) -> tuple["Scene", Chain]:
        """That of the atoms' sum alone, with a Gaussian part's broad terms as linked values."""
        (target, guide, reference), part, draw = self, self.target.part, chain.draw
        if part is None or draw is None:
            return self, chain
        scales, own = part.scales(draw.hyperparameters), len(chain.linked)
        fine = part.basis.sum(part.is_fine * scales * draw.terms)
        scales, columns = scales[part.broad], part.basis.broad_columns()

        def values(broad: Array) -> Array:
            return fine + dot(scales * broad, columns)

        def log_terms(field: Array, table: Table, linked: Array) -> Terms:
            terms = target.log_terms(field + values(linked[own:]), table, linked[:own])
            return {**terms, PART_PRIOR: -(linked[own:] ** 2) / 2}

        def slopes(field: Array, table: Table, linked: Array) -> tuple[Terms, Array, Array]:
            broad = linked[own:]
            terms, by_field, by_own = target.slopes(field + values(broad), table, linked[:own])
            by_linked = jnp.concatenate([by_own, scales * dot(columns, by_field) - broad])
            return {**terms, PART_PRIOR: -(broad**2) / 2}, by_field, by_linked

        # A refit with no curvature would follow the prior alone, and never pass.
        units = finite(guide.unit / scales) * (guide.curvature.mass.sum() > 0)
        scene = Scene(
            target._replace(log_terms=log_terms, slopes=slopes),
            guide._replace(
                linked_columns=jnp.concatenate([guide.linked_columns, columns]),
                linked_units=jnp.append(guide.linked_units, units),
                linked_precision=jnp.append(guide.linked_precision, finite(units**2)),
            ),
            reference._replace(
                field=reference.field - fine, linked=jnp.pad(reference.linked, (0, len(scales)))
            ),
        )
        return scene, chain._replace(linked=jnp.append(chain.linked, draw.terms[part.broad]))

    def unlink(self, chain: Chain) -> Chain:
        if (part := self.target.part) is None or chain.draw is None:
            return chain
        own, broad = jnp.split(chain.linked, [len(chain.linked) - len(part.broad)])
        return chain._replace(linked=own, draw=part.with_broad(chain.draw, broad))
