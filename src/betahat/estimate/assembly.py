"""Placing the moments' tables in the matrices of the normal equations."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import methodcaller

import numpy as np

from betahat.design.layout import Layout
from betahat.estimate.crossed import add_crossed
from betahat.estimate.moments import Crossing, Moments, check_level_sums
from betahat.linalg.arrays import Indices
from betahat.linalg.doubledouble import DoubleDouble
from betahat.sources.labels import Levels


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

    for (groupings, left, right), table in moments.crossed.items():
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
                for k, part in zip(groupings, table.levels.by_column(), strict=True)
            )
            place(first, second, sums)
    return products[:size, :size]


def effect_sums(layout: Layout, moments: Moments, effects: Sequence[Levels]) -> list[DoubleDouble]:
    """Return D'WZ for each set of dummies: a row for each of its levels and a column for each of the layout's."""
    specification, size = layout.specification, len(layout.names)
    blocks, dense = len(specification.blocks), len(layout.dense)
    check_level_sums(specification, effects, size)
    sums = [[table[:, j, :dense] for j in range(table.shape[1])] for _, table in _effect_tables(moments, effects)]
    if not blocks:
        return [each.each(np.ascontiguousarray) for own in sums for each in own]
    for own in sums:
        for j, source in enumerate(own):
            own[j] = DoubleDouble.zeros((len(source), size))
            own[j][:, layout.dense] = source
    for (groupings, _, _), table in moments.crossed.items():
        if len(groupings) == 2 and (k := groupings[1] - blocks) >= 0:
            add_crossed(table, partial(_columns, layout, groupings[0]), effects[k], sums[k])
    return [each for own in sums for each in own]


def effect_grams(moments: Moments, effects: Sequence[Levels]) -> list[DoubleDouble]:
    """Return for each effect Σ w v v' in each of its levels, where v are the variables that its dummies multiply."""
    tables = _effect_tables(moments, effects)
    return [table.each(methodcaller("take", list(map(right.index, left)), 2)) for (_, left, right), table in tables]


def _effect_tables(moments: Moments, effects: Sequence[Levels]) -> Iterator[tuple[Crossing, DoubleDouble]]:
    """Yield each effect's crossing and sums, with axes for these levels, its variables, and the products summed."""
    for (crossing, table), known in zip(moments.by_effect, effects, strict=True):
        yield crossing, table.among(known).reshape(len(known), len(crossing.left), -1)


def _columns(layout: Layout, block: int, levels: Levels) -> Indices:
    """Return the column of each of a block's products, in each of these cells."""
    return layout.grids[block][layout.cells(layout.specification.blocks[block].factors, levels.by_column())]
