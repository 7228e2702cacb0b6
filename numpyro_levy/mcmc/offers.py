"""What a quadratic model of the posterior makes of the candidates for two seats.

Each seat has a row of options, and the last, whose column is zero, leaves it empty. A pair of
options is an entry of a matrix. Weights are in the guide's unit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc import refit
from numpyro_levy.mcmc.arithmetic import (
    cross,
    diagonal,
    dot,
    finite,
    get_row,
    get_rows,
    log_normal_density,
)
from numpyro_levy.mcmc.block import Block, BlockTarget
from numpyro_levy.measures.table import Table

Pair = Array | tuple[Array, Array]


def epsilon() -> float:
    return float(jnp.finfo(jnp.result_type(float)).eps)


class Inverse(NamedTuple):
    """That of the precision of the refitted coefficients; zero in the other rows."""

    matrix: Array
    jitter: Array
    """What was added to the precision's diagonal, so that rank-one updates stay accurate."""

    @classmethod
    def of(cls, block: Block, target: BlockTarget, floor: Array) -> "Inverse":
        gram = dot(target.guide.curvature.times(block.columns), block.columns.T)
        used, jitter = refit.refitted(target, block.atoms, floor), epsilon() ** 0.5 * diagonal(gram)
        ridge, identity = refit.prior_precision(target, len(block.atoms.sign)), jnp.eye(len(gram))
        factor = refit.masked_cholesky(gram + identity * (ridge + jitter), used)
        return cls(finite(jax.scipy.linalg.cho_solve((factor, True), identity * used)), jitter)

    def without(self, seat: Array) -> "Inverse":
        pivot, here = get_row(self.matrix, seat), np.arange(len(self.matrix)) == seat
        matrix = self.matrix - pivot[:, None] * (pivot * finite(1 / get_row(pivot, seat)))
        return self._replace(matrix=jnp.where(here[:, None] | here, 0, matrix))


def own_entries(rows: Array, which: Array) -> Array:
    """For each seat, its option's entry."""
    flat = rows.reshape(2 * rows.shape[1], *rows.shape[2:])
    return get_rows(flat, which + np.array([0, rows.shape[1]], np.int32))


def pair_entry(matrix: Array, which: Array) -> Array:
    return get_row(get_row(matrix, which[0]), which[1])


def first_alone(pulls: Pair, precisions: Pair, coupling: Array) -> tuple[Array, Array]:
    """The mean and precision of the first of two weights, with the second integrated out."""
    slant = coupling / precisions[1]
    precision = jnp.maximum(precisions[0] - slant * coupling, 1)
    return (pulls[0] - slant * pulls[1]) / precision, precision


class WeightLaw(NamedTuple):
    """The Gaussian conditional of two weights: that of the first, then of the second given it."""

    pulls: Array
    precisions: Array
    coupling: Array

    def given(self, first: Array, least_share: Array) -> tuple[Array, Array, Array]:
        """The means and scales, and the chances of a law that uses no data."""
        (mean, precision), is_first = first_alone(*self), np.array([True, False])
        variances = 1 / jnp.where(is_first, precision, self.precisions)
        means = jnp.where(is_first, mean, variances * (self.pulls - self.coupling * first))
        # The floor keeps rounding in the mean small beside the scale.
        scales = jnp.sqrt(variances + (1e3 * epsilon() * means) ** 2)
        return means, scales, jnp.maximum(variances, least_share)

    def log_density(self, atoms: Table, least_share: Array, log_others: Array) -> Array:
        """Of each weight, in log size. `log_others` are under the law without data."""
        means, scales, shares = self.given(atoms.weights[0], least_share)
        gaussian = log_normal_density(atoms.weights, means, scales) + atoms.log_size
        either = jnp.logaddexp(jnp.log1p(-shares) + gaussian, jnp.log(shares) + log_others)
        return jnp.where(atoms.live, either, 0)


class Offer(NamedTuple):
    scores: Array
    """The log chances of the pairs, less a constant."""
    pulls: Array

    def log_chance(self, which: Array) -> Array:
        return pair_entry(self.scores, which) - jax.nn.logsumexp(self.scores)


class Projection(NamedTuple):
    """The candidates' columns, less the parts that the other coefficients can take over."""

    columns: Array
    norms: Array
    """Not finite where a column is not."""
    others: Inverse
    explained: Array
    """For each candidate, the coefficients that fit it best."""
    plane: Array
    """The inner products of what is left."""

    @classmethod
    def of(cls, target: BlockTarget, marks: Array, seated: Array, others: Inverse) -> "Projection":
        options = marks.shape[1]
        columns = jax.vmap(target.whole.column)(marks.reshape(2 * options, -1))
        columns = jnp.where(np.arange(2 * options)[:, None] % options < options - 1, columns, 0)
        weighted = target.guide.curvature.times(columns)
        products, among = finite(cross(weighted, seated)), dot(weighted, columns.T)
        explained = dot(products, others.matrix)
        plane = finite(among - dot(products + others.jitter * explained, explained.T))
        return cls(columns, diagonal(among).reshape(2, -1), others, explained, plane)

    @property
    def options(self) -> int:
        return len(self.plane) // 2

    @property
    def precisions(self) -> Array:
        return 1 + jnp.maximum(diagonal(self.plane), 0).reshape(2, -1)

    @property
    def couplings(self) -> Array:
        return self.plane[: self.options, self.options :]

    def of_options(self, rows: Array, which: Array) -> Array:
        """From a row for each candidate, those of the two options."""
        return own_entries(rows.reshape(2, self.options, rows.shape[1]), which)

    def offer(
        self,
        log_odds: Array,
        signs: Array | None,
        informed: Array,
        slopes: tuple[Array, Array],
        holders: Array,
        weights: Array,
    ) -> Offer:
        """The proposal from a state in which `holders` have the seats, with these weights.

        :param signs: those which the weights must have, if any.
        :param slopes: the gradient there in the field, and in the coefficients.
        """
        pulls = dot(self.columns, slopes[0]) - dot(self.explained, slopes[1])
        held = self.of_options(self.plane, holders)
        pulls = finite(pulls + weights[0] * held[0] + weights[1] * held[1]).reshape(2, -1)
        alone = pulls / self.precisions
        precisions = self.precisions[0, :, None], self.precisions[1]
        first, marginal = first_alone((pulls[0, :, None], pulls[1]), precisions, self.couplings)
        gains = first**2 * marginal + alone[1] * pulls[1]
        if signs is not None:
            allowed = (first * signs[0] >= 0) & (
                (pulls[1] - self.couplings * first) * signs[1] >= 0
            )
            single = jnp.where(alone * signs[:, None] < 0, 0, alone * pulls)
            gains = jnp.where(allowed, gains, jnp.maximum(single[0, :, None], single[1]))
        # Rounding must not decide among very strong atoms.
        trust = informed / (1 + 300 * epsilon() * jnp.max(finite(alone**2 * self.norms)))
        scores = log_odds + trust * 0.5 * (gains - jnp.log(marginal * self.precisions[1]))
        options = np.arange(self.options)
        is_held = (options[:, None] == holders[0]) & (options == holders[1])
        return Offer(jnp.where(is_held, -jnp.inf, scores), pulls)

    def weight_law(self, offer: Offer, which: Array) -> WeightLaw:
        pulls, precisions = (own_entries(its, which) for its in (offer.pulls, self.precisions))
        return WeightLaw(pulls, precisions, pair_entry(self.couplings, which))

    def inverse_with(self, which: Array, seats: Array, are_refitted: Array) -> Inverse:
        matrix, jitter = self.others
        here = np.arange(len(matrix)) == seats[:, None]
        own_jitter = epsilon() ** 0.5 * finite(own_entries(self.norms, which))
        jitter = jnp.where(here[0], own_jitter[0], jnp.where(here[1], own_jitter[1], jitter))
        directions = here - self.of_options(self.explained, which)
        precisions = own_entries(self.precisions, which) + jnp.sum(jitter * directions**2, 1)
        coupling = pair_entry(self.couplings, which) + jnp.sum(jitter * directions.prod(0))
        first = are_refitted[0] / precisions[0]
        second = are_refitted[1] / jnp.maximum(precisions[1] - first * coupling**2, 1)
        apart = directions[1] - first * coupling * directions[0]
        matrix += directions[0, :, None] * (first * directions[0]) + apart[:, None] * (
            second * apart
        )
        return Inverse(matrix, jitter)
