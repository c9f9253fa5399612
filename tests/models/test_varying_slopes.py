"""Models with absorbed slopes, from formula to result, against the regression on dummies."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

EFFECTS = {
    "id[u]": [("id", None), ("id", "u")],
    "id[u, t]": [("id", None), ("id", "u"), ("id", "t")],
    "id[[u]]": [("id", "u")],
    "id[[u]] + t": [("id", "u"), ("t", None)],
    "id[t] + t": [("id", None), ("id", "t"), ("t", None)],
    "id[age] + t": [("id", None), ("id", "age"), ("t", None)],
    "id[step] + firm": [("id", None), ("id", "step"), ("firm", None)],
    "id + firm[u] + t": [("id", None), ("firm", None), ("firm", "u"), ("t", None)],
    "id[t] + firm[t]": [("id", None), ("id", "t"), ("firm", None), ("firm", "t")],
}


def panel(seed, n=500):
    """Unbalanced, with levels too small for their slopes. `step` is constant in half of the ids."""
    rng = np.random.default_rng(seed)
    unit, t, firm = rng.geometric(1 / 25, size=n), rng.integers(8, size=n), rng.integers(12, size=n)
    u, x, z, shock = rng.normal(size=(4, n))
    effect = rng.normal(size=n)[unit] * (1 + u + t / 3) + rng.normal(size=n)[firm]
    columns = {"id": unit, "t": t + 2000, "firm": firm, "u": u, "x": x + effect, "z": z, "d": z + shock + effect}
    columns |= {"age": t - rng.uniform(20, 60, n)[unit], "step": 0.1 * unit + (unit % 2) * (t > 3)}
    columns |= {"w": rng.lognormal(size=n), "k": rng.integers(1, 3, size=n), "block": rng.integers(15, size=n)}
    return pl.DataFrame({"y": x + 2 * effect + shock + rng.normal(size=n) * (1 + firm / 6), **columns})


class Dummies:
    """The regression with every dummy written out, on the rows that no level fits exactly by itself."""

    def __init__(self, data, effects, weights=None):
        sets, before = EFFECTS[effects], None
        while data.height != before:
            before = data.height
            for name in dict(sets):
                values = [pl.col(x).cast(float) if x else pl.lit(1.0) for own, x in sets if own == name]
                values = (
                    data.with_columns(**{f"v{j}": each for j, each in enumerate(values)}).select("^v\\d$").to_numpy()
                )
                rows = (data[name].to_numpy() == level for level in data[name].unique())
                data = data.filter(sum(r for r in rows if np.linalg.matrix_rank(values[r], 1e-9) < r.sum()) > 0)
        self.data, self.root = data, np.sqrt(data[weights].to_numpy()) if weights else np.ones(data.height)
        centre = {x: data[x].mean() * ((name, None) in sets) for name, x in sets if x}
        parts = [
            data[name].to_dummies().to_numpy() * (data[x].to_numpy()[:, None] - centre[x] if x else 1)
            for name, x in sets
        ]
        self.absorbed = np.hstack(parts) * self.root[:, None]
        design = np.column_stack([data["x", "z"].to_numpy() * self.root[:, None], self.root, self.absorbed])
        inverse, y = np.linalg.pinv(design, rcond=1e-11), data["y"].to_numpy() * self.root
        self.inverse, self.coef, self.hat = inverse[:2], inverse[:2] @ y, design @ inverse
        self.residuals, self.df = y - self.hat @ y, data.height - round(np.trace(self.hat))


def slopes_of(values):
    return np.asarray(values)[(slice(-2, None),) * np.ndim(values)]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", EFFECTS)
def test_a_fit_is_that_with_dummies(effects, weights):
    data = panel(len(effects))
    fit, full = bh.ols(f"y ~ x + z | {effects}", data, weights=weights), Dummies(data, effects, weights)
    e, h, rows = full.residuals, full.hat.diagonal(), fit.augment().drop_nulls("fitted").drop_nans("fitted")

    assert data.height > fit.nobs == full.data.height
    assert (fit.df_resid, "Intercept" in fit.coef) == (full.df, effects == "id[[u]]")
    assert any(f"{data.height - fit.nobs} singleton" in note for note in fit.notes)
    assert_allclose(slopes_of(fit.coef), full.coef, rtol=1e-9)
    assert_allclose(slopes_of(fit.vcov), e @ e / full.df * full.inverse @ full.inverse.T, rtol=1e-9)
    assert_allclose(rows["residual"], e / full.root, atol=1e-9)
    assert_allclose(rows["leverage"], h, rtol=1e-8)
    y, w = full.data["y"].to_numpy(), full.root**2
    assert fit.r2 == pytest.approx(1 - e @ e / (w @ (y - np.average(y, weights=w)) ** 2))
    scores = full.inverse * np.divide(e, 1 - h, out=np.zeros(len(e)), where=h < 1 - 1e-9)
    assert_allclose(slopes_of(fit.with_vcov("HC3", textbook=True).vcov), scores @ scores.T, rtol=1e-7)


@pytest.mark.parametrize("cluster", ["block", "id"])
@pytest.mark.parametrize("effects", ["id[u]", "id[t] + t", "id + firm[u] + t"])
def test_cr2_allows_for_the_slopes(effects, cluster):
    data = panel(1)
    full, scores = Dummies(data, effects), []
    for label in full.data[cluster].unique():
        rows = np.flatnonzero(full.data[cluster] == label)
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - full.hat[np.ix_(rows, rows)])
        vectors, values = vectors[:, values > 1e-9], values[values > 1e-9]
        scores.append(full.inverse[:, rows] @ vectors @ (vectors.T @ full.residuals[rows] / np.sqrt(values)))

    fit = bh.ols(f"y ~ x + z | {effects}", data, vcov="CR2", cluster=cluster)

    assert_allclose(fit.vcov, np.transpose(scores) @ scores, rtol=1e-7)


@pytest.mark.parametrize(
    ("effects", "cluster", "parameters"),
    [("id[u]", "s", 32), ("id[u]", "g", 61), ("id[u] + t", "s", 39), ("id[[u]]", "s", 32), ("id + t[u]", "s", 17)],
)
def test_cr1_counts_parameters_as_fixest_does(effects, cluster, parameters):
    """The counts are R's `degrees_freedom(feols(y ~ x | id[u], data, cluster = "s"), "k")` on this layout."""
    rng, (unit, t) = np.random.default_rng(2), np.divmod(np.arange(240), 8)
    data = dict(
        zip("yxu", rng.normal(size=(3, 240)), strict=True), id=unit, t=t, s=unit // 3, g=rng.integers(10, size=240)
    )
    fit = bh.ols(f"y ~ x | {effects}", data, cluster=cluster)
    others = bh.ols(f"x ~ 1 | {effects}", data).residuals
    scores = np.bincount(data[cluster], others * fit.residuals) / (others @ others)

    assert fit.se["x"] ** 2 == pytest.approx(scores @ scores * 10 / 9 * 239 / (240 - parameters), rel=1e-10)


@pytest.mark.parametrize("effects", ["id[u]", "id[t] + t"])
def test_instruments_are_those_with_dummies(effects):
    data = panel(3)
    full = Dummies(data, effects, "w")
    y, x, z, d = (full.data["y", "x", "z", "d"].to_numpy() * full.root[:, None]).T
    y, x, z, d = (each - full.absorbed @ np.linalg.lstsq(full.absorbed, each, rcond=1e-11)[0] for each in (y, x, z, d))

    fit = bh.ols(f"y ~ x | {effects} | d ~ z", data, weights="w")

    assert_allclose([fit.coef["x"], fit.coef["d"]], np.linalg.solve(np.inner([x, z], [x, d]), np.inner([x, z], y)))


@pytest.mark.parametrize("effects", EFFECTS)
def test_the_effects_rebuild_the_fitted_values_and_predictions_repeat_them(effects, tmp_path):
    data = Dummies(panel(4), effects).data
    fit = bh.ols(f"y ~ x + z | {effects}", data, weights="w")
    fit.save(tmp_path / "model.json")

    for each in (fit, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        total = data["x", "z"].to_numpy() @ slopes_of(each.coef) + each.coef.get("Intercept", 0)
        for name, x in EFFECTS[effects]:
            rows = data.join(each.fixed_effects()[name].fill_nan(0).fill_null(0), on=name, maintain_order="left")
            total += (rows[f"slope_{x}"] * rows[x] if x else rows["effect"]).to_numpy()
        assert_allclose(total, fit.fitted, atol=1e-9)
        assert_allclose(each.predict(data), fit.fitted, atol=1e-10)
        assert each.df_resid == fit.df_resid


def test_a_level_whose_variable_is_constant_has_no_slope_to_predict_with():
    data = Dummies(panel(5), "id[step] + firm").data
    fit = bh.ols("y ~ x | id[step] + firm", data)
    constant = data.select(pl.col("step").n_unique().over("id") == 1).to_series().to_numpy()
    table = fit.fixed_effects()["id[step]"].fill_nan(None)

    assert np.isnan(fit.predict(data.with_columns(pl.col("step") + 1e-6))).tolist() == constant.tolist()
    assert set(table.filter(pl.col("slope_step").is_null())["id"]) == set(data.filter(constant)["id"])


@pytest.mark.parametrize("others", ["", " + t", " + firm[when]"])
@pytest.mark.parametrize("tick", [86_400_000_000, 1_000_000, 1])
def test_a_timestamp_costs_no_digits(tick, others):
    start = datetime.datetime(2024, 3, 1)
    data = panel(6).with_columns(when=start + pl.duration(microseconds=(pl.col("t") - 2000) * tick))
    plain = bh.ols(f"y ~ x + z | id[t]{others.replace('when', 't')}", data, vcov="HC1")

    with pytest.warns(bh.BetahatWarning, match="Dropped"):
        fit = bh.ols(f"y ~ x + z + I(t - 2000) | id[when]{others}", data, vcov="HC1")

    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-11)
    assert_allclose(fit.residuals, plain.residuals, atol=1e-10)
    assert_allclose(fit.predict(data), plain.predict(data), atol=1e-10)


def test_a_regressor_that_float32_slopes_explain_is_dropped():
    data = panel(7).cast({"age": pl.Float32})
    plain = bh.ols("y ~ x | id[t] + t", data)

    with pytest.warns(bh.BetahatWarning, match="Dropped t"):
        assert list(bh.ols("y ~ x + t | id[age]", data).coef) == ["x"]
    fit = bh.ols("y ~ x | id[age] + t", data)

    assert fit.df_resid == plain.df_resid
    assert fit.coef["x"] == pytest.approx(plain.coef["x"], rel=1e-5)


@pytest.mark.parametrize("effects", ["id[u]", "id[[u]]", "id[t] + firm[t]"])
def test_files_partitions_and_updates_give_the_same_fit(effects, tmp_path):
    dask = pytest.importorskip("dask.dataframe")
    data, formula = panel(8), f"y ~ x + C(block) | {effects}"
    for k, part in enumerate(data.iter_slices(200)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    plain, options = bh.ols(formula, data, weights="w", cluster="block"), {"weights": "w", "cluster": "block"}

    sources = str(tmp_path / "*.parquet"), dask.from_pandas(data.to_pandas(), npartitions=3)
    for fit in (
        *(bh.ols(formula, each, **options) for each in sources),
        bh.ols(formula, data[:300], **options).update(data[300:]),
    ):
        assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
        assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-9)


@pytest.mark.parametrize("effects", ["id[u]", "id[[u]]", "id[t] + t"])
def test_frequencies_are_repeated_rows(effects):
    data = panel(9)
    fit = bh.ols(f"y ~ x | {effects}", data, weights="k", weight_kind="frequency", vcov="HC1")
    plain = bh.ols(f"y ~ x | {effects}", data[np.repeat(np.arange(data.height), data["k"])], vcov="HC1")

    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("effects", "terms"), [("firm[u]", "C(firm) * u"), ("firm[[u]]", "C(firm):u")])
def test_diagnostics_and_intervals_are_those_with_dummies(effects, terms, weights):
    data = panel(10)
    fit, full = (bh.ols(f"y ~ x + z {each}", data, weights=weights) for each in (f"| {effects}", f"+ {terms}"))
    tests = [each.diagnose().filter(pl.col("test").is_in(["reset", "durbin_watson"])) for each in (fit, full)]

    assert_allclose(*(each["statistic", "p_value"].to_numpy() for each in tests), rtol=1e-7)
    assert_allclose(*(each.predict_interval(data).to_numpy() for each in (fit, full)), rtol=1e-9)
    assert_allclose(*(each.augment()["leverage", "rstudent"].to_numpy() for each in (fit, full)), rtol=1e-8)
    assert_allclose(fit.hat @ data["d"].to_numpy(), full.hat @ data["d"].to_numpy(), atol=1e-10)


def test_variables_out_of_range_are_refused():
    with pytest.raises(bh.BetahatError, match="Change its units"):
        bh.ols("y ~ x | id[I(1e200 * u)]", panel(11))


@pytest.mark.parametrize("effects", ["g[[u]]", "g[u]", "h + g[[x, u]]"])
def test_a_variable_whose_squares_underflow_is_refused_and_not_taken_for_zero(effects):
    rng = np.random.default_rng(0)
    data = dict(
        zip("yxzu", rng.normal(size=(4, 90)), strict=True), g=rng.integers(4, size=90), h=rng.integers(5, size=90)
    )
    with pytest.raises(bh.BetahatError, match="Change its units"):
        bh.ols(f"y ~ z | {effects}", data | {"u": 1e-170 * data["u"]})
