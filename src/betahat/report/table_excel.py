"""A comparison as an Excel sheet. Its numbers are unrounded, and formats supply the rounding, brackets and stars."""

import io
import math
import re
from functools import cache
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from betahat.errors import LimitError
from betahat.extras import require
from betahat.report.comparison import Comparison, Number, Row, with_starts
from betahat.terminal import visible

_LONGEST_TEXT = 32_767
_LINE = 15  # points


def write_excel(table: Comparison, path: Path) -> None:
    """Write the table, set to print on the width of one page."""
    book = require("xlsxwriter", "office", "An Excel file").Workbook(content := io.BytesIO(), {"in_memory": True})
    sheet, last = book.add_worksheet("Table"), len(table.titles)
    labels, *others = table.widths()
    widths = [labels + 3, *(each + table.most_stars + 3 for each in others)]
    style = cache(lambda **properties: book.add_format({"valign": "top", "text_wrap": True, **properties}))
    heights: dict[int, int] = {}

    def text(line: int, first: int, size: int, words: str, **properties: Any) -> None:
        if len(words := visible(words)) > _LONGEST_TEXT:
            raise LimitError(f"A cell in Excel holds at most {_LONGEST_TEXT:,} characters. Shorten the table's texts.")
        if size > 1:
            sheet.merge_range(line, first, line, first + size - 1, "", style(**properties))
        # Never `write`, which would make formulas and links of some texts.
        (sheet.write_string if words else sheet.write_blank)(line, first, words, style(**properties))
        heights[line] = max(heights.get(line, 1), math.ceil(cell_len(words) / (sum(widths[first : first + size]) - 2)))

    if table.caption:
        text(0, 0, last + 1, table.caption, bold=True)
    for k, headings in enumerate(table.header):
        line, top = len(heights), 2 * (not k)
        text(line, 0, 1, "", top=top)
        for start, each in with_starts(headings):
            text(line, start, each.size, each.text, align="center", top=top, bottom=int(each.is_ruled))
    for block in table.blocks:
        for k, row in enumerate(block):
            line = len(heights)
            is_last = block is table.blocks[-1] and k == len(block) - 1
            look = {"top": int(not k), "bottom": 2 * is_last, "valign": "bottom" if row.kind == "estimate" else "top"}
            size, indent = 1 if row.cells else last + 1, int(row.kind == "under")
            text(line, 0, size, row.shown_label, italic=not row.cells, indent=indent, **look)
            for column, cell in enumerate(row.cells, 1):
                if isinstance(cell, Number) and (shape := _number_format(row, cell)):
                    sheet.write_number(line, column, cell.value, style(num_format=shape, align="center", **look))
                else:
                    text(line, column, 1, row.text(cell), align="center", **look)
    for note in table.notes:
        text(len(heights), 0, last + 1, note, font_size=9)

    for column, width in enumerate(widths):
        sheet.set_column(column, column, width)
    for line, count in heights.items():  # Excel does not fit a row to merged cells
        sheet.set_row(line, _LINE * count)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    if sum(widths) > 100:
        sheet.set_landscape()
    book.close()
    path.write_bytes(content.getvalue())


def _number_format(row: Row, cell: Number) -> str | None:
    """Return the format that shows a value as the other media spell it, or None if the cell is no single number."""
    if not math.isfinite(cell.value) or not (parts := re.fullmatch(r"-?[\d,]+(\.\d+)?(e[+-]\d+)?", cell.spelled)):
        return None
    digits = "#,##0" if "," in cell.spelled else "0"
    digits += re.sub(r"\d", "0", parts[1] or "") + "E+00" * bool(parts[2])
    before, after = ('"("', '")"') if row.in_parentheses else ("", cell.stars and f'"{cell.stars}"')
    return f"{before}{digits}{after};{before}{'-' * cell.spelled.startswith('-')}{digits}{after}"
