"""A Gaussian part's hyperparameters and a block's atoms, with all that is linear carried along.

A part can only shrink as atoms take over its work. So the broad terms, the linked values and the
weights keep their place within their Gaussian stand-in, which is as good as integrating them out.
Each fine term keeps its place on its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from numpyro_levy.mcmc import refit
from numpyro_levy.mcmc.arithmetic import diagonal, dot, finite, log_normal_density, put_slice
from numpyro_levy.mcmc.block import BlockTarget
from numpyro_levy.mcmc.part import Draw, Part
from numpyro_levy.mcmc.scene import PART_PRIOR
from numpyro_levy.mcmc.spares import Spares
from numpyro_levy.mcmc.target import Chain, Terms
from numpyro_levy.measures.table import Table


class Point(NamedTuple):
    draw: Draw
    atoms: Table
    linked: Array
    """These hold the broad terms, in place of `draw`."""
    terms: Terms
    """The log density of the hyperparameters and the atoms, given the places that are kept."""


def log_volume(factor: Array, fine_widths: Array) -> Array:
    """The Jacobian from the places to the coefficients."""
    return jnp.log(fine_widths).sum() - jnp.log(diagonal(factor)).sum()


class Collapsed(NamedTuple):
    """The stand-in, at the start. `target` has the broad terms of `start` linked."""

    part: Part
    start: Draw
    spares: Spares
    target: BlockTarget
    floor: Array
    weighted: Array
    gram: Array
    values: Array
    pull: Array
    """The coefficients, and the likelihood's gradient in them."""
    scales: Array
    widths: Array

    @classmethod
    def of(
        cls,
        part: Part,
        start: Draw,
        spares: Spares,
        target: BlockTarget,
        reference: Chain,
        floor: Array,
    ) -> "Collapsed":
        (atoms, linked, columns), guide = spares.block, target.guide
        weighted = guide.curvature.times(columns)
        # The stand-in is centred at the reference, so it depends on nothing that moves.
        field = target.field(atoms.weights, columns)
        departures = finite((linked - reference.linked) / guide.linked_units)
        departure = (field - reference.field) / guide.unit + dot(departures, guide.linked_columns)
        pull = dot(columns, guide.slope) - dot(weighted, departure)
        is_own = np.arange(len(linked)) < len(linked) - len(part.broad)
        values = jnp.where(is_own, departures, finite(linked / guide.linked_units))
        values = refit.coefficients(target, atoms) + jnp.pad(values, (len(atoms.sign), 0))
        scales = part.scales(start.hyperparameters)
        at_start = dot(weighted, columns.T), values, pull, scales, guide.term_widths(scales)
        return cls(part, start, spares, target, floor, weighted, *at_start)

    def point(
        self, hyperparameters: Array, seated: Array, place: Array, is_first: Array
    ) -> tuple[Point, Array]:
        """The point with atoms in these seats, and the places. The first call finds those.

        An empty seat's place is standard normal, as that of an atom nearly is.
        """
        part, start, target, guide = self.part, self.start, self.target, self.target.guide
        atoms, linked, columns = self.spares.block
        seats, own = len(seated), len(linked) - len(part.broad)
        scales = part.scales(hyperparameters)
        stretch = jnp.where(part.is_fine, guide.term_widths(scales) / self.widths, 1)
        shrink = (self.scales / scales)[part.broad]
        change = part.basis.sum(part.is_fine * start.terms * (scales * stretch - self.scales))

        # An atom too small to be refitted keeps its weight, and its seat.
        refitted = refit.refitted(target, atoms, self.floor)
        free, is_empty = refitted[:seats] | ~atoms.live, jnp.pad(~seated, (0, len(linked)))
        used = jnp.concatenate([free & seated, refitted[seats:]])
        ridge = refit.prior_precision(target, seats, jnp.append(jnp.ones(own), shrink**2))
        ridge += refit.least_jitter() * diagonal(self.gram)
        factor = refit.masked_cholesky(self.gram + jnp.eye(len(ridge)) * ridge, used)
        slope = self.pull + dot(self.gram, is_empty * self.values) - ridge * self.values
        slope -= dot(self.weighted, change) / guide.unit
        centre = solve_triangular(factor, used * slope, lower=True)
        place = jnp.where(is_first & used, -centre, place)
        shift = used * solve_triangular(factor, place + centre, lower=True, trans=1)

        moved, shifted, log_jacobian = refit.shifted(target, atoms, linked, shift, self.floor)
        moved, broad = moved._replace(sign=seated * moved.sign), shifted[own:] * shrink
        log_unseated = (
            log_normal_density(place[:seats], 0, 1) + atoms.log_size - jnp.log(guide.unit)
        )
        log_unseated = jnp.where(seated, 0, log_unseated)
        log_rest = log_jacobian + log_volume(factor, stretch) + part.log_prior(hyperparameters)
        log_rest += jnp.where((moved.live == seated) & (free | seated), 0, -jnp.inf).sum()
        terms = target.log_terms(target.field(moved.weights, columns) + change, moved, shifted)
        terms[PART_PRIOR] = jnp.concatenate(
            [
                jnp.log(shrink) - broad**2 / 2,
                refit.log_intensities(target, moved) + log_unseated,
                part.is_fine * start.terms**2 * (1 - stretch**2) / 2,
                (log_rest + self.spares.log_factor(seated))[None],
            ]
        )
        draw = Draw(hyperparameters, start.terms * stretch)
        return Point(draw, moved, put_slice(shifted, slice(own, len(linked)), broad), terms), place
