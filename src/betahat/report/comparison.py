"""Results side by side, as rows of spelled cells that any format can draw."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len

BELOW = {"std_error": "Standard errors", "statistic": "t statistics", "p_value": "p-values", "interval": "intervals"}
SHORT_HEADING = 14
"""The characters that a heading may take for each column under it, before it is wrapped."""
LONG_LABEL = 32
"""The same for a row's label."""
_MOST_COLUMNS, _MOST_CHARACTERS = 10, 130  # on a page, beside the labels


class Number(NamedTuple):
    """A cell of ours. Any other cell is text, which may be the user's."""

    spelled: str
    stars: str = ""
    value: float = math.nan
    """Unrounded, if it is a single number."""


Cell = Number | str


class Row(NamedTuple):
    """A label and a cell for each column. The heading of a "panel" has no cells."""

    label: str
    kind: str
    """What the cells hold, as `tidy` and `glance` name it."""
    cells: Sequence[Cell] = ()

    @property
    def shown_label(self) -> str:
        """Nothing, for a row that belongs to the estimates above it."""
        return "" if self.kind in BELOW else self.label

    @property
    def in_parentheses(self) -> bool:
        """Whether its numbers are. Intervals bring their own brackets."""
        return self.kind in BELOW and self.kind != "interval"

    def text(self, cell: Cell, stars: bool = True) -> str:
        """Return one of its cells as it reads."""
        if isinstance(cell, str):
            return cell
        return f"({cell.spelled})" if self.in_parentheses else cell.spelled + cell.stars * stars


class Heading(NamedTuple):
    """Text over one column or more."""

    text: str
    size: int = 1
    is_ruled: bool = False


def with_starts(line: Sequence[Heading]) -> Iterator[tuple[int, Heading]]:
    """Yield each heading with its first column, where the labels are column 0."""
    start = 1
    for heading in line:
        yield start, heading
        start += heading.size


@dataclass(frozen=True)
class Comparison:
    """A whole table."""

    groups: Sequence[str]
    """For each column, any heading that it shares with its neighbours."""
    titles: Sequence[str]
    responses: Sequence[str]
    blocks: Sequence[Sequence[Row]]
    """The rows between two rules; none is empty."""
    caption: str | None
    label: str | None
    notes: Sequence[str]

    @property
    def rows(self) -> list[Row]:
        """Those of all the blocks."""
        return [row for block in self.blocks for row in block]

    @property
    def header(self) -> list[list[Heading]]:
        """The lines of headings."""
        groups = [Heading(text, len(list(run)), bool(text)) for text, run in groupby(self.groups)]
        lines = (groups, list(map(Heading, self.titles)), self._responses)
        return [line for line in lines if any(heading.text for heading in line)]

    @property
    def _responses(self) -> list[Heading]:
        """Neighbours in a group show a long response once."""
        responses = []
        for (_, text), run in groupby(zip(self.groups, self.responses, strict=True)):
            size = len(list(run))
            responses += [Heading(text, size)] if cell_len(text) > SHORT_HEADING else [Heading(text)] * size
        return responses

    @property
    def most_stars(self) -> int:
        """The longest run of them."""
        return max((len(c.stars) for row in self.rows for c in row.cells if isinstance(c, Number)), default=0)

    def widths(self) -> list[int]:
        """Return the characters that the labels and each column take on a page, where long texts are wrapped."""
        rows = [row for row in self.rows if row.cells]
        widths = [min(LONG_LABEL, max((cell_len(row.shown_label) for row in rows), default=0))]
        alone = [each.text * (each.size == 1) for each in self._responses for _ in range(each.size)]
        for k, headings in enumerate(zip(self.titles, alone, strict=True)):
            numbers = [len(row.text(row.cells[k], False)) for row in rows if isinstance(row.cells[k], Number)]
            texts = [*headings, *(cell for row in rows if isinstance(cell := row.cells[k], str))]
            widths.append(max(numbers + [min(SHORT_HEADING, cell_len(text)) for text in texts]))
        return widths

    def pages(self) -> Iterator["Comparison"]:
        """Yield it in even parts, each with few enough columns to be read on paper. The last has the notes."""
        count = len(self.titles)
        size = math.ceil(count / math.ceil(max(count / _MOST_COLUMNS, sum(self.widths()[1:]) / _MOST_CHARACTERS)))
        for start in range(0, count, size):
            own = slice(start, start + size)
            yield replace(
                self,
                groups=self.groups[own],
                titles=self.titles[own],
                responses=self.responses[own],
                blocks=[[row._replace(cells=row.cells[own]) for row in block] for block in self.blocks],
                notes=self.notes if own.stop >= count else (),
            )
