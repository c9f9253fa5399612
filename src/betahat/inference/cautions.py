"""What a reader of the summary must be told about its standard errors and tests."""

import math
from collections.abc import Iterator

from betahat.estimate.solution import Solution
from betahat.inference.questions.instruments import WEAK, cragg_donald, first_stage_tests
from betahat.inference.questions.wald import all_slopes
from betahat.inference.sandwich.covariance import Covariance


def inference_notes(solution: Solution, covariance: Covariance) -> Iterator[str]:
    yield from covariance.notes
    explained = any(getattr(note, "topic", "") == "hidden_variance" for note in covariance.notes)
    if covariance.root is not None and not explained and solution.df_resid:
        overall = all_slopes(solution, covariance)
        if overall.df and overall.note:
            state = "is missing" if math.isnan(overall.p_value) else "allows for the noise in the covariance"
            yield f"The F test of all slopes {state}. {overall.note}"
    yield from _weak_instruments(solution, covariance)


def _weak_instruments(solution: Solution, covariance: Covariance) -> Iterator[str]:
    tests = first_stage_tests(solution, covariance)
    for name, test in tests.items():
        if math.isnan(test.statistic):
            yield f"The first-stage F of {name} is missing. {test.note}"
    weak = [
        f"the first-stage F of {name} is {test.statistic:.3g}" for name, test in tests.items() if test.statistic < WEAK
    ]
    if not weak and len(tests) > 1 and (least := cragg_donald(solution)) < WEAK:
        weak = [f"they hardly tell the endogenous variables apart, since the Cragg-Donald F is {least:.3g}"]
    if weak:
        yield (
            f"The instruments are weak: {', '.join(weak)}, below {WEAK:g}. The estimates lean towards those of "
            "least squares, and their intervals may be far too narrow."
        )
