"""The examples on the pages about `lark` and the sampler are working models."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["docs/lark.md", "docs/sampler.md"])
def test_models_draw_data(page, key):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S))
    names, models = {}, re.findall(r"^def (\w+)\(x, y=None\)", code, re.M)
    exec(code, names)
    assert models
    for model in models:
        predict = Predictive(names[model], num_samples=2)
        y = jax.jit(lambda key, predict=predict: predict(key, np.arange(5))["y"])(key)
        assert y.shape == (2, 5) and np.isfinite(y).all()
