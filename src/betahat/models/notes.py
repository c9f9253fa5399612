"""What a reader of the summary must be told: every row and column that was dropped, and why."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from betahat.design.layout import Layout
from betahat.design.sample import SampleCounts
from betahat.design.text import lookalikes
from betahat.errors import warn
from betahat.estimate.many.common_sample import COMMON
from betahat.estimate.solution import Solution
from betahat.estimate.statistics import Measures
from betahat.estimate.system import System
from betahat.formula import Name, spell
from betahat.linalg.arrays import Indices, Vector
from betahat.messages import Note, counted, keyword, listed

_NEARLY = 1e-6  # the share of its spread at which a column is nearly explained
_MOST = 10  # columns that get a note of their own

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
    yield from (Note(text, topic="nearly_collinear") for text in _near_identities(solution))
    yield from level_notes(system.layout)
    for effect, levels in zip(effects, absorbed.levels, strict=True):
        yield from lookalikes(effect.grouping, levels)
    if not absorbed.rank_is_exact:
        result = "the degrees of freedom are conservative" if solution.df_resid else "there are no standard errors"
        yield Note(f"Some fixed effects may be redundant but are counted, so {result}.", topic="rank")
    if solution.df_resid or absorbed.rank_is_exact:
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


def collinearity(solution: Solution) -> Iterator[str]:
    """Yield for each dropped column what it depends on."""
    system = solution.system
    for column, identity in zip(solution.dropped[:_MOST], solution.identities.high, strict=False):
        name, others = system.layout.names[column], _partners(solution, column, identity, 1e-7)
        if not system.lengths[column] and not system.scaling.origin(column):
            cause = "it is zero in every row used"
        elif system.absorbed.levels:
            cause = "the fixed effects" + (f" and {_listed(solution, others)}" if len(others) else "") + " explain it"
        elif others.tolist() in ([], [0]):
            cause = "it is constant, like the intercept"
        else:
            cause = f"it is a linear combination of {_listed(solution, others)}"
        yield f"Dropped {name}: {cause}.{_centring(system, column, others)}"
    if len(rest := solution.dropped[_MOST:]):
        yield f"Dropped {counted(len(rest), 'more collinear column')}: {_listed(solution, rest)}."


@np.errstate(over="ignore")
def _centring(system: System, column: int, partners: Indices) -> str:
    """Suggest center() for a variable whose size may be all that makes a column a multiple of simpler ones."""
    columns = range(len(system.lengths))
    lengths = np.hypot(
        system.scaling.lengths(system.lengths, columns), system.scaling.origin(columns) * system.lengths[0]
    )
    cosine = system.raw.high[0, column] / system.lengths[0] / (system.lengths[column] or 1.0)
    is_flat = system.scaling.origin(column) or abs(cosine) > 0.99
    own, simplest = system.layout.variables(column), min(partners.tolist() or [0], key=lengths.__getitem__)
    if is_flat and system.layout.variables(simplest) == own:  # a power, whose curve is lost
        simplest = 0
    shared = system.layout.variables(simplest)
    if not shared < own or lengths[column] < (1e4 if is_flat else 1e8) * lengths[simplest]:
        return ""
    names = sorted(own - shared)
    return f" If {' or '.join(names)} varies only in its last digits, {centring(names)}."


def centring(names: Sequence[str]) -> str:
    return f"use {' or '.join(f'center({spell(Name(name))})' for name in names)} in its place"


def _partners(solution: Solution, column: int, identity: Vector, share: float) -> Indices:
    """Return the other columns that have a real part in a combination."""
    system = solution.system
    if system.within.high[column, column] <= system.noise[column] ** 2:
        return solution.kept[:0]
    parts = np.abs(identity) * _spreads(solution)
    real = parts > max(share * parts[column], float(np.linalg.norm(identity * system.noise)))
    if solution.has_intercept:
        # Its part is what is left when the others' offsets cancel, so it is measured against those.
        real[0] = abs(identity[0]) * system.lengths[0] > share * (np.abs(identity) @ system.lengths)
    return np.setdiff1d(np.flatnonzero(real), [column])


def _spreads(solution: Solution) -> Vector:
    """Return each column's length about its mean, or about its fixed effects."""
    products = solution.system.within
    squares = products.each(np.diagonal)
    if solution.has_intercept:
        squares = squares - products[0] * (products[0] / products[0, 0])
    return np.sqrt(np.maximum(squares.high, 0.0))


def _listed(solution: Solution, columns: Indices) -> str:
    return listed([solution.system.layout.names[column] for column in columns], _MOST)


def _near_identities(solution: Solution) -> Iterator[str]:
    if solution.instruments is not None:
        return
    inflation = solution.inverse.high.diagonal() * _spreads(solution)[solution.kept]
    for k in np.flatnonzero(inflation > 1 / _NEARLY)[:3]:
        column = solution.kept[k]
        others = _partners(solution, column, solution.basis.high[k], 1e-4)
        yield (
            f"{solution.names[k]} is nearly a linear combination of {_listed(solution, others)}: they leave "
            f"{1 / inflation[k]:.0e} of its spread, and their separate coefficients rest on that remainder."
        )


def level_notes(layout: Layout) -> Iterator[str]:
    """Yield notes on the levels of the factors."""
    for name, levels in layout.levels.items():
        if len(levels) == 1:
            yield Note(f"{name} has only one level in the rows used, so it has no contrasts.", topic="one_level")
        yield from lookalikes(name, levels)


def warn_of_dropped(solution: Solution) -> None:
    if len(solution.identities):
        warn(" ".join(collinearity(solution)))
