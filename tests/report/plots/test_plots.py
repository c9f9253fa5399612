import io
import warnings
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
    return [text.get_text() for text in axes.texts if text.xycoords == "data"]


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
    axes = fit.plot("line", x="x", by=[], at=(at or {}) | {"w": 2}).axes[0]
    expected = fit.predict_interval(pd.DataFrame({"x": axes.lines[0].get_xdata(), **held, "w": 2}))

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
    assert len(page.links) == 7 and all(link.startswith("data:image/png") for link in page.links)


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


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_without_a_weight_there_is_no_band_for_a_new_row(sample):
    assert len(bh.ols("y ~ x", sample(), weights="w").plot("line").axes[0].lines) == 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("formula", "key"),
    [
        ("y ~ x * g + z", "g"),
        ("y ~ poly(x, 2) * on + h", "on"),
        ("y ~ x * I(v > 3)", "on"),
        ("y ~ x * dummy", "dummy"),
        ("y ~ log(x):C(count) + z | count", "count"),
    ],
)
def test_each_level_that_interacts_has_its_line(sample, seed, formula, key):
    frame = sample(seed=seed).eval("on = v > 3").eval("dummy = 1 * on")
    fit = bh.ols(formula, frame)
    axes, held = fit.plot("line", x="x").axes[0], {"z": frame.z.mean(), "h": frame.h.mode()[0]}

    assert len(legend(axes)) == frame[key].nunique()
    for line, name, (level, rows) in zip(axes.lines, legend(axes), frame.groupby(key), strict=True):
        x, y = line.get_data()
        assert f"= {level}" in name and (x[0], x[-1]) == (rows.x.min(), rows.x.max())
        assert_allclose(y, fit.predict(rows.iloc[[0] * len(x)].assign(x=x, **held)))


def test_by_splits_a_line_that_has_no_interaction(sample):
    fit = bh.ols("y ~ x + z + h + cut(v, [-9, 2, 4, 9])", sample())
    assert legend(fit.plot("line", by="h").axes[0]) == ["h = p", "h = q", "h = r"]
    assert len(fit.plot("line", by="z").axes[0].lines) == 3


def test_the_interaction_plot_shows_the_means(sample):
    fit = bh.ols("y ~ g * h + x", sample(200))
    axes, means = fit.plot("means", labels={"h": "Diet"}).axes[0], fit.means("g", by="h")

    assert_allclose(
        np.concatenate([line.get_ydata() for line in axes.lines if line.get_linestyle() == "-"]), means.estimate
    )
    assert_allclose(
        np.concatenate([each.get_segments() for each in axes.collections])[:, :, 1], means[["conf_low", "conf_high"]]
    )
    assert axes.get_legend().get_title().get_text() == "Diet" and legend(axes) == list("pqr")


@pytest.mark.parametrize("term", ["i(t, d, ref=-1)", "C(t, ref=-1):d"])
def test_event_studies_share_an_axis(sample, term):
    frame = sample(240).assign(t=np.tile(range(-3, 3), 40), unit=np.repeat(range(40), 6)).eval("d = 1 * (unit < 20)")
    with warnings.catch_warnings(action="ignore"):  # that the reference's own column is dropped
        fits = [bh.ols(f"y ~ {term} + {control} | unit + t", frame) for control in "xz"]
    figure, axes = plt.subplots()
    for fit, name in zip(fits, ("first", "second"), strict=True):
        assert fit.plot("event", ax=axes, label=name) is figure

    assert legend(axes) == ["first", "second", "reference"]
    for fit, bars, shift in zip(fits, axes.collections, (-0.075, 0.075), strict=True):
        segments, tidy = np.array(bars.get_segments()), fit.tidy()
        assert_allclose(segments[:, 0, 0], np.array([-3, -2, 0, 1, 2]) + shift)
        assert_allclose(segments[:, :, 1], tidy[tidy.term.str.endswith(":d")][["conf_low", "conf_high"]])
    hollow = [line.get_xydata() for line in axes.lines if line.get_markerfacecolor() == "white"]
    assert_allclose(hollow, [[[-1.075, 0]], [[-0.925, 0]]])


def test_a_missing_error_is_not_drawn_as_a_point(sample):
    frame = sample().assign(t=[5, *np.tile([-1000, -1, 0], 20)[1:]])
    fit = bh.ols("y ~ i(t, ref=[-1, -1000])", frame, vcov="HC1")
    for kind in ("event", "coefficients"):
        axes = fit.plot(kind).axes[0]
        (cross,) = (line for line in axes.lines if line.get_marker() == "x")
        assert (
            fit.coef["t[5]"] in cross.get_xydata() and "no standard error" in legend(axes) and axes.get_xlim()[0] > -99
        )


def test_a_binned_scatter_shows_the_residuals_means(sample):
    partial = bh.ols("y ~ x + z | g", sample()).partial("x")
    rows = pd.DataFrame({"x": partial.x_resid, "y": partial.y_resid})
    assert_allclose(points(partial.plot(bins=6).axes[0]).T, rows.groupby(pd.qcut(rows.x, 6), observed=True).mean())


@pytest.mark.parametrize("kind", ["diagnostics", "residuals", "coefficients", "line", "means", "event"])
def test_every_plot_takes_axes_and_labels_and_clips_nothing(sample, kind):
    fit, long = bh.ols("y ~ x + g", sample()), "A name as long as those in a survey's codebook, with its unit and year"
    labels = dict.fromkeys("yxg", long)
    figure, axes = plt.subplots(1, 2)
    assert fit.plot(kind, ax=axes[1], labels=labels) is figure and axes[1].has_data() and not axes[0].has_data()

    figure = fit.plot(kind, labels=labels)
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(matplotlib.text.Text) if "A name" in text.get_text()]
    boxes = np.array([each.get_tightbbox().extents for each in figure.axes])
    assert texts and (boxes[:, :2] >= 0).all() and (boxes[:, 2:] <= figure.bbox.size).all()


def test_the_report_of_a_factorial_has_its_table_and_means(sample, tmp_path):
    fit = bh.ols("y ~ g * h", sample(200))
    text = Page(fit.report(tmp_path / "report.html")).text
    assert f"{fit.anova().statistic[2]:.2f}" in text.partition("Analysis of variance")[2]
    assert f"{fit.means(['g', 'h']).estimate[5]:.3f}" in text.partition("Adjusted means")[2]


@pytest.mark.parametrize("time", ["t", "clip(t, -1000, 2)"])
def test_event_time_is_a_number_whatever_holds_it(sample, tmp_path, time):
    sample().assign(t=np.tile([-1000, -10, -1, 0, 2], 12)).to_csv(tmp_path / "rows.csv")
    axes = bh.ols(f"y ~ i({time}, ref=[-1, -1000])", tmp_path / "rows.csv").plot("event").axes[0]
    assert list(axes.get_xticks()) == [-10, -1, 0, 2]


def test_levels_that_agree_to_five_digits_keep_their_own_lines(sample):
    frame = sample(200).assign(site=lambda d: d.h.map({"p": 100001.0, "q": 100002.0, "r": 100002.5}))
    axes = bh.ols("y ~ g * C(site)", frame).plot("means").axes[0]
    assert legend(axes) == ["100001", "100002", "100002.5"]
