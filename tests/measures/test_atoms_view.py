"""The `Atoms` view and the table behind it, on atoms written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from measure_cases import LEVY
from measure_checks import UNIT, assert_mean, key_for, quick_jit
from numpyro.primitives import Messenger
from scipy import special, stats

import numpyro_levy as nl
from numpyro_levy.measures import MarkSpace
from numpyro_levy.measures.field import FIELD_MESSAGE

TABLE = np.array([[1, np.log(0.5), 0.2], [0, 99, -7], [-1, np.log(2), 0.6], [1, 0, 0.9]])
SIGNED = nl.GammaMeasure(3.0, 2.0, marks=dist.Beta(2.0, 3.0), cutoff=0.1, signed=True)
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def test_view_shows_the_largest_first():
    G = SIGNED.atoms(TABLE)
    np.testing.assert_allclose(G.weights, [-2, 1, 0.5, 0], rtol=1e-6)
    np.testing.assert_allclose(np.exp(G.log_weights), [2, 1, 0.5, 0], rtol=1e-6)
    np.testing.assert_allclose(G.marks[:3], [0.6, 0.9, 0.2])
    assert G.active.tolist() == [True, True, True, False] and G.count == 3
    assert 0 < G.marks[3] < 1


def test_sets_paths_and_integrals():
    G = SIGNED.atoms(TABLE)
    assert G.total() == pytest.approx(-0.5)
    assert G.measure_of((0.2, 0.6)) == pytest.approx(-2)
    assert G.measure_of(lambda s: abs(s - 0.5) > 0.2) == pytest.approx(1.5)
    assert G.integrate(jnp.square) == pytest.approx(0.02 - 0.72 + 0.81, abs=1e-6)
    np.testing.assert_allclose(G.cumulative([0.95, -np.inf, 0.2, 0.7]), [-0.5, 0, 0.5, -1.5])


def test_cutoff_density_is_that_of_a_poisson_process():
    sizes, marks = np.array([0.5, 2, 1]), [0.2, 0.6, 0.9]
    expected = np.sum(np.log(1.5) - 2 * sizes + stats.beta(2, 3).logpdf(marks))
    assert SIGNED.log_prob(TABLE) == pytest.approx(expected - 3 * special.exp1(0.2), rel=1e-5)
    assert SIGNED.log_prob(0 * TABLE) == pytest.approx(-3 * special.exp1(0.2), rel=1e-5)
    for column, wrong in ((0, 0.5), (1, np.log(0.09)), (2, 1.5)):
        assert quick_jit(SIGNED.log_prob)(jnp.asarray(TABLE).at[0, column].set(wrong)) == -np.inf


@quick_jit
@jax.value_and_grad
def everything(parameters, table):
    marks = dist.Gamma(parameters[2], 1.0)
    measure = nl.GammaMeasure(*parameters[:2], marks=marks, cutoff=0.1, signed=True)
    G = measure.atoms(table * parameters[3] ** np.array([0, 1, 1]))
    field = G.convolve(lambda x, s: jnp.log(s) * x, [1.0, 2.0])
    return measure.log_prob(table) + field.sum() + G.weights @ jnp.sqrt(G.marks)


junk = st.floats(-(2.0**100), 2.0**100, width=32)


@quick
@given(size=junk, mark=junk, order=st.permutations(range(4)))
def test_junk_and_order_of_rows_change_nothing(size, mark, order):
    table, parameters = TABLE.copy(), np.array([3.0, 2.0, 0.5, 1.0])
    table[1, 1:] = size, mark
    value, gradient = everything(parameters, table[list(order)])
    expected, expected_gradient = everything(parameters, TABLE)
    assert np.isfinite(expected_gradient).all()
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-4)


@pytest.mark.parametrize(
    "form",
    [list, tuple, np.array, jnp.array, lambda x: pd.Series(x, index=[7, 3, 5], dtype="Int64")],
)
def test_any_form_of_x_gives_the_same_field(form):
    field = SIGNED.atoms(TABLE).convolve(lambda x, s: s * x**-1, form([1, 2, 100_000]))
    np.testing.assert_allclose(field, -0.2 / np.array([1, 2, 100_000]), rtol=1e-5)


def test_points_with_several_columns():
    G, frame = SIGNED.atoms(TABLE), pd.DataFrame({"a": [1, 2], "b": [3.0, 5.0]})
    fields = [
        G.convolve(lambda x, s: s * x[0] * x[1], frame),
        G.convolve(lambda x, s: s * x[0] * x[1], (frame.a, [3, 5])),
        G.convolve(lambda x, s: s * x["a"] * x["b"], dict(frame)),
    ]
    np.testing.assert_allclose(fields, [[-0.6, -2.0]] * 3, rtol=1e-5)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([0.0, np.nan], "`x` contains NaN, first in row 1"),
        ({"a": [1.0], "b": [np.nan]}, r"`x\['b'\]` contains NaN"),
        (pd.Series([1, None], dtype="Int64"), "`x`"),
        (([1, 2], [1]), "one length"),
        (0.5, "scalar"),
        (["a"], "real numbers"),
    ],
)
def test_bad_points_are_refused_even_while_tracing(x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jax.eval_shape(lambda table: SIGNED.atoms(table).convolve(lambda x, s: s, x), TABLE)


def test_drift_follows_the_marks():
    G = nl.StableMeasure(0.5, 0, 1, marks=dist.Uniform(0, 2), drift=4, cutoff=0.1).atoms(TABLE)
    assert G.total() == pytest.approx(3.5)
    np.testing.assert_allclose(G.cumulative([-1, 0.5, 3]), [0, 1.5, 3.5])
    assert G.integrate(lambda s: s, average=1.0) == pytest.approx(3.8)

    def kernel(x, s):
        return x * s

    with pytest.raises(ValueError, match="average"):
        G.convolve(kernel, [2])
    kernel.average = lambda x, marks: x * marks.mean
    assert G.convolve(kernel, [2])[0] == pytest.approx(7.6)


def test_only_needed_compensation_asks_for_an_average():
    def field(alpha, skew=0.5):
        measure = nl.StableMeasure(alpha, skew, 1, marks=UNIT, cutoff=0.1)
        return measure.atoms(TABLE).convolve(lambda x, s: s, [0.0])[0]

    for value in (field(0.9), field(1.5, 0), quick_jit(field)(0.9)):
        assert value == pytest.approx(-0.2, abs=1e-6)
    with pytest.raises(ValueError, match="average"):
        field(1.5)
    with pytest.raises(Exception, match="average"):
        quick_jit(field)(1.5).block_until_ready()


def test_a_normalised_stable_measure_may_learn_its_stability():
    table = np.array([[1, 0.0, 0.25], [1, -1.0, 0.75]])

    @quick_jit
    @jax.value_and_grad
    def log_prob(alpha):
        measure = nl.StableMeasure(alpha, 1, 1, marks=UNIT, num_atoms=2).normalized()
        return measure.log_prob(table) + measure.atoms(table).integrate(lambda s: s)

    scale, mean = np.sqrt(2 / np.pi), 0.75 - special.expit(1) / 2
    value, gradient = log_prob(0.5)
    assert value == pytest.approx(2 * np.log(scale / 2) + 0.5 - scale * np.exp(0.5) + mean, 1e-5)
    assert np.isfinite(gradient)
    with pytest.raises(Exception, match="`stability` must be below 1"):
        jax.block_until_ready(log_prob(1.5))


def test_sums_are_announced_with_the_sites_own_value():
    class Cache(Messenger):
        def process_message(self, message):
            if message["type"] == FIELD_MESSAGE and message["site_value"] is table:
                message["value"] = jnp.array([10.0])

    table = jnp.asarray(TABLE)
    G = nl.StableMeasure(0.5, 0, 1, marks=UNIT, drift=4, cutoff=0.1).atoms(table)
    with Cache():
        assert G.total() == 14


@pytest.mark.parametrize("shift", [0.0, -5000.0, 500.0])
def test_normalising_survives_underflow_and_overflow(shift):
    measure = nl.GammaMeasure(1.0, marks=UNIT, num_atoms=2).normalized()
    table = np.array([[1, shift + 1, 0.25], [1, shift, 0.75]])
    share = special.expit(1)
    mean, gradient = quick_jit(
        jax.value_and_grad(lambda t: measure.atoms(t).integrate(lambda s: s))
    )(table)
    assert mean == pytest.approx(0.75 - share / 2, rel=1e-5)
    np.testing.assert_allclose(gradient[:, 2], [share, 1 - share], rtol=1e-5)
    np.testing.assert_allclose(measure.atoms(table).weights, [share, 1 - share], rtol=1e-5)
    assert_mean(measure.atoms(table).draw(key_for(shift), (5000,)) == 0.25, share)


@quick
@given(order=st.permutations(range(7)))
def test_sort_restores_both_series(order):
    measure = nl.GammaMeasure(3.0, marks=UNIT, num_atoms=7, signed=True)
    table = measure.sample(key_for("sort"))
    assert table[:, 0].tolist() == [1] * 4 + [-1] * 3
    np.testing.assert_array_equal(measure.sort(table[np.array(order)]), table)


@pytest.mark.parametrize("name", ["signed gamma", "stable", "beta", "compound Poisson"])
def test_member_is_the_unbatched_measure(name):
    batched = LEVY[name](
        np.array([[2.0], [3.0]]), np.array([0.5, 1.5, 2.0]), marks=UNIT, cutoff=0.2
    )
    single = LEVY[name](3.0, 1.5, marks=UNIT, cutoff=0.2)
    signs, sizes = np.array([[1.0], [-1.0], [0.0]]), np.array([-1e30, -2.0, -0.5, 1.0, 1e30])

    def read(measure):
        assert measure.batch_shape == ()
        return measure.log_intensity(signs, sizes), measure.expected_count

    @quick_jit
    def run(index):
        member = batched.member(index)
        size = member.sample_jumps(key_for(name), (2000,), -1.0)[1]
        return read(member), read(single), size, jnp.exp(jnp.diff(single.log_tail([-1.0, -0.5])))

    (intensity, count), expected, size, share = jax.tree.map(np.asarray, run(4))
    np.testing.assert_allclose(intensity, expected[0], rtol=1e-5)
    np.testing.assert_allclose(count, expected[1], rtol=1e-5)
    assert np.isneginf(intensity[2]).all() and np.isneginf(intensity[:, :2]).all()
    assert np.isneginf(intensity[1, 2]) == (single.law.signs == (1,))
    assert size.min() > -1
    assert_mean(size > -0.5, share)


@pytest.mark.filterwarnings("error")
def test_mark_space_flattens_and_scores_mixed_marks():
    fields = {"z": dist.Normal(np.zeros(2)), "kind": dist.Categorical(np.array([0.3, 0.7]))}
    space = MarkSpace(fields | {"shares": dist.Dirichlet(np.ones(3))})
    flat = quick_jit(lambda key: space.sample(key, (4, 5)))(key_for("marks"))
    marks = space.unflatten(flat)
    assert [part.shape[2:] for part in marks.values()] == [(2,), (), (3,)]
    assert jnp.issubdtype(marks["kind"].dtype, np.integer)
    np.testing.assert_array_equal(space.flatten(marks), flat)
    expected = stats.norm.logpdf(marks["z"]).sum(-1) + np.log(
        2 * np.array([0.3, 0.7])[marks["kind"]]
    )
    np.testing.assert_allclose(space.log_prob(flat), expected, rtol=1e-5)
    for column, wrong in ((0, np.nan), (2, 0.5), (2, 2.0), (3, -0.1)):
        assert np.isneginf(space.log_prob(np.where(np.arange(6) == column, wrong, flat))).all()


def test_a_prior_draw_that_needs_more_room_fails():
    measure = nl.GammaMeasure(10.0, marks=UNIT, cutoff=1e-3, max_atoms=20)
    with pytest.raises(ValueError, match="max_atoms"):
        measure.sample(key_for("full"))
    with pytest.raises(Exception, match="max_atoms"):
        quick_jit(jax.vmap(measure.sample))(jax.random.split(key_for("full"))).block_until_ready()


def test_default_room_grows_with_constants_even_while_tracing():
    def draw(key):
        return nl.GammaMeasure(500, marks=UNIT, cutoff=1e-3).sample(key)

    table = quick_jit(draw)(key_for("room"))
    assert 1.3 * (table[:, 0] != 0).sum() < len(table) == len(draw(key_for("room")))


def gamma(**options):
    return nl.GammaMeasure(1.0, **({"marks": UNIT} | options))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (gamma, "`cutoff=`.*`num_atoms=`"),
        (lambda: gamma(cutoff=0.1, num_atoms=3), "leave out `cutoff`"),
        (lambda: gamma(cutoff=0), "`cutoff` must be positive"),
        (lambda: gamma(num_atoms=2.5), "`num_atoms` must be an integer"),
        (lambda: gamma(num_atoms=1, signed=True), "`num_atoms` must be at least 2"),
        (lambda: gamma(cutoff=0.1, max_atoms=0), "`max_atoms` must be at least 1"),
        (lambda: gamma(cutoff=0.1, marks=(0, 1)), "`marks` must be"),
        (lambda: gamma(cutoff=0.1, rate="fast"), "`rate` must be a number"),
        (lambda: gamma(cutoff=[0.1] * 3, rate=[1, 2]), "do not broadcast"),
        (lambda: gamma(num_atoms=3).atoms(TABLE), "`value` has shape"),
        (lambda: gamma(cutoff=0.1).normalized(), "can be empty"),
        (lambda: gamma(num_atoms=4, signed=True).normalized(), "positive weights"),
        (lambda: gamma(cutoff=0.1).atoms(TABLE).draw(key_for(0)), "normalized"),
        (lambda: gamma(cutoff=0.1).atoms(TABLE).measure_of((1, 0)), "low ≤ high"),
        (lambda: gamma(cutoff=0.1).atoms(TABLE).cumulative([1], field="t"), "`field`"),
        (lambda: nl.StableMeasure(2, 0, 1, marks=UNIT, cutoff=1), "`stability`"),
        (lambda: nl.StableMeasure(1, 2, 1, marks=UNIT, cutoff=1), "`skew`"),
        (lambda: nl.StableMeasure(1.5, 1, 1, marks=UNIT, cutoff=1e-9), "Raise `cutoff`"),
        (lambda: nl.StableMeasure(1.5, 1, 1, marks=UNIT, num_atoms=5).normalized(), "compensation"),
        (lambda: nl.GeneralizedGammaMeasure(1, 1, marks=UNIT, cutoff=1), "`discount`"),
        (lambda: nl.BetaProcess(1, marks=UNIT, cutoff=1), "below 1"),
        (lambda: nl.CompoundPoisson(1, 2.0, marks=UNIT), "`jumps`"),
        (lambda: nl.CompoundPoisson(9, UNIT, marks=UNIT, num_atoms=5).normalized(), "empty"),
        (lambda: nl.sample("G", UNIT), "must be a random measure"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_lists_integers_and_series_are_parameters_like_any_other():
    expected = nl.GammaMeasure(np.array([2.0, 3.0]), 1.0, marks=UNIT, cutoff=1.0).sample(key_for(0))
    for mass in ([2, 3], jnp.array([2, 3]), pd.Series([2, 3], index=[5, 1])):
        measure = nl.GammaMeasure(mass, 1, marks=dist.Uniform(0, 1), cutoff=1)
        np.testing.assert_allclose(measure.sample(key_for(0)), expected, rtol=1e-6)
