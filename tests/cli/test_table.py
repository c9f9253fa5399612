import re
from importlib.metadata import distribution
from pathlib import Path

import pytest

import betahat as bh

FORMULAS = "body_mass_g ~ flipper_length_mm", "body_mass_g ~ I(year >= 2008) + sex | species"

# As printed in Wooldridge, Introductory Econometrics: each estimate and its error, the intercept last, then n and R².
TEXTBOOK = {
    "wage1": ("log(wage) ~ educ + exper + tenure", ".092 .007 .0041 .0017 .022 .003 .284 .104 526 .316"),
    "gpa1": ("colGPA ~ hsGPA + ACT + skipped", ".412 .094 .015 .011 -.083 .026 1.39 .33 141 .234"),
    "hprice1": ("price ~ lotsize + sqrft + bdrms", ".00207 .00064 .123 .013 13.85 9.01 -21.77 29.48 88 .672"),
    "mroz": (
        "lwage ~ exper + expersq | educ ~ motheduc + fatheduc",
        ".044 .013 -.0009 .0004 .061 .031 .048 .400 428 .136",
    ),
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_from_a_file_to_the_textbooks_table(betahat, name):
    formula, printed = TEXTBOOK[name]
    data = distribution("wooldridge").locate_file(f"wooldridge/datasets/{name}.csv.bz2")
    betahat("table", formula, data, "--digits", 7, "-o", "table.tex")
    ours = re.findall(r"\$\(?(-?[\d.]+)\)?\$", Path("table.tex").read_text())
    for got, wanted in zip(ours, printed.split(), strict=True):
        assert round(float(got), len(wanted.partition(".")[2])) == float(wanted)


def test_the_flags_are_the_functions_options(betahat):
    flags = [
        "--title",
        "A",
        "--title",
        "B",
        "--statistics",
        "nobs,aic",
        "--drop",
        "Intercept",
        "--star-levels",
        ".1,.05",
        "--below",
        "statistic",
    ]
    done = betahat(
        "table", *FORMULAS, "penguins.csv", *flags, "--label", "I(year >= 2008)=Late (=1)", "--format", "html"
    )
    table = bh.table(
        [bh.ols(formula, "penguins.csv") for formula in FORMULAS],
        titles=["A", "B"],
        statistics=["nobs", "aic"],
        drop="Intercept",
        stars=(0.1, 0.05),
        below="statistic",
        labels={"I(year >= 2008)": "Late (=1)"},
    )
    assert done.out == table.render("html")
    assert "Late (=1)" in done.out
    assert "note on (2): Dropped 11 of 344 rows" in done.err


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ([], 1, "no data"),
        (["penguins.csv", "-o", "t.doc"], 1, "format"),
        (["penguins.csv", "--label", "x"], 2, "NAME=TEXT"),
        (["penguins.csv", "--group", "x"], 2, "TEXT=N"),
        (["penguins.csv", "--format", "docx"], 1, "-o table.docx"),
        (["penguins.csv", *(f"--panel-title={name}" for name in "abc")], 1, "equal panels"),
        (["penguins.csv", "--star-levels", "a"], 2, "p-values"),
    ],
)
def test_refusals(betahat, arguments, status, says):
    assert says in betahat("table", *FORMULAS, *arguments, status=status).err


def test_steps_outcomes_and_groups(betahat):
    formula = "body_mass_g + bill_depth_mm ~ csw(flipper_length_mm, sex)"
    assert betahat("table", formula, "penguins.csv").out == bh.table(bh.ols_many(formula, "penguins.csv")).render()
    done = betahat("table", *FORMULAS, "penguins.csv", "--by", "island", "--common-sample", "--format", "csv")
    assert done.out == bh.table(bh.ols_many(FORMULAS, "penguins.csv", "island", True)).render("csv")
    assert "Group,group,Biscoe,Biscoe,Dream,Dream" in done.out
    done = betahat("table", FORMULAS[0], "penguins.csv", "--by", "island", "--cluster", "species")
    assert "for want of a result: 1 group (Torgersen, body_mass_g)" in done.out


def test_the_flags_for_a_journal(betahat):
    flags = [
        "--group",
        "A = B=2",
        "--row",
        'Sample=All, "Late, only"',
        "--latex-label",
        "tab:x",
        "--note",
        "$n$",
        "--raw",
    ]
    flags += ["--panel-title", "P", "--panel-title", "Q", "--below", "interval", "--level", 0.9, "--format", "latex"]
    fits = [bh.ols(formula, "penguins.csv") for formula in FORMULAS]
    table = bh.table(
        {"P": fits, "Q": fits[::-1]},
        groups={"A = B": 2},
        rows={"Sample": ["All", "Late, only"]},
        label="tab:x",
        notes=[bh.Raw("$n$")],
        below="interval",
        level=0.9,
    )
    assert betahat("table", *FORMULAS, *FORMULAS[::-1], "penguins.csv", *flags).out == table.render("latex")
    for name in ("t.docx", "t.xlsx"):
        betahat("table", *FORMULAS, "penguins.csv", "-o", name)
        assert Path(name).read_bytes().startswith(b"PK")


def test_other_estimates_take_the_coefficients_place(betahat):
    formula = "body_mass_g ~ flipper_length_mm * sex"
    flags = ["--slopes", "flipper_length_mm", "--compare", "sex", "--estimate", "2 * Intercept", "--digits", 4]
    out, fit = betahat("table", formula, "penguins.csv", *flags).out, bh.ols(formula, "penguins.csv")
    frames = fit.slopes("flipper_length_mm"), fit.compare("sex"), fit.estimate("2 * Intercept")
    assert all(f"{frame['estimate'][0]:.4f}" in out for frame in frames)
    assert "sex: female - male" in out
