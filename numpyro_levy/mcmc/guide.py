"""What proposals may know. It comes from the warm-up and the other sites, not from the atoms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from numpyro_levy.mcmc.arithmetic import dot, finite
from numpyro_levy.mcmc.target import Chain, Line, MarkPrior, Target

PRIOR_DRAWS = 32
SPIKE_REACH = 2
NUDGE = 0.003
"""The step of a finite difference, in typical weights."""


class Curvature(NamedTuple):
    """A stand-in H for minus the Hessian of the log-likelihood in the field."""

    mass: Array
    stiffness: Array | None = None
    """The weights of the squared differences between neighbours, which correlated noise has."""
    line: Line | None = None
    """What puts neighbours side by side, if the field does not."""

    def times(self, values: Array) -> Array:
        """H times the last axis."""
        if self.stiffness is None:
            return self.mass * values
        tension = self.stiffness * jnp.diff(self.line.sort(values) if self.line else values)
        bending = jnp.diff(tension, prepend=0, append=0)
        return self.mass * values - (self.line.unsort(bending) if self.line else bending)

    def of_waves(self, turns: np.ndarray) -> Array:
        """The squares under H of cosines that turn so far between neighbours."""
        stiffness = 0 if self.stiffness is None else self.stiffness.sum()
        return finite(self.mass.sum() + stiffness * (2 - 2 * np.cos(turns)))

    def norms(self, rows: Array) -> Array:
        """Each row's square under H. A CPU is far slower to sum `rows * times(rows)`."""
        squares = dot(rows**2, self.mass)
        if self.stiffness is None:
            return squares
        steps = jnp.diff(self.line.sort(rows) if self.line else rows)
        return squares + dot(steps**2, self.stiffness)


class Guide(NamedTuple):
    """Weights, linked values and the field are measured in units that make them of order one."""

    unit: Array
    """The typical size of a weight."""
    prior_size: Array
    """That of a weight which the data hardly see."""
    marks: Array
    """Draws from the prior."""
    spread: Array
    """The prior spread of each coordinate of a mark, on the scale on which it walks."""
    slope: Array
    curvature: Curvature
    """Both are the likelihood's, at the reference."""
    term_precisions: Array
    """What the data add to that of each term of a Gaussian part, if they are evenly spread."""
    linked_columns: Array
    linked_units: Array
    """0 for a value that is held still."""
    linked_precision: Array

    def term_widths(self, scales: Array) -> Array:
        """The posterior standard deviations of a Gaussian part's terms."""
        return jax.lax.rsqrt(1 + (scales / self.unit) ** 2 * self.term_precisions)


def prior_spread(prior: MarkPrior, draws: Array) -> Array:
    draws = jnp.where(prior.logarithmic, jnp.log(jnp.abs(draws)), draws)
    return 1.5 * jnp.abs(draws - draws.mean(0)).mean(0)


def typical_sizes(key: Array, target: Target, reference: Chain) -> Array:
    """The reference's root mean square weight, with one atom from the prior; and that atom's."""
    table = reference.table
    log_squares, count = jnp.where(table.live, 2 * table.log_size, -jnp.inf), table.count
    log_prior_size = jnp.array(jnp.inf)
    if target.jumps.sample is not None:
        log_prior_size = target.jumps.sample(key, (PRIOR_DRAWS,))[1].mean()
        log_squares, count = jnp.append(log_squares, 2 * log_prior_size), count + 1
    log_size = (jax.nn.logsumexp(log_squares) - jnp.log(count)) / 2
    return jnp.exp(jnp.clip(jnp.stack([log_size, log_prior_size]), -60, 60))


def slopes_around(target: Target, reference: Chain, unit: Array, directions: Array) -> Array:
    """The slope at the reference, then H times each direction.

    Differences need no second derivative, which many likelihoods lack.
    """
    table, field, linked, _ = reference
    fields = field + NUDGE * unit * jnp.concatenate([jnp.zeros_like(field)[None], directions])
    slopes = unit * jax.lax.map(lambda field: target.slopes(field, table, linked)[1], fields)
    return finite(jnp.concatenate([slopes[:1], (slopes[0] - slopes[1:]) / NUDGE]))


def without_spikes(rows: Array) -> Array:
    """Each row with its narrow dips filled, and then its narrow peaks cut."""
    for sign, reach in (1, 1), (-1, 2), (1, 1):
        window = 1, 2 * SPIKE_REACH * reach + 1
        rows = sign * jax.lax.reduce_window(
            sign * rows, -jnp.inf, jax.lax.max, window, (1, 1), "SAME"
        )
    return rows


def expansion_at(target: Target, reference: Chain, unit: Array) -> tuple[Array, Curvature]:
    """The slope and the curvature. On a line, a zigzag finds the correlation between neighbours."""
    line, directions = target.line, [jnp.ones_like(reference.field)]
    alternating = 1.0 - 2 * (jnp.arange(len(reference.field)) % 2)
    directions += [line.unsort(alternating)] if line else []
    slope, row_sums, *zigzag = slopes_around(target, reference, unit, jnp.stack(directions))
    # A piecewise linear log-likelihood has no curvature, but its squared slope plays that part.
    is_linear = jnp.sum((slope != 0) - 10 * (row_sums != 0)) > 0
    mass = jnp.where(is_linear, finite(slope**2), row_sums)
    if line is None:
        return slope, Curvature(jnp.maximum(mass, 0))
    bending = ~is_linear * (line.sort(zigzag[0]) * alternating - line.sort(mass))
    both = jnp.stack([line.sort(mass), bending])
    # Heavy tails have no curvature where the reference fits badly, though the chain may fit well.
    is_heavy = jnp.any(both.sum(0) < 0)
    both = jnp.where(is_heavy, line.sort(slope != 0) * without_spikes(both), both)
    mass, bending = jnp.maximum(both, 0)
    return slope, Curvature(line.unsort(mass), (bending[1:] + bending[:-1]) / 8, line)


def guide_for(key: Array, target: Target, reference: Chain) -> Guide:
    (size_key, mark_key), part = jax.random.split(key, 2), target.part
    unit, prior_size = typical_sizes(size_key, target, reference)
    marks = target.marks.sample(mark_key, (PRIOR_DRAWS,))
    slope, curvature = expansion_at(target, reference, unit)
    mass, of_terms = curvature.mass, curvature.of_waves(part.turns if part else np.zeros(0))
    common = unit, prior_size, marks, prior_spread(target.marks, marks), slope, curvature, of_terms
    if target.linked is None:
        none = jnp.zeros(0)
        return Guide(*common, jnp.zeros((0, len(mass))), none, none)
    columns = finite(target.linked.columns(reference))
    columns /= jnp.maximum(largest := jnp.abs(columns).max(1), jnp.finfo(mass.dtype).tiny)[:, None]
    scales = finite(jax.lax.rsqrt(dot(columns**2, mass / mass.sum())))
    units = finite(unit * scales / largest)
    precision = finite(units**2 * target.linked.precision)
    return Guide(*common, columns * scales[:, None], units, precision)
