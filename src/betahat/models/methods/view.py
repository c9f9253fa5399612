"""What every group of `Fit`'s methods starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Self

from betahat.estimate.solution import Solution
from betahat.habits import with_hints
from betahat.inference.sandwich.covariance import Covariance
from betahat.models.matrices import new_rows
from betahat.models.output import table
from betahat.models.regression import Regression
from betahat.sources.base import Source


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A regression, seen through some public methods."""

    _regression: Regression

    def __init_subclass__(cls) -> None:
        """Let every public method answer other libraries' keywords with ours."""
        for name, member in list(vars(cls).items()):
            if isinstance(member, FunctionType) and not name.startswith("_"):
                setattr(cls, name, with_hints(member))

    @property
    def _solution(self) -> Solution:
        return self._regression.solution

    @property
    def _covariance(self) -> Covariance:
        return self._regression.covariance

    def _viewing(self, regression: Regression) -> Self:
        """Return the same kind of view of a related regression."""
        return replace(self, _regression=regression)

    def _new_rows(self, new: Any) -> Source:
        """Return rows to predict, with the columns that the model reads."""
        return new_rows(self._solution, new)

    def _table(self, columns: Mapping[str, Any], by_row: bool = False) -> Any:
        return table(columns, self._regression.pandas, self._regression.index if by_row else None)
