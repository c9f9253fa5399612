"""Comparing two fits."""

from functools import partial
from typing import Any

from betahat.errors import OptionError
from betahat.inference.questions.nested_models import Model, comparison_columns
from betahat.models.fit import Fit
from betahat.models.output import table


def anova(small: Fit, large: Fit) -> Any:
    """Test what a larger fit adds to one nested in it, under the larger fit's covariance.

    Returns one row: term, df, sum_sq, statistic (F) and p_value. Both must share their rows, response and weights.
    """
    if not isinstance(small, Fit) or not isinstance(large, Fit):
        raise OptionError("anova compares two fits, the smaller first. For the terms of one, use fit.anova().")
    models = (
        Model(fit._regression.solution, partial(fit._regression.passes, "Comparing these fits"))
        for fit in (small, large)
    )
    return table(comparison_columns(next(models), next(models), large._regression.covariance), large._regression.pandas)
