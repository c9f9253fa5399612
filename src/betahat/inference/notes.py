"""What a reader of the summary must be told about its standard errors and tests."""

import math
from collections.abc import Iterator

from betahat.estimate.solution import Solution
from betahat.inference.covariance import Covariance
from betahat.inference.wald import all_slopes


def inference_notes(solution: Solution, covariance: Covariance) -> Iterator[str]:
    yield from covariance.notes
    if covariance.root is not None and covariance.blind is None and solution.df_resid:
        overall = all_slopes(solution, covariance)
        if overall.df and overall.note and math.isnan(overall.p_value):
            yield f"The F test of all slopes is missing. {overall.note}"
