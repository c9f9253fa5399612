"""Taking the singletons out of sums that include them, which spares summing all the other rows again."""

from functools import partial

import numpy as np

from betahat.design.rows import Design
from betahat.estimate.cells import Cells, slopes_of
from betahat.estimate.moments import Moments, crossings, moments_of_rows
from betahat.linalg.arrays import Vector
from betahat.linalg.group_sums import add_rows
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.level_sums import LevelSums

# How many times as large as what is left the squares taken out may be. The rounding of the whole stays behind, and must
# not pass for variation. A level's weight has no such test to meet.
_OF_SQUARES, _OF_WEIGHT = 32, 1e4


def less_singletons(design: Design, moments: Moments, reader: Reader) -> Moments | None:
    """Return the moments of a design's rows, given those that had its singletons too.

    None means that they must be summed anew: the rows decide transforms and factors' levels, or too much would cancel.
    """
    specification = design.specification
    if specification.transforms or specification.categorical or len(specification.formula.effects) < 2:
        return None
    assert design.effects
    sample, cells, lost = reader.reduce(partial(_of_batch, design))
    if sample.fingerprint != moments.sample.fingerprint or not sample.used:
        return None
    dense, tables = moments.dense - lost.dense, []
    if not _is_left(dense.high.diagonal(), lost.dense.high.diagonal(), _OF_SQUARES):
        return None
    for (_, left, right), levels, whole, own in zip(
        crossings(specification), design.effects, moments.tables, lost.tables, strict=True
    ):
        sums = whole.sums.each(np.copy) if levels is whole.levels else whole.among(levels)
        indices = levels.locate(own.levels)
        add_rows(sums, indices, -own.sums)
        for j, product in enumerate(left):
            squares, shared = j * len(right) + right.index(product), indices >= 0
            most = _OF_SQUARES if product else _OF_WEIGHT
            if not _is_left(sums.high[indices[shared], squares], own.sums.high[shared, squares], most):
                return None
        tables.append(LevelSums(levels, sums))
    return Moments(specification, sample, dense, moments.log_weights - lost.log_weights, (), tuple(tables), cells)


def _is_left(left: Vector, taken: Vector, most: float) -> bool:
    return bool(np.isfinite(left).all() and (taken <= most * left).all())


def _of_batch(design: Design, batch: Batch) -> Sums:
    """Return the sample and the cells of the rows that stay, and the moments of those that go."""
    specification, rows = design.specification, design.rows(batch)
    products = list(specification.products)
    sloped = {name for k in slopes_of(specification) for name, _ in products[k]}
    slopes = design.products(rows.only(sloped))
    return Sums(
        (rows.sample, Cells.of(rows, specification, slopes), moments_of_rows(design, design.singletons_of(rows)))
    )
