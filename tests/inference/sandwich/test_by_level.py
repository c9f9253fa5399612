"""The HC meat summed by level, against the same with every coordinate written out."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.estimate import by_level


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(0), 3000
    labels = {name: rng.integers(0, levels, rows) for name, levels in {"many": 100, "g": 12, "h": 5, "w": 4}.items()}
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in ("x", "v", "y")} | labels)
    return frame.assign(y=frame.y * np.exp(frame.x / 4), t=frame.x + 1e5, z=frame.x + frame.v, w=frame.w + 1)


def assert_as_written_out(fit, kind, monkeypatch):
    assert by_level.ByLevel.of(fit._solution, len(fit.coef))
    summed = fit.with_vcov(kind)
    monkeypatch.setattr(by_level, "is_trusted", lambda solution: False)
    written = fit.with_vcov(kind)
    units = np.outer(*[np.nan_to_num(np.asarray(written.se), nan=1)] * 2)
    assert_allclose(summed.vcov / units, written.vcov / units, rtol=0, atol=1e-12)
    assert summed.notes == written.notes
    return summed


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}])
@pytest.mark.parametrize(
    ("terms", "kind"),
    [("t + C(many)", "HC1"), ("x * C(many)", "HC2"), ("x + C(many) | g + h", "HC3"), ("C(many) | g | z ~ v", "HC0")],
)
def test_the_covariance_is_the_same(frame, terms, kind, options, monkeypatch):
    assert_as_written_out(bh.ols(f"y ~ {terms}", frame, **options), kind, monkeypatch)


@pytest.mark.parametrize("kind", ["HC1", "HC3"])
def test_a_row_of_leverage_one_is_found_in_any_partition(frame, kind, monkeypatch):
    frame.loc[2000, "many"] = 777
    fit = assert_as_written_out(bh.ols("y ~ x + C(many)", dd.from_pandas(frame, npartitions=3)), kind, monkeypatch)
    assert [term for term, error in fit.se.items() if np.isnan(error)] == ["C(many)[T.777]"]
