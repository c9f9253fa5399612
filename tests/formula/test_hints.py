"""Other programs' habits are answered with a formula that means the same."""

import re

import numpy as np
import pytest

import betahat as bh

rng = np.random.default_rng(0)
DATA = {name: rng.normal(size=30) for name in ("y", "x", "d", "z", "RF", "Mkt-RF", "P/E", "unit price", "a+b")}


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ L.x", "write l(x)."),
        ("D.y ~ x", "write d(y)."),
        ("y ~ log(F2.x)", "write f(x, 2)."),
        ("y ~ D2.x", "write d(d(x))."),
        ("y ~ S12.x", "write d(x, 12)."),
        ("y ~ L2D.x", "write l(d(x), 2)."),
        ("y ~ x + i.z", "write C(z)."),
        ("y ~ ib3.L.z", "write C(l(z), ref=3)."),
        ("y ~ c.x", "write x."),
        ("y ~ Mkt-RF + x", "write `Mkt-RF`"),
        ("y ~ RF + Mkt-RF", "write `Mkt-RF`"),
        ("I(y - RF) ~ log(P/E)", "write `P/E`"),
        ("unit price ~ x", "write `unit price`"),
        ("y ~ `Mkt-RF` + xx", "no column 'xx'"),
        ("y ~ x + d | x + z", "write y ~ x | d ~ z."),
        ("log(y) ~ d + `P/E` - 1 | z + RF + `P/E`", "write log(y) ~ 0 + `P/E` | d ~ z + RF."),
        ("y ~ x + d | . - d + z", "y ~ x | d ~ z"),
        ("y ~ d | z", "y ~ x | d ~ z"),
    ],
)
def test_the_hint(formula, hint):
    with pytest.raises(bh.BetahatError, match=re.escape(hint)) as error:
        bh.ols(formula, DATA)
    assert "subtract" not in str(error.value)


def test_a_column_with_a_dot_is_a_column():
    assert list(bh.ols("y ~ L.x", DATA | {"L.x": DATA["z"]}).coef) == ["Intercept", "L.x"]
