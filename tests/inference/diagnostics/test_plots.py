import io
from html.parser import HTMLParser

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh
from betahat.absorb import dense_factor
from betahat.report.plots import figures, marks, model_plots

pytestmark = pytest.mark.filterwarnings("error")
HOSTILE = r"_<script>$\nope{$ & \$"


@pytest.fixture(autouse=True)
def headless():
    matplotlib.use("Agg")
    yield
    plt.close("all")


def points(axes):
    return np.asarray(axes.collections[0].get_offsets()).T


def names(axes):
    return [text.get_text() for text in axes.texts]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_panels_show_the_fits_own_numbers(sample):
    frame = sample()
    fit = bh.ols("y ~ x + z | g", frame, weights="w")
    rows, (residuals, qq, scale, pull) = fit.augment(), fit.plot().axes

    assert_allclose(points(residuals), [rows.fitted, rows.residual * frame.w**0.5])
    assert_allclose(points(qq), [stats.norm.ppf((np.arange(60) + 0.5) / 60), np.sort(rows.rstandard)])
    assert_allclose(points(scale), [rows.fitted, rows.rstandard.abs() ** 0.5])
    assert_allclose(points(pull), [rows.leverage, rows.rstandard])
    assert names(pull) == [str(row) for row in rows.cooks_d.nlargest(3).index]
    for contour in pull.lines[1:3]:
        h, r = (each[:100] for each in contour.get_data())
        assert_allclose(r**2 * h / (6 * (1 - h)), float(contour.get_label()))


def test_rows_are_named_by_index_or_place_among_all_rows(sample):
    frame = sample().set_axis(pd.date_range("2020-01-01", periods=60))
    frame.loc["2020-01-02", "x"], frame.loc["2020-01-31", "y"] = np.nan, 99

    for data, name in ((frame, "2020-01-31"), (pl.from_pandas(frame), "30")):
        fit = bh.ols("y ~ x", data)
        assert {names(axes)[0] for axes in (*fit.plot().axes, *fit.plot("line").axes)} == {name}


def test_frequency_weights_give_the_quantiles_of_repeated_rows(sample):
    frame = sample()
    weighted = bh.ols("y ~ x", frame, weights="count", weight_kind="frequency").plot("qq").axes[0]
    repeated = bh.ols("y ~ x", frame.loc[frame.index.repeat(frame["count"])]).plot("qq").axes[0]

    assert_allclose(points(weighted), points(repeated))
    assert_allclose(weighted.texts[0].xy, repeated.texts[0].xy)


def test_a_crowd_is_shaded_and_no_point_is_lost():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    y[7], y[8] = 9, np.nan
    _, (axes,) = figures.new_figure(shown=False)
    figures.scatter(axes, x, y)

    assert points(axes).shape[1] < figures.MOST_POINTS and 9 in points(axes)[1]
    assert points(axes).shape[1] + axes.collections[1].get_array().sum() == 199_999
    assert not plt.get_fignums()


def test_the_trend_of_a_straight_line_is_that_line():
    x = np.random.default_rng(0).exponential(size=50_000)
    knots, heights = marks.trend(x, 2 - 3 * x, None)

    assert_allclose(heights, 2 - 3 * knots, atol=1e-5)


def test_the_coefficient_plot_shows_the_intervals(sample):
    fit = bh.ols("y ~ x + g", sample(), vcov="HC3")
    axes = fit.plot("coefficients", terms=["g"], level=0.9).axes[0]
    expected = fit.tidy(0.9).set_index("term").loc[[each.get_text() for each in axes.get_yticklabels()]]

    assert_allclose(np.array(axes.collections[0].get_segments())[:, :, 0], expected[["conf_low", "conf_high"]])
    assert len(expected) == 3 and len(fit.plot("coefficients").axes[0].get_yticks()) == 4


@pytest.mark.parametrize("formula", ["y ~ poly(x, 2) * g + log(z)", "y ~ x + offset(z) | g"])
@pytest.mark.parametrize("at", [None, {"g": "c", "z": 2}])
def test_the_line_is_the_prediction_at_typical_values(sample, small_batches, formula, at):
    frame = sample()
    small_batches()
    fit = bh.ols(formula, frame, weights="w")
    held = at or {"g": frame.groupby("g").w.sum().idxmax(), "z": np.average(frame.z, weights=frame.w)}
    axes = fit.plot("line", x="x", at=at).axes[0]
    expected = fit.predict_interval(pd.DataFrame({"x": axes.lines[0].get_xdata(), **held}))

    assert_allclose([line.get_ydata() for line in axes.lines], expected[["fit", "low", "high"]].T)
    assert_allclose(points(axes), [frame.x, fit.predict(frame.assign(**held)) + fit.residuals])


@pytest.mark.parametrize(("formula", "vcov"), [("y ~ x + z | g", "CR2"), ("y ~ z | g | x ~ v", "CR1")])
def test_with_robust_errors_and_fixed_effects_the_band_is_the_slopes(sample, formula, vcov):
    frame = sample()
    fit = bh.ols(formula, frame, cluster="g", vcov=vcov)
    axes, slope = fit.plot("line", x="x").axes[0], fit.tidy().set_index("term").loc["x"]
    (line,), (x, y) = axes.lines, axes.collections[1].get_paths()[0].vertices.T

    assert_allclose(
        abs(y - np.interp(x, *line.get_data())), abs(x - frame.x.mean()) * (slope.conf_high - slope.estimate)
    )


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns")])
def test_a_line_along_time_has_dates_on_its_axis(sample, dtype):
    frame = pl.from_pandas(sample()).with_columns(day=(19_000 + pl.int_range(60)).cast(pl.Date).cast(dtype))
    axes = bh.ols("y ~ day", frame).plot("line").axes[0]

    assert_allclose(points(axes), [19_000 + np.arange(60), frame["y"]])
    assert "Feb" in [each.get_text() for each in axes.get_xticklabels()]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kind": "leverege"}, "Did you mean 'leverage'"),
        ({"x": "x"}, r"plot\('line'"),
        ({"kind": "line", "x": "g"}, "numeric column"),
        ({"kind": "line", "at": {"gg": 1}}, "Did you mean 'g'"),
        ({"kind": "line", "at": {"g": "nowhere"}}, "not in the fit"),
        ({"kind": "coefficients", "terms": ["w"]}, "no term 'w'"),
        ({"kind": "coefficients", "level": 95}, "between 0 and 1"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_no_figure(sample, arguments, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.ols("y ~ x + g", sample()).plot(**arguments)
    assert not plt.get_fignums()


def test_users_text_stays_text(sample, tmp_path):
    frame = sample().rename(columns={"x": HOSTILE, "y": "</title><script>"})
    frame = frame.set_axis([f"{HOSTILE}{k}" for k in range(60)]).replace({"g": {"b": f"b{HOSTILE}"}})
    fit = bh.ols(f"`</title><script>` ~ `{HOSTILE}` + g", frame)
    page = Page(fit.report(tmp_path / "report.html"))  # as mathematics, the names would fail to draw

    assert "script" not in page.tags and f"g[T.b{HOSTILE}]" in page.text
    assert len(page.links) == 6 and all(link.startswith("data:image/png") for link in page.links)


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x + z | g + h", {"weights": "w", "cluster": "g"}, "square root of its weight"),
        ("y ~ x | z ~ v", {}, "second stage"),
        ("I(2 * x) ~ x", {}, "The fit is perfect"),
        ("y ~ 1", {}, "no regressor"),
    ],
)
def test_the_report_suits_the_model(sample, tmp_path, formula, options, said):
    page = Page(bh.ols(formula, sample(), **options).report(tmp_path / "report.html"))

    assert said in page.text and "nan" not in page.text.split()


def test_a_loaded_model_reports_what_needs_no_rows(sample, tmp_path):
    bh.ols("y ~ x + z", sample()).save(tmp_path / "model.json")
    page = Page(bh.load(tmp_path / "model.json").report(tmp_path / "report.html"))

    assert page.tags.count("img") == 1 and "does not hold its rows" in page.text and "VIF" in page.text


def test_past_the_limit_on_leverage_three_panels_remain(sample, monkeypatch):
    monkeypatch.setattr(dense_factor, "LEVERAGE_LIMIT", 1)
    figure = bh.ols("y ~ x | g + h", sample()).plot()
    figure.savefig(io.BytesIO())

    assert [bool(axes.collections) for axes in figure.axes] == [True, True, True, False]


def test_a_failed_report_leaves_the_old_file(sample, tmp_path):
    frame, path = sample(), tmp_path / "report.html"
    path.write_text("old")
    fit = bh.ols("y ~ x", frame)
    frame.loc[0, "y"] += 1

    with pytest.raises(bh.BetahatError, match="changed"):
        fit.report(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_large_factor_leaves_room_for_later_coefficients(sample, monkeypatch):
    frame = sample().assign(many=np.arange(60) % 50)
    monkeypatch.setattr(model_plots, "MOST_TERMS", 3)
    (axes,) = bh.ols("y ~ C(many) + x + x:z", frame).plot("coefficients").axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["C(many)[T.1]", "x", "x:z"]
    assert axes.get_title(loc="left") == "3 of the 51 coefficients"


def test_rows_of_leverage_one_are_counted(sample):
    (axes,) = bh.ols("y ~ x + lone", sample().assign(lone=np.arange(60) == 0)).plot("leverage").axes
    assert axes.get_xlabel() == "Leverage (1 row at 1 not shown)"
