"""What a reader of the summary must be told about its standard errors and tests."""

import math
from collections.abc import Iterator

from betahat.estimate.solution import Solution
from betahat.inference.questions.instrument_tests import WEAK, first_stage_tests, strengths
from betahat.inference.questions.wald import all_slopes
from betahat.inference.sandwich.covariance import Covariance
from betahat.messages import Message, Note, topic_of

_ANDERSON_RUBIN = Message("fit.anderson_rubin()", shell="--anderson-rubin")


def inference_notes(solution: Solution, covariance: Covariance) -> Iterator[str]:
    """Yield the notes on the covariance, the test of all slopes and any instruments."""
    yield from covariance.notes
    explained = any(topic_of(note) == "hidden_variance" for note in covariance.notes)
    if covariance.root is not None and not explained and solution.df_resid:
        overall = all_slopes(solution, covariance)
        if overall.df and overall.note:
            state = "is missing" if math.isnan(overall.p_value) else "allows for the noise in the covariance"
            yield Note(f"The F test of all slopes {state}. ", overall.note, topic="overall_test")
    if covariance.stages:
        yield from _weak_instruments(solution, covariance)


def _weak_instruments(solution: Solution, covariance: Covariance) -> Iterator[Note]:
    tests = first_stage_tests(solution, covariance)
    for name, test in tests.items():
        if math.isnan(test.statistic):
            yield Note(f"The first-stage F of {name} is missing. ", test.note, topic="first_stage", names=[name])
    if weak := {name: value for name, value in strengths(solution, covariance).items() if value < WEAK}:
        worst = min(weak, key=weak.__getitem__)
        yield Note(
            f"The instruments are weak: the {worst} is {weak[worst]:.3g}, below {WEAK:g}. The estimates lean towards "
            "those of least squares, and their intervals may be far too narrow.",
            *(() if len(tests) > 1 else (" ", _ANDERSON_RUBIN, " gives a set that holds however weak they are.")),
            topic="weak_instruments",
            names=list(tests),
        )
