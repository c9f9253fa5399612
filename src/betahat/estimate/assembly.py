"""Placing the moments' tables in the matrices of the normal equations."""

from collections.abc import Sequence

import numpy as np

from betahat.design.layout import Layout
from betahat.estimate.moments import Moments, check_level_sums, crossings
from betahat.linalg.arrays import Indices
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.labels import Combinations, Labels, Levels


def assemble(layout: Layout, moments: Moments) -> DoubleDouble:
    """Return Z'WZ for the layout's columns."""
    specification, size = layout.specification, len(layout.names)
    if not specification.blocks:
        return moments.dense
    # Column -1 takes what belongs to no column, such as a reference level.
    products = DoubleDouble.zeros((size + 1, size + 1))
    products[np.ix_(layout.dense, layout.dense)] = moments.dense

    def place(left: Indices, right: Indices, sums: DoubleDouble) -> None:
        products[left[:, :, None], right[:, None, :]] = products[right[:, None, :], left[:, :, None]] = sums

    for (groupings, left, right), table in zip(crossings(specification), moments.tables, strict=True):
        if groupings[-1] >= len(specification.blocks):
            continue
        sums = table.sums.reshape(-1, len(left), len(right))
        if len(groupings) == 1:
            own = _columns(layout, groupings[0], table.levels)
            place(own, layout.dense[None], sums[:, :, : len(layout.dense)])
            place(own, own, sums[:, :, [right.index(product) for product in left]])
        else:
            first, second = (
                _columns(layout, k, part.levels)[part.codes]
                for k, part in zip(groupings, _parts(table.levels), strict=True)
            )
            place(first, second, sums)
    return products[:size, :size]


def effect_sums(layout: Layout, moments: Moments, effects: Sequence[Levels]) -> list[DoubleDouble]:
    """Return D'WZ for each fixed effect: a row for each of its levels and a column for each of the layout's."""
    blocks, size = len(layout.specification.blocks), len(layout.names)
    check_level_sums(effects, size)
    dense = [moments.tables[blocks + k].among(known) for k, known in enumerate(effects)]
    if not blocks:
        return [each.each(np.ascontiguousarray) for each in dense]
    sums = [DoubleDouble.zeros((len(known), size + 1)) for known in effects]
    for target, source in zip(sums, dense, strict=True):
        target[:, layout.dense] = source
    for (groupings, _, _), table in zip(crossings(layout.specification), moments.tables, strict=True):
        if len(groupings) == 2 and (k := groupings[1] - blocks) >= 0:
            block, effect = _parts(table.levels)
            columns = _columns(layout, groupings[0], block.levels)[block.codes]
            sums[k][effect.among(effects[k])[:, None], columns] = table.sums
    return [each[:, :size].each(np.ascontiguousarray) for each in sums]


def _parts(levels: Levels) -> Sequence[Labels]:
    if isinstance(levels, Combinations):
        return levels.parts
    return [Labels(np.arange(len(levels), dtype=np.int32), levels)]


def _columns(layout: Layout, block: int, levels: Levels) -> Indices:
    """Return the column of each of a block's products, in each of these cells."""
    return layout.grids[block][layout.cells(layout.specification.blocks[block].factors, _parts(levels))]
