"""Laying out plain text in columns and paragraphs, by the cells that it takes on a terminal."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len

from betahat.terminal import visible

PAGE_WIDTH = 80


def pad(text: str, size: int, side: str) -> str:
    """Align text in `size` cells: to the left ("<"), the centre ("^") or the right (">")."""
    spare = size - cell_len(text)
    before = {"<": 0, "^": spare // 2, ">": spare}[side]
    return " " * before + text + " " * (spare - before)


def padded(column: Iterable[str], side: str) -> list[str]:
    """Return a column's cells, made harmless and of one width."""
    cells = [visible(cell) for cell in column]
    size = max(map(cell_len, cells), default=0)
    return [pad(cell, size, side) for cell in cells]


def side_by_side(columns: Sequence[Sequence[str]], sides: str, gap: int = 2) -> list[str]:
    """Return the lines of a table. The last of `sides` also serves the remaining columns."""
    rows = list(zip_longest(*columns, fillvalue=""))
    aligned = (padded(column, sides[min(k, len(sides) - 1)]) for k, column in enumerate(zip(*rows, strict=True)))
    return [(" " * gap).join(row).rstrip() for row in zip(*aligned, strict=True)]


def pipe_table(rows: Sequence[Sequence[str]], side: str) -> str:
    """Return a Markdown table of escaped cells. Those after the first column are aligned "^" or ">"."""
    columns = [padded(column, side if k else "<") for k, column in enumerate(zip(*rows, strict=True))]
    header, *body = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    first, *others = ("-" * cell_len(column[0]) for column in columns)
    rules = [f"|:{first}-", *(f"|{':' if side == '^' else '-'}{dashes}:" for dashes in others)]
    return "\n".join([header, "".join(rules) + "|", *body])


def paragraph(text: str, lead: str = "") -> list[str]:
    """Break text at spaces into lines that hang from `lead`. textwrap would miscount wide characters."""
    first, *words = visible(text).split(" ")
    lines = [lead + first]
    for word in words:
        if cell_len(lines[-1]) + 1 + cell_len(word) <= PAGE_WIDTH:
            lines[-1] += " " + word
        else:
            lines.append(" " * cell_len(lead) + word)
    return lines
