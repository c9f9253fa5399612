"""A small table as aligned text, for results that print themselves."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from betahat.report.grid import paragraph, side_by_side
from betahat.report.rounding import MISSING, align_points, count, level, p_value, significant, statistic

_MOST = 24  # rows shown; of more, the first and last few


def listing(title: str, columns: Mapping[str, Any], *notes: str, whole: bool = False, keys: Sequence[str] = ()) -> str:
    """Return a title, the columns with text to the left and numbers to the right, and notes below.

    A long table is cut in the middle, unless it is wanted `whole`. The `keys` name rows, and are not rounded.
    """
    lines = []
    if size := len(next(iter(columns.values()), ())):
        ends = [*range(_MOST // 3), None, *range(size - _MOST // 3, size)]
        rows = range(size) if whole or size <= _MOST else ends
        shown = {name: [... if k is None else each[k] for k in rows] for name, each in columns.items()}
        cells = [[name, *_cells(each, name in keys)] for name, each in shown.items()]
        lines = side_by_side(cells, "".join("<" if isinstance(each[0], str) else ">" for each in columns.values()))
    parts = paragraph(title) if title else [], lines, [line for note in notes if note for line in paragraph(note)]
    return "\n\n".join("\n".join(part) for part in parts if part)


def results_text(columns: Mapping[str, Sequence[Any]]) -> str:
    """Return a whole table of estimates or tests, with numbers rounded as in the summary and missing ones as NA."""
    spellings = {"p_value": p_value, "df": count, "statistic": statistic}
    if "estimate" in columns:  # the columns before it say what each row is
        spellings |= dict.fromkeys(list(columns)[: list(columns).index("estimate")], level)
    cells, sides = [], ""
    for name, values in columns.items():
        if all(isinstance(each, float | None) for each in values):
            spell = spellings.get(name, partial(significant, digits=5))
            spelled = [MISSING if each is None else spell(each) for each in values]
            cells.append([name, *(spelled if name == "p_value" else align_points(spelled))])
        else:
            cells.append([name, *map(str, values)])
        sides += "<" if any(isinstance(each, str) for each in values) else ">"
    return "\n".join(side_by_side(cells, sides))


def _cells(values: list[Any], is_key: bool) -> list[str]:
    texts = [_cell(value, is_key) for value in values]
    return align_points(texts) if any(isinstance(value, float) for value in values) else texts


def _cell(value: Any, is_key: bool) -> str:
    if isinstance(value, float):
        return level(value) if is_key else significant(value, 5)
    return "..." if value is ... else MISSING if value is None else str(value)
