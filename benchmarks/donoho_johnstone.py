"""Accuracy and convergence of the defaults on the four Donoho-Johnstone signals."""

import argparse

from fitting import (
    Fitter,
    fit_vectorized,
    medians,
    regression,
    report,
    sampler_for,
    score,
    score_all,
)
from signals import SIGNALS, simulate

FIRST_SEED = 200  # the defaults were chosen on lower seeds


def scores_in_turn(sampler, seeds, truths, ys, draws):
    fit = Fitter(sampler, ys[0], draws, draws)
    report("compilation", {"cpu_seconds": fit.compile_seconds})
    for seed, truth, y in zip(seeds, truths, ys, strict=True):
        fitted, seconds = fit(seed, y)
        yield score(fitted, truth) | {"cpu_seconds": seconds}


def scores_at_once(sampler, seeds, truths, ys, draws):
    return score_all(fit_vectorized(sampler, seeds, ys, draws, draws), truths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=list(SIGNALS))
    parser.add_argument("--replicates", type=int, default=10)
    parser.add_argument("--draws", type=int, default=1000, help="and as many for warm-up")
    parser.add_argument("--num-atoms", type=int, help="use the fixed-size form of lark")
    parser.add_argument("--vectorized", action="store_true", help="all fits at once, for a GPU")
    arguments = parser.parse_args()

    seeds = list(range(FIRST_SEED, FIRST_SEED + arguments.replicates))
    data = [simulate(name, seed) for name in arguments.signals for seed in seeds]
    xs, truths, ys = zip(*data, strict=True)
    sampler = sampler_for(regression(xs[0], num_atoms=arguments.num_atoms))
    scores = (scores_at_once if arguments.vectorized else scores_in_turn)(
        sampler, seeds * len(arguments.signals), truths, ys, arguments.draws
    )
    for name in arguments.signals:
        rows = []
        for seed in seeds:
            rows.append(next(scores))
            report(f"{name}, seed {seed}", rows[-1])
        report(f"{name}, median", medians(rows))


if __name__ == "__main__":
    main()
