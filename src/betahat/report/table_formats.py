"""A comparison of models as text, Markdown, LaTeX, HTML and CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator

from rich.cells import cell_len

from betahat.report.comparison import Cell, Comparison, Number, Row
from betahat.report.grid import padded, paragraph, side_by_side
from betahat.report.markup import html_text, latex_text, markdown_text, spreadsheet_text
from betahat.report.rounding import align_points
from betahat.terminal import visible


def _plain(row: Row, cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    return f"({cell.spelled})" if row.is_below else cell.spelled + cell.stars


def _cells(row: Row, escape: Callable[[str], str]) -> list[str]:
    return ["" if row.is_below else escape(row.label), *(escape(_plain(row, cell)) for cell in row.cells)]


def _rows(table: Comparison) -> list[Row]:
    return [row for block in table.blocks for row in block]


def as_text(table: Comparison) -> str:
    rows = _rows(table)
    columns = [["", "", *(_cells(row, str)[0] for row in rows)]]
    for k, heading in enumerate(zip(table.headings, table.responses, strict=True)):
        aligned = iter(align_points([_plain(row, row.cells[k]) for row in rows if _has_point(row, k)]))
        columns.append(
            [*heading, *(next(aligned) if _has_point(row, k) else _plain(row, row.cells[k]) for row in rows)]
        )
    grid = side_by_side(columns, "<^", gap=3)
    rule, remaining = "-" * max(map(cell_len, grid)), iter(grid)
    lines = [*(paragraph(table.caption) if table.caption else ()), rule]
    for size in (2, *map(len, table.blocks)):
        lines += [*(next(remaining) for _ in range(size)), rule]
    return "\n".join([*lines, *(line for note in table.notes for line in paragraph(note))]) + "\n"


def _has_point(row: Row, column: int) -> bool:
    """Whether a cell is lined up with the estimates. The rest are centred."""
    return isinstance(row.cells[column], Number) and (row.kind == "estimate" or row.is_below)


def as_markdown(table: Comparison) -> str:
    headings = (f"{title} {response}" for title, response in zip(table.headings, table.responses, strict=True))
    grid = [["", *map(markdown_text, headings)], *(_cells(row, markdown_text) for row in _rows(table))]
    columns = [padded(column, "^" if k else "<") for k, column in enumerate(zip(*grid, strict=True))]
    header, *body = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    rule = "".join(f"|:{'-' * cell_len(column[0])}{':' if k else '-'}" for k, column in enumerate(columns)) + "|"
    above, below = ([*map(_markdown_paragraph, texts)] for texts in (filter(None, [table.caption]), table.notes))
    return "\n\n".join([*above, "\n".join([header, rule, *body]), *below]) + "\n"


def _markdown_paragraph(text: str) -> str:
    """At the start of a line, further marks begin a heading or a list."""
    return re.sub(r"^(\d+(?=[.)])|(?=[#+-]))", r"\1\\", markdown_text(text.strip()))


def as_latex(table: Comparison) -> str:
    """Return a booktabs `tabular`, inside a floating `table` if there is a caption."""
    size = len(table.responses)
    lines = [rf"\begin{{tabular}}{{l{'c' * size}}}", r"\toprule"]
    lines += [" & ".join(["", *map(latex_text, row)]) + r" \\" for row in (table.headings, table.responses)]
    for block in table.blocks:
        lines.append(r"\midrule")
        for row in block:
            cells = (latex_text(cell) if isinstance(cell, str) else _latex_number(row, cell) for cell in row.cells)
            lines.append(" & ".join([_cells(row, latex_text)[0], *cells]) + r" \\")
    lines.append(r"\bottomrule")
    # In short lines, since a long one would stretch the last column.
    notes = (line for note in table.notes for line in paragraph(note, size=30 + 15 * size))
    lines += [rf"\multicolumn{{{size + 1}}}{{l}}{{\footnotesize {latex_text(line)}}} \\" for line in notes]
    lines.append(r"\end{tabular}")
    if table.caption:
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{latex_text(table.caption)}}}", *lines]
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _latex_number(row: Row, cell: Number) -> str:
    number = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", cell.spelled).replace(",", "{,}")
    number = re.sub("NA|inf", r"\\mathrm{\g<0>}", number)
    # Stars take no width, so that the numbers stay centred over their errors.
    return f"$({number})$" if row.is_below else f"${number}$" + (cell.stars and rf"\rlap{{$^{{{cell.stars}}}$}}")


_STYLE = """<style>
table.betahat-table{border-collapse:collapse;border:0;border-top:2px solid;table-layout:auto;width:auto}
table.betahat-table :is(thead,tbody){border-bottom:1px solid}
table.betahat-table tbody:last-of-type{border-bottom:2px solid}
table.betahat-table tr :is(th,td){padding:.15em 1em;text-align:center;font-weight:normal;border:0}
table.betahat-table tbody td{white-space:nowrap;font-variant-numeric:tabular-nums}
table.betahat-table :is(tbody tr th,tfoot tr td){text-align:left}
table.betahat-table tfoot{font-size:smaller}
table.betahat-table sup{display:inline-block;width:0;line-height:0}
</style>"""


def as_html(table: Comparison) -> str:
    lines = [_STYLE, '<table class="betahat-table tex2jax_ignore mathjax_ignore">']
    lines += [f"<caption>{html_text(table.caption)}</caption>"] if table.caption else []
    headings = ("".join(f"<th>{html_text(text)}</th>" for text in row) for row in (table.headings, table.responses))
    lines += ["<thead>", *(f"<tr><td></td>{row}</tr>" for row in headings), "</thead>"]
    for block in table.blocks:
        lines += ["<tbody>", *map(_html_row, block), "</tbody>"]
    span = len(table.responses) + 1
    lines += ["<tfoot>", *(f'<tr><td colspan="{span}">{html_text(note)}</td></tr>' for note in table.notes), "</tfoot>"]
    # Character references read the same in a page of any encoding.
    return "\n".join([*lines, "</table>\n"]).encode("ascii", "xmlcharrefreplace").decode()


def _html_row(row: Row) -> str:
    label, *texts = _cells(row, html_text)
    cells = (
        re.sub(r"\*+$", r"<sup>\g<0></sup>", text) if isinstance(cell, Number) else text
        for cell, text in zip(row.cells, texts, strict=True)
    )
    return f'<tr><th scope="row">{label}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def as_csv(table: Comparison) -> str:
    """Return bare numbers, with a column to say what they are: a spreadsheet reads (0.5) as minus a half."""
    text = io.StringIO()
    records = ([spreadsheet_text(visible(cell)) for cell in record] for record in _records(table))
    csv.writer(text, lineterminator="\n").writerows(records)
    return text.getvalue()


def _records(table: Comparison) -> Iterator[list[str]]:
    yield ["label", "kind", *(table.titles or (f"Model {k + 1}" for k in range(len(table.responses))))]
    yield ["Response", "response", *table.responses]
    for row in _rows(table):
        yield [row.label, row.kind, *(c if isinstance(c, str) else c.spelled.replace(",", "") for c in row.cells)]
        if any(stars := ["" if isinstance(cell, str) else cell.stars for cell in row.cells]):
            yield [row.label, "stars", *stars]


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex, "html": as_html, "csv": as_csv}
