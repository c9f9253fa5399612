"""The regression under an event study, which finds the cells of new rows for itself."""

from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn

from betahat.errors import OptionError
from betahat.models.event_study.cohort_cells import CellView, EventCells
from betahat.models.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class CellFit(Fit):
    """A fit with a coefficient for each cohort and event time. New rows need their cohort and time, and no cell."""

    _cells: EventCells

    def _new_rows(self, new: Any) -> CellView:
        return CellView(super()._new_rows(new), self._cells)

    @wraps(Fit.with_vcov)
    def with_vcov(self, *arguments: Any, **options: Any) -> "CellFit":
        return CellFit(super().with_vcov(*arguments, **options)._regression, self._cells)

    def update(self, more: Any) -> NoReturn:
        """Refuse, since the old rows' cells may not be the same among more rows."""
        raise OptionError(
            "The fit of an event study cannot be updated: new rows can change which cohorts are controls, and so the "
            "cells of the old ones. Call event_study on all the rows."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._cells, *super().__reduce__()[1])


def _unpickled(cells: EventCells, text: str) -> CellFit:
    """As for any fit, the text is read at first use."""
    fit = object.__new__(CellFit)
    vars(fit).update(_cells=cells, _pickled=text)
    return fit
