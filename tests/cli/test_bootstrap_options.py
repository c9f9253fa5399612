import io
import json

import polars as pl
import pytest

import betahat as bh

FORMULA, CLUSTER = "flipper_length_mm ~ bill_length_mm + bill_depth_mm", "island^year"
FIT = "fit", FORMULA, "penguins.csv", "--cluster", CLUSTER
TEST = "--bootstrap", "bill_length_mm = 1"


def test_it_is_printed_under_the_summary_or_as_json(betahat):
    options = "--reps", 500, "--draws", "webb", "--seed", 3, "--level", 0.9
    found = bh.ols(FORMULA, "penguins.csv", cluster=CLUSTER).bootstrap(TEST[1], 500, draws="webb", seed=3, level=0.9)

    text, fields = betahat(*FIT, *TEST, *options).out, json.loads(betahat(*FIT, *TEST, *options, "--json").out)

    assert "\n".join(repr(found).split("\n")[:3]) in text
    assert fields["bootstrap"]["p_value"] == found.p_value
    assert fields["bootstrap"]["intervals"] == list(map(list, found.intervals))
    assert "Raise --reps to 199" in " ".join(betahat(*FIT, *TEST, "--reps", 20).out.split())


def test_many_fits_give_a_table(betahat):
    written = pl.read_csv(io.StringIO(betahat(*FIT, *TEST, "--by", "sex", "--results", "bootstrap").out))
    alone = pl.read_csv(io.StringIO(betahat(*FIT, *TEST, "--where", "sex == 'male'", "--results", "bootstrap").out))

    assert written.filter(sex="male").select("p_value", "conf_low").row(0) == pytest.approx(
        alone.select("p_value", "conf_low").row(0)
    )
    assert "Wild bootstrap of bill_length_mm = 1" in betahat(*FIT, *TEST, "--by", "sex").out


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--reps", 99), "--reps needs a hypothesis"),
        (("--results", "bootstrap"), "needs a hypothesis"),
        ((*TEST, "--results", "tidy"), "name a file with -o"),
        ((*TEST, "--draws", "normal"), "--draws must be"),
        ((*TEST, "--draw-by", "sex"), "--draw-by must be one of"),
    ],
)
def test_options_that_do_not_go_together_are_refused(betahat, options, said):
    assert said in betahat(*FIT, *options, status=1).err


def test_the_printed_table_keeps_its_groups_and_counts_as_they_are(betahat):
    rows = pl.read_csv("penguins.csv", null_values="NA")
    rows.with_columns(period=pl.col("year") + 0.25).write_csv("periods.csv")
    formulas = "flipper_length_mm ~ bill_depth_mm", "--also", FORMULA
    out = betahat("fit", *formulas, "periods.csv", "--by", "period", *TEST, "--reps", 199).out

    lines = [line.split() for line in out.partition("Wild bootstrap")[2].splitlines()[3:5]]
    assert [(line[0], line[-1]) for line in lines] == [("2007.25", "NA"), ("2007.25", "1")]
