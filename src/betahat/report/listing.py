"""A small table as aligned text, for results that print themselves."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from betahat.report.grid import paragraph, side_by_side
from betahat.report.rounding import align_points, count, p_value, significant, statistic

_MOST = 24  # rows shown; of more, the first and last few


def listing(title: str, columns: Mapping[str, Any], *notes: str, whole: bool = False) -> str:
    """Return a title, the columns with text to the left and numbers to the right, and notes below.

    A long table is cut in the middle, unless it is wanted `whole`.
    """
    lines = []
    if size := len(next(iter(columns.values()), ())):
        ends = [*range(_MOST // 3), None, *range(size - _MOST // 3, size)]
        rows = range(size) if whole or size <= _MOST else ends
        cells = [[name, *_cells([None if k is None else each[k] for k in rows])] for name, each in columns.items()]
        lines = side_by_side(cells, "".join("<" if isinstance(each[0], str) else ">" for each in columns.values()))
    parts = paragraph(title) if title else [], lines, [line for note in notes if note for line in paragraph(note)]
    return "\n\n".join("\n".join(part) for part in parts if part)


def results_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """Return a whole table of estimates or tests, with numbers rounded as in the summary and missing ones as NA."""
    spellings = {"p_value": p_value, "df": count, "statistic": statistic}
    cells, sides = [], ""
    for name, values in columns.items():
        if all(isinstance(each, float | None) for each in values):
            spelled = [
                spellings.get(name, partial(significant, digits=5))(math.nan if each is None else each)
                for each in values
            ]
            cells.append([name, *(spelled if name == "p_value" else align_points(spelled))])
        else:
            cells.append([name, *map(str, values)])
        sides += "<" if any(isinstance(each, str) for each in values) else ">"
    return "\n".join(side_by_side(cells, sides))


def _cells(values: list[Any]) -> list[str]:
    if isinstance(values[0], float):
        return align_points(["..." if value is None else significant(value, 5) for value in values])
    return ["..." if value is None else str(value) for value in values]
