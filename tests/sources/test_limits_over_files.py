"""A limit on clusters or groups holds for all the files together, though each alone is within it."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import LimitError
from betahat.inference.sandwich import cell_sums

JOBS = {
    "cluster_influence.MAX_HELD": (9, lambda fit: fit.cluster_influence("g")),
    "bootstrap.cell_products.MAX_HELD": (6, lambda fit: fit.with_vcov(cluster=["g", "h"]).bootstrap("x = 0", 99)),
    "questions.reference_grid.MAX_ENTRIES": (5, lambda fit: fit.slopes("x", by="g")),
}


@pytest.mark.parametrize("limit", JOBS)
def test_groups_are_counted_over_all_files(tmp_path, small_blocks, monkeypatch, limit):
    rng, group = np.random.default_rng(0), np.arange(160) // 4
    frame = pl.DataFrame({"g": group, "h": group % 8, "x": rng.normal(size=160), "y": rng.normal(size=160)})
    for k, piece in enumerate(frame.iter_slices(16)):
        piece.write_parquet(tmp_path / f"{k}.parquet")
    fit, (each, job) = bh.ols("y ~ x", tmp_path), JOBS[limit]

    monkeypatch.setattr(f"betahat.inference.{limit}", 40 * each)
    job(fit)
    monkeypatch.setattr(f"betahat.inference.{limit}", 40 * each - 1)
    with pytest.raises(LimitError, match=r"\b40 (clusters|rows)"):
        job(fit)


@pytest.mark.parametrize("options", [{"cluster": "g"}, {"cluster": ["a", "b"]}, {"vcov": "DK", "time": "g"}])
def test_a_wide_models_scores_are_counted_over_all_files(tmp_path, small_blocks, monkeypatch, options):
    rng, group = np.random.default_rng(1), np.arange(400) // 5 % 40
    frame = pl.DataFrame(rng.normal(size=(400, 13))).with_columns(g=group, a=group // 5, b=group % 5)
    for k, piece in enumerate(frame.iter_slices(40)):
        piece.write_parquet(tmp_path / f"{k}.parquet")
    wide = "column_0 ~ . - g - a - b"
    expected = bh.ols(wide, frame, **options).se

    for data in (frame, tmp_path):
        monkeypatch.setattr(cell_sums, "MAX_SCORES", 40 * 13)
        assert bh.ols(wide, data, **options).se == pytest.approx(expected, nan_ok=True)
        monkeypatch.setattr(cell_sums, "MAX_SCORES", 40 * 13 - 1)
        with pytest.raises(LimitError, match=r"\b40 clusters.*after the \|"):
            bh.ols(wide, data, **options)
        assert bh.ols(f"{wide} - column_1", data, **options).nobs == 400
