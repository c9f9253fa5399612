"""A small table as aligned text, for results that print themselves."""

from collections.abc import Mapping
from typing import Any

from betahat.report.grid import paragraph, side_by_side
from betahat.report.rounding import align_points, significant

_MOST = 24  # rows shown; of more, the first and last few


def listing(title: str, columns: Mapping[str, Any], *notes: str, whole: bool = False) -> str:
    """Return a title, the columns with text to the left and numbers to the right, and notes below.

    A long table is cut in the middle, unless it is wanted `whole`.
    """
    lines = []
    if count := len(next(iter(columns.values()), ())):
        ends = [*range(_MOST // 3), None, *range(count - _MOST // 3, count)]
        rows = range(count) if whole or count <= _MOST else ends
        cells = [[name, *_cells([None if k is None else each[k] for k in rows])] for name, each in columns.items()]
        lines = side_by_side(cells, "".join("<" if isinstance(each[0], str) else ">" for each in columns.values()))
    parts = paragraph(title) if title else [], lines, [line for note in notes if note for line in paragraph(note)]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _cells(values: list[Any]) -> list[str]:
    if isinstance(values[0], float):
        return align_points(["..." if value is None else significant(value, 5) for value in values])
    return ["..." if value is None else str(value) for value in values]
