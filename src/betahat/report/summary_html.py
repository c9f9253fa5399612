"""The summary for a notebook or a web page. It takes its colours from the page, so it suits dark themes too."""

from collections.abc import Iterable, Sequence

from betahat.report.markup import html_text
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
    """Return a fit's summary."""
    measures = ("".join(_row(label, [value]) for label, value in group) for group in summary.measures())
    body = (
        numbers_as_html(summary.columns()),
        f'<div class="measures">{"".join(f"<table>{rows}</table>" for rows in measures)}</div>',
        *(f"<p>{html_text(test)}</p>" for test in filter(None, [summary.f_test()])),
    )
    return html_page(summary.method, summary.facts(), body, summary.notes)


def html_page(title: str, facts: Iterable[tuple[str, str]], body: Iterable[str], notes: Iterable[str]) -> str:
    """Put a title and facts above a body, which is HTML already, and notes below it."""
    rows = "".join(f"<tr>{_label(label)}<td>{html_text(text)}</td></tr>" for label, text in facts)
    items = "".join(f"<li>{html_text(note)}</li>" for note in notes)
    parts = (
        '<div class="betahat-summary tex2jax_ignore mathjax_ignore">',
        _STYLE,
        f"<p><strong>{html_text(title)}</strong></p><table>{rows}</table>",
        *body,
        items and f"<ul>{items}</ul>",
        "</div>",
    )
    return "\n".join(filter(None, parts))


def numbers_as_html(columns: Sequence[Sequence[str]]) -> str:
    """Return a table whose columns each start with a heading, and whose first column labels the rows."""
    headings, *body = zip(*columns, strict=True)
    header = "".join(f'<th scope="col">{html_text(heading)}</th>' for heading in headings)
    rows = "\n".join(_row(label, cells) for label, *cells in body)
    table = f'<table class="terms"><thead><tr>{header}</tr></thead><tbody>\n{rows}\n</tbody></table>'
    return f'<div style="overflow-x:auto">{table}</div>'


def _label(text: str) -> str:
    return f'<th scope="row">{html_text(text)}</th>'


def _row(label: str, numbers: Iterable[str]) -> str:
    cells = "".join(f'<td class="number">{html_text(number)}</td>' for number in numbers)
    return f"<tr>{_label(label)}{cells}</tr>"
