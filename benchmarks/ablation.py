"""What each part of the sampler buys: the defaults with one part off, and the plain moves alone."""

import argparse

from fitting import PLAIN, Fitter, accuracy, convergence, regression, report, sampler_for
from signals import SIGNALS, simulate

VARIANTS = {
    "default": {},
    "no-shear": {"shear_share": 0.0},
    "no-glide": {"leapfrog_steps": 0},
    "no-clones": {"clone_share": 0.0},
    "no-neighbours": {"neighbour_share": 0.0},
    "no-annealing": {"first_power": 1.0},
    "plain": PLAIN,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=list(SIGNALS))
parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
parser.add_argument("--draws", type=int, default=1000, help="and as many for warm-up")
parser.add_argument("--effort", type=float, default=1.0)
arguments = parser.parse_args()

x, _, example = simulate("blocks", 0)
for variant in arguments.variants:
    sampler = sampler_for(regression(x), effort=arguments.effort, **VARIANTS[variant])
    fit = Fitter(sampler, example, arguments.draws, arguments.draws)
    for name in arguments.signals:
        _, truth, y = simulate(name, 100)
        draws, seconds = fit(100, y)
        figures = {"mse": accuracy(draws["f"], truth)["mse"]} | convergence(draws)
        figures |= {"cpu_seconds": seconds, "ess_per_second": figures["ess"] / seconds}
        report(f"{variant}, {name}", figures)
