"""A fit's report: one HTML page that loads nothing and runs nothing."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.inference.diagnostics.finding import Finding
from betahat.inference.questions.means import KeyedEstimates
from betahat.report import readings, rounding, summary_html
from betahat.report.markup import html_text
from betahat.report.plots import model_plots
from betahat.report.plots.figures import new_figure, spelled
from betahat.report.plots.level_plots import MeansPlot, interaction_plot
from betahat.report.plots.line_plot import Profile, fitted_lines
from betahat.report.plots.marks import extremes
from betahat.report.plots.residual_plots import PANELS, PlottedRows
from betahat.report.summary import Coefficient, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Factorial:
    """A model's factors: the columns of its analysis of variance, and tables of means with how they are adjusted."""

    anova: Mapping[str, Any] | None
    means: Sequence[tuple[KeyedEstimates, str]]
    picture: MeansPlot | None


@dataclass(frozen=True, eq=False)
class ReportContents:
    """The last three are empty for a model that no longer has its rows."""

    summary: Summary
    slopes: Sequence[Coefficient]
    inflation: Mapping[str, Any]
    condition_number: float
    factorial: Factorial | None
    line: Profile | None
    residuals: PlottedRows | None
    findings: Mapping[str, Finding]


def as_html(contents: ReportContents, reword: Callable[[str], str]) -> str:
    """`reword` is applied to the notes and the tests' readings, which may name options."""
    title = f"Regression of {html_text(contents.summary.response)}"
    sections = [summary_html.as_html(contents.summary.reworded(reword)), *_estimates(contents)]
    if contents.factorial:
        sections += _factorial(contents.factorial, contents.summary.vcov, reword)
    if contents.residuals is None:
        sections += ["<h2>Residuals</h2>", _paragraph(readings.NO_ROWS)]
    else:
        sections += [
            *_residuals(contents.residuals, contents.summary),
            *_tests(contents, reword),
            *_rows(contents.residuals),
        ]
    parts = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" """
        """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">""",
        f"<title>{title}</title>",
        f"<style>\n{files(__package__).joinpath('page.css').read_text(encoding='utf-8')}</style>",
        f"</head>\n<body>\n<main>\n<h1>{title}</h1>",
        *sections,
        *_overlap(contents),
        "</main>\n</body>\n</html>\n",
    )
    return "\n".join(parts)


def _estimates(contents: ReportContents) -> Iterator[str]:
    summary, figures = contents.summary, []
    if contents.slopes:
        drawn = model_plots.coefficients(contents.slopes, summary.level, summary.vcov, shown=False)
        figures.append(_figure(drawn, readings.of_coefficients(contents.slopes, summary.level)))
    if contents.line:
        figures.append(_figure(fitted_lines(contents.line, shown=False), readings.PLOTS["line"]))
    if figures:
        yield f'<h2>Estimates</h2>\n<div class="figures">{"".join(figures)}</div>'


def _factorial(factorial: Factorial, vcov: str, reword: Callable[[str], str]) -> Iterator[str]:
    if factorial.anova:
        yield "<h2>Analysis of variance (ANOVA)</h2>"
        yield _paragraph(readings.of_anova(vcov))
        spellings: Any = str, rounding.count, rounding.significant, rounding.statistic, rounding.p_value
        *rows, last = zip(
            *(map(f, each) for f, each in zip(spellings, factorial.anova.values(), strict=True)), strict=True
        )
        yield _table(["Term", "df", "Sum of squares", "F", "p-value"], [*rows, (*last[:3], "", "")])
    if factorial.means:
        yield "<h2>Adjusted means</h2>"
    if factorial.picture:
        yield _figure(interaction_plot(factorial.picture, shown=False), readings.PLOTS["means"])
    for (keys, numbers, notes), adjustment in factorial.means:
        yield _paragraph(" ".join([f"By {' and '.join(keys)}.", adjustment, *map(reword, notes)]))
        errors = numbers["std_error"]
        shown = [
            map(rounding.beside_error, numbers[name], errors)
            for name in ("estimate", "std_error", "conf_low", "conf_high")
        ]
        cells = zip(*(map(spelled, each) for each in keys.values()), *shown, strict=True)
        yield _table([*keys, "Mean", "Std. error", "95% from", "to"], cells)


def _residuals(rows: PlottedRows, summary: Summary) -> Iterator[str]:
    yield "<h2>Residuals</h2>"
    yield _paragraph(readings.of_residuals(rows.weighted, bool(summary.endogenous)))
    yield '<div class="figures">'
    for kind, draw in PANELS.items():
        figure, (axes,) = new_figure(size=(4.9, 3.8), shown=False)
        draw(axes, rows)
        yield _figure(figure, readings.PLOTS[kind])
    yield "</div>"


def _tests(contents: ReportContents, reword: Callable[[str], str]) -> Iterator[str]:
    yield "<h2>Tests of the assumptions</h2>"
    yield _paragraph(readings.of_all_tests(int(contents.summary.statistics["nobs"])))
    yield '<dl class="tests">'
    for test, finding in contents.findings.items():
        spelled = (
            ("statistic", finding.statistic, rounding.statistic),
            ("df", finding.df, rounding.count),
            ("p", finding.p_value, rounding.p_value),
        )
        figures = ", ".join(f"{name}\u00a0{spell(value)}" for name, value, spell in spelled if not math.isnan(value))
        state = "untested" if finding.why_missing else "flagged" if finding.p_value < readings.LEVEL else "quiet"
        yield f'<div class="{state}"><dt>{readings.WORDINGS[test].name}<small>{html_text(figures)}</small></dt>'
        yield f"<dd>{html_text(reword(readings.of_test(test, finding, contents.summary.vcov)))}</dd></div>"
    yield "</dl>"


def _rows(rows: PlottedRows) -> Iterator[str]:
    if rows.distance is None or rows.leverage is None or np.isnan(rows.distance).all():
        return
    yield "<h2>Influential rows</h2>"
    yield _paragraph(readings.of_influence(rows.distance, rows.leverage))
    if rows.counts is not None:
        yield _paragraph(readings.ONE_REPEAT)
    columns = {"Cook's distance": rows.distance, "Leverage": rows.leverage, "Std. residual": rows.standardised}
    far = extremes(rows.distance, 5)
    cells = ([rows.name(k), *(rounding.significant(each[k], 3) for each in columns.values())] for k in far)
    yield _table(["Row", *columns], cells)


def _overlap(contents: ReportContents) -> Iterator[str]:
    terms, vif, df = (contents.inflation[key] for key in ("term", "vif", "df"))
    if len(terms) < 2:
        return
    widening = vif ** (0.5 / df)
    yield "<h2>Overlap among the terms</h2>"
    yield _paragraph(readings.of_inflation(terms, widening, contents.condition_number))
    cells = zip(terms, map(rounding.statistic, vif), map(str, df), map(rounding.statistic, widening), strict=True)
    yield _table(["Term", "VIF", "Columns", "Widens errors by"], cells)


def _paragraph(text: str) -> str:
    return f"<p>{html_text(text)}</p>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html_text(cell)}</{tag}>' for cell in cells)}</tr>\n"

    body = "".join(line("td", cells) for cells in rows)
    return f'<div class="numbers"><table><thead>{line("th", headings)}</thead><tbody>{body}</tbody></table></div>'


def _figure(figure: "Figure", reading: str) -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=170, facecolor="white")
    source, title = base64.b64encode(picture.getvalue()).decode(), figure.axes[0].get_title(loc="left")
    return (
        f'<figure><img alt="{html_text(title)}" src="data:image/png;base64,{source}">\n'
        f"<figcaption>{html_text(reading)}</figcaption></figure>\n"
    )
