"""A small streamed source is read once for all the passes of a call, and a large one is not held."""

import gc
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.sources import memory
from betahat.sources.base import Batch
from betahat.sources.files.batches import Batches


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pl.DataFrame({"y": rng.normal(size=9000), "x": rng.normal(size=9000), "g": rng.integers(60, size=9000)})


@pytest.fixture
def rows_read(monkeypatch):
    counts, load = [], Batches._batch

    def counted(*arguments):
        batch = load(*arguments)
        counts.append(batch.rows)
        return batch

    monkeypatch.setattr(Batches, "_batch", counted)
    monkeypatch.setattr("betahat.sources.files.delimited.BLOCK_BYTES", 20_000)
    return counts


@pytest.mark.parametrize(("limit", "passes"), [(1 << 24, 1), (20_000, 3), (0, 3)])
def test_a_file_is_read_again_only_if_it_is_too_large_to_keep(frame, tmp_path, monkeypatch, rows_read, limit, passes):
    monkeypatch.setattr("betahat.sources.batch_cache.KEPT_VALUES", limit)
    frame.write_csv(tmp_path / "data.csv")

    fit = bh.ols("y ~ center(x)", tmp_path / "data.csv", cluster="g")

    assert sum(rows_read) == passes * 9000
    assert dict(fit.se) == pytest.approx(dict(bh.ols("y ~ center(x)", frame, cluster="g").se), rel=1e-12)


@pytest.mark.parametrize("limit", [1 << 24, 20_000, 0])
@pytest.mark.parametrize("late", ["7", "07", " 7", "+7", "NA", "seven"])
def test_ids_mean_the_same_whether_or_not_the_batches_are_joined(frame, tmp_path, monkeypatch, rows_read, limit, late):
    monkeypatch.setattr("betahat.sources.batch_cache.KEPT_VALUES", limit)
    monkeypatch.setattr("betahat.sources.batch_cache._WORTH_A_THREAD", 1000)
    ids = frame["g"].cast(pl.String).scatter([8000, 8001], late).scatter([5, 4000], None)
    frame.with_columns(ids).write_csv(tmp_path / "data.csv")
    meant = frame.with_columns(ids.str.strip_chars().replace("NA", None))

    fit, expected = (bh.ols("y ~ x | g", data, cluster="g") for data in (tmp_path / "data.csv", meant))

    assert (fit.nobs, fit.df_resid) == (expected.nobs, expected.df_resid)
    assert dict(fit.se) == pytest.approx(dict(expected.se), rel=1e-12)


def test_labels_of_two_types_do_not_look_like_changed_data(frame, tmp_path):
    frame[:4000].write_csv(first := tmp_path / "a.csv")
    frame[4000:].write_parquet(second := tmp_path / "b.parquet")

    assert bh.ols("y ~ x | g", [first, second]).residuals == pytest.approx(bh.ols("y ~ x | g", frame).residuals)


def test_batches_read_before_a_column_changed_its_type_are_not_kept(frame, tmp_path, monkeypatch, rows_read):
    monkeypatch.setattr("betahat.sources.files.delimited.HEAD_BYTES", 5_000)
    frame = frame.with_columns(z=pl.Series([*range(8999), 0.5], dtype=pl.Float64))
    spelled = pl.col("z").cast(pl.String).str.strip_suffix(".0")
    frame.with_columns(spelled).write_csv(tmp_path / "data.csv")

    fit = bh.ols("y ~ x + z", tmp_path / "data.csv", vcov="HC3")

    assert dict(fit.se) == pytest.approx(dict(bh.ols("y ~ x + z", frame, vcov="HC3").se), rel=1e-12)


def test_a_later_call_reads_the_file_again(frame, tmp_path):
    frame.write_csv(tmp_path / "data.csv")
    fit = bh.ols("y ~ x", tmp_path / "data.csv", cluster="g")
    frame.with_columns(pl.col("y") + 1).write_csv(tmp_path / "data.csv")

    with pytest.raises(bh.BetahatError, match="have changed"):
        fit.with_vcov("HC1")


@pytest.mark.parametrize("lazy", [False, True])
def test_kept_batches_go_with_the_call_without_the_garbage_collector(frame, tmp_path, lazy):
    def alive():
        return sum(type(each) is Batch for each in gc.get_objects())

    frame.write_csv(tmp_path / "data.csv")
    data = frame.lazy() if lazy else tmp_path / "data.csv"
    bh.ols("y ~ x", data, cluster="g")  # compiling leaves cycles of its own
    gc.collect()
    gc.disable()
    try:
        before, fit = alive(), bh.ols("y ~ x", data, cluster="g")
        assert (alive(), fit.nobs) == (before, 9000)
    finally:
        gc.enable()


@pytest.mark.parametrize("formula", ["y ~ long", "y ~ long * x"])
@pytest.mark.parametrize("unit", [1, Decimal("0.001")])
def test_one_long_number_does_not_make_other_batches_look_like_changed_data(frame, monkeypatch, formula, unit):
    frame = frame.with_columns(long=pl.Series([(2**60 + 1) * unit, *(k * unit for k in range(8998)), None]))
    whole = bh.ols(formula, frame, vcov="HC1")
    fit = bh.ols(formula, frame.lazy())
    monkeypatch.setattr("betahat.sources.queries.batch_rows", lambda _: 1000)  # as more columns or threads would

    assert dict(fit.with_vcov("HC1").se) == pytest.approx(dict(whole.se), rel=1e-9, nan_ok=True)


def test_a_change_in_the_last_digit_of_a_long_number_is_noticed(frame):
    data = {"y": frame["y"].to_numpy(), "long": 2**60 + np.arange(9000)}
    fit = bh.ols("y ~ long", data)
    data["long"][5] += 1

    with pytest.raises(bh.BetahatError, match="have changed"):
        fit.with_vcov("HC1")


def test_a_frame_with_nulls_is_converted_once_for_the_passes_of_a_call_and_again_for_the_next(frame, monkeypatch):
    frame = frame.with_columns(x=pl.when(pl.col("x") < 2).then("x"))
    expected = bh.ols("y ~ x", frame.drop_nulls(), vcov="HC1").se["x"]
    calls, convert = [], memory._converted
    monkeypatch.setattr(memory, "_converted", lambda *arguments: calls.append(1) or convert(*arguments))

    fit = bh.ols("y ~ x", frame, cluster="g")
    assert len(calls) == 1
    assert fit.with_vcov("HC1").se["x"] == pytest.approx(expected)
    assert len(calls) == 2
