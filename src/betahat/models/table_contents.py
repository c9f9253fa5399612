"""What `table` was given, as panels of columns with their headings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from betahat.errors import LimitError, OptionError
from betahat.messages import abridged, counted, keyword
from betahat.models.fit import Fit
from betahat.models.many.fits import Fits
from betahat.models.table_columns import column_of, with_estimates
from betahat.report.markup import join_texts
from betahat.report.table_column import Column

_MOST_COLUMNS = 1000
_MOST_NAMED = 5


@dataclass
class Panel:
    """Columns, with the titles and groups that their results suggest, and notes on any that have no result."""

    column_of: Callable[[Any], Column]
    columns: list[Column] = field(default_factory=list)
    titles: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, result: Any, title: str = "") -> None:
        """Add a result's column, or one for each of many regressions. None leaves a column blank."""
        if isinstance(result, Fits):
            self._add_many(result)
            return
        if len(self.columns) >= _MOST_COLUMNS:
            raise LimitError(f"A table has at most {_MOST_COLUMNS:,} columns. Use tidy().")
        self.columns.append(self.column_of(result))
        self.titles.append(title)
        self.groups.append("")

    def dealt(self, headings: Sequence[str]) -> dict[str, "Panel"]:
        """Cut it into equal panels, in order."""
        size, left = divmod(len(self.columns), len(headings))
        if self.notes and len(headings) > 1:
            raise OptionError(f"The models cannot be dealt into panels, since some are absent. {self.notes[0]}")
        if left or len(set(headings)) < len(headings):
            raise OptionError(
                f"Cannot deal {counted(len(self.columns), 'model')} into {len(headings)} equal panels. "
                "Give each panel its own title, and as many models as the others."
            )
        cuts = {heading: slice(k * size, (k + 1) * size) for k, heading in enumerate(headings)}
        names = {heading: (self.titles[cut], self.groups[cut]) for heading, cut in cuts.items()}
        if len(headings) > 1 and all(len({*titles, *groups} - {""}) == 1 for titles, groups in names.values()):
            # Each panel is one group of rows, whose name goes to the panel from its columns.
            return {
                join_texts([heading, f" ({self.titles[cut.start] or self.groups[cut.start]})"]): Panel(
                    self.column_of, self.columns[cut], [""] * size, [""] * size
                )
                for heading, cut in cuts.items()
            }
        return {name: Panel(self.column_of, self.columns[cut], *names[name], self.notes) for name, cut in cuts.items()}

    def _add_many(self, fits: Fits) -> None:
        names, start, absent = fits._titles(), len(self.columns), []
        for k, fit in enumerate(fits):
            if fit is None:
                absent.append(k)
            else:
                self.add(fit)
        if names:  # a group with several models spans them
            (self.titles if len(set(names)) == len(names) else self.groups)[start:] = names
        if absent:
            listed = abridged(list(map(fits._name, absent[: _MOST_NAMED + 1])), _MOST_NAMED, "; ")
            self.notes.append(f"Not shown, for want of a result: {counted(len(absent), fits._noun)} ({listed}).")


def _is_one(given: Any) -> bool:
    is_frame = hasattr(type(given), "columns") and hasattr(given, "shape")
    return given is None or isinstance(given, Fit) or hasattr(given, "_table_column") or is_frame


def _column(result: Any, level: float) -> Column:
    if isinstance(result, Fit):
        return column_of(result._regression, level)
    if hasattr(result, "_table_column"):
        return result._table_column(level)  # type: ignore[no-any-return]
    if not _is_one(result):
        raise _unfit(result)
    return Column() if result is None else with_estimates(Column(), result, level)


def _unfit(given: Any) -> OptionError:
    return OptionError(
        "A table needs one fit or more, as from ols or load, or tidy frames of estimates, "
        f"not a {type(given).__name__}. Pass them in a list."
    )


def as_text(given: object) -> str:
    """Return a user's value as text, leaving `Raw` text raw."""
    return given if isinstance(given, str) else "" if given is None else str(given)


def panels_of(given: Any, level: float) -> dict[str, Panel]:
    """Return the panels by heading. Only a mapping to lists of results makes several."""
    if isinstance(given, Mapping) and not all(map(_is_one, given.values())):
        panels = {as_text(heading): _panel(each, level) for heading, each in given.items()}
    else:
        panels = {"": _panel(given, level)}
    if len(sizes := {len(panel.columns) for panel in panels.values()}) > 1:
        raise OptionError(f"The panels have from {min(sizes)} to {max(sizes)} columns. Fill each gap with None.")
    if all(column == Column() for panel in panels.values() for column in panel.columns):
        raise OptionError("A table needs one fit or more, as from ols or load. Pass them in a list.")
    return panels


def _panel(given: Any, level: float) -> Panel:
    if isinstance(given, Panel):
        return given
    panel = Panel(partial(_column, level=level))
    if isinstance(given, Mapping):
        for title, each in given.items():
            panel.add(each, as_text(title))
    elif _is_one(given) or isinstance(given, Fits):
        panel.add(given)
    elif isinstance(given, Iterable) and not isinstance(given, str):
        for each in given:
            panel.add(each)
    else:
        raise _unfit(given)
    return panel


def shared_headings(panels: Mapping[str, Panel]) -> tuple[list[str], list[str]]:
    """Return the columns' own titles and groups. Panels may not put different ones over a column."""
    found = []
    for lines in ([panel.titles for panel in panels.values()], [panel.groups for panel in panels.values()]):
        texts = [list(dict.fromkeys(filter(None, column))) for column in zip(*lines, strict=True)]
        if clash := next((each for each in texts if len(each) > 1), None):
            raise OptionError(
                f"One column is {clash[0]!r} in one panel and {clash[1]!r} in another. Give them in the same order, "
                "as lists with None for a gap, and name them with ",
                keyword("titles"),
                ".",
            )
        found.append([each[0] if each else "" for each in texts])
    return found[0], found[1]


def spanning(groups: Mapping[str, int | Sequence[int]] | Sequence[str | None], size: int) -> list[str]:
    """Return each column's group, from a heading for each, or from headings with their counts or positions."""
    if not isinstance(groups, Mapping):
        if isinstance(groups, str) or len(groups) != size:
            raise OptionError(
                f"groups needs a heading for each of the {size} columns, or a dict: {{'OLS': 2, 'IV': 1}}."
            )
        return list(map(as_text, groups))
    placed: dict[int, str] = {}
    for heading, own in groups.items():
        start = max(placed, default=-1) + 1
        positions = range(start, start + min(own, size + 1)) if isinstance(own, int) else own
        if (
            not isinstance(positions, Sequence)
            or not positions
            or any(k not in range(size) or k in placed for k in positions)
        ):
            raise OptionError(
                f"The group {heading!r} cannot span {own!r}: there are {size} columns, and each has one group at most. "
                "Give each heading its number of columns, from the left, or their positions, from 0."
            )
        placed |= dict.fromkeys(positions, as_text(heading))
    return [placed.get(k, "") for k in range(size)]
