"""The examples on the page about measures."""

import re
from pathlib import Path

import numpy as np
import numpyro
from measure_checks import key_for, quick_jit


def test_examples_run_and_give_finite_fields():
    page = (Path(__file__).parents[2] / "docs" / "measures.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))

    @quick_jit
    def run(key):
        names = {}
        exec(code, names)
        with numpyro.handlers.seed(rng_seed=key):
            return names["path"], names["f"], *names["model"](names["t"])

    fields = np.array(run(key_for("page")))
    assert fields.shape == (4, 101) and np.isfinite(fields).all() and np.ptp(fields, axis=1).all()
