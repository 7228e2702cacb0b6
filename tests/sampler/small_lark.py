"""A small model that every move acts on, and its prior and posterior computed in NumPy alone."""

from functools import cache
from operator import itemgetter

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from one_chain import chain_of
from scipy import special, stats

import numpyro_levy as nl

X = np.random.default_rng(0).permutation(np.linspace(0, 1, 24))
PROBES = np.argsort(X)[[2, 11, 20]]
CUTOFF, RATE, SHARES, WIDTHS = 0.3, 0.7, np.array([0.5, 0.2, 0.3]), (0.02, 0.4)
KERNEL = nl.kernels.Dictionary([nl.kernels.Gaussian(), nl.kernels.Step(), nl.kernels.Wave()])
LIKELIHOODS = ("normal", "poisson", "student")
ROOM, CHAINS, DRAWS = 40, 32, 190
STATISTICS = (
    "count", "empty", "mass", "intercept", "f0", "f1", "f2", "f1 squared",
    "log sizes", "centres", "log widths", "shapes", "phases squared", "steps", "misfit",
)  # fmt: skip


def model(y, switches, num_atoms=None):
    """`switches` turn each likelihood on or off, so that one compilation serves them all."""
    mass = numpyro.sample("mass", dist.Gamma(6.0, 2.0))
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 1.0))
    marks = {
        "centre": dist.Uniform(0.0, 1.0),
        "width": dist.LogUniform(*WIDTHS),
        "shape": dist.Uniform(0.0, 1.0),
        "phase": dist.Normal(0.0, 1.0),
        "kind": dist.Categorical(SHARES),
    }
    size = {"num_atoms": num_atoms} if num_atoms else {"cutoff": CUTOFF, "max_atoms": ROOM}
    G = nl.sample("G", nl.GammaMeasure(mass, RATE, marks=marks, signed=True, **size))
    f = numpyro.deterministic("f", intercept + G.convolve(KERNEL, X))
    numpyro.sample("normal", dist.Normal(f, 1.0).mask(switches[0]), obs=y[0])
    numpyro.sample("poisson", dist.Poisson(jax.nn.softplus(f) + 0.1).mask(switches[1]), obs=y[1])
    numpyro.sample("student", dist.StudentT(3.0, f, 1.3).mask(switches[2]), obs=y[2])


def switches_for(likelihood):
    return np.array([likelihood == name for name in LIKELIHOODS])


def inverse_e1(values):
    grid = np.linspace(4, -60, 40_000)
    return np.exp(np.interp(np.log(values), np.log(special.exp1(np.exp(grid))), grid))


def draw_prior(rng, draws, num_atoms=None):
    """Draws, with the atoms of all of them in one flat list."""
    mass = rng.gamma(6.0, 0.5, draws)
    if num_atoms:
        owner = np.repeat(np.arange(draws), num_atoms)
        arrivals = rng.exponential(size=(draws, 2, num_atoms // 2)).cumsum(-1)
        weights = (inverse_e1(2 * arrivals / mass[:, None, None]) * [[1], [-1]]).ravel() / RATE
    else:
        owner = np.repeat(np.arange(draws), rng.poisson(mass * special.exp1(RATE * CUTOFF)))
        sizes = inverse_e1(rng.uniform(size=len(owner)) * special.exp1(RATE * CUTOFF)) / RATE
        weights = sizes * rng.choice([-1, 1], len(owner))
    centre, shape = rng.uniform(size=(2, len(owner)))
    width = np.exp(rng.uniform(*np.log(WIDTHS), len(owner)))
    phase, kind = rng.normal(size=len(owner)), rng.choice(3, len(owner), p=SHARES)
    intercept, f = rng.normal(size=draws), np.empty((draws, len(X)))
    # NumPy's cosine is many times quicker in single precision.
    envelope, shift = np.float32([2 * np.pi * 0.25 * 16**shape, 2 * np.pi * phase])
    for i, x in enumerate(X):
        t = np.float32((x - centre) / width)
        wave = np.cos(t + shift) * np.exp(-0.5 * (t / envelope) ** 2)
        values = np.choose(kind, [np.exp(-0.5 * t**2), t >= 0, wave])
        f[:, i] = intercept + np.bincount(owner, weights * values, draws)
    atoms = (owner, np.log(np.abs(weights)), centre, width, shape, phase, kind)
    return f, statistics(mass, intercept, f, *atoms)


def statistics(mass, intercept, f, owner, log_size, centre, width, shape, phase, kind):
    count = np.bincount(owner, minlength=len(f))
    # Centred, so that the noise in the count does not drown them.
    log_width = np.log(width) - np.log(WIDTHS).mean()
    per_atom = (log_size, centre - 0.5, log_width, shape - 0.5, phase**2 - 1, (kind == 1) - 0.2)
    sums = [np.bincount(owner, values, len(f)) for values in per_atom]
    probes, misfit = f[:, PROBES], np.log1p((Y[2] - f) ** 2).sum(1)
    return np.column_stack(
        [count, count == 0, mass, intercept, probes, probes[:, 1] ** 2, *sums, misfit]
    )


def statistics_of_draws(draws):
    owner, row = np.nonzero(draws["G"][..., 0])
    return statistics(
        draws["mass"], draws["intercept"], draws["f"], owner, *draws["G"][owner, row, 1:].T
    )


def simulate(rng, f):
    rate = np.logaddexp(0, f) + 0.1
    return np.stack([rng.normal(f), rng.poisson(rate), f + 1.3 * rng.standard_t(3, len(f))])


Y = simulate(np.random.default_rng(1), 0.5 + 2.2 * np.exp(-0.5 * ((X - 0.45) / 0.2) ** 2))


@cache
def weighted_prior(num_atoms):
    return draw_prior(np.random.default_rng(2), 600_000, num_atoms)


@cache
def reference(likelihood, num_atoms=None):
    """Posterior means and their standard errors, by importance sampling from the prior."""
    f, values = weighted_prior(num_atoms)
    log_weights = {
        None: lambda: np.zeros_like(f),
        "normal": lambda: -0.5 * (Y[0] - f) ** 2,
        "poisson": lambda: stats.poisson.logpmf(Y[1], np.logaddexp(0, f) + 0.1),
        "student": lambda: -2 * np.log1p((Y[2] - f) ** 2 / (3 * 1.3**2)),
    }[likelihood]().sum(1)
    weights = special.softmax(log_weights)
    assert 1 / np.sum(weights**2) > 1000
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def short_chain(sampler, burn_in=0, **options):
    return chain_of(sampler, warmup=60, draws=burn_in + DRAWS, **options)


def run_chains(chain, keys, ys, switches):
    """A chain for each key and data set: in turn on a CPU, and `CHAINS` at once elsewhere."""

    def run(key, y):
        draws, _, state = chain(key, y, switches)
        return {name: its[-DRAWS:] for name, its in draws.items()}, state.moves["G"]

    if jax.default_backend() == "cpu":
        return [jax.device_get(run(key, y)) for key, y in zip(keys, ys, strict=True)]
    runs, together = [], jax.vmap(run)
    for start in range(0, len(keys), CHAINS):
        rows = slice(start, start + CHAINS)
        batch = jax.device_get(together(keys[rows], np.array(ys[rows])))
        runs += [jax.tree.map(itemgetter(row), batch) for row in range(len(keys[rows]))]
    return runs


def errors_in_standard_units(chain, key, likelihood, num_atoms=None, chains=CHAINS):
    """Each statistic's error against `reference`, and the moves that were accepted."""
    runs = run_chains(chain, jax.random.split(key, chains), [Y] * chains, switches_for(likelihood))
    means = np.array([statistics_of_draws(draws).mean(0) for draws, _ in runs])
    expected, expected_error = reference(likelihood, num_atoms)
    # The floor is one draw's share, for a statistic such as "empty" that may never vary.
    error = np.sqrt(means.var(0, ddof=1) / chains + expected_error**2) + 1 / (DRAWS * chains)
    accepted = {kind: sum(moves.counts[kind][1] for _, moves in runs) for kind in runs[0][1].counts}
    return dict(zip(STATISTICS, (means.mean(0) - expected) / error, strict=True)), accepted
