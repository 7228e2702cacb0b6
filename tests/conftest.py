import contextlib
import dataclasses
import gc
import os
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

# Four devices, for parallel chains.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

# Compiling is most of the suite's time, and these halve it.
XLA_FLAGS = [
    "--xla_backend_optimization_level=1",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_disable_hlo_passes=simplify-while-loops,while-loop-invariant-code-motion,"
    "while-loop-constant-sinking",
    # A loop then becomes one function, and a sampler of a small model runs a fifth faster.
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000",
]
if version("jaxlib").startswith("0.10."):
    # On arrays as small as ours, a call to YNNPACK costs more than the sum that it makes.
    XLA_FLAGS += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_experimental_ynn_fusion_type="]
os.environ.setdefault("XLA_FLAGS", " ".join(XLA_FLAGS))
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# Workers, subprocesses and later runs share their programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

# Tracing makes millions of objects that live on, and the collector would keep visiting them.
gc.set_threshold(200_000, 20, 100)

if sys.platform == "linux":
    # XLA's threads, one for each device, would otherwise interrupt each other for half the time.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # One core for each xdist worker: XLA's thread pools run half as fast when they share cores.
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

import numpyro_levy as nl  # noqa: E402

COMPILE_BOUND = (
    "tests/results/*", "test_atoms_view.py", "test_devices.py", "test_examples.py",
    "test_kernels.py", "test_lark.py", "test_measure_inference.py", "test_measure_table.py",
    "test_noise.py", "test_point_patterns.py", "test_recipes.py", "test_run.py",
    "test_sampler_errors.py", "test_smooth.py", "test_survival.py", "test_yielding_priors.py",
)  # fmt: skip
"""Files whose programs are left unoptimised, unless a test is marked `optimised`. That halves the
time to compile them, and makes them 3 to 10 times slower to run."""


class Optimisation:
    """A plugin, since the hooks of this file would not reach the docstring examples."""

    def pytest_runtest_protocol(self, item):
        brief = isinstance(item, pytest.DoctestItem) or any(map(item.path.match, COMPILE_BOUND))
        if marker := item.get_closest_marker("optimised"):
            brief = marker.args == (False,)
        jax.config.update("jax_disable_most_optimizations", brief)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(brief)  # for its subprocesses


def pytest_configure(config):
    config.pluginmanager.register(Optimisation())


@pytest.fixture
def seed(request):
    """Derived from the test's name, so that nobody picks it."""
    return zlib.crc32(request.node.name.encode()) % 2**31


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def key(seed):
    return jax.random.key(seed)


@pytest.fixture(scope="session")
def rjmcmc():
    """`nl.RJMCMC` with some of its settings changed."""

    def build(model, **changes):
        sampler = nl.RJMCMC(model)
        sampler.settings = dataclasses.replace(sampler.settings, **changes)
        return sampler

    return build


@pytest.fixture(scope="session")
def plain_rjmcmc(rjmcmc):
    """Without HMC, so that it compiles sooner: for tests of everything around the moves."""
    return lambda model: rjmcmc(model, hmc_per_atom=0, candidates=2)
