"""Integrals against a jump law: closed forms for the named laws, quadrature for any other."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Delta
from scipy import special
from scipy.interpolate import CubicSpline

from numpyro_levy import laws
from numpyro_levy.measures import MarkSpace
from numpyro_levy.theory.averages import mark_nodes

LOG_SIZE_REACH = 50.0
NUM_FREQUENCIES = 257


def tail(law: laws.JumpLaw, log_size: Any) -> np.ndarray:
    """ν(|v| > size), taken as zero where a user's formula overflows to NaN."""
    values = np.exp(law.log_tail(jnp.asarray(log_size, float)))
    return np.where(np.isnan(values), 0, values)


def share(law: laws.JumpLaw, sign: int) -> float:
    """The part of ν that has this sign."""
    return float(np.exp(law.log_share(sign)))


def _gauss_legendre(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def _beyond_the_grid(last: np.ndarray, before: np.ndarray) -> np.ndarray:
    """The rest of an integral that goes on as a power of the size, from values one unit apart."""
    with np.errstate(all="ignore"):
        decay = np.log(before / last)
        return np.where(last > 0, np.where(decay > 1e-9, last / decay, np.inf), 0)


def _moment_by_parts(side: laws.JumpLaw, power: int, log_size: np.ndarray) -> np.ndarray:
    """∫ p v^p (T(v) - T(size)) d log v, which needs only the tail T."""
    whole = np.isposinf(log_size).all()
    if whole:
        top = np.full_like(log_size, 0.0 if side.below_one else LOG_SIZE_REACH)
        edges = np.linspace(0, 2 * LOG_SIZE_REACH, 801)
    else:
        top = np.minimum(log_size, 0) if side.below_one else log_size
        edges = np.sinh(np.linspace(0, np.arcsinh(LOG_SIZE_REACH * 10), 49)) / 10
    depths, weights = _gauss_legendre(edges)
    grid = top[..., None] - np.concatenate([depths, [0, 1, edges[-1], edges[-1] - 1]])
    tails = tail(side, grid)
    heights = power * np.exp(power * grid) * (tails - (0 if whole else tails[..., -4:-3]))
    moment = heights[..., :-4] @ weights + _beyond_the_grid(heights[..., -2], heights[..., -1])
    return moment + (_beyond_the_grid(heights[..., -4], heights[..., -3]) if whole else 0)


@singledispatch
def moment_below(law: laws.JumpLaw, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    """∫ |v|^power ν(dv) over the jumps of one sign with |v| ≤ size, which may be infinite."""
    return _moment_by_parts(law.side(sign), power, log_size)


def _tempered_moment(mass: Any, discount: Any, rate: Any, power: int, log_size: Any) -> np.ndarray:
    whole = mass * special.poch(1 - discount, power - 1) * rate ** (discount - power)
    log_x, shape = log_size + np.log(rate), power - discount
    # Far below the smallest float, the incomplete gamma function is its leading term.
    leading = np.exp(shape * np.minimum(log_x, 0) - special.gammaln(shape + 1))
    return whole * np.where(log_x < -50, leading, special.gammainc(shape, np.exp(log_x)))


@moment_below.register
def _(law: laws.Gamma, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    return _tempered_moment(law.mass, 0.0, law.rate, power, log_size)


@moment_below.register
def _(law: laws.GeneralizedGamma, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    return _tempered_moment(law.mass, law.discount, law.rate, power, log_size)


@moment_below.register
def _(law: laws.Beta, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    whole = law.mass * law.concentration * special.beta(power, law.concentration)
    return whole * special.betainc(power, law.concentration, np.exp(np.minimum(log_size, 0)))


@moment_below.register
def _(law: laws.Stable, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    alpha = float(law.stability)
    if power <= alpha:
        return np.full_like(log_size, np.inf)
    scale = share(law, sign) * tail(law, 0.0)
    return scale * alpha * np.exp((power - alpha) * log_size) / (power - alpha)


@moment_below.register
def _(law: laws.Symmetric, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    return moment_below(law.law, 1, power, log_size) / 2


@moment_below.register
def _(law: laws.CompoundPoisson, sign: int, power: int, log_size: np.ndarray) -> np.ndarray:
    if np.isposinf(log_size).all():
        sizes = np.maximum(sign * _jump_nodes(law), 0)
        return np.full_like(log_size, law.rate * np.mean(sizes**power))
    if law.continuous:
        return _moment_by_parts(law.side(sign), power, log_size)
    size = np.exp(log_size) * (1 + 1e-12)
    if isinstance(law.jumps, Delta):
        values = np.abs(np.atleast_1d(np.asarray(law.jumps.v, float)))
    else:
        values = np.arange(1.0, min(size.max(), 2 * np.abs(_jump_nodes(law)).max() + 10) + 1)
    masses = np.exp(law.log_signed_density(sign, jnp.log(values)))
    sums = np.append(0, np.cumsum(values**power * masses))
    return sums[np.searchsorted(values, size, "right")]


def _jump_nodes(law: laws.CompoundPoisson) -> np.ndarray:
    if law.index is None:
        return mark_nodes(MarkSpace(law.jumps))[:, 0]
    return mark_nodes(MarkSpace(law.jumps))[:, int(law.index)]


def cumulant(law: laws.JumpLaw, order: int) -> float:
    """The mean (order 1) or the variance (order 2) of the sum of all jumps; NaN if undefined."""
    if isinstance(law, laws.Stable) and order == 1 and law.stability > 1:
        return 0.0
    # NumPyro gives NaN for the moments of a categorical variable.
    if isinstance(law, laws.CompoundPoisson) and not law.num_listed:
        try:
            jumps = law.jumps
            moments = jumps.mean if order == 1 else jumps.variance + jumps.mean**2
            return float(law.rate * np.ravel(moments)[0 if law.index is None else int(law.index)])
        except NotImplementedError:
            pass
    whole = np.array(np.inf)
    return sum(sign**order * float(moment_below(law, sign, order, whole)) for sign in law.signs)


def _interpolated(function: Callable[[float], complex], s: np.ndarray) -> np.ndarray:
    """A costly exponent at many frequencies: directly if few are distinct, or else by a spline."""
    distinct, where = np.unique(np.abs(s), return_inverse=True)
    if len(distinct) <= NUM_FREQUENCIES:
        values = np.array([function(each) for each in distinct])
    else:
        knots = np.linspace(0, 1, NUM_FREQUENCIES)
        spline = CubicSpline(knots, [function(distinct[-1] * knot**3) for knot in knots])
        values = spline(np.cbrt(distinct / distinct[-1]))
    values = values[where].reshape(s.shape)
    return np.where(s < 0, np.conj(values), values)


@singledispatch
def exponent(law: laws.JumpLaw, s: np.ndarray) -> np.ndarray:
    """log E exp(i·s·total), compensation included."""
    # With the density constant on each thin cell, any oscillation can be integrated exactly.
    log_edges = np.linspace(-LOG_SIZE_REACH, 0 if law.below_one else LOG_SIZE_REACH, 2**15)
    edges, tails = np.exp(log_edges), tail(law, log_edges)
    middles, widths, masses = (edges[1:] + edges[:-1]) / 2, np.diff(edges), -np.diff(tails)
    smallest = float(_moment_by_parts(law, 1, log_edges[:1])[0])
    if not np.isfinite(smallest):
        raise ValueError("The small jumps of `law` have no finite sum.")

    def positive(s: float) -> complex:
        blur = np.sinc(s * widths / (2 * np.pi))
        cells = np.expm1(1j * s * middles) * blur + (blur - 1)
        return cells @ masses + 1j * s * smallest - tails[-1] * (s != 0)

    values = _interpolated(positive, s)
    return share(law, 1) * values + share(law, -1) * np.conj(values)


@exponent.register
def _(law: laws.Gamma, s: np.ndarray) -> np.ndarray:
    return -law.mass * special.log1p(-1j * s / law.rate)


@exponent.register
def _(law: laws.GeneralizedGamma, s: np.ndarray) -> np.ndarray:
    logarithm = special.log1p(-1j * s / law.rate)
    if law.discount == 0:
        return -law.mass * logarithm
    return -law.mass * law.rate**law.discount * np.expm1(law.discount * logarithm) / law.discount


@exponent.register
def _(law: laws.Stable, s: np.ndarray) -> np.ndarray:
    alpha = float(law.stability)
    log_s = np.log(np.where(s == 0, 1, np.abs(s)))
    twist = -2 / np.pi * log_s if alpha == 1 else np.tan(np.pi * alpha / 2)
    return -law.mass * np.abs(s) ** alpha * (1 - 1j * law.skew * np.sign(s) * twist)


@exponent.register
def _(law: laws.Beta, s: np.ndarray) -> np.ndarray:
    # It is mass · E (exp(isV) - 1) / V for V = 1 - exp(-E / concentration), E exponential.
    log_e, weights = _gauss_legendre(np.linspace(-36, 4, 801))
    weights = weights * np.exp(log_e - np.exp(log_e))
    sizes = -np.expm1(-np.exp(log_e) / law.concentration)
    return law.mass * _interpolated(lambda s: np.expm1(1j * s * sizes) / sizes @ weights, s)


@exponent.register
def _(law: laws.Symmetric, s: np.ndarray) -> np.ndarray:
    return exponent(law.law, s).real + 0j


@exponent.register
def _(law: laws.CompoundPoisson, s: np.ndarray) -> np.ndarray:
    jumps, counts = np.unique(_jump_nodes(law), return_counts=True)
    return law.rate * _interpolated(lambda s: np.expm1(1j * s * jumps) @ counts / counts.sum(), s)
