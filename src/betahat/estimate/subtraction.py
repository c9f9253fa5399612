"""Taking the singletons out of sums that include them, which spares summing all the other rows again."""

from functools import partial

import numpy as np

from betahat.design.rows import Design
from betahat.estimate.cells import Cells
from betahat.estimate.moments import Moments, crossings, moments_of_rows, tabulate
from betahat.linalg.arrays import Vector
from betahat.linalg.group_sums import add_rows
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.level_sums import LevelSums

# How many times as large as what is left the squares taken out may be. The rounding of the whole stays behind, and must
# not pass for variation. An absorbed level's weight has no such test to meet.
_OF_SQUARES, _OF_WEIGHT = 32, 1e4


def less_singletons(design: Design, moments: Moments, reader: Reader) -> Moments | None:
    """Return the moments of a design's rows, given those that had its singletons too.

    None means that they must be summed anew: the rows decide transforms, a factor loses a level, or too much cancels.
    """
    specification = design.specification
    if specification.transforms or len(specification.formula.effects) < 2:
        return None
    assert design.effects
    sample, cells, counts, pairs, lost = reader.reduce(partial(_of_batch, design))
    if sample.fingerprint != moments.sample.fingerprint or not sample.used:
        return None
    if any(len(now.levels) < len(before.levels) for now, before in zip(counts, moments.counts, strict=True)):
        return None
    dense, tables = moments.dense - lost.dense, list[LevelSums]()
    if not _is_left(dense.high.diagonal(), lost.dense.high.diagonal(), _OF_SQUARES):
        return None
    blocks = [table.levels for table in moments.tables[: len(specification.blocks)]]
    for (_, left, right), levels, whole, own in zip(
        crossings(specification), [*blocks, *design.effects], moments.tables, lost.tables, strict=False
    ):
        sums = whole.sums.each(np.copy) if levels is whole.levels else whole.among(levels)
        indices = levels.locate(own.levels)
        add_rows(sums, indices, -own.sums)
        for j, product in enumerate(left):
            squares, shared = j * len(right) + right.index(product), indices >= 0
            most = _OF_SQUARES if product or len(tables) < len(blocks) else _OF_WEIGHT
            if not _is_left(sums.high[indices[shared], squares], own.sums.high[shared, squares], most):
                return None
        tables.append(LevelSums(levels, sums))
    log_weights = moments.log_weights - lost.log_weights
    return Moments(specification, sample, dense, log_weights, counts, (*tables, *pairs), cells)


def _is_left(left: Vector, taken: Vector, most: float) -> bool:
    return bool(np.isfinite(left).all() and (taken <= most * left).all())


def _of_batch(design: Design, batch: Batch) -> Sums:
    """Return all that does not read the dense columns for the rows that stay, and the moments of those that go."""
    specification, rows = design.specification, design.rows(batch)
    products, pairs = design.products(rows), [each for each in crossings(specification) if len(each.groupings) > 1]
    cells, lost = Cells.of(rows, specification, products), moments_of_rows(design, design.singletons_of(rows))
    return Sums((rows.sample, cells, *tabulate(specification, rows, products, pairs), lost))
