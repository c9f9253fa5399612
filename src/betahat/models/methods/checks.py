"""Checks on a fit: influence, collinearity and its assumptions."""

from typing import Any

from betahat.caching import cached_property
from betahat.inference.diagnostics import inflation, influence
from betahat.models.display import whole
from betahat.models.methods.view import View


class CheckMethods(View):
    """Influence, collinearity and the tests of the assumptions."""

    def augment(self) -> Any:
        """Return each input row's fitted, residual, leverage, rstandard, rstudent, cooks_d and dffits."""
        return self._table(influence.measures(self._solution, self._regression.passes("augment")), by_row=True)

    def dfbetas(self) -> Any:
        """Return how far each input row moves each coefficient, in standard errors: a column for each term."""
        return self._table(influence.dfbetas(self._solution, self._regression.passes("dfbetas")), by_row=True)

    @cached_property
    def press(self) -> float:
        """The sum of the squared errors of predicting each row from the others. Reads the data again."""
        return influence.press(self._solution, self._regression.passes("press"))

    def vif(self) -> Any:
        """Return each term's variance inflation factor, generalised for a term of several columns."""
        return self._table(inflation.variance_inflation(self._solution))

    @cached_property
    def condition_number(self) -> float:
        """The condition number of the regressors, each scaled to length 1 so that units do not matter."""
        return inflation.condition_number(self._solution)

    def diagnose(self, explain: bool = False) -> Any:
        """Return six tests of the assumptions. `explain` adds a plain reading of each, or why it is missing."""
        from betahat.models.diagnostics import test_columns  # a plain fit need not pay for its imports

        return whole(self._table(test_columns(self._regression, explain)))
