"""Error against CPU time beside other methods, on one replicate. Writes build/peers.png.

Needs the packages in benchmarks/requirements.txt. Compilation is left out of the times and
printed apart. Where a peer has settings, it is given the best of several by true error.
"""

import argparse
import contextlib
import io
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pyBASS
import pywt
from bartz.BART import gbart
from eryn.ensemble import EnsembleSampler
from eryn.moves import GaussianMove
from eryn.prior import ProbDistContainer, uniform_dist
from eryn.state import State
from fitting import Fitter, regression, report, sampler_for
from scipy import linalg
from signals import SIGNALS, simulate
from sklearn.gaussian_process.kernels import Matern

ERYN_CALLS = 500_000


def timed(fit):
    start = time.process_time()
    estimate = fit()
    return time.process_time() - start, estimate


def ours(x, y, truth):
    for draws in (100, 1000):
        fit = Fitter(sampler_for(regression(x)), y, draws, draws)
        report("numpyro_levy compilation", {"cpu_seconds": fit.compile_seconds})
        samples, seconds = fit(0, y)
        yield seconds, samples["f"].mean((0, 1))


def numpy_lark(x, atoms):
    """lark's default dictionary. A row is log size, sign, centre, log width, shape, phase, kind."""
    f = np.zeros_like(x)
    for log_size, sign, centre, log_width, shape, phase, kind in atoms:
        t = (x - centre) * np.exp(-log_width)
        if kind < 1:
            column = np.exp(-(np.abs(t) ** (0.5 * 6**shape)))
        elif kind < 2:
            column = t >= 0
        else:
            cycles = 0.3 * 5**shape if kind < 3 else 1.5 * 16**shape
            column = np.cos(t + 2 * np.pi * phase) * np.exp(-0.5 * (t / (2 * np.pi * cycles)) ** 2)
        f += np.copysign(np.exp(log_size), sign) * column
    return f


def eryn(x, y, truth):
    """Four walkers at two temperatures, told the noise scale and which of lark's kernels to use."""
    kinds = {"bumps": (0, 1), "blocks": (1, 2), "doppler": (2, 4)}.get(arguments.signal, (0, 4))
    bounds = np.array(
        [(-1.5, 4.5), (-1, 1), (-0.05, 1.05), np.log([2e-4, 0.5]), (0, 1), (0, 1), kinds]
    )
    calls, room, shape = 0, 24, (2, 4)

    def log_likelihood(atoms):
        nonlocal calls
        calls += 1
        return -0.5 * np.sum((y - numpy_lark(x, atoms)) ** 2)

    one_atom_at_a_time = [("atom", np.outer(row, np.ones(7)) > 0) for row in np.eye(room)]
    steps = np.array([1.0, 0.0, 0.01, 1.0, 0.5, 0.3, 0.0]) + 1e-9
    moves = [
        (
            GaussianMove(
                {"atom": np.diag((size * steps) ** 2)}, gibbs_sampling_setup=one_atom_at_a_time
            ),
            0.5,
        )
        for size in (0.02, 0.2)
    ]
    np.random.seed(0)
    sampler = EnsembleSampler(
        shape[1],
        {"atom": 7},
        log_likelihood,
        {"atom": ProbDistContainer({i: uniform_dist(*pair) for i, pair in enumerate(bounds)})},
        tempering_kwargs={"betas": np.array([1, 0.4]), "adaptive": False},
        branch_names=["atom"],
        nleaves_max={"atom": room},
        nleaves_min={"atom": 1},
        moves=moves,
        rj_moves=True,
        num_repeats_rj=10,
    )
    coords = np.random.uniform(*bounds.T, (*shape, room, 7))
    state = State({"atom": coords}, inds={"atom": np.tile(np.arange(room) < 3, (*shape, 1))})
    seconds, curves = 0.0, []
    for budget in (ERYN_CALLS // 25, ERYN_CALLS // 5, ERYN_CALLS):
        while calls < budget:
            spent, state = timed(lambda state=state: sampler.run_mcmc(state, 5))
            seconds += spent
            cold = zip(
                state.branches["atom"].coords[0], state.branches["atom"].inds[0], strict=True
            )
            curves.append(np.mean([numpy_lark(x, atoms[used]) for atoms, used in cold], 0))
        report("Eryn", {"calls": calls, "calls_per_second": calls / seconds})
        yield seconds, np.mean(curves[len(curves) // 2 :], 0)


def best_of(fits, truth):
    return min(map(timed, fits), key=lambda run: np.mean((run[1] - truth) ** 2))


def bass(x, y, truth):
    def fit(steps, h2):
        np.random.seed(0)
        with contextlib.redirect_stdout(io.StringIO()):
            model = pyBASS.bass(
                x[:, None],
                y,
                nmcmc=steps,
                nburn=steps // 2,
                thin=steps // 400,
                npart=1,
                h1=1,
                h2=h2,
            )
        return model.predict(x[:, None]).mean(0)

    for steps in (4_000, 16_000):
        yield best_of([lambda steps=steps, h2=h2: fit(steps, h2) for h2 in (1.0, 0.01)], truth)


def bart(x, y, truth):
    def fit(draws):
        data = x[:, None].astype(np.float32), y.astype(np.float32)
        model = gbart(*data, numcut=len(x), ndpost=draws, nskip=draws, printevery=None)
        return np.asarray(model.yhat_train_mean)

    for draws in (300, 1500):
        fit(draws)  # compiles
        yield timed(lambda draws=draws: fit(draws))


def gaussian_process(x, y, truth):
    """A Matérn kernel whose length and noise maximise the marginal likelihood on a grid."""

    def fit(smoothness):
        best, noises = (np.inf, None), np.geomspace(1e-4, 1, 40)[:, None]
        for length in np.geomspace(1e-3, 1, 10):
            values, vectors = linalg.eigh(Matern(length, nu=smoothness)(x[:, None]))
            values, rotated = np.maximum(values, 0), vectors.T @ (y - y.mean())
            costs = np.log(np.mean(rotated**2 / (values + noises), 1)) + np.log(
                values + noises
            ).mean(1)
            shrunk = rotated * values / (values + noises[costs.argmin()])
            best = min(best, (costs.min(), y.mean() + vectors @ shrunk), key=lambda pair: pair[0])
        return best[1]

    yield best_of([lambda nu=nu: fit(nu) for nu in (0.5, 1.5, 2.5)], truth)


def wavelets(x, y, truth):
    """Hard thresholds on the undecimated transform."""

    def fit(wavelet, factor):
        coarse, *details = pywt.swt(y, wavelet, level=6, trim_approx=True)
        threshold = factor * np.median(np.abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(len(y)))
        return pywt.iswt(
            [coarse, *(pywt.threshold(d, threshold, "hard") for d in details)], wavelet
        )

    settings = [(w, factor) for w in ("haar", "db2", "sym4", "sym8") for factor in (0.8, 1.0)]
    yield best_of([lambda pair=pair: fit(*pair) for pair in settings], truth)


METHODS = {
    "Eryn": eryn,
    "pyBASS": bass,
    "bartz": bart,
    "Gaussian process": gaussian_process,
    "wavelets": wavelets,
    "numpyro_levy": ours,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("signal", choices=SIGNALS)
arguments = parser.parse_args()

x, truth, y = simulate(arguments.signal, 100)
_, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
for name, method in METHODS.items():
    points = [(seconds, np.mean((f - truth) ** 2)) for seconds, f in method(x, y, truth)]
    for seconds, error in points:
        report(name, {"cpu_seconds": seconds, "mse": error})
    axes.loglog(*np.transpose(points), "o-", label=name)
axes.set(xlabel="CPU seconds", ylabel="mean squared error", title=arguments.signal.capitalize())
axes.legend()
Path("build").mkdir(exist_ok=True)
plt.savefig("build/peers.png", dpi=100)
