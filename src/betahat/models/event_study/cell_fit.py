"""The regression under an event study, which finds the cells of new rows for itself."""

from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn

from betahat.errors import OptionError
from betahat.models.event_study.cohort_cells import CellView, EventCells
from betahat.models.fit import Fit
from betahat.models.matrices import new_rows


@dataclass(frozen=True, eq=False, repr=False)
class CellFit(Fit):
    """A fit with a coefficient for each cohort and event time. New rows need their cohort and time, and no cell."""

    _cells: EventCells

    def _with_cells(self, new: Any) -> CellView:
        return CellView(new_rows(self._solution, new), self._cells)

    def predict(self, new: Any) -> Any:
        """Return one prediction for each row of new data, NaN where its cohort and period were not fitted."""
        return super().predict(self._with_cells(new))

    @wraps(Fit.predict_interval)
    def predict_interval(self, new: Any, *arguments: Any, **options: Any) -> Any:
        return super().predict_interval(self._with_cells(new), *arguments, **options)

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
