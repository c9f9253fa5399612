"""Questions put to a fit's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.inference import intervals
from betahat.inference.questions import hypotheses
from betahat.inference.questions.anova import anova_columns
from betahat.inference.questions.wald import WaldTest
from betahat.models.design_matrix import design_columns
from betahat.models.display import whole
from betahat.models.methods.view import View
from betahat.models.output import table
from betahat.sources.indexes import index_of, require_same_index

Names = str | Sequence[str]


class QuestionMethods(View):
    """Tests, estimates and intervals, under the fit's covariance. What a plain fit does not need is imported late."""

    def predict_interval(self, new: Any, kind: str = "prediction", level: float = 0.95, *, weights: Any = None) -> Any:
        """Return fit, std_error, low and high for each new row: of a new observation, or with "confidence" the mean.

        Under precision weights, new observations need theirs: in the column of the fit's name, or as `weights`.
        """
        source = self._new_rows(new)
        require_same_index({"new": source.index, "weights": index_of(weights)})
        batches = intervals.intervals(self._solution, self._covariance, source, kind, level, weights)
        columns = dict(zip(intervals.COLUMNS, np.concatenate(list(batches), axis=1), strict=True))
        return table(columns, self._regression.pandas or source.is_pandas, source.index)

    def test(self, hypothesis: str | Sequence[str]) -> WaldTest:
        """Test linear restrictions, such as "a = b, c = 1", a whole term by its name, or a pattern: "lead*"."""
        return hypotheses.linear_test(self._solution, self._covariance, hypothesis)

    def estimate(self, expression: str | Sequence[str], level: float = 0.95) -> Any:
        """Return a tidy row for a function of the coefficients, such as "a / b", by the delta method."""
        return whole(self._table(hypotheses.estimate_columns(self._solution, self._covariance, expression, level)))

    def slopes(
        self,
        variables: Names | None = None,
        level: float = 0.95,
        *,
        by: Names | None = None,
        at: Mapping[str, Any] | None = None,
    ) -> Any:
        """Return each variable's average marginal effect; for a factor, each level's against the reference.

        `by` averages within groups of rows, and `at` first puts every row at each of some columns' values.
        """
        from betahat.models import grids

        return grids.slopes(self._regression, variables, by, at, level)

    def means(
        self, factor: Names, by: Names | None = None, at: Mapping[str, Any] | None = None, level: float = 0.95
    ) -> Any:
        """Return the adjusted mean at each level of a factor, or of several, within each level of `by`.

        Other factors' levels weigh equally and numeric columns are at their means, unless `at` gives values.
        """
        from betahat.models import grids

        return grids.means(self._regression, factor, by, at, level)

    def compare(
        self,
        factor: Names,
        by: Names | None = None,
        at: Mapping[str, Any] | None = None,
        against: Any = None,
        adjust: str = "tukey",
        level: float = 0.95,
    ) -> Any:
        """Return the differences of all pairs of those means, or of each from the level `against`.

        Within each level of `by`, p-values and intervals are adjusted by "tukey" (with `against`, "dunnett"), "holm",
        "bonferroni", "fdr" or "none".
        """
        from betahat.models import grids

        return grids.compare(self._regression, factor, by, at, against, adjust, level)

    def design_matrix(self) -> Any:
        """Return X as a table: a row for each used row, and a column for each coefficient. Reads the data again."""
        columns, index = design_columns(self._regression)
        return table(columns, self._regression.pandas, index)

    def standardized(self, level: float = 0.95) -> Any:
        """Return the tidy table of the slopes, in standard deviations of the response for one of their column."""
        from betahat.inference.questions.slopes import standardized_columns

        return whole(self._table(standardized_columns(self._solution, self._covariance, level)))

    def anova(self, type: int = 2) -> Any:
        """Test each term: after those before it (1), those that do not contain it (2), or all others (3)."""
        return whole(self._table(anova_columns(self._solution, self._covariance, type)))
