"""Accuracy and convergence of the defaults on the four Donoho-Johnstone signals."""

import argparse

import numpy as np
from fitting import Fitter, accuracy, convergence, regression, report, sampler_for
from signals import SIGNALS, simulate

FIRST_SEED = 100  # the defaults were chosen on seeds 0 to 2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=list(SIGNALS))
parser.add_argument("--replicates", type=int, default=10)
parser.add_argument("--num-atoms", type=int, help="use the fixed-size form of lark")
arguments = parser.parse_args()

x, _, example = simulate("blocks", 0)
fit = Fitter(sampler_for(regression(x, num_atoms=arguments.num_atoms)), example)
report("compilation", {"cpu_seconds": fit.compile_seconds})
for name in arguments.signals:
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.replicates):
        _, truth, y = simulate(name, seed)
        draws, seconds = fit(seed, y)
        rows.append(accuracy(draws["f"], truth) | convergence(draws))
        rows[-1] |= {"atoms": draws["f_count"].mean(), "cpu_seconds": seconds}
        report(f"{name}, seed {seed}", rows[-1])
    medians = {key: np.median([row[key] for row in rows]) for key in rows[0] if key != "at"}
    report(f"{name}, median", medians)
