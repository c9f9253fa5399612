"""A table says of each model only what is true, however the model was written."""

import csv
import io
import re

import numpy as np
import polars as pl
import pytest

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def drawn(seed=0):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(size=240) for name in ("y", "a", "b", "z")}
    labels = {"g": rng.choice(list("pqr"), 240), "h": rng.choice(list("st"), 240), "w": rng.uniform(1, 2, 240)}
    panel = {"id": np.repeat(np.arange(40), 6), "t": np.tile(np.arange(6), 40)}
    return pl.DataFrame(numbers | labels | panel | {"late": (panel["t"] > 2) * 1})


def table_of(*sides, data=None, **options):
    data = drawn() if data is None else data
    lags = {"time": "t", "panel": "id"}
    return bh.table([bh.ols(f"y ~ {side}", data, **(lags if "l(" in side else {})) for side in sides], **options)


def rows(table, kind):
    return [(label, cells) for label, own, *cells in csv.reader(io.StringIO(table.render("csv"))) if own == kind]


def prose(table):
    return " ".join(str(table).rpartition("--\n")[2].split())


@pytest.mark.parametrize("seed", range(6))
def test_any_order_and_spelling_of_one_model_gives_equal_columns(seed):
    rng = np.random.default_rng(seed)
    spellings = [
        ("a", "I(a)"),
        ("log(w)", "np.log(w)"),
        ("g", "C(g)", "C(g, ref='p')", "factor(g)"),
        ("l(b)", "l(b, 1)"),
        ("I(b + z)", "I(z + b)"),
        ("h", "C(h)"),
    ]
    chosen = [spellings[k] for k in rng.permutation(len(spellings))[:3]]

    def written():
        effect = "^".join(rng.permutation(["t", "k"])) + f"[{', '.join(rng.permutation(['u', 'v']))}]"
        return " * ".join(rng.permutation([rng.choice(each) for each in chosen])) + f" | {effect}"

    data = drawn(seed).with_columns(k=pl.col("id") % 2, u=pl.col("z").sin(), v=pl.col("z").cos())
    table = table_of(written(), written(), written(), data=data, digits=6)
    assert all(len(set(cells)) == 1 for _, cells in rows(table, "estimate"))
    assert [cells for _, cells in rows(table, "fixed_effects")] == [["Yes"] * 3] * 3
    assert "reference" not in str(table)


def test_dummies_of_any_coding_share_rows():
    data = drawn().with_columns(real=pl.col("t") * 1.0)
    table = table_of("C(real)", "i(real)", "i(real, ref=0)", data=data)
    assert [len(set(cells)) for _, cells in rows(table, "estimate")] == [1] * 6


@pytest.mark.parametrize(
    ("effect", "side", "says"),
    [
        ("g", "g", "Yes"),
        ("t", "C(t)", "Yes"),
        ("t", "i(t, ref=2)", "Yes"),
        ("t", "i(t, ref=[1, 2])", "Partly"),
        ("t", "t", "No"),
        ("late", "late", "Yes"),
        ("t", "C(t):b", "No"),
        ("g^h", "h * g", "Yes"),
        ("g^h", "h + g", "No"),
        ("g", "g:h", "Implied"),
        ("g", "1 | h^g", "Implied"),
        ("g", "1 | g[b]", "Yes"),
        ("g", "1 | g[[b]]", "No"),
        ("g[[b]]", "g * b", "Yes"),
        ("g[[b]]", "i(g, b)", "Yes"),
        ("g[[b]]", "b + i(g, b, ref='q')", "Yes"),
        ("g[[b]]", "i(g, b, ref='q')", "Partly"),
        ("g[[b]]", "g * z", "No"),
    ],
)
def test_a_model_has_an_effect_exactly_if_absorbing_it_changes_nothing(effect, side, says):
    data = drawn()
    assert rows(table_of(f"a | {effect}", f"a + {side}"), "fixed_effects")[0][1] == ["Yes", says]
    also = bh.ols(f"y ~ a + {side} {'+' if '|' in side else '|'} {effect}", data)
    assert (also.rss == pytest.approx(bh.ols(f"y ~ a + {side}", data).rss, rel=1e-9)) == (says in ("Yes", "Implied"))


def test_differing_references_are_named_where_they_matter():
    wanted = "The reference level of g differs: p in (1), (3); q in (2)."
    sides = "a + g", "a + C(g, ref='q')", "a + i(g)"
    assert wanted in prose(table_of(*sides))
    assert dict(rows(table_of(*sides), "estimate")).keys() >= {"g[T.r]"}
    assert wanted in prose(table_of(*sides, keep=["Intercept"]))
    assert "reference" not in prose(table_of(*sides, keep=["a"]))
    assert "reference" in prose(table_of("a * g", "a * C(g, ref='q')", keep=["a"]))
    assert "p in (1); none in (2)" in prose(table_of("g", "0 + g", labels={"g": "G"}))


def test_a_reference_may_differ_by_sample_or_by_collinearity():
    data = drawn().filter((pl.col("h") == "s") | (pl.col("g") != "p"))
    assert "p in s; q in t" in prose(bh.table(bh.ols_by("y ~ g", data, "h")))
    treated = drawn().with_columns(d=(pl.col("id") < 20) * 1.0)
    assert "5 in (1); 2 in (2)" in prose(table_of("C(t):d | id + t", "i(t, d, ref=2) | id + t", data=treated))


def test_missing_errors_are_explained_when_they_show():
    data = drawn().with_columns(lone=(pl.col("id") == 0) * 1.0)
    fits = [bh.ols(f"y ~ a{more}", data, cluster="id") for more in ("", " + lone")]
    assert re.search(r"\(2\): NA marks .* single cluster", prose(bh.table(fits)))
    assert "NA" not in str(bh.table(fits, keep=["a"]))
    assert "as many parameters" in prose(table_of("a", data=data[:2]))


def test_stars_that_cannot_be_given_are_explained():
    bare = bh.ols("y ~ a", drawn()).tidy().select("term", "estimate", "std_error")
    assert "p-values are not known" in prose(bh.table(bare, stars=True))


def test_weak_instruments_are_told_also_after_saving(tmp_path):
    data = drawn().with_columns(strong=pl.col("a") + pl.col("z") / 5)
    weak, strong = (bh.ols(f"y ~ 1 | a ~ {name}", data) for name in ("b", "strong"))
    weak.save(tmp_path / "m.json")
    table = bh.table([weak, strong, bh.load(tmp_path / "m.json")], details=False)
    assert "(1), (3): The instruments are weak" in prose(table)
    assert all("are weak" in table.render(format) for format in ("latex", "html", "markdown"))


@pytest.mark.parametrize("seed", range(8))
def test_no_star_error_or_bound_is_a_false_zero(seed):
    rng = np.random.default_rng(seed)
    data = drawn(seed).with_columns(x=(pl.col("y") + pl.col("a")) * rng.choice([-1, 1]) * 10 ** rng.uniform(2, 12))
    fit, digits = bh.ols("y ~ x", data), int(rng.integers(4))
    table = bh.table(fit, digits=digits, stars=True, keep=["x"])
    bounds = bh.table(fit, digits=digits, below="interval", keep=["x"])
    for source, kind in ((table, "estimate"), (table, "std_error"), (bounds, "conf_low"), (bounds, "conf_high")):
        assert float(rows(source, kind)[0][1][0]) == pytest.approx(fit.tidy()[kind][1], rel=0.5, abs=0)


def test_regressions_without_a_result_are_named():
    data = drawn().with_columns(a=pl.when(pl.col("g") != "q").then("a"))
    assert "1 group (q)" in prose(bh.table(bh.ols_by("y ~ a", data, "g")))
