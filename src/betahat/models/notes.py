"""What a reader of the summary must be told: every row and column that was dropped, and why."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat.design.layout import Layout
from betahat.design.sample import SampleCounts
from betahat.design.text import lookalikes
from betahat.estimate.many.common_sample import COMMON
from betahat.estimate.solution import Solution
from betahat.estimate.statistics import Measures
from betahat.messages import Note, counted, keyword
from betahat.models.collinearity import collinearity, near_identities

_EXACT = Note("There are as many parameters as rows, so the fit is exact and has no standard errors.", topic="exact")
_PERFECT = Note(
    "The fit is perfect to within rounding, so its standard errors and tests mean nothing.", topic="perfect"
)
_NO_CONSTANT = Note(
    "The model has no constant, so R-squared is measured about zero, not about the mean.", topic="no_constant"
)


def notes_on(solution: Solution) -> Iterator[str]:
    """Yield every note that does not depend on the covariance."""
    system, absorbed = solution.system, solution.system.absorbed
    effects = system.layout.specification.formula.effects
    common = system.layout.specification.where == COMMON
    yield from dropped_rows(system.moments.sample, any(effect.slopes for effect in effects), common)
    yield from (Note(text, topic="collinear") for text in collinearity(solution))
    yield from (Note(text, topic="nearly_collinear") for text in near_identities(solution))
    yield from level_notes(system.layout)
    for effect, levels in zip(effects, absorbed.levels, strict=True):
        yield from lookalikes(effect.grouping, levels)
    yield from (note for note, applies in notes_on_measures(solution, solution.is_perfect).values() if applies)


def notes_on_measures(fit: Solution | Measures, is_perfect: Any) -> dict[str, tuple[Note, Any]]:
    """Return by topic the notes on the goodness of fit, each with whether it applies to one regression or many."""
    found = (
        (_EXACT, np.equal(fit.df_resid, 0)),
        (_PERFECT, np.logical_and(fit.df_resid, is_perfect)),
        (_NO_CONSTANT, np.logical_not(fit.spans_constant)),
    )
    return {note.topic: (note, applies) for note, applies in found}


def dropped_rows(sample: SampleCounts, slopes: bool = False, common: bool = False) -> Iterator[Note]:
    """Yield a note for each reason why rows were not used, given whether there are slopes or a common sample."""
    if sample.excluded:
        count = f"Left out {sample.excluded:,} of {sample.rows:,} rows"
        unmet = ", in which the condition of ", keyword("where"), " is not true."
        yield Note(count, *([", which are outside the models' common sample."] if common else unmet), topic="excluded")
    if sample.lagged:
        yield Note(
            f"Dropped {counted(sample.lagged, 'row')} without a period that a lag or lead needs.", topic="lagged"
        )
    if sample.missing:
        count = f"Dropped {sample.missing:,} of {sample.rows:,} rows"
        yield Note(f"{count} for missing values ({sample.describe_missing()}).", topic="missing")
    if sample.zero_weight:
        yield Note(f"Dropped {counted(sample.zero_weight, 'row')} with zero weight.", topic="zero_weight")
    if sample.singletons:
        cause = "alone in a level of a fixed effect" + ", or too few for its slopes" * slopes
        yield Note(f"Dropped {counted(sample.singletons, 'singleton row')}, {cause}.", topic="singletons")


def level_notes(layout: Layout) -> Iterator[str]:
    """Yield notes on the levels of the factors."""
    for name, levels in layout.levels.items():
        if len(levels) == 1:
            yield Note(f"{name} has only one level in the rows used, so it has no contrasts.", topic="one_level")
        yield from lookalikes(name, levels)
