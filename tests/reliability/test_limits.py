"""Input past a limit is refused before its memory is spent."""

import tracemalloc

import numpy as np
import pytest

import betahat as bh
from betahat.errors import LimitError

ROWS = 400_000


@pytest.mark.parametrize(
    ("function", "formula", "columns", "options", "cause"),
    [
        (bh.ols, "y ~ C(pair)", 0, {}, r"C\(pair\)"),
        (bh.ols, "y ~ C(g)", 0, {}, r"C\(g\)"),
        (bh.ols, "y ~ C(h):bs(x0, df=99)", 1, {}, r"C\(h\)"),
        (bh.ols, "y ~ {} | pair", 1_300, {}, "absorbed levels"),
        (bh.ols_by, "y ~ {}", 100, {"by": "pair"}, "groups"),
    ],
)
def test_refusal_comes_before_the_memory(function, formula, columns, options, cause):
    values, row = np.random.default_rng(0).normal(size=ROWS + 1), np.arange(ROWS)
    data = {f"x{j}": values[1:] for j in range(columns)}
    formula = formula.format(" + ".join(data))
    data |= {"y": values[:-1], "pair": row % (ROWS // 2), "g": row % 5_002, "h": row % 100}
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=cause):
            function(formula, data, **options)
        assert tracemalloc.get_traced_memory()[1] < 1e9
    finally:
        tracemalloc.stop()
