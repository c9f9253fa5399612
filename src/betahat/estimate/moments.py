"""The one reduction that a fit needs: cross-products of the columns, and their sums by level.

Factors are never expanded into dummies. A dummy's product with a column is that column's sum within
the level, and its product with another factor's dummy is a cell of their cross-tabulation.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betahat.design.layout import check_width
from betahat.design.picked import Picked
from betahat.design.rows import Design, Rows
from betahat.design.sample import SampleCounts
from betahat.design.specification import MAX_COLUMNS, Specification
from betahat.design.text import bare_text, refuse_numbers_as_text
from betahat.errors import LimitError
from betahat.estimate.cells import Cells, variables_of
from betahat.estimate.crossed import Table, UnmergedSums
from betahat.frozen import frozen
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import crossed_sums_by_each
from betahat.linalg.logarithms import sum_of_logs
from betahat.linalg.scan import Scan, Scanner
from betahat.sources.base import Batch, Sums
from betahat.sources.labels import Labels, Levels, combine
from betahat.sources.level_sums import LevelSums, StretchSums
from betahat.sources.memory import Slice

MAX_LEVEL_SUMS = 250_000_000
"""Absorbed levels times columns. Each takes about 100 bytes while the effects are solved."""


class Crossing(NamedTuple):
    """A table of Σ w a b for each a in `left` and b in `right`, by the cells of one or two groupings.

    The groupings are numbered: first the specification's blocks, then its fixed effects.
    """

    groupings: tuple[int, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]


@lru_cache(maxsize=128)
def crossings(specification: Specification) -> Sequence[Crossing]:
    """Return each grouping with the dense columns and itself, then each block with every later grouping."""
    products = [*(block.products for block in specification.blocks), *variables_of(specification)]
    dense, blocks = specification.dense.products, range(len(specification.blocks))
    return [
        *(Crossing((k,), own, tuple(dict.fromkeys(dense + own))) for k, own in enumerate(products)),
        *(Crossing((k, j), products[k], products[j]) for k in blocks for j in range(k + 1, len(products))),
    ]


@frozen
class Moments:
    """All that least squares needs from the rows seen. Those of two sets of rows add."""

    specification: Specification
    sample: SampleCounts
    dense: DoubleDouble
    log_weights: float = 0.0
    counts: tuple[LevelSums, ...] = ()
    """The rows in each level of each categorical factor."""
    tables: tuple[Table, ...] = ()
    """One for each crossing. They are found through `crossed` and `by_effect`."""
    cells: Cells | None = None

    @property
    def crossed(self) -> dict[Crossing, Table]:
        """Each crossing's table."""
        return dict(zip(crossings(self.specification), self.tables, strict=True))

    @property
    def by_effect(self) -> list[tuple[Crossing, Table]]:
        """Each fixed effect's own crossing and table."""
        blocks = len(self.specification.blocks)
        return [(each, table) for each, table in self.crossed.items() if each.groupings[0] >= blocks]

    def __add__(self, later: "Moments") -> "Moments":
        counts = Sums(self.counts) + later.counts
        _check_levels(self.specification, counts)
        effects = [table.levels for _, table in self.by_effect]
        check_level_sums(self.specification, effects, len(self.specification.dense.products))
        return Moments(
            self.specification,
            self.sample + later.sample,
            self.dense + later.dense,
            self.log_weights + later.log_weights,
            counts,
            Sums(self.tables) + later.tables,
            self.cells + later.cells if self.cells and later.cells else None,
        )


def moments_of(design: Design, batch: Batch) -> Moments:
    """Return one batch's moments."""
    specification = design.specification
    if absorbed := specification.formula.effects:
        effects = [batch.labels[each.columns[0]].levels for each in absorbed]
        check_level_sums(specification, effects, len(specification.dense.products))
    dense, seen = _sum_while_scanning(design, batch)
    summed = batch.rows - (0 if seen is None or seen.flags is None else np.count_nonzero(seen.flags))
    rows = design.rows(batch, known=seen)
    # The sample lies among the rows summed, so equal counts suffice.
    return moments_of_rows(design, rows, dense if rows.size == summed else None)


def moments_of_rows(design: Design, rows: Rows, dense: DoubleDouble | None = None) -> Moments:
    """Return the moments of some rows, whose `dense` cross-products may be known."""
    specification = design.specification
    weights, has_levels = rows.weights, specification.categorical or specification.formula.effects
    products = design.products(rows) if dense is None or has_levels else Picked(())
    if dense is None:
        dense = cross_products([products[k] for k in specification.dense.products], rows.size, weights)
    log_weights = 0.0 if weights is None or specification.frequency else sum_of_logs(weights)
    if not has_levels:
        return Moments(specification, rows.sample, dense, log_weights)
    counts, tables = tabulate(specification, rows, products, crossings(specification))
    return Moments(
        specification, rows.sample, dense, log_weights, counts, tables, Cells.of(rows, specification, products)
    )


def _sum_while_scanning(design: Design, batch: Batch) -> tuple[DoubleDouble | None, Scan | None]:
    """Sum plain columns over their complete rows, hoping that those are the sample: then memory is read only once."""
    specification = design.specification
    if not specification.reads_plainly or design.scaling or design.effects:
        return None, None
    request = specification.request
    columns = [batch.numbers[name] for name, _ in request.numbers]
    weights = columns.pop() if specification.weights else None
    if isinstance(weights, DoubleDouble):  # weights count as rounded, but are hashed in full
        return None, None
    labels = [(batch.labels[name].codes, batch.labels[name].levels.hashes) for name in request.labels]
    scanner = Scanner.blank(batch.rows, len(request.numbers), labels)
    return cross_products([None, *columns], batch.rows, weights, scanner), scanner.found()


def tabulate(
    specification: Specification, rows: Rows, products: Picked, wanted: Sequence[Crossing]
) -> tuple[Sums, Sums]:
    """Return the factors' counts, and a table for each crossing. Those of the same products are summed together."""
    factors, counts, repeats = {}, [], rows.weights if specification.frequency else None
    for name in specification.categorical:
        counts.append(counted := LevelSums.counts(rows.factors[name], repeats))
        factors[name] = Labels(rows.factors[name].among(counted.levels), counted.levels)
    _check_levels(specification, counts)
    groupings = [combine([factors[name] for name in block.factors]) for block in specification.blocks]
    groupings += rows.effects
    alike: dict[object, list[Crossing]] = {}
    for each in wanted:
        alike.setdefault((each.left, each.right) if len(each.groupings) == 1 else each, []).append(each)
    tables: dict[Crossing, Table] = {}
    for together in alike.values():
        (first, *second), *sides = together[0]
        source, chosen = (products, None) if second else (products.whole, products.chosen)
        left, right = [products[k] for k in sides[0]], [source[k] for k in sides[1]]
        if second and second[0] >= len(specification.blocks) and isinstance(rows.batch, Slice):
            cells, effect = groupings[first], groupings[second[0]]
            if 16 * len(cells.levels) * len(effect.levels) > rows.size:
                tables[together[0]] = UnmergedSums.of(cells, effect, left, right, rows.weights)
                continue
        labels = [combine([groupings[k] for k in each.groupings]) for each in together]
        stretches = [each.stretch() for each in labels]
        found = crossed_sums_by_each(
            [(codes, len(span)) for codes, span in stretches], left, right, rows.weights, chosen
        )
        for crossing, own, (_, span), sums in zip(together, labels, stretches, found, strict=True):
            flat = sums.reshape(len(sums), len(left) * len(right)).each(np.ascontiguousarray)
            is_whole = len(span) == len(own.levels)
            tables[crossing] = (
                LevelSums(own.levels, flat) if is_whole else StretchSums(own.levels, [(span.start, flat)])
            )
    return Sums(counts), Sums(tables[each] for each in wanted)


def _check_levels(specification: Specification, counts: Sequence[LevelSums]) -> None:
    """Refuse too many columns before their tables are made."""
    if counts:
        sizes = [len(each.levels) for each in counts]
        if max(sizes) > MAX_COLUMNS:
            check_text(specification, counts)
        check_width(specification, dict(zip(specification.categorical, sizes, strict=True)))


def check_level_sums(specification: Specification, effects: Sequence[Levels], columns: int) -> None:
    """Refuse sums by level that are past the limit. A slope's variable has sums of its own, and is a column in each."""
    levels = sum(len(each) * len(own) for each, own in zip(effects, variables_of(specification), strict=True))
    columns += max(map(len, specification.slopes), default=0)
    if levels * columns > MAX_LEVEL_SUMS:
        raise LimitError(
            f"{levels:,} absorbed levels and slopes times {columns:,} columns is past the limit of {MAX_LEVEL_SUMS:,}. "
            "Use fewer regressors, or absorb their factors too by moving them after the |."
        )


def check_text(specification: Specification, counts: Sequence[LevelSums]) -> None:
    """Refuse a factor that is text only by accident: most of its values are numbers."""
    named = dict(zip(specification.categorical, counts, strict=True))
    for name in bare_text(specification):
        refuse_numbers_as_text(name, named[name].levels, named[name].sums.high[:, 0])
