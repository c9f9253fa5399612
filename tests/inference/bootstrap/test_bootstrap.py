"""The bootstrap as it is used: beside a peer, from every source, in tables, and when it must refuse or warn."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import BetahatWarning, DataError, LimitError, OptionError


def panel(seed=0, states=15, treated=7):
    rng = np.random.default_rng(seed)
    state, year = np.indices((states, 8)).reshape(2, -1)
    y, x, z, other = rng.normal(size=(4, len(state))) + rng.normal(size=(4, states))[:, state]
    columns = {
        "y": y,
        "x": x.round(),
        "z": z,
        "d": z + other,
        "other": other,
        "law": (state < treated) * (year > 3) * 1.0,
    }
    return pl.DataFrame(columns | {"state": state, "year": year, "kind": rng.integers(3, size=len(y))})


def assert_same(found, expected):
    assert found.p_value == expected.p_value
    assert found.replicates == pytest.approx(expected.replicates, rel=1e-9)
    assert np.array(found.intervals) == pytest.approx(np.array(expected.intervals), rel=1e-9)


@pytest.mark.parametrize(
    ("effects", "term", "t", "further", "ordered"),
    [
        ("", "bill_length_mm", 5.489358483780378, 2, [0.25850651856806606, 0.8501469594480026, 3.9469588228776606]),
        ("", "bill_depth_mm", -7.836831169095776, 8, [0.2813303652036422, 1.173541971980215, 7.4586188438466845]),
        (
            "| species",
            "bill_length_mm",
            6.338848869249728,
            2,
            [0.24834983686044662, 0.8856776247544136, 3.600308592999539],
        ),
        (
            "| species",
            "bill_depth_mm",
            10.447610935452412,
            0,
            [0.28300509793942097, 0.8020791016521193, 4.1332605632525],
        ),
    ],
)
def test_against_wildboottest(effects, term, t, further, ordered):
    """From its version 0.3.2: WildboottestCL, type "11", the null imposed, dummies written out, all 512 patterns.

    `ordered` is np.sort(abs(t_boot))[[100, 300, 500]]. Rounding decides whether it counts the two patterns that tie.
    """
    data = pl.read_csv(bh.example_path(), null_values="NA").drop_nulls()
    fit = bh.ols(f"flipper_length_mm ~ bill_length_mm + bill_depth_mm {effects}", data, cluster="island^year")

    found = fit.bootstrap(term, draws="rademacher")

    assert found.statistic == pytest.approx(t, rel=1e-9)
    assert np.sort(np.abs(found.replicates))[[100, 300, 500]] == pytest.approx(ordered, rel=1e-9)
    assert further - 512 * found.p_value in (0, 2)


@pytest.mark.parametrize("cluster", ["state", ["state", "kind^year"], None])
def test_the_seed_settles_the_answer_whatever_the_source(tmp_path, monkeypatch, cluster):
    def drawn(data, seed=5):
        return bh.ols("y ~ law + x + C(kind) | state + year", data, cluster=cluster).bootstrap("law", 1500, seed=seed)

    data = panel()
    expected, shuffled = drawn(data), data.sample(fraction=1, shuffle=True, seed=1)
    shuffled[:50].write_csv(tmp_path / "a.csv")
    shuffled[50:].with_columns(pl.col("state") * 1.0).write_csv(tmp_path / "b.csv")
    backwards = pl.Enum([str(each) for each in reversed(range(15))])
    retyped = [shuffled.cast({"state": each}) for each in (pl.Float32, pl.String)]
    retyped.append(retyped[1].cast({"state": backwards}))

    for source in [shuffled.lazy(), *retyped, str(tmp_path / "*.csv"), dd.from_pandas(shuffled.to_pandas(), 4)]:
        assert_same(drawn(source), expected)
    monkeypatch.setenv("BETAHAT_THREADS", "3")
    assert_same(drawn(shuffled), expected)
    assert drawn(data, seed=6).p_value != expected.p_value


def test_more_draws_continue_the_same_stream_and_use_each_value_alike():
    from betahat.inference.bootstrap.draws import Draws

    for kind, count in [("rademacher", 2), ("webb", 6)]:
        draws = Draws(kind, 70, 3000, 0)
        whole = draws.between(0, 3000)
        assert np.array_equal(whole[:, 17:40], draws.between(17, 40))
        assert np.unique(whole, return_counts=True)[1] / whole.size == pytest.approx([1 / count] * count, abs=0.005)
        assert np.abs(whole @ whole.T / 3000 - np.eye(70)).max() < 0.09


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_and_offsets_change_nothing(scale):
    data = panel(1)
    expected = bh.ols("y ~ x + z | year", data, cluster="state").bootstrap("x = 0.1", 300)
    moved = data.with_columns(y=(pl.col("y") + 1e3 * pl.col("z")) * scale, x=pl.col("x") + 1e12)

    found = bh.ols("y ~ x + z | year", moved, cluster="state").bootstrap(f"-2 * x = {-0.2 * scale}", 300)

    assert found.replicates == pytest.approx(expected.replicates, rel=1e-8)
    assert np.array(found.intervals) / scale == pytest.approx(np.array(expected.intervals), rel=1e-9)


def test_it_says_where_a_term_of_an_interaction_is_tested():
    fit = bh.ols("y ~ x * C(kind)", panel(), cluster="state")
    assert fit.bootstrap("x", 299).notes == [fit.test("x").note] != [""]


def test_a_draw_that_only_ties_leaves_no_value_in_the_set():
    fit = bh.ols("y ~ x", panel(states=2), cluster="state")
    found = [fit.bootstrap("x", 1, draws="rademacher", seed=seed) for seed in range(8)]
    tied = [each for each in found if abs(each.replicates[0]) == pytest.approx(abs(each.statistic))]
    assert tied and all((each.p_value, each.intervals) == (0, []) for each in tied)


def test_any_clustered_covariance_draws_cr1():
    fit = bh.ols("y ~ law | state + year", panel(), cluster="state")
    found = fit.with_vcov("CR2", cluster="state").bootstrap("law", 300)
    assert_same(found, fit.bootstrap("law", 300))
    assert found.statistic == pytest.approx(fit.t["law"], rel=1e-12)


def test_notes_on_few_treated_clusters_and_few_draws():
    def notes(states, treated, *reps, term="law", **options):
        fit = bh.ols("y ~ x + law | state + year", panel(2, states, treated), cluster="state")
        return " ".join(fit.bootstrap(term, *reps, **options).notes)

    assert "itself unreliable" in notes(50, 3, 199) and "itself unreliable" in notes(50, 47, 199, term="x, law")
    assert notes(50, 6, 199) == notes(50, 3, 199, term="x") == ""
    assert "Raise reps to 999" in notes(50, 25, 500, level=0.99)
    assert "at most 128 different" in notes(8, 4, draws="rademacher") and notes(8, 4) == ""


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "error", "said"),
    [
        ("y ~ x", {}, {"reps": 0}, OptionError, "reps must be"),
        ("y ~ x", {}, {"reps": 99.5}, OptionError, "reps must be"),
        ("y ~ x", {}, {"seed": None}, OptionError, "seed must be"),
        ("y ~ x", {}, {"level": 95}, OptionError, "level must"),
        ("y ~ x", {}, {"draws": "normal"}, OptionError, "draws must"),
        ("y ~ x", {}, {"reps": 10**8}, LimitError, "at most"),
        ("y ~ x", {"cluster": "state"}, {"draw_by": "year"}, OptionError, "draw_by must"),
        ("y ~ x", {"vcov": "DK", "time": "year"}, {}, OptionError, "independent clusters"),
        ("y ~ x | d ~ z", {}, {}, OptionError, "'d = 0'"),
        ("y ~ x | d ~ z", {}, {"hypothesis": "d = 1e200"}, DataError, "1e100 standard errors"),
        ("I(2 * x) ~ x", {}, {}, DataError, "perfect"),
        ("y ~ law | state + year", {"cluster": "state"}, {"hypothesis": "law"}, DataError, "single row or cluster"),
        ("y ~ x + z + d", {"cluster": "kind"}, {"hypothesis": "x, z, d"}, DataError, "rank 2"),
    ],
)
def test_refusals(formula, options, arguments, error, said):
    with pytest.raises(error, match=said):
        bh.ols(formula, panel(treated=1), **options).bootstrap(**{"hypothesis": "x"} | arguments)


def test_too_much_work_is_refused_before_the_rows_are_read():
    x, y = np.random.default_rng(0).normal(size=(2, 20_000))
    data = {"x": x, "y": y}
    fit = bh.ols("y ~ x", data)
    y[0] = 5.0  # which a pass would notice
    with pytest.raises(LimitError, match="Lower reps"):
        fit.bootstrap("x", 10**7)


def test_memory_is_flat_in_draws_times_clusters(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "2")
    fit = bh.ols("y ~ x | year", panel(states=2000), cluster="state")
    fit.bootstrap("x", 99)
    tracemalloc.start()
    fit.bootstrap("x", 9999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 2000 * 9999


def test_it_needs_the_rows_but_does_not_keep_them():
    fit = bh.ols("y ~ x", panel(), cluster="state")
    found = fit.bootstrap("x", 299)
    assert_same(pickle.loads(pickle.dumps(found)), found)
    with pytest.raises(DataError, match="needs the rows"):
        pickle.loads(pickle.dumps(fit)).bootstrap("x")


def test_a_row_for_each_of_many_fits():
    data = panel()
    fits = bh.ols_many(["y ~ x | year", "other ~ x + z", "y ~ z"], data, cluster="state")

    with pytest.warns(BetahatWarning, match="No bootstrap for 1 of the 3"):
        table = fits.bootstrap("x = 0", 299, seed=2)

    alone = bh.ols("other ~ x + z", data, cluster="state").bootstrap("x = 0", 299, seed=2)
    expected = alone.statistic, alone.p_value, alone.intervals[0][0], len(alone.intervals)
    assert table.select("statistic", "p_value", "conf_low", "pieces").row(1) == pytest.approx(expected)
    assert table["p_value"][2] is None and "no coefficient or term 'x'" in table["note"][2]


def test_a_table_shows_it_under_the_estimate():
    fit = bh.ols("y ~ x + z", panel(), cluster="state")
    one, difference, both = (fit.bootstrap(each, 299) for each in ("x", "x - z = 0.1", "x, z"))

    text = " ".join(str(bh.table([one, difference, both])).split())

    assert "Bootstrap p-value of 0.1" in text and "Bootstrap 95% set" in text and "x - z" in text
    assert f"p-value of x, z = 0 is {both.p_value:.3g}" in text and "299 Rademacher draws by state" in text
    assert "p-value of 100 0 Bootstrap" in " ".join(str(bh.table([fit.bootstrap("x = 100", 299)])).split())


def test_the_plot_shades_the_set():
    from matplotlib import pyplot

    fit = bh.ols("y ~ x + z", panel(), cluster="state")
    found = fit.bootstrap("x", 299)

    draws, curve = found.plot(labels={"x": "Age"}).axes

    assert sum(bar.get_height() for bar in draws.patches) == 299
    assert (len(curve.patches), curve.get_xlabel()) == (len(found.intervals), "Age")
    assert len(fit.bootstrap("x, z", 299).plot().axes) == 1
    pyplot.close("all")
