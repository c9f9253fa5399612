"""Comparing nested fits."""

from functools import partial
from typing import Any

from betahat.errors import OptionError
from betahat.habits import with_hints
from betahat.inference.questions.anova import as_columns
from betahat.inference.questions.nested_models import Model, comparison_rows
from betahat.models.display import whole
from betahat.models.fit import Fit
from betahat.models.output import table


@with_hints
def anova(*fits: Fit) -> Any:
    """Test what each fit adds to the one before it, under the covariance of the last and largest.

    Returns a row for each step: term, df, sum_sq, statistic (F) and p_value. The fits must share their rows, response
    and weights. One fit alone gives its terms in sequence, as in R.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise OptionError("anova compares fits, from the smallest to the largest: anova(first, second, third).")
    if len(fits) == 1:
        return fits[0].anova(type=1)
    models = [Model(fit._solution, partial(fit._regression.passes, "Comparing these fits")) for fit in fits]
    return whole(table(as_columns(comparison_rows(models, fits[-1]._covariance)), fits[-1]._regression.pandas))
