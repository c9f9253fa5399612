"""The normal equations of a smaller model on the same sample, cut from a wider one's sums without reading a row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from betahat.design.specification import Specification
from betahat.estimate.cells import Cells, slopes_of
from betahat.estimate.crossed import Table
from betahat.estimate.gathering import layout_of
from betahat.estimate.moments import Moments, crossings
from betahat.estimate.system import System
from betahat.sources.labels import Combinations
from betahat.sources.level_sums import LevelSums


def narrowed(system: System, narrow: Specification) -> System:
    """Return the system of a model that has some of the terms and responses, and all the absorbed effects.

    Its terms must have the columns that they had. Later passes take the same rows, and know them for the same, only
    if its `wider` formula is the system's, or the caller gives it `SampleCounts` of its own.
    """
    wide, moments = system.design.specification, system.moments
    products = [wide.products[product] for product in narrow.products]
    dense = _positions(products, narrow.dense.products, wide.dense.products)
    cells = moments.cells
    if cells is not None and len(wide.formula.effects) > 1:  # those of one effect hold no slopes
        order = _positions(products, slopes_of(narrow), slopes_of(wide))
        runs = tuple(run._replace(slopes=tuple(run.slopes[k] for k in order)) for run in cells.runs)
        cells = Cells(runs, cells.coding)
    tables = tuple(_tables(moments, narrow, products))
    counts = tuple(moments.counts[wide.categorical.index(name)] for name in narrow.categorical)
    moments = Moments(
        narrow, moments.sample, moments.dense[np.ix_(dense, dense)], moments.log_weights, counts, tables, cells
    )
    states = {call: system.design.states[call] for call in narrow.transforms}
    scaling = system.design.scaling.take(np.array(products))
    design = replace(system.design, specification=narrow, states=states, scaling=scaling)
    layout = layout_of(moments)
    columns = np.array([0, *(system.layout.names.index(name, 1) for name in layout.names[1:])])
    raw, within = (each[np.ix_(columns, columns)] for each in (system.raw, system.within))
    return System(design, layout, moments, raw, within, system.absorbed.of_columns(columns))


def _positions(products: Sequence[int], wanted: Sequence[int], among: Sequence[int]) -> list[int]:
    """Find some of the narrow products among wide ones. `products` has the wide number of each narrow one."""
    return [among.index(products[k]) for k in wanted]


def _tables(moments: Moments, narrow: Specification, products: Sequence[int]) -> Iterator[Table]:
    wide = moments.specification
    blocks = [block.factors for block in wide.blocks]
    groupings = [blocks.index(block.factors) for block in narrow.blocks]
    groupings += range(len(blocks), len(blocks) + len(wide.formula.effects))
    known = {each.groupings: (each, table) for each, table in moments.crossed.items()}
    for crossing in crossings(narrow):
        key = tuple(groupings[k] for k in crossing.groupings)
        (_, left, right), table = known[tuple(sorted(key))]
        levels, sums = table.levels, table.sums.reshape(-1, len(left), len(right))
        if key not in known:  # the two blocks have changed places
            assert isinstance(levels, Combinations)
            levels, left, right = Combinations(levels.parts[::-1]), right, left
            sums = sums.each(lambda part: part.swapaxes(1, 2))
        sums = sums[:, _positions(products, crossing.left, left)][:, :, _positions(products, crossing.right, right)]
        width = len(crossing.left) * len(crossing.right)
        yield LevelSums(levels, sums.reshape(len(levels), width).each(np.ascontiguousarray))
