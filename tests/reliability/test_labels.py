"""Labels keep their identity and their order, however a table stores them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import betahat as bh

CODES = np.arange(30) % 3
Y, X = np.random.default_rng(0).normal(size=(2, 30))


def frame(labels):
    return pd.DataFrame({"y": Y, "x": X, "g": labels})


def objects(distinct):
    return pd.Series([distinct[code] for code in CODES], dtype=object)


@pytest.mark.parametrize(
    "distinct",
    [
        [1.0, 2**60, 2**60 + 1],
        [Decimal("3.50"), Decimal("100000000000000000.10"), Decimal("100000000000000001.10")],
        [pd.Timestamp(10**18 + k) for k in range(3)],
    ],
)
def test_objects_that_differ_in_their_last_digits_stay_apart(distinct):
    fit, plain = (bh.ols("y ~ x | g", frame(labels)) for labels in (objects(distinct), CODES))
    assert fit.coef["x"] == pytest.approx(plain.coef["x"], rel=1e-13)


@pytest.mark.parametrize(
    ("declared", "plain"),
    [(CODES * 1.0, CODES), (CODES, CODES * 1.0), (CODES > 0, CODES > 0), (pd.to_datetime(CODES, unit="D"),) * 2],
)
def test_categories_meet_the_values_that_they_were_made_from(declared, plain):
    tables = frame(pd.Categorical(declared)), frame(plain)
    for fitted_on, new in (tables, tables[::-1]):
        fit = bh.ols("y ~ x | g", fitted_on)
        np.testing.assert_allclose(fit.predict(new), fit.fitted, rtol=1e-12)


def test_an_ordered_arrow_dictionary_keeps_its_order():
    table = pa.Table.from_pandas(frame(pd.Categorical.from_codes(CODES, ["low", "mid", "high"], ordered=True)))
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert list(bh.ols("y ~ g", data).coef) == ["Intercept", "g[T.mid]", "g[T.high]"]


def test_categories_that_read_alike_are_refused():
    with pytest.raises(bh.BetahatError, match="'1'"):
        bh.ols("y ~ g", frame(pd.Categorical(objects([1, "1", "a"]))))
