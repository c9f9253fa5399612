"""What polars, numba, Arrow and Dask do not promise: betahat either does without it, or pins it here."""

import pickle
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.io.plugins import register_io_source
from sources.passes import labels, levels, numbers

import betahat as bh
from betahat.cli import run
from betahat.linalg import jit
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of

ROWS = np.arange(60)
Y, X = np.random.default_rng(0).normal(size=(2, 60))
FRAME = pd.DataFrame({"y": Y, "x": X, "firm": ROWS % 12, "state": ROWS % 6, "year": ROWS % 5})


def partitions(pieces, meta):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, pieces)), meta=meta, verify_meta=False)


def assert_same(fit, expected):
    assert list(fit.coef) == list(expected.coef)
    for name in ("coef", "se"):
        np.testing.assert_allclose(np.asarray(getattr(fit, name)), np.asarray(getattr(expected, name)), rtol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x + I(state == 2)", "y ~ x + I(state == 2) | year"])
def test_a_cluster_is_one_whatever_type_each_part_gives_its_label(tmp_path, formula):
    frame = FRAME.assign(cluster=FRAME.state)
    paths = [tmp_path / name for name in ("a.parquet", "b.parquet", "c.csv")]
    frame[:20].to_parquet(paths[0])
    frame[20:40].astype({"cluster": float}).to_parquet(paths[1])
    frame[40:].to_csv(paths[2], index=False)
    assert_same(bh.ols(formula, paths, cluster="cluster"), bh.ols(formula, frame, cluster="cluster"))


@pytest.mark.parametrize("claimed", ["string", "category", "int64", "float32", "datetime64[ns]"])
def test_dask_partitions_count_for_more_than_their_meta(claimed):
    data = partitions([FRAME[:30], FRAME[:0].astype(object), FRAME[30:]], FRAME[:0].astype({"x": claimed}))
    fit = bh.ols("y ~ x", FRAME)
    assert_same(bh.ols("y ~ x", data), fit)
    np.testing.assert_allclose(fit.predict(data), fit.fitted, rtol=1e-13)


def test_short_floats_are_known_as_such_whatever_the_meta_says():
    frame = FRAME.assign(third=X / 3).astype({"x": "float32", "third": "float32"})
    with pytest.warns(bh.BetahatWarning, match="third"):
        assert list(bh.ols("y ~ x + third", partitions([frame], frame[:0].astype(float))).coef) == ["Intercept", "x"]


@pytest.mark.parametrize("claimed", ["float64", "category"])
def test_text_is_a_factor_whatever_the_meta_says(claimed):
    frame = FRAME.assign(g=np.array(["a", "b", "c"])[ROWS % 3])[["y", "g"]]
    data = partitions([frame, frame.assign(g=np.nan)], {"y": float, "g": claimed})
    assert_same(bh.ols("y ~ g", data), bh.ols("y ~ g", frame))


def unsteady():
    rng = np.random.default_rng(0)
    return (
        pl.from_pandas(FRAME)
        .lazy()
        .filter(pl.col("x").map_batches(lambda x: pl.Series(rng.random(len(x)) < 0.8), pl.Boolean))
    )


def test_a_small_query_runs_once_for_all_the_passes_of_a_fit():
    assert_same(*(bh.ols("y ~ center(x)", data, vcov="HC1") for data in (unsteady(), unsteady().collect())))


def test_passes_that_see_different_rows_are_refused(monkeypatch):
    monkeypatch.setattr("betahat.sources.batch_cache.KEPT_VALUES", 0)
    rng = np.random.default_rng(0)
    sample = dd.from_pandas(FRAME, 1).map_partitions(lambda part: part.sample(50, random_state=rng), meta=FRAME[:0])
    for data in (unsteady(), sample, duckdb.sql("select range as y, random() as x from range(9)")):
        with pytest.raises(bh.BetahatError, match="computed again"):
            bh.ols("y ~ center(x)", data)


def test_a_lazy_frame_streams_in_order_and_is_not_run_to_the_end_after_a_failure():
    made = []

    def pieces(*_):
        for k in range(10_000):
            made.append(k)
            yield pl.DataFrame({"x": np.full(100_000, k)})

    source = source_of(register_io_source(pieces, schema={"x": pl.Int64}))
    results = source.open(Request((("x", "integer"),))).map(lambda batch: batch.numbers["x"])
    first = np.concatenate([next(results), next(results)])
    results.close()
    assert (first == np.arange(len(first)) // 100_000).all()
    assert len(made) < 1000


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # how older polars tells of it
@pytest.mark.parametrize("seed", range(12))
def test_a_lazy_frame_that_fails_anywhere_is_never_taken_for_whole(seed, tmp_path):
    rng, rows = np.random.default_rng(seed), 1000
    sizes = rng.integers(1, 4, 4) * rows + rng.integers(2, size=4) * rng.integers(rows, size=4) * (seed % 3 > 0)
    files = [tmp_path / f"{k}.parquet" for k in range(len(sizes))]
    for file, size in zip(files, sizes, strict=True):
        pl.DataFrame({"x": ["1"] * size}).write_parquet(file, row_group_size=300)

    def count():
        scans = pl.scan_parquet(files) if seed % 2 else pl.concat(map(pl.scan_parquet, files))
        with source_of(scans.cast(pl.Float64)).frames(["x"], rows) as frames:
            return sum(frame.height for frame in frames)

    assert count() == sizes.sum()
    spoiled = files[rng.integers(len(files))]
    pl.read_parquet(spoiled).vstack(pl.DataFrame({"x": ["no"]})).write_parquet(spoiled, row_group_size=300)
    with pytest.raises(pl.exceptions.PolarsError):
        count()


@pytest.mark.parametrize(
    ("value", "number"),
    [
        (date(1970, 1, 3), 2),
        (datetime(1970, 1, 1, 0, 1, 0, 500_000), 60.5),
        (time(0, 2), 120),
        (timedelta(minutes=3), 180),
        (Decimal("12345678901234567.25"), Fraction("12345678901234567.25")),
    ],
)
def test_polars_stores_times_and_decimals_as_counts(value, number):
    assert numbers(pl.DataFrame({"x": [value, None]}), "x") == [number, None]


def test_polars_stores_an_enum_as_places_among_its_categories():
    frame = pl.DataFrame({"g": ["a", None, "c"]}, schema={"g": pl.Enum(["c", "b", "a"])})
    assert labels(frame, "g") == ["a", None, "c"]


@pytest.mark.parametrize(("top", "dtype"), [(2**127 - 1, pl.Int128), (2**128 - 1, pl.UInt128)])
def test_the_longest_integers(top, dtype):
    ids = [top - int(k) for k in FRAME.state]
    expected = bh.ols("y ~ x | state", FRAME)
    for column in (ids, pl.Series(ids, dtype=dtype)):
        data = {"y": Y, "x": X, "state": column}
        assert numbers(data, "state") == ids
        assert_same(fit := pickle.loads(pickle.dumps(bh.ols("y ~ x | state", data))), expected)
        np.testing.assert_allclose(fit.predict(data), expected.fitted, rtol=1e-12)
        assert np.isnan(fit.predict({"x": 1.0, "state": 1})).all()
        with pytest.raises(bh.BetahatError, match="too large"):
            bh.ols("y ~ C(state + 1)", data)


def test_longer_integers_are_refused_and_not_merged():
    with pytest.raises(bh.BetahatError, match="128 bits"):
        labels({"g": [2**200, 2**200 + 1]}, "g")


@pytest.mark.skipif(not hasattr(pl, "Float16"), reason="this polars has no half floats")
def test_half_floats_are_saved_as_labels():
    data = pl.from_pandas(FRAME).with_columns((pl.col("state") / 10).cast(pl.Float16))
    fit = bh.ols("y ~ C(state)", data)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.fitted, rtol=1e-13)


@pytest.mark.parametrize("name", ["^a$", "*"])
def test_a_name_is_never_a_pattern(tmp_path, name):
    data, model, output = (str(tmp_path / each) for each in ("data.csv", "model.json", "out.csv"))
    frame = pl.DataFrame({"y": ROWS, "x": ["1,500", "2,250", "3,125"] * 20, name: ["0,5", "1,25"] * 30})
    frame.write_csv(data, separator=";")
    assert run(["fit", "y ~ x", data, "--save", model]) == 0
    assert run(["predict", model, data, "--keep", name, "-o", output]) == 0
    assert pl.read_csv(output).columns == ["row", name, "fit"]
    assert run(["fit", "y ~ x", data, "--by", name, "--window", "5", "--results", "glance", "-o", output]) == 0
    assert {name, "nobs"} < set(pl.read_csv(output).columns)


@pytest.mark.parametrize("label", ["x^", "x\x01", "xڀ"])
def test_the_first_bytes_of_a_block_are_only_text(tmp_path, label):
    (path := tmp_path / "data.csv").write_text(f"g,y\n{label},1\nb,2\n", encoding="utf-8")
    assert labels(path, "g") == [label, "b"]


@pytest.mark.parametrize("order", [[10, 2, 9], ["m", "z", "a"], [0.5, 10.0, 2.0]])
def test_a_pandas_categorical_is_a_factor_through_arrow_too(tmp_path, order):
    frame = pd.DataFrame({"g": pd.Categorical.from_codes([1, 0, -1, 2], order)})
    frame.to_feather(tmp_path / "a.feather")
    frame.to_parquet(tmp_path / "a.parquet")
    ordered = {"g": pa.array(frame.g.cat.as_ordered())}
    for data in (pa.Table.from_pandas(frame), ordered, tmp_path / "a.feather", tmp_path / "a.parquet"):
        assert source_of(data).kind("g") == "category"
        assert labels(data, "g") == labels(frame, "g")
        is_lost = data == tmp_path / "a.parquet" and not isinstance(order[0], str)  # pyarrow keeps only text's
        assert levels(data, "g") == list(map(str, sorted(order) if is_lost else order))


def test_arrow_types_that_polars_lacks():
    assert numbers(pa.table({"t": pa.array([60]).cast(pa.timestamp("s", "+05:30"))}), "t") == [60]
    spans = pa.array([(1, 1, 1)], pa.month_day_nano_interval())
    for data in ({"x": spans}, pa.table({"x": spans})):
        with pytest.raises(bh.BetahatError, match="'x', of the Arrow type"):
            numbers(data, "x")
    assert numbers(duckdb.sql("select 1 as x, interval 1 day as unused"), "x") == [1]
    with pytest.raises(bh.BetahatError, match="share names"):
        numbers(pa.table([X, X], names=["x", "x"]), "x")


def test_a_kernels_numbers_are_not_cast_to_the_types_of_its_first_call():
    @jit.kernel()
    def total(whole: int, real: float) -> float:
        return whole + real

    assert total(np.int8(1), 1) == 2
    assert total(2**40, 0.5) == 2**40 + 0.5


def test_unsigned_products_wrap():
    @jit.kernel()
    def last_bits(values: np.ndarray) -> int:
        return values[0] * values[0] + values[0]

    value = 0x9E3779B97F4A7C15
    assert last_bits(np.array([value], np.uint64)) == (value * value + value) % 2**64


def test_kernels_do_not_run_uncompiled(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytest.raises(bh.BetahatError, match="NUMBA_DISABLE_JIT"):
        jit.kernel()(lambda: 0)()


def test_a_query_whose_columns_share_a_name_loses_neither():
    query = duckdb.from_df(FRAME).project("y, x, year as x")

    assert_same(bh.ols("y ~ .", query), bh.ols("y ~ x + x_1", FRAME.assign(x_1=FRAME.year)))


def test_a_column_assigned_to_a_dask_frame_after_the_fit_can_be_clustered_by():
    frame = dd.from_pandas(FRAME, npartitions=2)
    fit = bh.ols("y ~ x", frame)
    frame["later"] = frame.firm

    assert_same(fit.with_vcov(cluster="later"), bh.ols("y ~ x", FRAME, cluster="firm"))


@pytest.mark.parametrize("form", [lambda table: table.to_batches()[0], pa.Table.to_reader])
def test_a_record_batch_or_a_stream_is_typed_as_its_table_is(form):
    stamps = pd.date_range("2020-01-01T00:00+05:30", periods=60)
    frame = FRAME.assign(year=pd.Categorical(FRAME.year, [3, 1, 0, 2, 4]), time=stamps)

    assert_same(bh.ols("y ~ year + time", form(pa.Table.from_pandas(frame))), bh.ols("y ~ year + time", frame))


def test_an_interval_of_months_is_refused_without_a_panic(capfd):
    with pytest.raises(bh.BetahatError, match="Cannot read the column 'wait'"):
        bh.ols("y ~ wait", duckdb.from_df(FRAME).project("y, to_months(firm::integer) as wait"))

    assert not capfd.readouterr().err
