"""The README, the manual, the notebooks and the demo run as printed, with shortened samplers.

Each chain's starting point stands in for its draws, since compiling the moves is slow. `make demo`,
`make pictures` and `make notebooks` run them in full.
"""

import inspect
import json
import re
import runpy
from functools import partial
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import pytest
from numpyro.infer import MCMC, NUTS

import numpyro_levy as nl
from numpyro_levy.inference import chains, running
from numpyro_levy.mcmc.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:These draws have not converged")

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted(ROOT.glob("docs/*.md"))
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))

# For the models that a page defines and never calls.
POINTS = np.linspace(0, 1, 5)
ARGUMENTS = {"x": POINTS, "t": POINTS, "n": 5, "treated": POINTS.round(), "group": np.arange(5) % 3}
ARGUMENTS |= {"dose": POINTS, "trials": np.full(5, 10), "exposure": 1.0}
COLUMNS = {"surface": 2, "many_inputs": 10}
SITE_MAKERS = {"sample", "lark", "mixture", "hazard", "intensity", "point_pattern"}


def force(monkeypatch, cls, change):
    """Pass the keyword arguments of every new `cls` through `change`."""
    original = cls.__init__
    monkeypatch.setattr(
        cls, "__init__", lambda self, *args, **given: original(self, *args, **change(given))
    )


def few_draws(given):
    chains = min(given.get("num_chains", 1), 2)
    short = {"num_warmup": min(given["num_warmup"], 8), "num_samples": 8, "num_chains": chains}
    return given | short | {"progress_bar": False}


@pytest.fixture
def shortened(monkeypatch, tmp_path):
    """Compiling is nearly all the cost, so this cuts the size of the programs above all."""
    force(monkeypatch, MCMC, few_draws)
    force(monkeypatch, NUTS, lambda given: given | {"max_tree_depth": 2})
    force(
        monkeypatch,
        Settings,
        lambda given: given | {"hmc_per_atom": 0, "splits_per_atom": 0, "exchanges_per_atom": 1},
    )
    monkeypatch.setattr(running, "WARMUP", chains.CHUNK)
    monkeypatch.setattr(chains, "compiler_options", lambda level: {})
    monkeypatch.setattr(
        nl, "run", lambda *args, **given: running.run(*args, **given | {"max_draws": 16})
    )
    # The devices exist already, and this would change the environment of later subprocesses.
    monkeypatch.setattr(numpyro, "set_host_device_count", lambda count: None)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with plt.rc_context():
        yield
    plt.close("all")


def leave_unsampled(monkeypatch, trace_moves):
    transition = nl.RJMCMC.transition

    def stay(self, model, state):
        if trace_moves:
            jax.eval_shape(partial(transition, self, model), state)
        # ArviZ 1 refuses to estimate LOO from draws that are all alike.
        nudged = {name: state.z[name] + 1e-3 for name in state.frozen}
        return state._replace(i=state.i + 1, z=state.z | nudged), {}

    monkeypatch.setattr(nl.RJMCMC, "transition", stay)


def execute(path, blocks):
    names = {"__name__": "example"}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"<{path.name}, block {number}>", "exec"), names)
    return names


def models_in(names):
    return {
        name: value
        for name, value in names.items()
        if inspect.isfunction(value)
        and value.__globals__ is names
        and SITE_MAKERS & set(value.__code__.co_names)
    }


def arguments_for(name, model, names):
    known = names | ARGUMENTS
    if name in COLUMNS:
        known["x"] = np.tile(POINTS[:, None], COLUMNS[name])
    parameters = inspect.signature(model).parameters.values()
    named = (each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    return [known[each.name] for each in named if each.default is each.empty]


def sites_of(model, arguments):
    sites = {}

    def trace(key):
        sites.update(
            numpyro.handlers.trace(numpyro.handlers.seed(model, key)).get_trace(*arguments)
        )

    jax.eval_shape(trace, jax.random.key(0))
    return sites


def cells_of(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, shortened, monkeypatch):
    leave_unsampled(monkeypatch, trace_moves=True)
    names = execute(page, BLOCK.findall(page.read_text("utf-8")))
    runs = [value for value in names.values() if isinstance(value, MCMC)]
    fitted = [run.sampler.model for run in runs if run.last_state is not None]
    fitted += [value.model for value in names.values() if isinstance(value, nl.Fit)]
    for name, model in models_in(names).items():
        if model not in fitted:
            assert sites_of(model, arguments_for(name, model, names)), name


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(notebook, shortened, monkeypatch):
    leave_unsampled(monkeypatch, trace_moves=False)  # its stored outputs are from the real moves
    execute(notebook, ["".join(cell["source"]) for cell in cells_of(notebook)])
    assert plt.get_fignums()


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_reads_without_being_run(notebook):
    cells = cells_of(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output for output in outputs if output["output_type"] == "error"]
    assert notebook.name in (ROOT / "notebooks" / "README.md").read_text("utf-8")


def test_demo(shortened, capsys, monkeypatch):
    leave_unsampled(monkeypatch, trace_moves=True)
    runpy.run_path(str(ROOT / "notebooks" / "demo.py"))
    assert plt.imread("build/motorcycle.png").std() > 0
    assert re.search(r"noise_scale.*Wrote build", capsys.readouterr().out, re.DOTALL)
