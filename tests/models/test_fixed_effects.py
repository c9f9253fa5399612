"""Models with absorbed effects, from formula to result, against explicit dummies and pyfixest."""

import numpy as np
import polars as pl
import pytest

import betahat as bh

NAMES = ["worker", "firm", "year", "shift"]


def panel(seed, n=600):
    """Unbalanced, with singletons, in two labour markets that no worker crosses."""
    rng = np.random.default_rng(seed)
    worker = rng.integers(n // 4, size=n)
    ids = {"worker": worker, "firm": rng.integers(15, size=n) * 2 + worker % 2}
    ids |= {"year": rng.integers(6, size=n), "shift": rng.integers(3, size=n)}
    effect = sum(rng.normal(size=n)[each] for each in ids.values())
    x, z = rng.normal(size=(2, n)) + effect
    y = x - 2 * z + effect + rng.normal(size=n) * (1 + ids["shift"])
    return pl.DataFrame({"y": y, "x": x, "z": z, "w": rng.lognormal(size=n), "block": rng.integers(12, size=n), **ids})


def used(data, names):
    while (kept := data.filter(*(pl.len().over(name) > 1 for name in names))).height < data.height:
        data = kept
    return data


class Dummies:
    """The regression with every dummy written out."""

    def __init__(self, data, names, weights=None):
        self.data = data = used(data, names)
        self.root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(data.height)
        self.design = np.hstack([data["x", "z"].to_numpy(), data[names].to_dummies().to_numpy()]) * self.root[:, None]
        self.inverse = np.linalg.pinv(self.design, rcond=1e-11)
        y = data["y"].to_numpy() * self.root
        self.coef, self.hat = self.inverse[:2] @ y, self.design @ self.inverse
        self.residuals, self.df = y - self.hat @ y, data.height - np.linalg.matrix_rank(self.design)


def formula(names):
    return f"y ~ x + z | {' + '.join(names)}"


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_fit_is_that_with_dummies(count, weights):
    data, names = panel(count), NAMES[:count]
    fit, full = bh.ols(formula(names), data, weights=weights), Dummies(data, names, weights)
    e, h, rows = full.residuals, full.hat.diagonal(), fit.augment().drop_nulls("fitted").drop_nans("fitted")

    assert data.height > fit.nobs == full.data.height
    assert fit.df_resid == full.df
    np.testing.assert_allclose(fit.coef, full.coef, rtol=1e-11)
    np.testing.assert_allclose(fit.vcov, e @ e / full.df * full.inverse[:2] @ full.inverse[:2].T, rtol=1e-10)
    np.testing.assert_allclose(rows["residual"], e / full.root, atol=1e-10)
    np.testing.assert_allclose(rows["leverage"], h, rtol=1e-10)
    for kind, power in [("HC0", 0), ("HC2", 0.5), ("HC3", 1)]:
        scores = full.inverse[:2] * e / (1 - h) ** power
        np.testing.assert_allclose(fit.with_vcov(kind).vcov, scores @ scores.T, rtol=1e-9)


@pytest.mark.parametrize("cluster", ["block", "firm", "worker"])
def test_cr2_allows_for_the_effects(cluster):
    data, names = panel(5), NAMES[:3]
    full, scores = Dummies(data, names), []
    for label in full.data[cluster].unique():
        rows = np.flatnonzero(full.data[cluster] == label)
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - full.hat[np.ix_(rows, rows)])
        vectors, values = vectors[:, values > 1e-9], values[values > 1e-9]
        scores.append(full.inverse[:2, rows] @ vectors @ (vectors.T @ full.residuals[rows] / np.sqrt(values)))

    fit = bh.ols(formula(names), data, vcov="CR2", cluster=cluster)

    np.testing.assert_allclose(fit.vcov, np.transpose(scores) @ scores, rtol=1e-8)


# From pyfixest 0.60.0, as feols(f"y ~ x + z | {effects}", panel(6).to_pandas(), weights="w", vcov=vcov): the
# coefficients, then the errors under "iid", "hetero" and {"CRV1": "worker"}.
PYFIXEST = {
    "worker": [
        [1.21332241, -1.36285729],
        [0.0911528306, 0.0934809981],
        [0.100070008, 0.103074501],
        [0.0986724173, 0.108383352],
    ],
    "worker + year": [
        [1.15230651, -1.43090382],
        [0.0967513376, 0.100657074],
        [0.10576989, 0.109888815],
        [0.100614957, 0.106904773],
    ],
    "worker + shift^year": [
        [1.09202499, -1.49504122],
        [0.0994886535, 0.105076921],
        [0.111437057, 0.11031867],
        [0.103185549, 0.114028232],
    ],
}


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("effects", PYFIXEST)
def test_pyfixest_agrees(effects):
    coef, *errors = PYFIXEST[effects]
    for options, se in zip([{}, {"vcov": "HC1"}, {"cluster": "worker"}], errors, strict=True):
        fit = bh.ols(f"y ~ x + z | {effects}", panel(6), weights="w", **options)

        np.testing.assert_allclose(fit.coef, coef, rtol=1e-6)
        np.testing.assert_allclose(fit.se, se, rtol=1e-6)


def test_the_effects_rebuild_the_fitted_values_under_their_normalisation():
    data, names = used(panel(7), NAMES[:3]), NAMES[:3]
    fit = bh.ols(formula(names), data, weights="w")
    total = data["x", "z"].to_numpy() @ np.asarray(fit.coef)
    for name, table in fit.fixed_effects().items():
        rows = data.join(table, on=name, maintain_order="left")
        total += rows["effect"].to_numpy()
        # The years join the two markets, yet effects still cannot be compared between them.
        sets = rows.select("component", market=pl.col("worker") % 2 * (name != "year")).unique()
        assert sorted(sets["component"]) == ([0] if name == "year" else [0, 1])
        if name != "worker":
            parts = rows.group_by(pl.col("worker") % 2 * (name == "firm")).agg((pl.col("w") * pl.col("effect")).sum())
            np.testing.assert_allclose(parts["w"], 0, atol=1e-9)

    np.testing.assert_allclose(total, fit.fitted, atol=1e-10)


def test_only_identified_sums_of_effects_are_predicted():
    data, names = used(panel(8), NAMES[:3]), NAMES[:3]
    fit, full = bh.ols(formula(names), data), Dummies(data, names)
    row = data.head(1)
    new = pl.concat([row, row.with_columns(pl.col("firm") ^ 1), row.with_columns(pl.col("worker") + 10_000)])

    found = fit.predict_interval(new, kind="confidence")

    assert np.isnan(fit.predict(new)).tolist() == [False, True, True]
    assert found["std_error"][0] == pytest.approx(fit.sigma * np.sqrt(full.hat[0, 0]), rel=1e-10)


@pytest.mark.parametrize("term", ["age", "I(z + age)", "I(1e9 * born)"])
def test_a_regressor_that_the_effects_absorb_is_dropped(term):
    data = panel(9).with_columns(born=pl.col("worker") % 37 / 7).with_columns(age=pl.col("year") - pl.col("born"))
    plain = bh.ols("y ~ x + z | worker + firm + year", data)

    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols(f"y ~ x + z + {term} | worker + firm + year", data)

    assert len(fit.dropped) == 1
    assert dict(fit.coef) == pytest.approx(dict(plain.coef), rel=1e-12)
    assert fit.df_resid == plain.df_resid


def test_an_offset_and_large_effects_cost_no_digits():
    data = panel(10).with_columns((pl.col("x") * 64).round() / 64)
    moved = data.with_columns(pl.col("x") + 1e11 + 1e4 * (pl.col("worker") + pl.col("firm") ** 2))

    fit, plain = (bh.ols(formula(NAMES[:3]), each) for each in (moved, data))

    np.testing.assert_allclose(fit.coef, plain.coef, rtol=1e-11)
    np.testing.assert_allclose(fit.se, plain.se, rtol=1e-11)


def test_order_labels_and_files_make_no_difference(tmp_path):
    data = panel(11)
    other = data.sample(fraction=1, shuffle=True, seed=0)
    other = other.with_columns(("id" + pl.col(NAMES).cast(pl.String)).name.keep())
    for k, part in enumerate(other.iter_slices(200)):
        part.write_parquet(tmp_path / f"{k}.parquet")
    plain = bh.ols(formula(NAMES), data, cluster="firm")

    for source in (other, other.to_pandas(), str(tmp_path / "*.parquet")):
        fit = bh.ols(formula(NAMES[::-1]), source, cluster="firm")
        np.testing.assert_allclose(fit.coef, plain.coef, rtol=1e-13)
        np.testing.assert_allclose(fit.se, plain.se, rtol=1e-10)


def test_frequencies_are_repeated_rows_and_so_no_singletons():
    data = panel(12).with_columns(pl.col("w").ceil())
    repeated = data[np.repeat(np.arange(data.height), data["w"].cast(int))]

    fit = bh.ols(formula(NAMES[:3]), data, weights="w", weight_kind="frequency")
    plain = bh.ols(formula(NAMES[:3]), repeated)

    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    np.testing.assert_allclose(fit.se, plain.se, rtol=1e-12)


def test_a_long_column_of_text_ids_is_coded_in_parts(monkeypatch):
    monkeypatch.setenv("BETAHAT_THREADS", "3")
    rng = np.random.default_rng(13)
    data = pl.DataFrame(rng.normal(size=(600_000, 2)), ["y", "x"]).with_columns(g=rng.integers(200_000, size=600_000))

    fit, plain = (bh.ols("y ~ x | g", each) for each in (data.cast({"g": pl.String}), data))

    assert (fit.nobs, fit.df_resid) == (plain.nobs, plain.df_resid)
    assert fit.coef["x"] == pytest.approx(plain.coef["x"], rel=1e-14)


def test_nothing_but_singletons_is_refused():
    data = pl.DataFrame({"y": [1.0, 2, 4, 3], "x": [1.0, 0, 2, 5], "a": [0, 0, 1, 1], "b": [0, 1, 1, 2]})

    with pytest.raises(bh.BetahatError, match="singleton"):
        bh.ols("y ~ x | a + b", data)
