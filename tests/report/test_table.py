import csv
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

import betahat as bh

HOSTILE = [
    "=cmd|' /C calc'!A0",
    "-2+3",
    "@x",
    "<img src=x>",
    "[a](http://b) *c* _d_ `e` ~~f~~ &amp;",
    r"\input{g} 5% $#^",
]


@pytest.fixture(scope="module")
def fits():
    terms = "flipper_length_mm", "flipper_length_mm * sex", "flipper_length_mm + sex | species"
    return [bh.ols(f"body_mass_g ~ {each}", bh.example_path()) for each in terms]


def records(table):
    return {(label, kind): cells for label, kind, *cells in csv.reader(io.StringIO(table.render("csv")))}


def terms_of(table):
    return [label for label, kind in records(table) if kind == "estimate"]


def parsed(html):
    """Return a page's tags and its pieces of text."""
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(html)
    return tags, [text.strip() for text in texts]


def test_the_numbers_are_the_fits(fits):
    got = records(bh.table(fits, digits=6, stars=True, statistics=["nobs", "adj_r2", "within_r2"]))
    for k, fit in enumerate(fits):
        for term in fit.coef:
            assert float(got[term, "estimate"][k]) == pytest.approx(fit.coef[term], abs=5e-7)
            assert float(got[term, "std_error"][k]) == pytest.approx(fit.se[term], abs=5e-7)
        assert float(got["Adj. R-squared", "adj_r2"][k]) == pytest.approx(fit.adj_r2, abs=5e-7)
    assert got["Observations", "nobs"] == ["342", "333", "333"]
    assert got["species fixed effects", "fixed_effects"] == ["No", "No", "Yes"]
    assert got["Within R-squared", "within_r2"][:2] == ["", ""]
    assert got["flipper_length_mm", "stars"] == ["***"] * 3
    assert got["sex[T.male]", "stars"] == ["", "", "***"]


def test_every_format_shows_the_same_numbers(fits):
    table = bh.table(fits, titles=["a", "b", "c"], statistics=["r2"])
    found = [
        re.findall(r"-?\d+\.\d+|-?\d{3,}", re.sub("(?s)<style>.*</style>", "", table.render(format)))
        for format in ("text", "markdown", "latex", "html", "csv")
    ]
    assert found[0][:2] == ["49.69", "47.15"]
    assert all(each == found[0] for each in found)


def test_small_coefficients_do_not_round_to_zero():
    fit = bh.ols("bill_depth_mm ~ body_mass_g + I(body_mass_g ** 3)", bh.example_path())
    got = records(bh.table(fit))
    for term in fit.coef:
        assert float(got[term, "std_error"][0]) == pytest.approx(fit.se[term], rel=5e-3, abs=0)
    assert r"{\times}10^{-1" in bh.table(fit).render("latex")


def test_keep_orders_and_drop_removes(fits):
    assert terms_of(bh.table(fits))[-1] == "Intercept"
    assert terms_of(bh.table(fits, keep=["sex", "flipper_length_mm"])) == ["sex[T.male]", "flipper_length_mm"]
    assert terms_of(bh.table(fits, drop=["*:*", "Intercept", "sex[T.male]"])) == ["flipper_length_mm"]


def test_labels_reach_levels_interactions_and_fixed_effects(fits):
    labels = {"flipper_length_mm": "Flipper", "sex": "Sex", "species": "Species", "body_mass_g": "Mass", "nobs": "N"}
    table = bh.table(fits, labels=labels)
    assert terms_of(table) == ["Flipper", "Sex: male", "Flipper × Sex: male", "Intercept"]
    assert {("Species fixed effects", "fixed_effects"), ("N", "nobs")} <= records(table).keys()
    assert records(table)["Response", "response"] == ["Mass"] * 3


def test_a_collinear_term_is_marked():
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("y ~ a + b", {"y": [1, 3, 2], "a": [1, 2, 4], "b": [2, 4, 8]})
    assert records(bh.table({"Only": fit}))["b", "estimate"] == ["dropped"]


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text(fits, text):
    labels = {"flipper_length_mm": text, "body_mass_g": text}
    table = bh.table({text: fits[0]}, labels=labels, caption=text, notes=[text], stars=True)
    structure = {"table", "thead", "tbody", "tr", "th", "td"}
    tags, texts = parsed(table.render("html"))
    assert (tags - structure, texts.count(text)) == ({"style", "caption", "tfoot", "sup"}, 5)
    tags, texts = parsed(MarkdownIt("js-default", {"html": True}).render(table.render("markdown")))
    assert (tags - structure, texts.count(text)) == ({"p"}, 3)
    cells = [cell for record in csv.reader(io.StringIO(table.render("csv"))) for cell in record]
    assert [cell for cell in cells if cell[:1] and cell[0] in "=+-@"] == ["-5781"]
    assert sum(cell.removeprefix("'") == text for cell in cells) == 5


def test_latex_obeys_none_of_it(fits):
    latex = bh.table(fits[0], labels={"flipper_length_mm": r"[1] a_b & \x{y} 5% $#^~<--"}).render("latex")
    wanted = (
        r"{}[1] a\_b \& \textbackslash{}x\{y\} 5\% \$\#\textasciicircum{}\textasciitilde{}\textless{}-{}- & $49.69$"
    )
    assert wanted in latex


def test_save_goes_by_the_extension(fits, tmp_path):
    table = bh.table(fits, labels={"sex": "性別"})
    table.save(tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text(encoding="utf-8") == table.render("latex")
    with pytest.raises(bh.BetahatError, match=r"\.tex"):
        table.save(tmp_path / "t.doc")
    assert [path.name for path in tmp_path.iterdir()] == ["t.tex"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"keep": "flipper_length"}, "Did you mean 'flipper_length_mm'"),
        ({"statistics": ["adjr2"]}, "Did you mean 'adj_r2'"),
        ({"titles": ["a"]}, "1 titles for 3"),
        ({"digits": -1}, "0 to 17"),
        ({"stars": [5]}, "p-values"),
        ({"below": "se"}, "std_error"),
    ],
)
def test_bad_options_are_refused(fits, options, says):
    with pytest.raises(bh.BetahatError, match=says):
        bh.table(fits, **options)


def test_maketables_reads_a_fit(fits):
    import maketables

    keys = ["N", "r2_within", "se_type"]
    frame = maketables.ETable(fits, coef_fmt="b:.4f (se:.4f) ci95l:.4f", model_stats=keys).df
    text = frame.to_csv()
    for fit in fits:
        row = fit.tidy().row(list(fit.coef).index("flipper_length_mm"), named=True)
        assert "{estimate:.4f} ({std_error:.4f}) {conf_low:.4f}".format(**row) in text
    assert all(part in text for part in ("body_mass_g", "species", "333", "iid", f"{np.round(fits[2].within_r2, 3)}"))


def test_a_perfect_fit_gives_no_stars_to_rounding():
    fit = bh.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]})
    assert np.isnan(fit.p["Intercept"])
    assert ("Intercept", "stars") not in records(bh.table(fit, stars=True))
