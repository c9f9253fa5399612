import itertools
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import DataError
from betahat.estimate.narrowing import narrowed
from betahat.estimate.two_stage import solve
from betahat.formula import parse

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

MODELS = [
    (["x0", "x1", "x2", "x3", "x4", "x5"], "", {}),
    (["x0", "x1", "g", "h", "x0:h", "g:h"], "", {"weights": "w"}),
    (["x0", "x1", "I(x0 + x1)", "x2", "g"], "", {"weights": "count", "weight_kind": "frequency"}),
    (["x0", "x1", "I(x2 * x3)", "g"], " | unit + year", {}),
]


def scores_of(terms, effects, data, options, criterion):
    """Fit every subset that has its interactions' parts."""
    found = {}
    for subset in (each for k in range(len(terms) + 1) for each in itertools.combinations(terms, k)):
        if all(part in subset for term in subset for part in term.split(":")):
            fit = bh.ols(f"y ~ {' + '.join(subset) or 1}{effects}", data, **options)
            found[frozenset(subset)] = fit.cross_validate("fold").mse if criterion == "cv" else getattr(fit, criterion)
    return found


@pytest.mark.parametrize("criterion", ["aic", "bic", "cv"])
@pytest.mark.parametrize(("terms", "effects", "options"), MODELS)
def test_each_method_agrees_with_refits(draw, terms, effects, options, criterion):
    data = draw(len("".join(terms) + criterion) + ord(criterion[0]))
    scores = scores_of(terms, effects, data, options, criterion)
    fit = bh.ols(f"y ~ {' + '.join(terms)}{effects}", data, **options)
    for method, keep in itertools.product(["best", "forward", "backward"], [[], ["x1"]]):
        found = fit.select(method, criterion, keep, folds="fold")
        table = found.tidy()
        models = [frozenset(t for t in terms if f" + {t} + " in f" + {text} + ") for text in table["terms"]]
        if "I(x0 + x1)" not in terms:
            assert table["size"].to_list() == list(map(len, models))
        for k, (size, value) in enumerate(table.select("size", criterion).rows()):
            rivals = [each for each in scores if len(each) == size and each >= {*keep}]
            if method == "forward" and k:
                rivals = [each for each in rivals if each > models[k - 1]]
            if method == "backward" and k + 1 < len(models):
                rivals = [each for each in rivals if each < models[k + 1]]
            assert value == pytest.approx(min(map(scores.get, rivals)), rel=1e-10)
        assert scores[frozenset(found.terms)] == pytest.approx(table[criterion].min(), rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_best_subsets_of_correlated_weak_terms(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 11)) @ (np.eye(11) + rng.normal(size=(11, 11)))
    y = X @ rng.normal(size=11) * 0.1 + rng.normal(size=40)
    Z, e = X - X.mean(axis=0), y - y.mean()
    least = [
        min(np.linalg.lstsq(Z[:, each], e, rcond=None)[1][0] for each in itertools.combinations(range(11), k))
        for k in range(1, 12)
    ]
    assert bh.ols_arrays(X, y).select().tidy()["rss"][1:].to_numpy() == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_the_bounds_lose_no_subset_of_many_terms(seed):
    rng, count = np.random.default_rng(seed), 14
    X = rng.normal(size=(300, count)) + seed * rng.normal(size=(300, 1))
    y, g = X.sum(axis=1) * [1, 0.1, 0.03][seed] + rng.normal(size=300), rng.integers(3, size=300)
    data = pl.DataFrame(X, schema=[f"x{k}" for k in range(count)]).with_columns(y=y, x13=np.array(list("abc"))[g])
    Z = np.column_stack([X[:, :13], g == 1, g == 2])
    Z, e, least = Z - Z.mean(axis=0), y - y.mean(), []
    for size in range(1, count + 1):
        subsets = [each + (14,) * (13 in each) for each in itertools.combinations(range(count), size)]
        alike = (np.array(list(group)) for _, group in itertools.groupby(sorted(subsets, key=len), len))
        scores = []
        for each in alike:
            sums = (Z.T @ e)[each][:, :, None]
            gains = sums * np.linalg.solve((Z.T @ Z)[each[:, :, None], each[:, None]], sums)
            scores.append(300 * np.log(1 - gains.sum(axis=1).max() / (e @ e)) + 2 * each.shape[1])
        least.append(min(scores))
    table = bh.ols("y ~ .", data).select(criterion="aic").tidy()
    assert (table["aic"][1:] - table["aic"][0]).to_numpy() == pytest.approx(least, abs=1e-7)
    assert table["selected"].arg_max() == table["aic"].arg_min()


@pytest.mark.parametrize("method", ["best", "forward"])
def test_cross_validating_a_selection_repeats_it_without_each_fold(draw, method):
    data, formula = draw(7), "y ~ x0 + x1 + x2 + x3 + x4 + g | year"
    found = bh.ols(formula, data).select(method, "aic", "x2")
    chosen = [bh.ols(formula, data.filter(pl.col("fold") != k)).select(method, "aic", "x2").fit for k in range(4)]
    errors = [((own["y"] - chosen[k].predict(own)) ** 2).mean() for k in range(4) for own in [data.filter(fold=k)]]
    assert found.cross_validate("fold").tidy()["mse"].to_numpy() == pytest.approx(errors)
    assert "too low for new data" in str(found.fit.cross_validate("fold"))


def test_printing_does_not_wait_for_every_size():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 40)) + rng.normal(size=(500, 1))
    assert "take longer to find" in str(bh.ols_arrays(X, X.sum(axis=1) + rng.normal(size=500)).select())


def test_a_perfect_fit_selects_the_smallest_perfect_model(draw):
    data = draw(0).with_columns(y=pl.col("x1") / 3 + pl.col("x4"))
    for criterion in ("bic", "cv"):
        assert bh.ols("y ~ x0 + x1 + x2 + x3 + x4", data).select(criterion=criterion).terms == ["x1", "x4"]


@pytest.mark.parametrize(
    ("effects", "options"),
    [("", {}), ("", {"vcov": "HC3"}), (" | unit + year[x5]", {"cluster": "unit", "weights": "w"})],
)
def test_the_selected_fit_is_a_fit_on_the_same_sample(draw, tmp_path, effects, options):
    data = draw(1, 300).with_columns(noise=pl.when(pl.col("z") > -1).then("d"), y=pl.col("y") + pl.col("x0"))
    formula = f"y ~ log(noise + 1) + x0 + poly(x1, 2) + C(fold) + g + offset(x2){effects}"
    whole = bh.ols(formula, data, **options)
    found = whole.select(keep=["g", "poly(x1, 2)"])
    assert found.terms == ["x0", "poly(x1, 2)", "g"]
    fit, expected = found.fit, bh.ols(found.formula, data.filter(pl.col("noise") > -1), **options)
    fit.save(tmp_path / "model.json")
    new = data.drop("noise", "fold", "y")
    for each in (fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (each.nobs, each.formula, each.vcov_kind) == (whole.nobs, expected.formula, whole.vcov_kind)
        assert each.coef == pytest.approx(expected.coef)
        assert each.se == pytest.approx(expected.se)
        assert each.predict(new) == pytest.approx(expected.predict(new))
        assert "p-values and intervals ignore the selection" in str(each)
    assert np.array_equal(np.isnan(fit.residuals), np.isnan(whole.residuals))
    assert fit.cross_validate(3).mse == pytest.approx(expected.cross_validate(3).mse)
    assert fit.means("g")["estimate"].to_numpy() == pytest.approx(expected.means("g")["estimate"].to_numpy())
    assert fit.slopes()["estimate"].to_numpy() == pytest.approx(expected.slopes()["estimate"].to_numpy())
    assert fit.select(keep="g").fit.nobs == whole.nobs


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ("y ~ g:x0 + h:x1 + g:x2", "y ~ h:x1 + g:x2"),
        ("y ~ x2 + x0 + x1 + g | unit[x1, x2] + year", "y ~ x0 | unit[x1, x2] + year"),
        ("y + d ~ x0 + I(x1 * 1e200) + I(x2 + 1e9) + g", "d ~ I(x1 * 1e200) + I(x2 + 1e9)"),
    ],
)
def test_narrowed_sums_are_those_of_the_narrow_formula(draw, wide, narrow):
    data = draw(2)
    system = bh.ols_many(wide, data)._results.singles[0].solution.system
    found = solve(narrowed(system, replace(system.design.specification, formula=parse(narrow))))
    assert dict(zip(found.names, found.coefficients.high, strict=True)) == pytest.approx(bh.ols(narrow, data).coef)


def test_selection_needs_no_rows(draw, tmp_path):
    data = draw(3)
    for formula, sums in (("y ~ x0 + x1 + x2 + g", False), ("y ~ x0 + x1 + x2 + g | unit + year", True)):
        fit = bh.ols(formula, data)
        fit.save(tmp_path / "model.json", sums=sums)
        assert bh.load(tmp_path / "model.json").select().fit.coef == pytest.approx(fit.select().fit.coef)
    fit.save(tmp_path / "model.json")
    found = bh.load(tmp_path / "model.json").select()
    assert found.tidy()["bic"].to_numpy() == pytest.approx(fit.select().tidy()["bic"].to_numpy())
    with pytest.raises(DataError, match="sums=True"):
        found.fit  # noqa: B018
    numbers = data.select("y", "x0", "x1", "x2").to_pandas()
    chosen = bh.from_covariance("y ~ .", numbers.cov(), n=len(data)).select().fit
    assert chosen.bic == pytest.approx(bh.ols("y ~ .", numbers).select().fit.bic)


def test_a_term_stays_with_one_that_it_is_coded_against(draw):
    data = draw(4)
    found = bh.ols("y ~ 0 + x0 + h + g", data).select()
    assert "g against h" in found.notes[0]
    for terms, bic in found.tidy().select("terms", "bic").rows():
        assert bic == pytest.approx(bh.ols(f"y ~ 0 + {terms}", data).bic)


def test_odd_names_and_a_dot_survive_saving(draw, tmp_path):
    data = draw(5).select("x1", "x2", **{"my y": pl.col("x0") + pl.col("z"), "a-b": "x0", "a|b": "unit"})
    fit = bh.ols("`my y` ~ . | `a|b`", data).select().fit
    fit.save(tmp_path / "model.json")
    assert fit.formula == "`my y` ~ `a-b` | `a|b`"
    assert bh.load(tmp_path / "model.json").coef == fit.coef


def test_pickles_hold_no_rows(draw):
    fit = bh.ols("y ~ x0 + x1", draw(0, 5_000))
    for found in (fit.select(), fit.ridge([1.0]), fit.cross_validate()):
        assert len(text := pickle.dumps(found)) < 20_000
        assert str(pickle.loads(text)) == str(found)


def test_a_selected_fit_is_updated_on_the_wider_sample(draw, tmp_path):
    data = draw(8).with_columns(y=pl.col("y") + 3 * pl.col("x0"), h=pl.when(pl.col("z") > -1).then("h"))
    found = bh.ols("y ~ x0 + h", data[:100]).select()
    assert found.terms == ["x0"]
    found.fit.update(data[100:]).save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").coef == pytest.approx(bh.ols("y ~ x0", data.drop_nulls()).coef)


def test_it_prints_and_plots(draw):
    found = bh.ols("y ~ x0 + x1 + g", draw(6)).select()
    assert f"Selected: {found.formula}" in str(found)
    assert "First" in [each.get_text() for each in found.plot(labels={"x0": "First"}).axes[1].get_yticklabels()]


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x0", {"method": "both"}, "'best' or 'forward' or 'backward'"),
        ("y ~ x0", {"criterion": "r2"}, "'aic' or 'bic' or 'cv'"),
        ("y ~ x0 + g", {"keep": "g[T.b]"}, "whole terms"),
        ("y ~ x0 | d ~ z", {}, "no likelihood"),
        ("y ~ 1", {}, "no terms"),
        ("y ~ x0 + C(z)", {}, "as many parameters as rows"),
        ("y ~ (x0 + x1 + x2 + x3 + x4 + x5)**3", {}, "limit is 40 terms, and there are 41"),
        ("y ~ (x0 + x1 + x2 + x3 + x4 + x5)**2", {"criterion": "cv"}, "limit is 20 terms"),
    ],
)
def test_refusals(draw, formula, options, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.ols(formula, draw(0)).select(**options)
