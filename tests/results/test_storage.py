"""Saving, loading and continuing."""

import os
import subprocess
import sys
from dataclasses import replace

import arviz as az
import h5py
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS

import numpyro_levy as nl

integration = pytest.mark.integration


@pytest.fixture
def fit(rng):
    names = ["a/b", "a.b", "chain", "σ = 1\n\0'\"", "", "/", "v_dim_0", "x" * 500]
    samples = {name: rng.standard_normal((2, 5)) for name in names}
    for dtype in "bool", "int8", "uint32", "int64", "float16", "bfloat16", "float32":
        samples[dtype] = rng.integers(0, 100, (2, 5, 3)).astype(dtype)
    samples |= {"v": np.full((2, 5, 3), [np.nan, np.inf, 1e-300]), "empty": np.zeros((2, 5, 0))}
    moves = {"a/b": {"proposed": {"birth": 2.0}, "accepted": {"birth": 1.0}, "most_atoms": 3}}
    state = {".i": np.array(7), ".z['a/b']": np.ones((2, 3))}
    return nl.Fit(samples, {"diverging": np.ones((2, 5), bool)}, state=state, moves=moves)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


@integration
def test_any_names_and_dtypes_survive_and_arviz_opens_the_file(fit, tmp_path):
    nl.save(fit, tmp_path / "fit.nc")
    loaded = nl.load(tmp_path / "fit.nc")
    for part in "samples", "stats", "state":
        assert_same(getattr(loaded, part), getattr(fit, part))
    assert loaded.moves == fit.moves and loaded.get_samples()["empty"].shape == (10, 0)
    posterior = az.from_netcdf(str(tmp_path / "fit.nc"))["posterior"]
    np.testing.assert_array_equal(posterior["float32"], fit.samples["float32"])


@integration
def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    nl.save(replace(fit, stats={}), path)
    nl.save(fit, path)
    before = path.read_bytes()

    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        nl.save(fit, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    assert nl.load(path).stats
    with pytest.raises(FileNotFoundError, match="folder"):
        nl.save(fit, tmp_path / "missing" / "fit.nc")
    with pytest.raises(IsADirectoryError):
        nl.save(fit, tmp_path)


@integration
def test_truncated_damaged_foreign_and_newer_files(rng, tmp_path):
    path = tmp_path / "fit.nc"
    nl.save(nl.Fit({"a": rng.standard_normal((2, 50_000))}), path)
    whole = path.read_bytes()
    with h5py.File(path) as file:
        chunk = file["posterior/a"].id.get_chunk_info(0).byte_offset + 100
    damaged = whole[:chunk] + bytes(8) + whole[chunk + 8 :]
    for content in b"", whole[:5], whole[:1000], whole[:-1], damaged:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            nl.load(path)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(ValueError, match="not a fit"):
        nl.load(path)
    xr.Dataset({"a": ("n", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit"):
        nl.load(path)
    path.write_bytes(whole)
    with h5py.File(path, "r+") as file:
        file.attrs["numpyro_levy_format"] = 2
    with pytest.raises(ValueError, match="version 2.*Upgrade"):
        nl.load(path)


def model(x, y):
    level = numpyro.sample("level", dist.Normal(0.0, 0.1))
    G = nl.sample("G", nl.GammaMeasure(3.0, marks=dist.Uniform(0, 1), cutoff=0.2, max_atoms=32))
    f = G.convolve(lambda x, mark: x > mark, x)
    numpyro.sample("y", dist.Normal(level + f).mask(np.array([True, False, True])), obs=y)


SECOND_HALF = """
import sys, numpyro_levy as nl
from numpyro.infer import MCMC
from numpyro_levy.mcmc.settings import Settings
from test_storage import model

sampler = nl.RJMCMC(model)
sampler.settings = {settings!r}
mcmc = MCMC(sampler, num_warmup=0, num_samples=500, progress_bar=False)
nl.save(nl.load(sys.argv[1], model, [0.25, 0.5, 1], [1, None, 4]).resume(mcmc), sys.argv[1])
"""


def test_500_and_500_in_another_process_equal_1000(plain_rjmcmc, key, tmp_path):
    sampler, path = plain_rjmcmc(model), tmp_path / "fit.nc"

    def run(draws, *data):
        mcmc = MCMC(sampler, num_warmup=100, num_samples=draws, progress_bar=False)
        mcmc.run(key, *data, extra_fields=("num_steps",))
        return nl.Fit.of(mcmc)

    # Each of the three runs holds the same data in another form.
    frame = pd.DataFrame({"y": pd.array([1, None, 4])}, index=[9, 3, 3])
    nl.save(run(500, pl.Series([0.25, 0.5, 1.0]), frame), path)
    subprocess.run(
        [sys.executable, "-c", SECOND_HALF.format(settings=sampler.settings), path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    whole, halves = run(1000, np.array([0.25, 0.5, 1]), np.array([1.0, 0, 4])), nl.load(path)
    for part in "samples", "stats", "state":
        assert_same(getattr(halves, part), getattr(whole, part))
    assert halves.moves == whole.moves and len(np.unique(whole.samples["level"])) > 500


@integration
def test_continuing_nuts_chains_and_refusing_another_run(seed, tmp_path):
    def normal(y, scale=1.0):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, scale))), obs=y)

    def mcmc(model=normal, warmup=0, draws=20, chains=2, **options):
        settings = {"num_chains": chains, "chain_method": "vectorized", "progress_bar": False}
        return MCMC(NUTS(model, **options), num_warmup=warmup, num_samples=draws, **settings)

    half, path = mcmc(warmup=30), tmp_path / "fit.nc"
    half.run(jax.random.PRNGKey(seed), 1.0)
    nl.save(half, path)
    half.post_warmup_state = half.last_state
    half.run(half.last_state.rng_key, 1.0)
    fit = nl.load(path, normal, 1.0)
    found = fit.resume(used := mcmc()).samples["mean"]
    assert used.post_warmup_state is None  # so its next run warms up
    np.testing.assert_allclose(found[:, 20:], half.get_samples(True)["mean"], atol=1e-4)

    doubled = {name: leaf.astype(float) for name, leaf in fit.state.items()}
    for other, run, message in [
        (nl.load(path, normal, 9.0), mcmc(), "model or its data"),
        (fit, mcmc(lambda y: normal(y, 2.0)), "model or its data"),
        (nl.load(path), mcmc(), "needs the model"),
        (fit, mcmc(chains=3), "num_chains=2"),
        (fit, mcmc(warmup=100), "num_warmup=0"),
        (fit, mcmc(dense_mass=True), "cannot be continued.*shape"),
        (replace(fit, state=fit.state | {".old": np.ones(2)}), mcmc(), "cannot be continued.*old"),
        (replace(fit, state=doubled), mcmc(), "enable_x64"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.resume(run)


@integration
def test_a_file_that_is_no_fit_is_never_replaced(fit, tmp_path):
    table, other, empty = tmp_path / "data.csv", tmp_path / "other.nc", tmp_path / "empty"
    table.write_text("x,y\n1,2\n")
    xr.Dataset({"a": ("n", [1.0])}).to_netcdf(other, engine="h5netcdf")
    for path in table, other:
        before = path.read_bytes()
        with pytest.raises(FileExistsError, match="not a fit.*another `path`"):
            nl.save(fit, path)
        assert path.read_bytes() == before
    empty.touch()
    nl.save(fit, empty)
    assert_same(nl.load(empty).samples, fit.samples)


FULL_DISK = """
import resource, sys, numpy as np, numpyro_levy as nl

fit = nl.Fit({"a": np.random.default_rng(0).standard_normal((2, 50_000))})
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
try:
    nl.save(fit, sys.argv[1])
    sys.exit("The limit had no effect.")
except OSError:
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
nl.save(fit, sys.argv[1])
"""


@integration
@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_the_process_and_its_draws_outlive_a_write_that_fails_part_way(tmp_path):
    subprocess.run([sys.executable, "-c", FULL_DISK, tmp_path / "fit.nc"], check=True)
    assert nl.load(tmp_path / "fit.nc").shape == (2, 50_000)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]
