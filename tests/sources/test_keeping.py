"""A small streamed source is read once for all the passes of a call, and a large one is not held."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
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
    monkeypatch.setattr("betahat.sources.keeping.KEPT_VALUES", limit)
    frame.write_csv(tmp_path / "data.csv")

    fit = bh.ols("y ~ center(x)", tmp_path / "data.csv", cluster="g")

    assert sum(rows_read) == passes * 9000
    assert dict(fit.se) == pytest.approx(dict(bh.ols("y ~ center(x)", frame, cluster="g").se), rel=1e-12)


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
