"""The table of a function's peaks, dips, steps, changes of slope and waves."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro.infer import MCMC

from numpyro_levy.results.fit import Fit
from numpyro_levy.results.intervals import interval, interval_names, tail_of
from numpyro_levy.results.lines import MEASUREMENTS, measure_lines
from numpyro_levy.results.matching import (
    DRAW,
    LEAST_PROBABILITY,
    MARKS,
    OWN,
    PEAK,
    PLACE,
    RESOLUTION,
    SIZE,
    WIDTH,
    Feature,
    Matching,
    own_marks,
)

if TYPE_CHECKING:
    import pandas as pd

QUANTITIES = ("place", "size", "width")
COLUMNS = ("group", "feature", "probability", *QUANTITIES, *MEASUREMENTS)


def tabulate_features(
    matching: Matching,
    features: list[Feature],
    quantities: list[str],
    draws: list[dict[str, np.ndarray]],
    tail: float,
) -> "pd.DataFrame":
    """:param draws: for each feature, those of the `quantities` that it has."""
    import pandas as pd

    rows = []
    for feature, its in zip(features, draws, strict=True):
        row: dict[str, Any] = {"group": feature.group, "feature": feature.label}
        row["probability"] = feature.atoms.shape[1] / matching.num_draws
        for quantity, values in its.items():
            if len(known := values[~np.isnan(values)]):
                row |= interval(quantity, known, tail)
        rows.append(row)
    numbers = ["probability", *(column for each in quantities for column in interval_names(each))]
    table = pd.DataFrame(rows, columns=["group", "feature", *numbers])
    table = table.astype(dict.fromkeys(numbers, float))
    for column in {*interval_names("place"), *interval_names("apex")} & set(numbers):
        table[column] = matching.shown(table[column].to_numpy())
    return table if len(matching.atoms.shape) > 2 else table.drop(columns="group")


def feature_table(
    mcmc: MCMC | Fit,
    name: str,
    *,
    probability: float = 0.9,
    least_probability: float = LEAST_PROBABILITY,
    resolution: float = RESOLUTION,
) -> "pd.DataFrame":
    """A row for each peak, dip, step, change of slope or wave inside the data, in order of place.

    `probability` is the share of draws that hold the feature. `place`, `size` and `width` are
    medians over those draws, each with an interval such as `place_low` to `place_high`, as are a
    kernel's own marks. Peaks and dips also have the `apex`, `height`, `fwhm` (full width at half
    height) and `area` of the whole line, however many atoms make it.

    :param name: the name of a primitive such as `lark`, or of a measure's site.
    :param probability: that of the intervals.
    :param least_probability: less probable features are left out.
    :param resolution: atoms of a draw that have one sign and similar widths count as one if they
        are closer than this many widths. With 0, each atom stands alone.

    >>> list(nl.feature_table(mcmc, "f").columns[:5])
    ['feature', 'probability', 'place', 'place_low', 'place_high']
    """
    fit, tail = Fit.of(mcmc), tail_of(probability)
    matching = Matching(fit, name, least_probability, resolution)
    features, atoms = matching.features(), matching.atoms
    marks = [OWN * (mark in COLUMNS) + mark for mark in own_marks(atoms)]
    draws = [
        {"place": each.atoms[PLACE], "size": each.sign * each.atoms[SIZE]}
        | {"width": each.atoms[WIDTH], **dict(zip(marks, each.atoms[MARKS:], strict=True))}
        for each in features
    ]
    if peaks := [index for index, feature in enumerate(features) if feature.family == PEAK]:
        lines = measure_lines(fit, atoms, matching.numbers([features[index] for index in peaks]))
        for line, index in enumerate(peaks):
            held, sign = features[index].atoms[DRAW].astype(int), features[index].sign
            for quantity, values in lines.items():
                factor = sign if quantity in ("height", "area") else 1
                draws[index][quantity] = factor * values[line][held]
    kernel = atoms.function.kernel if atoms.function else None
    has_peaks = kernel is not None and any(part.feature == "peak" for part in kernel.parts)
    quantities = [*QUANTITIES, *(MEASUREMENTS if has_peaks else ()), *marks]
    return tabulate_features(matching, features, quantities, draws, tail)
