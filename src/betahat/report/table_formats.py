"""A comparison as text, Markdown, HTML and CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from betahat.report.comparison import Cell, Comparison, Heading, Number, Row, with_starts
from betahat.report.grid import pad, padded, paragraph, pipe_table
from betahat.report.markup import html_text, join_texts, markdown_paragraph, markdown_text, spreadsheet_text
from betahat.report.rounding import align_points
from betahat.terminal import visible

_GAP = 3


def as_text(table: Comparison) -> str:
    """Return the table for a terminal."""
    rows = [row for row in table.rows if row.cells]
    columns = [padded((row.shown_label for row in rows), "<"), *(_aligned(rows, k) for k in range(len(table.titles)))]
    widths = [max((cell_len(visible(cell)) for cell in column), default=0) for column in columns]
    for start, heading in sorted(
        (each for line in table.header for each in with_starts(line)), key=lambda h: h[1].size
    ):
        own = range(start, start + heading.size)
        lacking = max(0, cell_len(visible(heading.text)) - _spanned(widths, own))
        for k in own:
            widths[k] += -(-lacking // heading.size)

    def line(label: str, cells: Sequence[Heading], fill: str = "") -> str:
        sizes = [_spanned(widths, range(start, start + cell.size)) for start, cell in with_starts(cells)]
        pairs = zip(cells, sizes, strict=True)
        texts = (pad(fill * size * cell.is_ruled if fill else visible(cell.text), size, "^") for cell, size in pairs)
        return (" " * _GAP).join([pad(label, widths[0], "<"), *texts]).rstrip()

    rule, body = "-" * _spanned(widths, range(len(widths))), zip(*columns, strict=True)
    lines = [*(paragraph(table.caption) if table.caption else ()), rule]
    for headings in table.header:
        lines += filter(None, [line("", headings), headings is not table.header[-1] and line("", headings, "-")])
    lines.append(rule)
    for block in table.blocks:
        for row in block:
            label, *cells = next(body) if row.cells else [visible(row.label)]
            lines.append(line(label, list(map(Heading, cells))))
        lines.append(rule)
    return "\n".join([*lines, *(line for note in table.notes for line in paragraph(note))]) + "\n"


def _spanned(widths: Sequence[int], columns: range) -> int:
    return sum(widths[k] for k in columns) + _GAP * (len(columns) - 1)


def _aligned(rows: Sequence[Row], k: int) -> list[str]:
    """Return a column's cells. The estimates and their errors have their points in line, and the rest get centred."""
    texts = [row.text(row.cells[k]) for row in rows]
    estimates = (j for j, row in enumerate(rows) if row.kind == "estimate" or row.in_parentheses)
    numbers = [j for j in estimates if isinstance(rows[j].cells[k], Number)]
    aligned = dict(zip(numbers, align_points([texts[j] for j in numbers]), strict=True))
    return [aligned.get(j, text) for j, text in enumerate(texts)]


def as_markdown(table: Comparison) -> str:
    """Return a pipe table. That has one line of headings and no spans, so each column repeats its group's."""
    headings = zip(table.groups, table.titles, table.responses, strict=True)
    grid = [["", *(markdown_text(join_texts(list(filter(None, texts)), " ")) for texts in headings)]]
    for row in table.rows:
        label = markdown_text(row.shown_label)
        cells = [markdown_text(row.text(cell)) for cell in row.cells]
        grid.append([label, *cells] if cells else [f"**{label.strip()}**", *[""] * len(table.titles)])
    above, below = ([*map(markdown_paragraph, texts)] for texts in (filter(None, [table.caption]), table.notes))
    return "\n\n".join([*above, pipe_table(grid, "^"), *below]) + "\n"


_STYLE = """<style>
table.betahat-table{border-collapse:collapse;border:0;border-top:2px solid;table-layout:auto;width:auto}
table.betahat-table :is(thead,tbody){border-bottom:1px solid}
table.betahat-table tbody:last-of-type{border-bottom:2px solid}
table.betahat-table tr :is(th,td){padding:.15em .8em;text-align:center;font-weight:normal;border:0}
table.betahat-table tbody td{white-space:nowrap;font-variant-numeric:tabular-nums}
table.betahat-table :is(tbody tr th,tfoot tr td){text-align:left}
table.betahat-table tr th.ruled{background:linear-gradient(currentColor 0 0) bottom/85% 1px no-repeat}
table.betahat-table tr th.panel{font-style:italic}
table.betahat-table tr>:last-child{padding-right:1.5em}
table.betahat-table tfoot{font-size:smaller}
table.betahat-table sup{display:inline-block;width:0;line-height:0;white-space:nowrap}
</style>"""


def as_html(table: Comparison) -> str:
    """Return a fragment with its own style."""
    span, identifier = len(table.titles) + 1, f' id="{html_text(table.label)}"' if table.label else ""
    lines = [_STYLE, f'<table class="betahat-table tex2jax_ignore mathjax_ignore"{identifier}>']
    lines += [f"<caption>{html_text(table.caption)}</caption>"] if table.caption else []
    lines += [
        "<thead>",
        *(f"<tr><td></td>{''.join(map(_html_heading, line))}</tr>" for line in table.header),
        "</thead>",
    ]
    for block in table.blocks:
        lines += ["<tbody>", *(_html_row(row, span) for row in block), "</tbody>"]
    lines += ["<tfoot>", *(f'<tr><td colspan="{span}">{html_text(note)}</td></tr>' for note in table.notes), "</tfoot>"]
    # Character references read the same in a page of any encoding.
    return "\n".join([*lines, "</table>\n"]).encode("ascii", "xmlcharrefreplace").decode()


def _html_heading(heading: Heading) -> str:
    attributes = f' colspan="{heading.size}"' * (heading.size > 1) + ' class="ruled"' * heading.is_ruled
    return f"<th{attributes}>{html_text(heading.text)}</th>"


def _html_row(row: Row, span: int) -> str:
    if not row.cells:
        return f'<tr><th class="panel" colspan="{span}">{html_text(row.label)}</th></tr>'
    cells = (
        html_text(row.text(cell, stars=False)) + (f"<sup>{_stars(cell)}</sup>" if _stars(cell) else "")
        for cell in row.cells
    )
    return f'<tr><th scope="row">{html_text(row.shown_label)}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _stars(cell: Cell) -> str:
    return "" if isinstance(cell, str) else cell.stars


def as_csv(table: Comparison) -> str:
    """Return bare numbers, with a column to say what they are: a spreadsheet reads (0.5) as minus a half."""
    text = io.StringIO()
    records = ([spreadsheet_text(visible(cell)) for cell in record] for record in _records(table))
    csv.writer(text, lineterminator="\n").writerows(records)
    return text.getvalue()


def _records(table: Comparison) -> Iterator[list[str]]:
    titles = [f"Model {k}" if title == f"({k})" else title for k, title in enumerate(table.titles, 1)]
    yield ["label", "kind", *titles]
    yield from [["Group", "group", *table.groups]] * any(table.groups)
    yield from [["Response", "response", *table.responses]] * any(table.responses)
    for row in table.rows:
        cells = [
            c if isinstance(c, str) else re.sub(r",(?=\d)", "", c.spelled) for c in row.cells or [""] * len(titles)
        ]
        if row.kind == "interval":
            for side, kind in enumerate(("conf_low", "conf_high")):
                yield [row.label, kind, *(cell and cell[1:-1].split(", ")[side] for cell in cells)]
        else:
            yield [row.label, row.kind, *cells]
        if any(stars := list(map(_stars, row.cells))):
            yield [row.label, "stars", *stars]
