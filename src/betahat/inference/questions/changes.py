"""How the design's row changes with a variable, summed over rows, and by cell so that factors are never expanded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from betahat.design.layout import Layout, references
from betahat.design.rows import Design, Rows
from betahat.design.specification import Block, Product
from betahat.design.transforms import suffixes
from betahat.errors import DataError
from betahat.estimate.scoring import Chunk
from betahat.formula import Factor
from betahat.inference.questions.derivatives import Derivative, Slope, plus, product_rule
from betahat.inference.questions.reference_grid import check_entries
from betahat.inference.questions.variables import Setting, batch_of
from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.sources.base import Batch, Sums
from betahat.sources.labels import Labels, Values, combine
from betahat.sources.level_sums import Census, LevelSums

_ONE = DoubleDouble.of(1.0)


@dataclass(frozen=True, slots=True)
class Variable:
    """A numeric column; or else a `factor` that is changed as a whole: a categorical one, or a step like I(x > 0)."""

    name: str
    factor: Factor | None = None


@dataclass(frozen=True, eq=False)
class ChangesByGroup:
    """From a chunk, each group's weight and then its `sums` with the rows put at each combination of the settings."""

    design: Design
    layout: Layout
    sums: Callable[[Chunk, Labels], DoubleDouble]
    width: int
    groups: Sequence[str]
    settings: Mapping[str, Setting]
    codes: Codes

    def __call__(self, chunk: Chunk) -> Sums:
        parts = [chunk.labels(name) for name in self.groups] or [_one_group(chunk)]
        present = np.flatnonzero(np.all([each.codes >= 0 for each in parts], axis=0))
        labels = combine([each[present] for each in parts]).used()
        self._check(len(labels.levels))
        request = self.design.specification.request
        numbers = {name: chunk.rows.column(name) for name, _ in request.numbers}
        used = Batch(chunk.size, numbers, {name: chunk.labels(name) for name in request.labels})
        used, weights = used[present], None if chunk.weights is None else chunk.weights[present]
        totals = group_sums(labels.codes, len(labels.levels), [None], weights)
        found = DoubleDouble.concatenate([totals, *(self._at(used, labels, each) for each in self.codes.T)], axis=1)
        return Sums((Census(labels.levels, self._check), LevelSums(labels.levels, found)))

    def _check(self, groups: int) -> None:
        check_entries(groups * self.codes.shape[1], self.width)

    def _at(self, own: Batch, groups: Labels, codes: Codes) -> DoubleDouble:
        given = batch_of(self.settings, [np.full(own.rows, each) for each in codes], own.rows)
        batch = Batch(own.rows, own.numbers | given.numbers, own.labels | given.labels)
        if (chunk := Chunk.of(self.design, self.layout, batch)).size < own.rows:
            raise DataError(f"The model is not defined at these values of {', '.join(self.settings)}. Give others.")
        return self.sums(chunk, groups).reshape(len(groups.levels), self.width)


def _one_group(chunk: Chunk) -> Labels:
    return Labels(np.zeros(chunk.size, dtype=np.int32), Values(pl.Series([0])))


def change_sums(
    design: Design,
    layout: Layout,
    factors: Sequence[Factor],
    offsets: Sequence[Factor],
    variables: Sequence[Variable],
    chunk: Chunk,
    groups: Labels | None = None,
) -> DoubleDouble:
    """Return for each group of rows and each variable the weighted sums of the changes in the design's row."""
    groups = groups or _one_group(chunk)
    evaluator = design.specification.evaluator(chunk.rows.batch, design.states)
    found = [DoubleDouble.zeros((len(groups.levels), 0, len(layout.names) + 2))]
    with np.errstate(all="ignore"):
        for variable in variables:
            if variable.factor is None:
                derivative = Derivative(evaluator, {variable.name: _ONE})
                moving = (
                    each
                    for each in [*factors, *offsets]
                    if variable.name in each.columns and each.name not in layout.levels
                )
                rates = {each.name: derivative.columns(each.expression) for each in moving}
                found.append(_rate_sums(layout, chunk, groups, rates, offsets))
            elif variable.name in layout.levels:
                found.append(_contrast_sums(layout, chunk, groups, variable.factor))
            else:
                count = len(suffixes(variable.factor.expression))
                steps = ({variable.name: [_ONE if j == k else None for j in range(count)]} for k in range(count))
                found += [_rate_sums(layout, chunk, groups, each, ()) for each in steps]
    return DoubleDouble.concatenate(found, axis=1)


def _blocks(layout: Layout, chunk: Chunk) -> Iterator[tuple[Block, Any, Codes]]:
    """Yield each block with its grid of columns, and each row's cell in it."""
    cells = np.zeros(chunk.size, dtype=np.int32), *chunk.points.cells
    return ((*block, own) for block, own in zip(layout.blocks(), cells, strict=True) if own is not None)


def _rate_sums(
    layout: Layout, chunk: Chunk, groups: Labels, rates: dict[str, list[Slope]], offsets: Sequence[Factor]
) -> DoubleDouble:
    rows, products = chunk.rows, list(layout.specification.products)
    total = DoubleDouble.zeros((len(groups.levels), len(layout.names) + 2))
    for block, grid, cells in _blocks(layout, chunk):
        for slot, product in enumerate(block.products):
            if (rate := _product_rate(rows, products[product], rates)) is not None:
                total[:, grid[:, slot]] = _cell_sums(groups, cells, len(grid), rate, rows)
    shifts = (_product_rate(rows, ((each.name, 0),), rates) for each in offsets)
    if (shift := reduce(plus, shifts, None)) is not None:
        total[:, -2:-1] = _cell_sums(groups, np.zeros(rows.size, dtype=np.int32), 1, shift, rows)
    return total[:, None]


def _is_evaluated(rows: Rows, product: Product) -> bool:
    """Rows that were put at other values have only what a prediction needs, and so no instruments."""
    return all(name in rows.numbers for name, _ in product)


def _product_rate(rows: Rows, product: Product, rates: dict[str, list[Slope]]) -> Slope:
    """Apply the product rule, on the used rows."""
    if not _is_evaluated(rows, product):
        return None

    def used(rate: Slope) -> Slope:
        return rate if rate is None or rows.index is None or rate.shape != (rows.batch.rows,) else rate[rows.index]

    own = [used(rates[name][k]) if name in rates else None for name, k in product]
    return product_rule([rows.numbers[name][k] for name, k in product], own)


def _cell_sums(groups: Labels, cells: Codes, count: int, values: Column | None, rows: Rows) -> DoubleDouble:
    """Return a row for each group, and a column for each of `count` cells."""
    if values is not None and values.shape != (rows.size,):  # a constant
        return _cell_sums(groups, cells, count, None, rows) * values
    size = len(groups.levels)
    return group_sums(groups.codes * count + cells, size * count, [values], rows.weights).reshape(size, count)


def _contrast_sums(layout: Layout, chunk: Chunk, groups: Labels, factor: Factor) -> DoubleDouble:
    """Return the sums of the design's row with every row put in a level, less those in the reference level."""
    rows, products, count = chunk.rows, list(layout.specification.products), len(layout.levels[factor.name])
    total = DoubleDouble.zeros((len(groups.levels), count, len(layout.names) + 2))
    for block, grid, cells in _blocks(layout, chunk):
        if factor.name not in block.factors:
            continue
        shape, axis = [len(layout.levels[name]) for name in block.factors], block.factors.index(factor.name)
        stride = int(np.prod(shape[axis + 1 :]))
        others = (cells // (stride * count) * stride + cells % stride).astype(np.int32)
        for slot, product in enumerate(block.products):
            if not _is_evaluated(rows, products[product]):
                continue
            columns = [DoubleDouble.of(rows.numbers[name][k]) for name, k in products[product]]
            values = reduce(DoubleDouble.__mul__, columns) if columns else None
            by_level = np.moveaxis(grid[:, slot].reshape(shape), axis, 0).reshape(count, -1)
            sums = _cell_sums(groups, others, len(grid) // count, values, rows)
            total[:, np.arange(count)[:, None], by_level] = sums[:, None]
    levels, first = contrasted(layout, factor)
    return total[:, levels] - total[:, [first]]


def contrasted(layout: Layout, factor: Factor) -> tuple[Indices, int]:
    """Return a factor's levels that are not references, and the first that is."""
    left_out = references(factor, layout.levels[factor.name])
    return np.delete(np.arange(len(layout.levels[factor.name])), left_out), left_out[0]
