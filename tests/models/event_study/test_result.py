"""What a study shows, and what its fit can do."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from inference.textbook import wald
from models.event_study.staggered import drawn, note, same, study, written_out
from pytest import approx

import betahat as bh


def lonely():
    """One unit alone is treated in 2006, and so alone is seen at event times -6 and -5."""
    data = drawn(1, cohorts=(2003, 2004, np.nan), units=60, kept=1.0)
    data.loc[data.unit == 2, "g"] = 2006
    return data


def test_event_times_that_rest_on_one_cluster_have_no_error_and_are_not_tested():
    data = lonely()
    found, textbook = study(data, cluster="unit"), study(data, cluster="unit", textbook=True)
    missing = found.tidy().std_error.isna()
    assert found.tidy().event_time[missing].tolist() == [-6, -5]
    assert found.tidy().std_error[~missing].tolist() == approx(textbook.tidy().std_error[~missing].tolist())
    dense, times, rows = written_out(data)
    tested = rows[:-1][(times < 0) & ~missing]
    assert found.pre_trends.statistic == approx(wald(dense.b, dense.cr1(["unit"], dense.rank - 59), tested))
    assert "leaves out event times -6, -5" in found.pre_trends.note
    assert "missing for event times -6, -5" in note(found, "hidden_variance")
    assert "too small for event times -6, -5" in note(textbook, "hidden_variance")


def test_with_no_leads_there_is_no_test():
    found = study(drawn(cohorts=(2001, np.nan)))
    assert np.isnan(found.pre_trends.p_value)
    assert "nothing to test" in note(found, "pre_trends")


def test_the_summary():
    found = study(drawn().rename(columns={"g": "<b>g"}), cohort="<b>g", cluster="unit")
    for text in (repr(found), found._repr_html_(), found._repr_markdown_()):
        assert all(each in text for each in ("Sun and Abraham", "Average effect", "8 untreated units"))
        assert f"{found.att.estimate[0]:.3f}" in text
        assert f"F(4, 31) = {found.pre_trends.statistic:.2f}" in text
        assert "cell[" not in text
    assert "<b>" not in found._repr_html_()


def test_the_plot_has_the_path_the_reference_and_room_for_others():
    data = drawn()
    found = study(data, ref=-2)
    ax = found.plot(level=0.9, labels={"event_time": "Years since"}).axes[0]
    bars = np.array(ax.collections[0].get_segments())
    assert bars[:, 0, 0].tolist() == found.tidy().event_time.tolist()
    assert bars[:, :, 1] == approx(found.tidy(0.9)[["conf_low", "conf_high"]].to_numpy())
    assert [[-2, 0]] in [line.get_xydata().tolist() for line in ax.lines]
    assert ax.get_xlabel() == "Years since"
    study(data).plot(ax=ax, label="Other")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Sun and Abraham", "Other", "reference"]
    plt.close("all")


def test_a_table_takes_studies_beside_fits():
    data = drawn()
    found = study(data, cluster="unit")
    text = str(bh.table([found, bh.ols("y ~ x | unit + year", data), found.bootstrap(reps=99)]))
    assert all(
        each in text for each in ("Average effect", "Event time -5", f"{found.att.estimate[0]:.3f}", "against event")
    )
    assert "Event time" not in str(bh.table(found, keep=["Average effect"]))


def test_the_fit_predicts_from_cohort_and_time():
    data = drawn(cohorts=(2000, 2002, 2004, np.nan))
    fit = study(data).fit
    for each in (fit, fit.with_vcov("HC1"), pickle.loads(pickle.dumps(fit))):
        assert each.predict(data).to_numpy() == approx(fit.fitted.to_numpy(), nan_ok=True)
    assert fit.predict_interval(data)["fit"].to_numpy() == approx(fit.fitted.to_numpy(), nan_ok=True)
    assert fit.ridge([0, 1]).predict(data, alpha=0).to_numpy() == approx(fit.fitted.to_numpy(), nan_ok=True)
    treated = data[(data.g == 2004) & (data.year == 2005)]
    effect = fit.predict(treated) - fit.predict(treated.assign(g=np.nan))
    assert effect.to_numpy() == approx(fit.coef["cell[2004 at 1]"])
    assert fit.predict(treated.assign(g=2003)).isna().all()
    assert fit.test("cell[2004 at 1] = 0").statistic == approx(fit.t["cell[2004 at 1]"] ** 2)
    assert fit.test("cell[* at -*]").df == 4


def test_saving_pickling_and_updating(tmp_path):
    data = drawn()
    found = study(data, cluster="unit")
    copy = pickle.loads(pickle.dumps(found))
    same(copy, found)
    assert repr(copy) == repr(found)
    found.fit.save(tmp_path / "cells.json")
    loaded, rows = bh.load(tmp_path / "cells.json"), data[(data.g == 2004) & (data.year == 2005)]
    assert loaded.se == approx(found.fit.se)
    assert loaded.predict(rows.assign(cell="2004 at 1")).tolist() == approx(found.fit.predict(rows).tolist())
    with pytest.raises(bh.BetahatError, match="Call event_study on all the rows"):
        found.fit.update(data)


def test_changed_cohorts_are_noticed_when_the_rows_are_read_again():
    data = {name: column.to_numpy(copy=True) for name, column in drawn().items()}
    found = study(data)
    data["g"][data["g"] == 2004] = 2002
    with pytest.raises(bh.BetahatError, match="data have changed"):
        found.with_vcov("HC1")


def test_the_bootstrap_is_that_of_the_average_written_out():
    data = drawn(2, cohorts=(2003, 2005, np.nan))
    found = study(data, cluster="unit", weights="w")
    treated = data[data.year >= data.g]
    shares = treated.groupby(["g", "year"]).w.sum() / treated.w.sum()
    average = " + ".join(f"{share!r} * cell[{g:.0f} at {year - g:.0f}]" for (g, year), share in shares.items())
    ours, theirs = found.bootstrap("att = 5", reps=499, seed=3), found.fit.bootstrap(f"{average} = 5", reps=499, seed=3)
    assert ours.statistic == approx((found.att.estimate[0] - 5) / found.att.std_error[0])
    assert 0 < ours.p_value == theirs.p_value
    assert np.array(ours.intervals) == approx(np.array(theirs.intervals))
    with pytest.raises(bh.BetahatError, match="as in 'att = 0'"):
        found.bootstrap("x = 0")


@pytest.mark.parametrize("options", [{"vcov": "DK", "lags": 1}, {"cluster": "year"}])
def test_errors_that_sum_by_period_are_missing_since_a_cell_is_of_one_period(options):
    found = study(drawn(3), **options)
    assert found.att.std_error.isna().all()
    assert "cluster by the units" in note(found, "hidden_variance")
