"""What a journal's table needs: own rows, headings, panels, labels, other estimates, and Word and Excel files."""

import csv
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import betahat as bh
from betahat.models.table_columns import column_of

TEXTS = ["=1+1", "+A1", "{=SUM(A1)}", "http://example.org", "<b>&amp;", "_x0041_x", "@a \\b $c$"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: rng.normal(size=300) for name in "abze"})
    frame = frame.assign(g=rng.choice(list("pqr"), 300), id=np.arange(300) // 10, t=np.arange(300) % 10)
    return frame.assign(y=3 * frame.a - frame.b + frame.e + 7, x=frame.z + frame.b, w=rng.uniform(1, 3, 300))


@pytest.fixture(scope="module")
def fits(data):
    return [bh.ols(formula, data) for formula in ("y ~ a", "y ~ a + b | g", "y ~ a | x ~ z")]


def records(table):
    return {(label, kind): cells for label, kind, *cells in csv.reader(io.StringIO(table.render("csv")))}


def numbers(cells):
    return [float(cell) for cell in cells if cell]


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1e15, 1e3), (0, 1e-200)])
def test_the_outcomes_mean_is_weighted_and_of_the_rows_used(data, origin, unit):
    data = data.assign(y=origin + unit * data.y, a=data.a.where(data.index > 20))
    fit = bh.ols("y ~ a | g", data, weights="w")
    wanted = np.average(data.y[21:], weights=data.w[21:])
    assert column_of(fit._regression).statistics["mean_y"] == pytest.approx([wanted], rel=1e-14, abs=0)


def test_an_offset_is_not_taken_from_the_outcomes_mean(data):
    table = bh.table(bh.ols("y ~ a + offset(w)", data), statistics=["mean_y"])
    assert records(table)["Mean of outcome", "mean_y"] == [""]
    assert "offset" in str(table)


def test_clusters_and_first_stages_are_counted(data, fits):
    clustered = [fits[2].with_vcov(cluster=each) for each in ("id", ["id", "t"], "g^t")]
    got = records(bh.table([fits[0], *clustered], statistics=["clusters", "first_stage_f"]))
    assert got["Clusters", "clusters"] == ["", "30", "30 / 10", str(len(data.groupby(["g", "t"])))]
    wanted = [fit.first_stage_f["x"] for fit in clustered]
    assert numbers(got["First-stage F", "first_stage_f"]) == pytest.approx(wanted, abs=0.005)


def test_intervals_are_at_the_level_that_the_legend_gives(fits):
    table = bh.table(fits[0], below="interval", level=0.9, digits=6)
    for side in ("conf_low", "conf_high"):
        assert numbers(records(table)["a", side]) == pytest.approx([fits[0].tidy(0.9)[side][1]], abs=5e-7)
    assert "90% confidence intervals" in str(table)
    assert "not single" in str(bh.table(fits[0].tidy(0.9), below="interval"))
    assert "not single" not in str(bh.table(fits[0].tidy(0.9), below="interval", level=0.9))


def test_own_rows(fits):
    rows = {"Controls": np.array([False, True, True]), "Firms": [1200, None, "all"], "p": [0.25, np.nan, 1e-9]}
    got = records(bh.table(fits, rows=rows, digits=2, details=False))
    assert [got[name, "own"] for name in rows] == [["No", "Yes", "Yes"], ["1200", "", "all"], ["0.25", "", "1.0e-09"]]


@pytest.mark.parametrize("groups", [{"OLS": 2, "IV": 1}, {"IV": [2], "OLS": [0, 1]}, ["OLS", "OLS", "IV"]])
def test_groups_span_their_columns(fits, groups):
    table = bh.table(fits, groups=groups, label="tab:a_b")
    assert records(table)["Group", "group"] == ["OLS", "OLS", "IV"]
    assert '<th colspan="2" class="ruled">OLS</th>' in table.render("html")
    assert " & \\multicolumn{2}{c}{OLS} & IV \\\\\n\\cmidrule(lr){2-3}\\cmidrule(lr){4-4}" in table.render("latex")
    assert "\\caption{}\n\\label{tab:a_b}" in table.render("latex")


def test_each_panel_is_the_table_of_its_own_models(data, fits):
    others = [bh.ols("e ~ a", data), None, bh.ols("e ~ a | t", data)]
    both = list(csv.reader(io.StringIO(bh.table({"A": fits, "B": others}).render("csv"))))
    cut = both.index(["B", "panel", "", "", ""])
    for lines, own in ((both[:cut], fits), (both[cut:], others)):
        alone = records(bh.table(own))
        del alone["label", "kind"]
        alone["Outcome", "response"] = alone.pop(("Response", "response"))
        assert all([*key, *cells] in lines for key, cells in alone.items())
    assert ["t fixed effects", "fixed_effects", "No", "No", "No"] in both[:cut]


def test_terms_with_one_label_share_a_row_unless_a_model_has_both(data):
    fits = [bh.ols(f"y ~ {terms}", data) for terms in ("a", "b", "a + b")]
    labels = {"a": "Treated", "b": "Treated"}
    shared = records(bh.table(fits[:2], labels=labels, digits=6))["Treated", "estimate"]
    assert numbers(shared) == pytest.approx([fits[0].coef["a"], fits[1].coef["b"]], abs=5e-7)
    assert str(bh.table(fits, labels=labels)).count("Treated") == 2


def test_tidy_frames_are_columns(data):
    fit = bh.ols("y ~ a * g", data)
    frames = {"E": fit.estimate("a / 2"), "S": fit.slopes("a", by="g"), "C": fit.compare("g"), "M": fit.means("g")}
    table = bh.table(frames, labels={"g": "G", "a": "A"}, digits=6, stars=True)
    got = records(table)
    for name, (key, k) in {"a / 2": ("E", 0), "A, G = q": ("S", 1), "q - r": ("C", 2), "G = r": ("M", 2)}.items():
        for kind in ("estimate", "std_error"):
            assert numbers(got[name, kind]) == pytest.approx([frames[key][kind][k]], abs=5e-7)
    assert "\nC: The p-values are adjusted" in str(table)


def test_any_result_can_be_a_column_with_lines_under_its_estimates(fits, tmp_path):
    class Resampled:
        def _table_column(self, level):
            column = column_of(fits[0]._regression, level)
            under = {"Resampled p": 0.25, "Set": [(-np.inf, -1.0), (2.0, 3.0)], "None": []}
            return replace(column, estimates=[column.estimates[1]._replace(under=under)], notes=["Drawn."])

    table = bh.table([fits[1], Resampled()], digits=1)
    assert [records(table)[name, "under"][1] for name in ("Resampled p", "None")] == ["0.2500", "∅"]
    assert r"$[-\infty, -1.0] \cup [2.0, 3.0]$" in table.render("latex")
    assert "(2): Drawn." in str(table)


def test_a_files_labels_are_used_and_saved(data, tmp_path):
    import pyreadstat

    labels = {"y": "Wage", "a": "Age", "b": "Twin", "z": "Twin", "t": "Year", "id": "Firm", "e": "Unused"}
    pyreadstat.write_dta(data, path := tmp_path / "d.dta", column_labels=labels)
    fit = bh.ols("y ~ l(a) + I(a ** 2) + b + z | t", path, time="t", panel="id", cluster="id")
    fit.save(tmp_path / "m.json")
    got = records(bh.table(fit, labels={"t": "Period"}))
    assert [label for label, kind in got if kind == "estimate"] == ["Age (t−1)", "Age²", "b", "z"]
    assert (got["Response", "response"], got["Clustered by", "clusters"]) == (["Wage"], ["Firm"])
    assert ("Period fixed effects", "fixed_effects") in got
    assert str(bh.table(bh.load(tmp_path / "m.json"))) == str(bh.table(fit))
    assert "Unused" not in (tmp_path / "m.json").read_text()
    assert "Wage" not in str(bh.table(fit, variable_labels=False))
    for formula in ("y ~ a", "y ~ a | t"):
        assert "Wage" in str(bh.table(bh.ols_by(formula, path, "g")))


def test_only_raw_text_goes_unescaped(data):
    fit, raw = bh.ols("y ~ a * b", data), bh.Raw(r"$\beta_1$<i>")
    options = {"titles": [raw], "groups": [raw], "rows": {raw: [raw]}, "caption": raw, "notes": [raw]}
    table = bh.table(fit, labels={"a": raw, "b": "5% <"}, **options)
    for format, escaped in {"latex": r"5\% \textless{}", "html": "5% &lt;", "markdown": "5% &lt;"}.items():
        assert table.render(format).count(raw) == 8
        assert re.search(f"{re.escape(raw)} (×|&#215;) {re.escape(escaped)}", table.render(format))


def test_latex_makes_room_for_stars_and_fits_the_page(fits):
    assert bh.table(fits[0]).render("latex").startswith(r"\begin{tabular}{lc}")
    assert r"\extracolsep" in bh.table(fits[0], stars=True).render("latex")
    assert r"\resizebox" in bh.table(fits * 3).render("latex")
    long = bh.table(fits * 8, caption="Many", label="many").render("latex")
    assert [long.count(each) for each in (r"\begin{tabular}", r"\label", "(continued)", "parentheses")] == [3, 1, 2, 1]
    assert re.findall(r"(?<= )\((\d+)\)", long) == [str(k + 1) for k in range(24)]
    assert bh.table(fits[0], labels={"a": "β ≥ x₁ − Δ"}).render("latex").isascii()


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("(1) a", r"\(1) a"),
        ("a. b", r"a\. b"),
        ("Table: c", r"Table\: c"),
        ("@d {#e}", r"\@d \{#e\}"),
        ("f--'g'...", r"f-\-\'g\'.\.\."),
        ("h:ok:i", r"h\:ok:i"),
    ],
)
def test_markdown_escapes_what_pandoc_would_obey(fits, text, escaped):
    markdown = bh.table(fits[0], notes=[text]).render("markdown")
    assert markdown.endswith(f"\n\n{escaped}\n")
    assert MarkdownIt().render(markdown).endswith(f"<p>{text}</p>\n")


def test_word_has_the_same_cells_within_its_margins(fits, tmp_path):
    import docx

    table = bh.table(fits * 3, groups={"All": 9}, stars=True, rows={text: [text] * 9 for text in TEXTS}, notes=TEXTS)
    table.save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    got = [[cell.text.replace("−", "-") for cell in row.cells] for row in document.tables[0].rows]
    assert got[0] == ["", *["All"] * 9]
    assert got[3:] == [[row.shown_label, *map(row.text, row.cells)] for row in table._comparison.rows]
    assert [each.text for each in document.paragraphs][-len(TEXTS) :] == TEXTS
    page = document.sections[0]
    assert sum(each.width for each in document.tables[0].columns) <= page.page_width - 2 * page.left_margin


def test_excel_has_whole_numbers_and_no_formula(fits, tmp_path):
    import openpyxl

    options = {"rows": {text: [text] * 3 for text in TEXTS}, "groups": {TEXTS[0]: 3}, "caption": TEXTS[0]}
    bh.table(fits, stars=True, digits=2, notes=[*TEXTS, bh.Raw("=2")], **options).save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    cells = [cell for row in sheet.iter_rows() for cell in row if cell.value is not None]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert not any(cell.hyperlink for cell in cells)
    assert {cell.value for cell in cells} >= {*TEXTS, "=2"}
    assert [sheet["B5"].value, sheet["B6"].value] == pytest.approx([fits[0].coef["a"], fits[0].se["a"]], rel=1e-15)
    assert [sheet[name].number_format.split(";")[0] for name in ("B5", "B6")] == ['0.00"***"', '"("0.00")"']


def test_notes_are_in_every_display(data):
    gaps = data.assign(a=data.a.where(data.index > 0)).rename(columns={"b": "<b>"})
    many = bh.ols_by("y ~ a + `<b>`", gaps, "t")
    for result in (bh.ols("y ~ a + `<b>`", gaps), many, bh.ols_by("y ~ a + `<b>`", gaps, "id")):
        for page in (result._repr_html_(), MarkdownIt("js-default").render(result._repr_markdown_())):
            assert f"<li>{result.notes[0]}</li>" in page
            assert "&lt;b&gt;" in page
    assert "Median" in repr(many)
    assert all(f"{value:.3f}" in many._repr_html_() for value in many.coef["a"])


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda fits: bh.table(fits, rows={"a": "Yes"}), "1 values for 3"),
        (lambda fits: bh.table(fits, rows=["a"]), "dict"),
        (lambda fits: bh.table(fits, groups={"a": 4}), "3 columns"),
        (lambda fits: bh.table(fits, groups={"a": [0], "b": [0]}), "one group"),
        (lambda fits: bh.table(fits, groups=["a"]), "each of the 3"),
        (lambda fits: bh.table(fits, label="a}"), "letters"),
        (lambda fits: bh.table(fits, level=95), "between 0 and 1"),
        (lambda fits: bh.table({"A": fits, "B": fits[:2]}), "None"),
        (lambda fits: bh.table({"A": {"x": fits[0]}, "B": {"y": fits[0]}}), "same order"),
        (lambda fits: bh.table([fits[0].glance()]), "estimate and std_error"),
        (lambda fits: bh.table([pd.concat([fits[0].tidy()] * 2)]), "its own name"),
        (lambda fits: bh.table([fits]), "not a list"),
        (lambda fits: bh.table([]), "one fit or more"),
        (lambda fits: bh.table(fits).render("docx"), "save"),
    ],
)
def test_refusals(fits, call, says):
    with pytest.raises(bh.BetahatError, match=says):
        call(fits)


def test_a_label_carries_into_differences(data):
    formulas = "y ~ d(a) + I(d(a) ** 2)", "y ~ d(I(a ** 2))"
    got = records(bh.table([bh.ols(each, data, time="t", panel="id") for each in formulas], labels={"a": "Age"}))
    assert [label for label, kind in got if kind == "estimate"] == ["Δ Age", "(Δ Age)²", "Δ Age²", "Intercept"]


def test_a_p_value_that_underflows_is_not_shown_as_zero():
    x, z, e = np.random.default_rng(5).normal(size=(3, 2_000))
    data = {"x": x, "z": x + z / 100, "y": x + e / 100}
    fit = bh.ols("y ~ 0 + x", data)
    assert fit.p["x"] == 0
    shown = bh.table([fit], below="p_value")
    assert "(<1e-300)" in str(shown) and r"$(<1{\times}10^{-300})$" in shown.render("latex")
    assert "p < 1e-300" in str(fit.test("x")) and "p < 1e-300" in str(bh.ols("y ~ 1 | x ~ z", data).anderson_rubin())
    drawn = " ".join(str(bh.table([fit.bootstrap("x", 99)])).split())
    assert "Bootstrap p-value 0 " in drawn
