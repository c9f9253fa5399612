"""Questions put to a fit's coefficients."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.inference import intervals
from betahat.inference.questions import hypotheses, slopes
from betahat.inference.questions.anova import anova_columns
from betahat.inference.questions.wald import WaldTest
from betahat.models.matrices import new_rows
from betahat.models.methods.view import View
from betahat.models.output import table

if TYPE_CHECKING:
    pass


class QuestionMethods(View):
    def predict_interval(self, new: Any, kind: str = "prediction", level: float = 0.95) -> Any:
        """Return fit, std_error, low and high for each new row: of a new observation, or with "confidence" the mean."""
        source = new_rows(self._solution, new)
        values = np.concatenate(list(self._regression.intervals(source, kind, level)), axis=1)
        return table(
            dict(zip(intervals.COLUMNS, values, strict=True)), self._regression.pandas or source.is_pandas, source.index
        )

    def test(self, hypothesis: str | Sequence[str]) -> WaldTest:
        """Test linear restrictions, such as "a = b, c = 1", or a whole term or factor by its name."""
        return hypotheses.linear_test(self._solution, self._covariance, hypothesis)

    def estimate(self, expression: str | Sequence[str], level: float = 0.95) -> Any:
        """Return a tidy row for a function of the coefficients, such as "a / b", by the delta method."""
        return self._table(hypotheses.estimate_columns(self._solution, self._covariance, expression, level))

    def slopes(self, variables: str | Sequence[str] | None = None, level: float = 0.95) -> Any:
        """Return each variable's average marginal effect; for a factor, each level's against the reference."""
        columns = slopes.slope_columns(
            self._solution, self._covariance, self._regression.passes("slopes"), variables, level
        )
        return self._table(columns)

    def standardized(self, level: float = 0.95) -> Any:
        """Return the tidy table of the slopes, in standard deviations of the response for one of their column."""
        return self._table(slopes.standardized_columns(self._solution, self._covariance, level))

    def anova(self, type: int = 2) -> Any:
        """Test each term: after those before it (1), those that do not contain it (2), or all others (3)."""
        return self._table(anova_columns(self._solution, self._covariance, type))
