"""The summary for a notebook or a web page. It takes its colours from the page, so it suits dark themes too."""

from collections.abc import Iterable

from betahat.report.markup import html_text
from betahat.report.rounding import align_points
from betahat.report.summary import Summary

# Notebooks style tables in their own ways, and MathJax would typeset what lies between two dollar signs.
_STYLE = """<style>
.betahat-summary table{border-collapse:collapse;margin:.5em 0;width:auto;table-layout:auto;font-size:inherit}
.betahat-summary table tr :is(th,td){padding:.15em .7em;text-align:left;border:0;vertical-align:top}
.betahat-summary table tr th{font-weight:normal}
.betahat-summary .terms{border-bottom:1px solid}
.betahat-summary table.terms thead tr th{font-weight:600;text-align:right;border-bottom:1px solid;white-space:nowrap}
.betahat-summary table tr td.number{text-align:right;white-space:pre;font-family:ui-monospace,monospace}
.betahat-summary .measures{display:flex;flex-wrap:wrap;align-items:flex-start;column-gap:1.5em}
.betahat-summary :is(p,ul){margin:.5em .7em}
.betahat-summary ul{padding-left:1.2em}
</style>"""


def as_html(summary: Summary) -> str:
    facts = "".join(f"<tr>{_label(label)}<td>{html_text(text)}</td></tr>" for label, text in summary.facts())
    measures = ("".join(_row(label, [value]) for label, value in group) for group in summary.measures())
    notes = "".join(f"<li>{html_text(note)}</li>" for note in summary.notes)
    parts = (
        '<div class="betahat-summary tex2jax_ignore mathjax_ignore">',
        _STYLE,
        f"<p><strong>{summary.method}</strong></p><table>{facts}</table>",
        _coefficients(summary),
        f'<div class="measures">{"".join(f"<table>{rows}</table>" for rows in measures)}</div>',
        (test := summary.f_test()) and f"<p>{html_text(test)}</p>",
        notes and f"<ul>{notes}</ul>",
        "</div>",
    )
    return "\n".join(filter(None, parts))


def _coefficients(summary: Summary) -> str:
    columns = summary.columns()
    header = "".join(f'<th scope="col">{heading}</th>' for heading in ("", *columns))
    aligned = [cells if heading == "p-value" else align_points(cells) for heading, cells in columns.items()]
    rows = "\n".join(_row(row.term, cells) for row, *cells in zip(summary.coefficients, *aligned, strict=True))
    table = f'<table class="terms"><thead><tr>{header}</tr></thead><tbody>\n{rows}\n</tbody></table>'
    return f'<div style="overflow-x:auto">{table}</div>'


def _label(text: str) -> str:
    return f'<th scope="row">{html_text(text)}</th>'


def _row(label: str, numbers: Iterable[str]) -> str:
    cells = "".join(f'<td class="number">{html_text(number)}</td>' for number in numbers)
    return f"<tr>{_label(label)}{cells}</tr>"
