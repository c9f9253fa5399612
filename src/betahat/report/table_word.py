"""A comparison as a Word document, with a table of Word's own."""

from pathlib import Path
from typing import Any

from betahat.extras import require
from betahat.report.comparison import Comparison, Heading, Row, with_starts
from betahat.terminal import visible

_FONT = "Times New Roman"
# In points. The page is as narrow as A4 and as short as Letter, so that the table fits either.
_UPRIGHT, _SIDEWAYS = 451, 648
_LARGEST, _LEGIBLE = 10.0, 8.0
_CHARACTER = 0.52  # in ems


def write_word(table: Comparison, path: Path) -> None:
    """Write the table. A wide one gets smaller type, and a page on its side if that would be too small."""
    document = require("docx", "office", "A Word file").Document()
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt

    pages, section = list(table.pages()), document.sections[0]
    needed, room = max(sum(_ems(page)) for page in pages), _UPRIGHT
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Pt(72)
    if needed * _LEGIBLE > room:
        room, section.orientation = _SIDEWAYS, WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    size = min(_LARGEST, max(1, int(2 * room / needed)) / 2)
    style = document.styles["Normal"]
    style.font.name, style.font.size = _FONT, Pt(size)
    style.paragraph_format.space_before = style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1
    document.core_properties.author = document.core_properties.comments = ""
    for k, page in enumerate(pages):
        if table.caption or k:
            caption = document.add_paragraph()
            caption.add_run(_text(table.caption or "") + " (continued)" * bool(k)).bold = True
            caption.paragraph_format.keep_with_next = True
            caption.paragraph_format.space_before, caption.paragraph_format.space_after = Pt(18 * bool(k)), Pt(6)
        _add_table(document, page, [Pt(size * ems) for ems in _ems(page)], size)
    for note in table.notes:
        document.add_paragraph().add_run(_text(note)).font.size = Pt(max(1, size - 1))
    document.save(str(path))


def _text(text: str) -> str:
    """Spell out also the two characters that XML cannot hold."""
    return visible(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _ems(table: Comparison) -> list[float]:
    """Return the columns' widths, with room for the stars and for Word's margins."""
    labels, *columns = table.widths()
    return [_CHARACTER * labels + 1.6, *(_CHARACTER * each + 0.35 * table.most_stars + 1.6 for each in columns)]


def _add_table(document: Any, table: Comparison, widths: list[Any], size: float) -> None:
    grid = document.add_table(0, len(widths))
    grid.autofit = False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = width
    for k, headings in enumerate(table.header):
        row = grid.add_row()
        _append(row._tr.get_or_add_trPr(), "tblHeader")  # repeated on each page
        _fill_headings(row.cells, headings)
        if not k:
            _rule(row.cells, "top", 8)
    for block in table.blocks:
        for k, each in enumerate(block):
            cells = grid.add_row().cells
            if not k:
                _rule(cells, "top", 4)
            if block is table.blocks[-1] and k == len(block) - 1:
                _rule(cells, "bottom", 8)
            _fill_row(cells, each, size)


def _fill_headings(cells: Any, headings: list[Heading]) -> None:
    for start, heading in with_starts(headings):
        cell = cells[start].merge(cells[start + heading.size - 1]) if heading.size > 1 else cells[start]
        paragraph = _centred(cell, heading.text)
        paragraph.paragraph_format.keep_with_next = True
        if heading.is_ruled:  # under the paragraph and not the cell, so that neighbouring rules do not meet
            properties = paragraph._p.get_or_add_pPr()
            borders = _append(properties, "pBdr")
            properties.jc.addprevious(borders)
            _append(borders, "bottom", val="single", sz="4", space="1")


def _fill_row(cells: Any, row: Row, size: float) -> None:
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
    from docx.shared import Pt

    if row.kind == "estimate":  # beside a label of several lines, it stays right above its error
        for cell in cells:
            cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
    first = cells[0] if row.cells else cells[0].merge(cells[-1])
    label = first.paragraphs[0]
    label.add_run(_text(row.shown_label)).italic = not row.cells or None
    label.paragraph_format.keep_with_next = row.kind in ("estimate", "panel")
    label.paragraph_format.left_indent = Pt(size * (row.kind == "under"))
    for cell, value in zip(cells[1:], row.cells, strict=False):
        text = row.text(value, stars=False)
        paragraph = _centred(cell, text if isinstance(value, str) else _minus(text))
        if not isinstance(value, str) and value.stars:
            paragraph.add_run(value.stars).font.superscript = True
            # Stars hang to the right, so that the number stays centred over its error.
            hang = Pt(0.16 * size * len(value.stars))
            paragraph.paragraph_format.left_indent, paragraph.paragraph_format.right_indent = hang, -hang


def _minus(number: str) -> str:
    return number.replace("-", "−").replace("inf", "∞")


def _centred(cell: Any, text: str) -> Any:
    from docx.enum.text import WD_ALIGN_PARAGRAPH

    paragraph = cell.paragraphs[0]
    paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    paragraph.add_run(_text(text))
    return paragraph


def _rule(cells: Any, side: str, eighths: int) -> None:
    """Draw a line along one side of a row, so many eighths of a point thick. python-docx has no call for it."""
    for cell in cells[0]._tc.getparent().tc_lst:
        properties = cell.get_or_add_tcPr()
        borders = properties.first_child_found_in("w:tcBorders")
        _append(_append(properties, "tcBorders") if borders is None else borders, side, val="single", sz=str(eighths))


def _append(parent: Any, tag: str, **attributes: str) -> Any:
    from docx.oxml.ns import qn
    from docx.oxml.parser import OxmlElement

    parent.append(element := OxmlElement(f"w:{tag}", {qn(f"w:{key}"): value for key, value in attributes.items()}))
    return element
