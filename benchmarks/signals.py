"""Donoho and Johnstone's four test signals, on the grid and scale of Wolpert, Clyde and Tu."""

import numpy as np

PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])


def blocks(x):
    heights = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
    return (1 + np.sign(x[:, None] - PLACES)) / 2 @ heights


def bumps(x):
    heights = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
    widths = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
    return (1 + np.abs(x[:, None] - PLACES) / widths) ** -4.0 @ heights


def doppler(x):
    return np.sqrt(x * (1 - x)) * np.sin(2 * np.pi * 1.05 / (x + 0.05))


def heavisine(x):
    return 4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x)


SIGNALS = {"blocks": blocks, "bumps": bumps, "doppler": doppler, "heavisine": heavisine}


def simulate(name, seed, n=1024, sd=7.0):
    """x, the signal scaled to standard deviation `sd`, and the signal plus Normal(0, 1) noise."""
    x = np.arange(n) / n
    signal = SIGNALS[name](x)
    signal *= sd / signal.std()
    return x, signal, signal + np.random.default_rng(seed).standard_normal(n)
