"""Random models that cross the features, against a dense textbook fit on repeated rows with explicit dummies."""

import pickle
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy.linalg import orth

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::betahat.BetahatWarning")

TERMS = ["x", "x + g", "x * g", "x * z", "x + I(x ** 2) + log(u)", "x + z + I(x + z)", "x + flag", "g + x + day"]
COVARIANCES = [
    *({"vcov": kind} for kind in ("iid", "HC0", "HC1", "HC2", "HC3")),
    *({"vcov": kind, "cluster": "c"} for kind in ("CR1", "CR2", "CR3")),
    {"vcov": "NW", "time": "t", "lags": 2},
    {"vcov": "DK", "time": "c", "lags": 1},
]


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
    columns["w"] = rng.choice(4, n, p=[0.05, 0.35, 0.3, 0.3])
    columns["x"][rng.integers(0, n, 2)] = columns["y"][rng.integers(0, n, 2)] = np.nan
    return pl.DataFrame(columns)


def column(name, rows):
    """Compute a coefficient's column from its name."""
    if ":" in name:
        return np.prod([column(part, rows) for part in name.split(":")], axis=0)
    if name.startswith("g["):
        return (rows["g"] == name[-2]).to_numpy() * 1.0
    x, z, u = rows.select("x", "z", "u").to_numpy().T
    derived = {"Intercept": np.ones(len(rows)), "I(x ** 2)": x**2, "log(u)": np.log(u), "I(x + z)": x + z}
    return derived[name] if name in derived else rows[name].to_physical().to_numpy() * 1.0


@dataclass
class Model:
    terms: str
    offset: bool
    effects: list
    instrumented: bool
    weighting: dict
    covariance: dict

    @classmethod
    def drawn(cls, rng):
        def pick(options):
            return options[rng.integers(len(options))]

        weighting = pick([{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}])
        instrumented, effects = rng.random() < 0.25, ["a", "b", "k"][: pick([0, 0, 1, 2, 3])]
        refused = {"NW"} if "weight_kind" in weighting else set()
        refused |= {"HC2", "HC3", "CR2", "CR3"} if instrumented else set()
        covariance = pick([each for each in COVARIANCES if each["vcov"] not in refused])
        terms = pick(TERMS) + ("" if effects else pick(["", "", " - 1"]))
        return cls(terms, rng.random() < 0.3, effects, instrumented, weighting, covariance)

    @property
    def formula(self):
        parts = [self.terms + " + offset(o)" * self.offset, " + ".join(self.effects), "d ~ v + y2" * self.instrumented]
        return "y ~ " + " | ".join(filter(None, parts))

    def fit(self, data):
        return bh.ols(self.formula, data, **self.weighting, **self.covariance)

    def sample(self, data):
        rows = data.with_row_index().drop_nans(["x", "y"]).filter(pl.col("w") > 0 if self.weighting else True)
        if "weight_kind" in self.weighting:
            rows = rows[np.repeat(np.arange(len(rows)), rows["w"])]
        for name in self.effects * 4:
            rows = rows.filter(pl.len().over(name) > 1)
        return rows


class Dense:
    def __init__(self, model, data, names):
        self.rows = rows = model.sample(data)
        self.root = root = np.sqrt(rows["w"].to_numpy() if list(model.weighting) == ["weights"] else np.ones(len(rows)))
        X = np.column_stack([column(name, rows) for name in names]) * root[:, None]
        y = (rows["y"] - rows["o"] * model.offset).to_numpy() * root
        D = orth(rows.select(model.effects).to_dummies().to_numpy() * root[:, None]) if model.effects else X[:, :0]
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

    def _covariance(self, vcov, cluster=None, time=None, lags=None):
        n, e = len(self.e), self.e.copy()
        if vcov == "iid":
            return self.B * (e @ e) / self.df
        groups = self.rows[cluster or time].rank("dense").to_numpy() * 1.0 if cluster or time else np.arange(n)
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
    dense = Dense(model, data, list(fit.coef))
    used = dense.rows["index"].to_numpy()
    assert (fit.nobs, fit.df_resid) == (len(used), dense.df)
    close(fit.coef, dense.coef)
    close(fit.vcov, dense.vcov)
    close(fit.residuals[used], dense.e / dense.root)
    assert np.isfinite(fit.fitted).sum() == len(set(used))
    close(fit.predict(dense.rows), dense.rows["y"] - dense.e / dense.root)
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
    alike(results(model.fit(data[:60]).update(data[60:]), data), expected)
    alike(results(pickle.loads(pickle.dumps(fit)), data)[:-2], expected[:-2])
    alike(results(bh.ols(model.formula, data, **model.weighting).with_vcov(**model.covariance), data), expected)
    if "weight_kind" in model.weighting:
        alike(results(bh.ols(model.formula, model.sample(data), **model.covariance), data), expected)


@pytest.mark.parametrize("seed", range(200, 220))
def test_units_change_no_test(seed):
    model, data, fit = case(seed)
    unit = 2.0 ** (-400, 400)[seed % 2]
    scaled = model.fit(
        data.with_columns(pl.col("y", "o") * unit, pl.col("d", "x", "z") * unit**0.5, pl.col("v") / unit)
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
    options = model.weighting | model.covariance
    close(bh.ols_many("u + " + model.formula, data, **options).se.select(list(fit.se))[1], [fit.se])
    model.effects, model.instrumented, model.covariance = [], False, {"vcov": f"HC{seed % 4}"}
    groups = bh.ols_by(model.formula, data, by="k", **model.weighting, **model.covariance)
    model.covariance, group = {}, model.fit(data.filter(k="B"))
    windows = bh.rolling(model.formula, data, window=50, **model.weighting)
    for fits, single in [(groups, group), (windows, model.fit(data[-50:]))]:
        close(fits.coef.select(list(single.coef))[-1], [single.coef])
        close(fits.se.select(list(single.se))[-1], [single.se])
        close(fits.glance()[-1].select("r2", "adj_r2", "aic"), single.glance().select("r2", "adj_r2", "aic"))
