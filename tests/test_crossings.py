"""Random models that cross the features, against a dense textbook fit on repeated rows with explicit dummies."""

import itertools
import pickle
import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from scipy.linalg import orth

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::betahat.BetahatWarning")

TERMS = [
    *("x", "x + g", "x * g", "x * z", "x + I(x ** 2) + log(u)", "x + z + I(x + z)", "x + flag", "g + x + day"),
    *("x + l(z, 1:2)", "x + d(z) * g", "x + f(u) + g", "x + z + i(m, ref=[0, 2])", "x + i(g, z, ref='p')"),
    *("x * i(g, ref=['p', 'r'])", "x + g + cut(u, [1, 2, 3])", "x + clip(z, -1, 1):g"),
]
EFFECTS = [*[[]] * 4, ["a"], ["a", "b"], ["a", "b", "k"], ["a[r]"], ["b[[r]]"], ["b[r]", "a"], ["k[r]", "b[[s]]"]]
COVARIANCES = [
    *({"vcov": kind} for kind in ("iid", "HC0", "HC1", "HC2", "HC3")),
    *({"vcov": kind, "cluster": way} for kind in ("CR1", "CR2", "CR3") for way in ("c", "c^k")),
    {"vcov": "NW", "time": "t", "lags": 2},
    {"vcov": "DK", "time": "c", "lags": 1},
    {"vcov": bh.Conley("lat", "lon", cutoff_km=300, kernel="bartlett")},
]
WHERE, CONDITION = "u < 2.8 | k == 'A'", (pl.col("u") < 2.8) | (pl.col("k") == "A")


def close(actual, expected, tolerance=1e-7):
    expected = np.asarray(expected, float)
    scale = np.nanmax(np.abs(expected), initial=0)
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=tolerance, atol=1e-3 * tolerance * scale)


def rows_of(rng, n=90):
    x, z, v, e = rng.normal(size=(4, n))
    a = np.where(rng.random(n) < 0.04, 100 + np.arange(n), rng.integers(0, 6, n))  # with some singletons
    columns = {"x": x, "z": z, "v": v, "u": rng.uniform(1, 3, n), "o": rng.normal(size=n), "d": v + z + e / 2}
    columns |= {"y": x + a % 3 + e, "y2": rng.normal(size=n), "flag": rng.random(n) < 0.5, "t": rng.permutation(n)}
    columns |= {"g": rng.choice(list("pqr"), n), "a": a, "b": rng.integers(0, 4, n), "k": rng.choice(list("AB"), n)}
    columns |= {"c": rng.integers(0, 12, n), "day": np.datetime64("1970-01-01") + rng.integers(0, 30, n)}
    columns |= {"r": rng.normal(3, 1, n), "lat": np.zeros(n), "lon": rng.uniform(0, 90, n), "h": rng.integers(0, 7, n)}
    columns |= {"m": rng.integers(0, 4, n), "s": rng.normal(size=n)}
    columns["w"] = rng.choice(4, n, p=[0.05, 0.35, 0.3, 0.3])
    columns["x"][rng.integers(0, n, 2)] = columns["y"][rng.integers(0, n, 2)] = np.nan
    return pl.DataFrame(columns)


def with_lags(data):
    z, u = pl.col("z"), pl.col("u")
    lags = {"l(z, 1)": z.shift(1), "l(z, 2)": z.shift(2), "d(z)": z.diff(), "f(u)": u.shift(-1)}
    return data.with_row_index().sort("t").with_columns(**lags).sort("index")


def column(name, rows):
    """Compute a coefficient's column from its name."""
    if ":" in name:
        return np.prod([column(part, rows) for part in name.split(":")], axis=0)
    if name[:2] in ("g[", "m["):
        return (rows[name[0]].cast(str) == name[2:-1].removeprefix("T.")).to_numpy() * 1.0
    x, z, u = rows.select("x", "z", "u").to_numpy().T
    if name.startswith("cut"):
        return ((u > 2) == name.endswith("3]]")) * 1.0
    derived = {"Intercept": np.ones(len(rows)), "I(x ** 2)": x**2, "log(u)": np.log(u), "I(x + z)": x + z}
    derived["clip(z, -1, 1)"] = z.clip(-1, 1)
    name = name.replace("d(z, 1)", "d(z)").replace("f(u, 1)", "f(u)")
    return derived[name] if name in derived else rows[name].to_physical().to_numpy() * 1.0


def dummies(effect, rows):
    ones = rows.select(effect[0]).to_dummies().to_numpy() * 1.0
    slopes = [ones * rows[effect.rstrip("]")[-1]].to_numpy()[:, None]] if "[" in effect else []
    return np.hstack([ones] * ("[[" not in effect) + slopes)


@dataclass
class Model:
    terms: str
    offset: bool
    effects: list
    instrumented: bool
    weighting: dict
    covariance: dict
    where: str | None

    @classmethod
    def drawn(cls, rng):
        def pick(options):
            return options[rng.integers(len(options))]

        weighting = pick([{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}])
        instrumented, effects = rng.random() < 0.25, pick(EFFECTS)
        terms = pick(TERMS) + ("" if effects else pick(["", "", " - 1"]))
        model = cls(terms, rng.random() < 0.3, effects, instrumented, weighting, {}, pick([None, WHERE]))
        refused = ["NW"] * ("weight_kind" in weighting) + ["DK"] * bool(model.lags)
        model.covariance = pick([each for each in COVARIANCES if each["vcov"] not in refused])
        return model

    @property
    def lags(self):
        return ["l(z, 1)", "l(z, 2)"] if "l(z" in self.terms else re.findall(r"d\(z\)|f\(u\)", self.terms)

    @property
    def formula(self):
        parts = [self.terms + " + offset(o)" * self.offset, " + ".join(self.effects), "d ~ v + y2" * self.instrumented]
        return "y ~ " + " | ".join(filter(None, parts))

    @property
    def options(self):
        """Those of the sample."""
        return self.weighting | {"where": self.where} | ({"time": "t"} if self.lags else {})

    def fit(self, data):
        return bh.ols(self.formula, data, **self.options | self.covariance)

    def sample(self, data):
        rows = data if "index" in data else with_lags(data)
        rows = rows.drop_nans(["x", "y"]).drop_nulls(["x", *self.lags])
        rows = rows.filter(pl.col("w") > 0 if self.weighting else True)
        rows = rows.filter(CONDITION if self.where else True)
        if "weight_kind" in self.weighting:
            rows = rows[np.repeat(np.arange(len(rows)), rows["w"])]
        for effect in self.effects * 4:
            parameters = pl.col("r").n_unique().clip(1, 2) if effect[1:] == "[r]" else 1
            rows = rows.filter((pl.len() > parameters).over(effect[0]))
        return rows


class Dense:
    def __init__(self, model, rows, names):
        self.rows = rows
        self.root = root = np.sqrt(rows["w"].to_numpy() if list(model.weighting) == ["weights"] else np.ones(len(rows)))
        X = np.column_stack([column(name, rows) for name in names]) * root[:, None]
        y = (rows["y"] - rows["o"] * model.offset).to_numpy() * root
        D = (
            orth(np.hstack([dummies(each, rows) for each in model.effects]) * root[:, None])
            if model.effects
            else X[:, :0]
        )
        X, y = X - D @ (D.T @ X), y - D @ (D.T @ y)
        self.X = X
        if model.instrumented:
            excluded = rows.select("v", "y2").to_numpy() * root[:, None]
            Z = orth(np.column_stack([np.delete(X, names.index("d"), axis=1), excluded, D]))
            self.X = Z @ (Z.T @ X)
        self.B = np.linalg.inv(self.X.T @ self.X)
        self.coef = self.B @ self.X.T @ y
        self.e, self.H = y - X @ self.coef, self.X @ self.B @ self.X.T + D @ D.T
        self.df = len(rows) - len(names) - D.shape[1]
        self.vcov = self._covariance(**model.covariance)

    def _covariance(self, vcov="iid", cluster=None, time=None, lags=None):
        n, e = len(self.e), self.e.copy()
        if vcov == "iid":
            return self.B * (e @ e) / self.df
        way = (cluster or time or "").split("^")
        groups = self.rows.select(pl.struct(way).rank("dense")).to_numpy()[:, 0] * 1.0 if way[0] else np.arange(n)
        if isinstance(vcov, bh.Conley):  # along the equator
            groups, lags, vcov = np.radians(self.rows["lon"].to_numpy()) * 6371.0088, 299, "NW"
        pairs = np.maximum(0, 1 - np.abs(groups[:, None] - groups) / ((lags or 0) + 1))
        if vcov[-1] in "23":
            values, vectors = np.linalg.eigh(np.eye(n) - self.H * pairs)
            values[values < 1e-9] = np.inf  # a level that lies within one cluster
            e = vectors @ (vectors.T @ e / values ** (0.5 if vcov[-1] == "2" else 1))
        count = len(set(groups))
        grouped = count / (count - 1) * (n - 1) / self.df
        factor = {"HC1": n / self.df, "NW": n / self.df, "CR1": grouped, "DK": grouped}.get(vcov, 1)
        scores = self.X * e[:, None] @ self.B
        return factor * scores.T @ pairs @ scores


def case(seed):
    rng = np.random.default_rng(seed)
    model, data = Model.drawn(rng), rows_of(rng)
    return model, data, model.fit(data)


def results(fit, new):
    """Everything that a fit computes without a result for each of its rows."""
    tables = [fit.tidy(), fit.glance(), fit.estimate("exp(x)"), fit.standardized()]
    for method in (fit.anova, fit.vif, lambda: fit.predict_interval(new), fit.instrument_tests, fit.slopes):
        try:
            tables.append(method())
        except bh.BetahatError:
            tables.append(None)
    return [None if table is None else table.select(pl.selectors.numeric()).to_numpy() for table in tables]


def alike(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        assert (mine is None) == (theirs is None)
        if mine is not None:
            close(mine, theirs)


@pytest.mark.parametrize("seed", range(60))
def test_a_fit_equals_the_dense_one(seed):
    model, data, fit = case(seed)
    dense = Dense(model, model.sample(data), list(fit.coef))
    used, once = dense.rows["index"].to_numpy(), dense.rows.unique("index", maintain_order=True)
    assert (fit.nobs, fit.df_resid) == (len(used), dense.df)
    close(fit.coef, dense.coef)
    close(fit.vcov, dense.vcov)
    close(fit.residuals[used], dense.e / dense.root)
    assert np.isfinite(fit.fitted).sum() == len(set(used))
    close(fit.predict(data)[used], dense.rows["y"] - dense.e / dense.root)
    close(fit.design_matrix(), np.transpose([column(name, once) for name in fit.coef]))
    close(fit.test("x = 1").statistic, (fit.coef["x"] - 1) ** 2 / fit.se["x"] ** 2)
    if not model.instrumented:
        h = dense.H.diagonal()
        standard = dense.e / np.sqrt(dense.e @ dense.e / dense.df * (1 - h))
        close(fit.augment()[used].select("leverage", "rstandard"), np.column_stack([h, standard]))
        close(fit.press, np.sum((dense.e / (1 - h)) ** 2))
        close([fit.partial("x").coef, fit.partial("x").se], [fit.coef["x"], fit.se["x"]])


@pytest.mark.parametrize("seed", range(100, 120))
def test_the_way_the_rows_arrive_changes_nothing(seed, tmp_path):
    model, data, fit = case(seed)
    expected = results(fit, data)
    paths = [tmp_path / f"{k}.csv" for k in range(3)]
    for path, part in zip(paths, data.sort("g", "a", descending=True).iter_slices(35), strict=True):
        part.write_csv(path)
    alike(results(model.fit(paths), data), expected)
    early, late = data.filter(pl.col("t") < 70), data.filter(pl.col("t") >= 70)
    alike(results(model.fit(early).update(late), data), expected)
    alike(results(pickle.loads(pickle.dumps(fit)), data)[:-2], expected[:-2])
    alike(results(bh.ols(model.formula, data, **model.options).with_vcov(**model.covariance), data), expected)
    if "weight_kind" in model.weighting and not model.lags:
        alike(results(bh.ols(model.formula, model.sample(data), **model.covariance), data), expected)


@pytest.mark.parametrize("seed", range(200, 220))
def test_units_change_no_test(seed):
    model, data, fit = case(seed)
    model.terms = model.terms.replace("clip(z, -1, 1)", "z")
    fit, unit = model.fit(data), 2.0 ** (-400, 400)[seed % 2]
    scaled = model.fit(
        data.with_columns(pl.col("y", "o") * unit, pl.col("d", "x", "z") * unit**0.5, pl.col("v", "r") / unit**0.5)
    )
    close(scaled.t, fit.t)
    close([scaled.r2, scaled.f, scaled.sigma / unit], [fit.r2, fit.f, fit.sigma])
    close(scaled.residuals / unit, fit.residuals)
    close(scaled.diagnose()["statistic"], fit.diagnose()["statistic"])
    for name, stage in fit.first_stages.items():
        close(scaled.first_stages[name].t, stage.t)


@pytest.mark.parametrize("seed", range(300, 315))
def test_groups_windows_and_outcomes_equal_single_fits(seed):
    model, data, fit = case(seed)
    options = model.options | model.covariance
    close(bh.ols_many("lon + " + model.formula, data, **options).se.select(list(fit.se))[1], [fit.se])
    data = data.with_columns(part=pl.col("t") >= 20)
    groups = bh.ols_by(model.formula, data, by="part", **options)
    dense = Dense(model, model.sample(data.filter("part")), list(groups[True].coef))
    for coef, se in [
        (groups[True].coef, groups[True].se),
        [each.select(list(groups[True].coef))[-1].row(0) for each in (groups.coef, groups.se)],
    ]:
        close(coef, dense.coef)
        close(se, np.sqrt(dense.vcov.diagonal()))
    if not model.lags and model.covariance["vcov"] != "DK":
        rows, single = data.sort("t").filter(CONDITION if model.where else True), groups[True]
        windows = bh.rolling(model.formula, rows, window=rows["part"].sum(), **options)
        close(windows.coef.select(list(single.coef))[-1], [single.coef])
        close(windows.se.select(list(single.se))[-1], [single.se])
        close(windows.glance()[-1].select("r2", "adj_r2", "aic"), single.glance().select("r2", "adj_r2", "aic"))


@pytest.mark.parametrize("seed", range(400, 420))
def test_leaving_rows_out_equals_refits(seed):
    model, data, fit = case(seed)
    rows, names, model.covariance = model.sample(data), list(fit.coef), {}
    without = [Dense(model, rows.filter(pl.col("h") != h), names).coef for h in range(7)]
    close(fit.cluster_influence("h").select(names), without)
    if model.instrumented:
        return
    X = np.column_stack([*(column(name, rows) for name in names), *(dummies(each, rows) for each in model.effects)])
    y, root, errors = (rows["y"] - rows["o"] * model.offset).to_numpy(), Dense(model, rows, names).root, []
    for out in (rows["h"].to_numpy() == h for h in range(7)):
        inverse = np.linalg.pinv(kept := (X * root[:, None])[~out], 1e-10)
        known = out & np.isclose(X @ inverse @ kept, X).all(axis=1)
        errors.append(((y - X @ inverse @ (y * root)[~out])[known], root[known] ** 2))
    e, w = np.hstack(errors)
    close(fit.cross_validate("h").mse, np.average(e**2, weights=w))


@pytest.mark.parametrize("seed", range(500, 520))
def test_the_bootstrap_equals_refits(seed):
    model, data, _ = case(seed)
    model.covariance = {"vcov": "CR1", "cluster": "h"}
    fit, rows = model.fit(data := data.with_columns(pl.col("h") % 5)), model.sample(data)
    names, term = list(fit.coef), "d" if model.instrumented else "x"
    found = fit.bootstrap(f"{term} = 0.5", draws="rademacher")
    others, tested = [name for name in names if name != term], ["v", "y2"] if model.instrumented else [term]
    model.instrumented, null = False, rows["y"] - 0.5 * rows[term]

    def wald(y):
        dense = Dense(model, rows.with_columns(y=y), tested + others)
        b = dense.coef[: len(tested)]
        return b @ np.linalg.solve(dense.vcov[: len(b), : len(b)], b) / len(b)

    full = Dense(model, rows.with_columns(y=null), tested + others)
    part = (
        full.X[:, : len(tested)]
        - full.X[:, len(tested) :] @ np.linalg.lstsq(full.X[:, len(tested) :], full.X[:, : len(tested)], rcond=None)[0]
    )
    e = (full.e + part @ full.coef[: len(tested)]) / full.root
    draws = [wald(null + e * (np.array((*signs, 1))[rows["h"]] - 1)) for signs in itertools.product((-1, 1), repeat=4)]
    power = 2 // len(tested)
    close(found.statistic**power, wald(null))
    close(np.sort(found.replicates**power)[::2], np.sort(draws))
    if term == "d":
        close(fit.anderson_rubin().statistic, wald(rows["y"]))


@pytest.mark.parametrize("seed", range(600, 620))
def test_a_selected_fit_is_a_fit_on_the_same_rows(seed, tmp_path):
    model, data, _ = case(seed)
    model.instrumented = False
    fit, rows = model.fit(data), model.sample(data)
    selection = fit.select(keep="x")
    chosen = selection.fit
    dense = Dense(model, rows, names := list(chosen.coef))
    close(chosen.coef, dense.coef)
    close(chosen.vcov, dense.vcov)
    close(chosen.residuals[rows["index"]], dense.e / dense.root)
    close(selection.tidy().filter("selected").select("rss", "bic"), [[dense.e @ dense.e, chosen.bic]])
    close(chosen.with_vcov("HC1").vcov, Dense(replace(model, covariance={"vcov": "HC1"}), rows, names).vcov)
    close(chosen.cluster_influence("h").select(names)[0], [Dense(model, rows.filter(pl.col("h") > 0), names).coef])
    close(chosen.with_vcov(cluster="h").bootstrap("x = 0", 9).statistic, chosen.with_vcov(cluster="h").t["x"])
    more = rows_of(np.random.default_rng(seed + 1)).with_columns(pl.col("t") + len(data))
    both = Dense(model, model.sample(pl.concat([data, more])), names)
    close(chosen.update(more).vcov, both.vcov)
    chosen.save(tmp_path / "model.json", sums=True)
    alike(results(bh.load(tmp_path / "model.json"), data)[:-1], results(chosen, data)[:-1])
    if len(names) < len(fit.coef):
        extra = (chosen.rss - fit.rss) / (chosen.df_resid - fit.df_resid)
        close(bh.anova(chosen.with_vcov("iid"), fit.with_vcov("iid"))["statistic"][-1], extra / fit.sigma**2)


@pytest.mark.parametrize("seed", range(700, 725))
def test_slopes_and_comparisons_are_differences_of_predictions(seed):
    model, data, fit = case(seed)
    dense = Dense(model, rows := model.sample(data), names := list(fit.coef))

    def check(found, high, low, weights):
        change = [np.average(column(name, high) - column(name, low), weights=weights) for name in names]
        close(found.select("estimate", "std_error"), [[change @ dense.coef, np.sqrt(change @ dense.vcov @ change)]])

    x, w = pl.col("x"), dense.root**2
    steps = rows.with_columns(x + 0.5), rows.with_columns(x - 0.5)
    check(fit.slopes("x"), *steps, w)
    check(fit.slopes("x", by="k").filter(k="B"), *steps, w * (rows["k"] == "B").to_numpy())
    if any("g[" in name for name in names):
        p, q = (rows.with_columns(g=pl.lit(level)) for level in "pq")
        check(fit.slopes("g")[0], q, p, w)
        check(fit.slopes("g", at={"x": 2})[0], q.with_columns(x=2.0), p.with_columns(x=2.0), w)
        centre = [pl.lit(np.average(rows[name], weights=w)).alias(name) for name in ["x", "z", *model.lags]]
        check(fit.compare("g", against="p", adjust="none")[0], q.with_columns(centre), p.with_columns(centre), w)


@pytest.mark.parametrize("seed", range(800, 820))
def test_a_saved_model_answers_alike(seed, tmp_path):
    _, data, fit = case(seed)
    expected = results(fit, data)
    for sums in (False, True):
        fit.save(tmp_path / "model.json", sums=sums)
        loaded = bh.load(tmp_path / "model.json")
        close(loaded.predict(data), fit.predict(data))
        assert str(loaded) == str(fit)
        found = results(loaded, data)
        alike(found, [None if mine is None and k > 5 else expected[k] for k, mine in enumerate(found)])


def panel(seed):
    """Return 18 units in 5 periods, in three cohorts."""
    unit = pl.col("t") // 5
    return rows_of(np.random.default_rng(seed)).with_columns(unit=unit, period=pl.col("t") % 5 + 1, start=unit % 3 * 2)


@pytest.mark.parametrize("seed", range(900, 906))
def test_an_event_study_equals_the_dense_one(seed):
    data = panel(seed)
    model = replace(Model.drawn(np.random.default_rng(seed)), terms="x", effects=["a", "b"])
    model.covariance, model.instrumented = {"vcov": f"CR{2 + seed % 2}", "cluster": "c"}, seed % 3 == 0
    data = data.with_columns(a="unit", b="period")
    study = bh.event_study(
        model.formula, data, cohort="start", time="b", textbook=True, **model.options, **model.covariance
    )
    cells = {
        f"from {s} in {b}": pl.col("start").eq(s) & pl.col("b").eq(b) for s in (2, 4) for b in range(1, 6) if b != s - 1
    }
    rows = model.sample(data).with_columns(**cells)
    dense = Dense(model, rows, [*cells, "x", *["d"] * model.instrumented])
    shares = dense.root**2 * (rows["b"] >= rows["start"]).to_numpy() @ rows.select(list(cells)).to_numpy()
    shares = np.pad(shares / shares.sum(), (0, 1 + model.instrumented))
    close(study.att.select("estimate", "std_error"), [[shares @ dense.coef, np.sqrt(shares @ dense.vcov @ shares)]])
    derived = study.fit.first_stages["d"] if model.instrumented else study.fit.select(keep="x").fit
    close(derived.predict(data)[rows["index"]], derived.fitted[rows["index"]])


def test_the_labels_of_a_file_come_back_as_those_of_a_frame(tmp_path):
    data = panel(2).with_columns(half=pl.col("b") / 2)
    data.write_csv(tmp_path / "rows.csv")
    fit = bh.ols("y ~ x * z", tmp_path / "rows.csv")
    expected = data.select("half", "m", "k").unique().sort(pl.all())
    assert fit.cluster_influence("half^m^k").select(expected.columns).equals(expected)
    assert fit.slopes("x", by=expected.columns).select(expected.columns).equals(expected)


def test_a_selected_fit_predicts_from_the_matrix_that_it_was_selected_from():
    X = np.random.default_rng(3).normal(size=(60, 4))
    chosen = bh.ols_arrays(X[:, :3], 3 * X[:, 1] + X[:, 3]).select().fit
    assert list(chosen.coef) == ["Intercept", "x1"]
    close(chosen.predict(X[:, :3]), chosen.fitted)
    close(chosen.predict(X[:, [1]]), chosen.fitted)


def test_a_group_with_lags_is_not_updated():
    data = panel(1)
    group = bh.ols_by("y ~ l(z)", data, by="k", time="period", panel="unit")["A"]
    with pytest.raises(bh.BetahatError, match="lags, which were taken before"):
        group.update(data.with_columns(pl.col("period") + 5))
