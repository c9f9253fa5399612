"""Applying a solution to new rows, which keep their places."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.lags import for_new_rows
from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.design.specification import Specification
from betahat.errors import DataError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.estimability import EstimableRows
from betahat.estimate.passes import by_row
from betahat.estimate.scoring import Chunk, Fitted
from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Matrix
from betahat.sources.base import Batch, Source, retrying


@dataclass(frozen=True, eq=False)
class _Predictor:
    design: Design
    layout: Layout
    function: Callable[[Chunk], Matrix]
    estimable: EstimableRows
    absorbed: Absorbed

    def __call__(self, batch: Batch) -> Matrix:
        return by_row(self._identified, len(self.layout.names), False, Chunk.of(self.design, self.layout, batch))

    def _identified(self, chunk: Chunk) -> Matrix:
        known = self.estimable(chunk.points) & self.absorbed.identified(chunk.points.dummies)
        return np.where(known, self.function(chunk), np.nan)


def for_prediction(solution: Solution) -> Specification:
    """Return the specification that reads only the regressors, offsets and fixed effects."""
    layout = solution.system.layout
    formula, is_stage = layout.specification.formula, solution.roles.response not in layout.roles["responses"]
    # Not only the terms that have columns: a factor fitted at one level has none, yet cannot predict at another.
    terms = formula.terms + (formula.instruments if is_stage else formula.endogenous)
    needed = [factor.name for term in terms for factor in term.factors]
    return layout.specification.restricted([*needed, *Fitted.offsets_of(solution)])


def on_new_rows(
    solution: Solution, source: Source, function: Callable[[Chunk], Matrix], weighted: bool = False
) -> Iterator[Matrix]:
    """Yield, batch by batch, a function's values with a column for each row.

    They are NaN for a row with a missing value or an unseen fixed effect, or one that the fit cannot identify.
    Only the regressors and offsets are read, and if `weighted` the weights.
    """
    system, layout = solution.system, solution.system.layout
    if layout.specification.means_unknown:
        raise DataError("A prediction needs the intercept, which covariances alone do not give. Pass means= as well.")
    specification = replace(for_prediction(solution), weights=layout.specification.weights if weighted else None)

    def predicted() -> Iterator[Matrix]:
        rows, read = for_new_rows(source, specification)
        rows.kinds(read.request.names)
        design = replace(system.design, specification=read)
        return rows.open(read.request).map(
            _Predictor(design, layout, function, EstimableRows.of(solution), system.absorbed)
        )

    return retrying(predicted)
