"""What every group of `Fit`'s methods starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from betahat.estimate.solution import Solution
from betahat.inference.sandwich.covariance import Covariance
from betahat.models.output import table
from betahat.models.regression import Regression

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False, repr=False)
class View:
    _regression: Regression

    @property
    def _solution(self) -> Solution:
        return self._regression.solution

    @property
    def _covariance(self) -> Covariance:
        return self._regression.covariance

    def _table(self, columns: Mapping[str, Any], by_row: bool = False) -> Any:
        return table(columns, self._regression.pandas, self._regression.index if by_row else None)
