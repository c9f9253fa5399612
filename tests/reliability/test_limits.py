"""Input past a limit is refused before its memory is spent."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import betahat as bh
from betahat.design.layout import check_width
from betahat.design.specifying import specify
from betahat.errors import LimitError
from betahat.formula.stepwise import expand
from betahat.inference.diagnostics import auxiliary
from betahat.models.many import budget
from betahat.sources import held
from betahat.sources.dispatch import source_of

ROWS = 400_000


@contextmanager
def little_memory(most):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("function", "formula", "columns", "options", "cause"),
    [
        (bh.ols, "y ~ C(pair)", 0, {}, r"C\(pair\)"),
        (bh.ols, "y ~ C(g)", 0, {}, r"C\(g\)"),
        (bh.ols, "y ~ C(h):bs(x0, df=99)", 1, {}, r"C\(h\)"),
        (bh.ols, "y ~ {} | pair", 1_300, {}, "absorbed levels"),
        (bh.ols, "y ~ 1 | pair[bs(x0, df=40)]", 1, {}, "absorbed levels and slopes"),
        (bh.ols_by, "y ~ {}", 100, {"by": "pair"}, "groups"),
    ],
)
def test_refusal_comes_before_the_memory(function, formula, columns, options, cause):
    values, row = np.random.default_rng(0).normal(size=ROWS + 1), np.arange(ROWS)
    data = {f"x{j}": values[1:] for j in range(columns)}
    formula = formula.format(" + ".join(data))
    data |= {"y": values[:-1], "pair": row % (ROWS // 2), "g": row % 5_002, "h": row % 100}
    with little_memory(1e9), pytest.raises(LimitError, match=cause):
        function(formula, data, **options)


def columns(rows, count, **others):
    """Return views of one vector, so that a vast table takes no memory."""
    values = np.random.default_rng(0).normal(size=rows + count)
    return {"y": values[count:]} | {f"x{j}": values[j : j + rows] for j in range(count)} | others


def joined(count, sign=" + ", name="x{}"):
    return sign.join(map(name.format, range(count)))


@pytest.mark.parametrize(
    ("terms", "kind", "cause"),
    [
        (joined(98), np.float64, "for windows"),
        (joined(98), np.int32, "for windows"),
        ("C(x0)", np.int32, "for windows"),
        (f"I({joined(249)})", np.float64, "held in memory"),
    ],
    ids=["floats", "integers", "dummies", "held"],
)
def test_rolling_refuses_before_it_copies_the_rows(terms, kind, cause, monkeypatch):
    monkeypatch.setattr(held, "_UNCOUNTED", 1_000_000)
    data = dict.fromkeys(columns(1, 249), (np.arange(4_000_001) % 99).astype(kind))
    with little_memory(4e8), pytest.raises(LimitError, match=cause):
        bh.rolling(f"y ~ {terms}", data, 250)


def test_rows_that_are_counted_before_they_are_held_give_the_same_windows(monkeypatch):
    want = bh.rolling("y ~ x0", columns(80_000, 1), 9).coef
    monkeypatch.setattr(held, "_UNCOUNTED", 100_000)
    assert bh.rolling("y ~ x0", columns(80_000, 1), 9).coef.equals(want)


def factors(count):
    return columns(30, 0, **{f"g{j}": np.arange(30) % (2 if j < 2 else 1) for j in range(count)})


def hypothesis(text):
    return bh.ols("y ~ x0", columns(30, 1)).test(text)


def weighted(function, total, **options):
    return function("y ~ x0", columns(10, 1, w=np.full(10, total / 10)), weights="w", **options)


def clustered(count):
    labels = {f"g{j}": np.arange(300) % (j + 20) for j in range(count)}
    return bh.ols("y ~ x0", columns(300, 1, **labels), cluster=list(labels))


def by_group(terms):
    return bh.ols_by(f"y ~ {joined(terms - 1)}", columns(420, terms, g=np.arange(420) % 2), by="g")


def paths(units):
    return bh.rolling("y ~ 1", columns(5 * units, 0, g=np.arange(5 * units) % units), 3, by="g").plot()


def expand_slopes(effects):
    return specify(f"y ~ 1 | {effects}", source_of(columns(9, 1, g=np.arange(9), h=np.arange(9)))).slopes


# Each job, as a function of its size; the largest size allowed; the next; and what the refusal says.
EDGES = {
    "heavy weights": (lambda n: weighted(bh.ols, n), 1e148, 1e152, "weights.*Divide them"),
    "light weights": (lambda n: weighted(bh.ols, n), 1e-148, 1e-152, "weights.*Divide them"),
    "weights of windows": (lambda n: weighted(bh.rolling, n, window=10), 1e148, 1e152, "weights.*Divide them"),
    "cluster columns": (clustered, 8, 9, "at most 8"),
    "lags": (lambda n: bh.ols("y ~ x0", columns(30, 1), vcov="NW", lags=n), 10**9, 10**9 + 1, "lags must"),
    "hypothesis length": (lambda n: hypothesis("x0".ljust(n - 1) + "*2"), 99_999, 100_000, "100,000 characters"),
    "restrictions": (lambda n: hypothesis(["x0"] * n), 5_000, 5_001, "5,000 restrictions"),
    "hypothesis operations": (lambda n: hypothesis("+".join(["x0"] * n)), 250, 252, "250 operations"),
    "formula length": (lambda n: bh.ols("y ~ x0".ljust(n), columns(30, 1)), 500_000, 500_001, "500,000 characters"),
    "factors": (lambda n: bh.ols(f"y ~ {joined(n, ':')}", columns(30, n)), 50, 51, "50 factors"),
    "categorical factors": (lambda n: bh.ols("y ~ " + joined(n, ":", "C(g{})"), factors(n)), 14, 15, "16,384.*absorb"),
    "nesting": (lambda n: bh.ols(f"y ~ {'abs(' * n}x0{')' * n}", columns(30, 1)), 59, 61, "60 deep"),
    "operations": (lambda n: bh.ols(f"y ~ I({joined(n)})", columns(30, n)), 250, 252, "250 operations"),
    "powers": (lambda n: bh.ols(f"y ~ poly(x0, {n}, raw=True)", columns(99, 1)), 50, 51, "from 1 to 50"),
    "spline degree": (lambda n: bh.ols(f"y ~ bs(x0, degree={n})", columns(99, 1)), 50, 51, "from 0 to 50"),
    "spline columns": (lambda n: bh.ols(f"y ~ bs(x0, df={n})", columns(30, 1)), 1_000, 1_001, "from 1 to 1,000"),
    "slopes": (lambda n: expand_slopes(f"g[x0] + h[bs(x0, df={n - 1})]"), 100, 101, "100 slopes.*g:x"),
    "steps": (
        lambda n: expand(f"y ~ sw({joined(100, ', ', 'control{}')}) + sw({joined(n, ', ')})"),
        100,
        101,
        "10,000",
    ),
    "steps' text": (lambda n: expand(f"y ~ {'a' * n} + sw({joined(1_000, ',')})"), 9_900, 10_000, "characters"),
    "plotted terms": (lambda n: by_group(n).plot(), 24, 25, "24 terms.*terms="),
    "plotted units": (paths, 100, 101, "100 units.*Fit fewer"),
}


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("name", EDGES)
def test_a_job_runs_up_to_its_limit_and_no_further(name):
    job, allowed, refused, message = EDGES[name]
    assert job(allowed) is not None
    with pytest.raises(bh.BetahatError, match=message):
        job(refused)


def test_repeated_restrictions_take_no_more_memory_than_their_text():
    with little_memory(5e7):
        assert hypothesis(["x0"] * 4_999 + ["Intercept"]).df == 2
    with pytest.raises(bh.BetahatError, match="contradict"):
        hypothesis(["x0"] * 999 + ["x0 = 1"])


def test_a_dense_operator_and_too_many_numbers_are_refused_by_name():
    with little_memory(1e8), pytest.raises(LimitError, match="50,000,000 entries"):
        np.asarray(bh.ols("y ~ x0", columns(7_072, 1)).hat)
    with pytest.raises(LimitError, match="With 'x5000'"):
        bh.ols("y ~ .", columns(9, 5_001))


def test_the_limit_on_columns_counts_all_but_the_intercept():
    model = specify("y ~ i(g)", source_of(columns(9, 0, g=np.arange(9))))
    check_width(model, {"i(g)": 5_001})  # one of them is the reference
    with pytest.raises(LimitError, match="5,000 columns"):
        check_width(model, {"i(g)": 5_002})


def test_whites_test_is_missing_past_its_limit_on_absorbed_levels(monkeypatch):
    monkeypatch.setattr(auxiliary, "MAX_LEVEL_SUMS", 59)
    tests = bh.ols("y ~ x0 + x1 | g", columns(300, 2, g=np.arange(300) % 12)).diagnose(explain=True)
    assert tests.filter(test="white")["statistic"].fill_nan(None).is_null().all()
    assert tests.filter(test="reset")["statistic"].is_finite().all()


@pytest.mark.parametrize("job", ["groups", "windows", "steps"])
def test_regressions_fitted_one_at_a_time_are_refused_after_a_few(monkeypatch, job):
    data = columns(3_000, 150, g=np.arange(3_000) % 150, t=np.arange(3_000) // 150 % 2)
    call = {
        "groups": lambda: bh.ols_by("y ~ C(t) | x0 ~ x1", data, by="g"),
        "windows": lambda: bh.rolling("y ~ x0 + C(t)", data, 2_851, vcov="HC1"),
        "steps": lambda: bh.ols_many(f"y ~ t + sw({joined(150, ', ')})", data),
    }[job]
    monkeypatch.setattr(budget, "MAX_KEPT", 150 * (100 + 3**2))
    assert call() is not None
    monkeypatch.setattr(budget, "MAX_KEPT", 150 * (100 + 3**2) - 1)
    with pytest.raises(LimitError, match="150 regressions are fitted one at a time"):
        call()
