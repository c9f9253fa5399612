import numpy as np
import pytest

import betahat as bh

rng = np.random.default_rng(0)
DATA = {
    "t": np.datetime64("2027-01-15T08:00", "ns") + rng.integers(0, 50_000, 60),
    "g": np.repeat([1, 2], 30),
    "treated": np.repeat([0.0, 1.0], 30),
    **{name: rng.normal(size=60) for name in "xy"},
}
FITTERS = {
    "groups": (lambda formula: bh.ols_by(formula, DATA, "g"), "use center(t)", "center(t)"),
    "outcomes": (lambda formula: bh.ols_many(formula, DATA), "use center(t)", "center(t)"),
    "windows": (lambda formula: bh.rolling(formula, DATA, 20), "as in I(t - origin)", "I(t - 1800000000)"),
}


@pytest.mark.parametrize("terms", ["{t} * x", "{t} + I({t} ** 2)"])
@pytest.mark.parametrize("kind", FITTERS)
def test_a_drowned_column_gets_a_remedy_that_works(kind, terms):
    fit, advice, remedy = FITTERS[kind]
    with pytest.warns(bh.BetahatWarning, match="varies only in its last digits"):
        offset_dominated = fit(f"y ~ {terms.format(t='t')}")
    assert any(advice in note for note in offset_dominated.notes)
    assert np.isfinite(fit(f"y ~ {terms.format(t=remedy)}").coef.row(-1)[-1])


@pytest.mark.parametrize("kind", FITTERS)
def test_plain_collinearity_gets_none(kind):
    with pytest.warns(bh.BetahatWarning, match="Dropped as constant") as caught:
        FITTERS[kind][0]("y ~ x + treated + I(1 - treated)")
    assert "last digits" not in str(caught[0].message)
