"""What an installed copy holds and loads, and that the reference covers it."""

import inspect
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

import numpyro_levy as nl

ROOT = Path(__file__).parents[1]
LAYERS = (
    "failure", "laws", "kernels", "measures", "processes", "theory",
    "moves", "sampler", "primitives", "analysis",
)  # fmt: skip


def public_names(module=nl, prefix="numpyro_levy"):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: (\S+)$", (ROOT / "docs/reference.md").read_text(), re.M)
    assert sorted(listed) == sorted(dict(public_names()))


def test_every_public_name_has_an_example():
    assert [name for name, value in public_names() if ">>>" not in (value.__doc__ or "")] == []


def test_imports_point_down_the_layers():
    for height, layer in enumerate(LAYERS):
        for path in (ROOT / "numpyro_levy").glob(f"{layer}*/**/*.py"):
            used = re.findall(r"^ *from numpyro_levy(?:\.| import )(\w+)", path.read_text(), re.M)
            assert set(used) <= set(LAYERS[: height + 1]), path


@pytest.mark.integration
def test_the_import_is_light_and_leaves_jax_alone():
    script = """
import sys, jax, numpyro, numpyro.infer
settings = dict(jax.config.values)
import numpyro_levy
assert not {"arviz", "matplotlib", "pandas", "xarray"} & set(sys.modules)
assert settings.items() <= jax.config.values.items()
numpyro.set_host_device_count(3)
assert jax.local_device_count() == 3  # too late if the import had made an array
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={"JAX_PLATFORMS": "cpu"})
    assert resources.files(nl).joinpath("py.typed").is_file()
