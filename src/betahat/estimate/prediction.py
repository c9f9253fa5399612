"""Applying a solution to new rows, which keep their places."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from betahat.design.lags import for_new_rows
from betahat.design.layout import Layout
from betahat.design.rows import Design, Rows
from betahat.design.specification import Specification
from betahat.errors import DataError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.combination import Points
from betahat.estimate.estimability import EstimableRows
from betahat.estimate.passes import by_row
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Matrix
from betahat.sources.base import Batch, Source, retrying


@frozen
class _Predictor:
    design: Design
    layout: Layout
    function: Callable[[Chunk], Matrix]
    estimable: EstimableRows
    absorbed: Absorbed
    is_part: bool

    def __call__(self, batch: Batch) -> Matrix:
        rows = self.design.rows(batch)
        if self.is_part and not (known := self.layout.has_levels_of(rows)).all():
            rows = _only(rows, np.flatnonzero(known))
        chunk = Chunk(rows, Points.of(self.design, self.layout, rows), slice(0, rows.size))
        return by_row(self._identified, len(self.layout.names), False, chunk)

    def _identified(self, chunk: Chunk) -> Matrix:
        known = self.estimable(chunk.points) & self.absorbed.identified(chunk.points.dummies)
        return np.where(known, self.function(chunk), np.nan)


def _only(rows: Rows, kept: Indices) -> Rows:
    return replace(
        rows,
        index=kept if rows.index is None else rows.index[kept],
        size=len(kept),
        effects=[labels[kept] for labels in rows.effects],
        weights=None if rows.weights is None else rows.weights[kept],
    )


def for_prediction(solution: Solution) -> Specification:
    """Return the specification of the new rows that a regression, or a first stage, can predict."""
    layout = solution.system.layout
    return layout.specification.for_prediction(solution.roles.response not in layout.roles["responses"])


def on_new_rows(
    solution: Solution,
    source: Source,
    function: Callable[[Chunk], Matrix],
    weighted: bool = False,
    is_part: bool = False,
) -> Iterator[Matrix]:
    """Yield, batch by batch, a function's values with a column for each row.

    They are NaN for a row with a missing value or an unseen fixed effect, or one that the fit cannot identify.
    Only the regressors and offsets are read, and if `weighted` the weights. An unseen level of a factor is refused,
    unless the fit `is_part` of many, whose groups or windows may well lack some.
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
            _Predictor(design, layout, function, EstimableRows.of(solution), system.absorbed, is_part)
        )

    return retrying(predicted)
