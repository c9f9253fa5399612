"""Building the reduced system: cells are put in the order of their groups, and equal groups are merged.

Groups that have the same cells, as the units of a balanced panel do, share a *pattern*. They add the same to the
reduced matrix, so one stands for all, with its weights multiplied by their number. Patterns are told apart by a sum
of 64-bit hashes of their cells, which needs no sorting; among a million, two agree by chance once in 30 million fits.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from betahat.absorb.basis import LevelBasis
from betahat.absorb.dummies import CellBatch
from betahat.absorb.modular import residues
from betahat.absorb.reduced_system import LEVELS_A_THREAD, UNEVEN, ReducedSystem, Slopes
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Hashes, Indices, Matrix
from betahat.linalg.columns import BLOCK, address, addresses
from betahat.linalg.compensated import add
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.group_sums import add_rows
from betahat.linalg.jit import kernel
from betahat.linalg.numbering import counted, examples, number
from betahat.linalg.threads import spans, together
from betahat.linalg.vectors import pointer_to

_WORTH_MERGING = 0.7  # the share of the groups that may be left
_CACHED = 1 << 16  # cells
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@frozen
class Patterns:
    """Which group of the reduced system stands for each level of the largest effect."""

    codes: Codes
    repeats: Indices | None
    """How many levels each stands for, or None if none were merged."""

    def average(self, means: DoubleDouble) -> DoubleDouble:
        """Return for each pattern the average of its levels' rows."""
        if self.repeats is None:
            return means
        shape, step = (len(self.repeats), means.shape[1]), max(LEVELS_A_THREAD // 2, 8 * len(self.repeats))

        def total(start: int) -> DoubleDouble:
            found = DoubleDouble.zeros(shape)
            add_rows(found, self.codes[start : start + step], means[start : start + step])
            return found

        totals = together(total, range(0, len(self.codes), step))
        return sum(totals[1:], totals[0]) / self.repeats[:, None].astype(np.float64)

    def add_to_levels(self, tables: Sequence[DoubleDouble], targets: Sequence[DoubleDouble]) -> None:
        """Add each pattern's row of some tables to its levels' rows of others."""

        def add_to(levels: slice) -> None:
            for table, target in zip(tables, targets, strict=True):
                _add_by_code(self.codes[levels], table.high, table.low, target.high[levels], target.low[levels])

        together(add_to, spans(len(self.codes), LEVELS_A_THREAD))


@kernel(writes="high low")
def _add_by_code(codes: Codes, rows: Matrix, rows_low: Matrix, high: Matrix, low: Matrix) -> None:
    for i in range(len(codes)):
        code = np.uint32(codes[i])
        for j in range(high.shape[1]):
            high[i, j], low[i, j] = add(high[i, j], low[i, j], rows[code, j], rows_low[code, j])


def reduced_system(
    batches: Sequence[CellBatch], bases: Sequence[LevelBasis], effects: Sequence[int]
) -> tuple[ReducedSystem, Patterns]:
    """Eliminate the first of these effects from the others."""
    largest, *others = effects
    size, spread = bases[largest].size, _spread(batches)
    if len(batches) * size > sum(each.size for each in batches):
        batches = [CellBatch.concatenate(batches)]
    sets = [(f, j) for f in others for j in range(bases[f].variables.width)]
    columns = [_Columns.of(each, effects, [f for f, _ in sets]) for each in batches]
    surveys = np.zeros((len(batches), size, 2), dtype=np.uint64)
    together(lambda k: columns[k].survey(surveys[k]), range(len(columns)))
    patterns, chosen = _patterns(reduce(np.add, surveys[:, :, 0].view(np.int64)))

    starts, free = np.zeros(len(chosen) + 1, dtype=np.int64), np.full((len(batches), size), -1)
    _allot(surveys, chosen, starts, free)
    offsets = np.cumsum([0, *(bases[f].size for f, _ in sets)])
    present = np.any([each.numbers for each in columns], axis=0)
    levels, rows = np.empty((len(sets), starts[-1]), dtype=np.int32), np.cumsum(present).reshape(-1, 2) - 1
    numbers, rows = np.empty((int(present.sum()), starts[-1])), np.where(present, rows, -1)
    together(lambda k: columns[k].place(free[k], offsets, levels, rows, numbers), range(len(columns)))
    if spread > UNEVEN:
        _heaviest_first(starts, levels, numbers)

    weights = numbers[: int(present[0].sum())]
    inverses = bases[largest].inverses
    if patterns.repeats is not None:
        repeats = np.repeat(patterns.repeats.astype(np.float64), np.diff(starts))
        if len(weights):
            merged = _column(numbers, rows[0]) * repeats
            weights = np.array([merged.high, merged.low])
        else:
            weights = repeats[None]
        inverses, spread = (
            inverses[:, chosen] / patterns.repeats.astype(np.float64),
            weights[0].max() / weights[0].min(),
        )
    slopes = None
    if len(rows) > 1:
        codes = [np.repeat(chosen.astype(np.int32), np.diff(starts))]
        codes += [levels[k] - np.int32(offsets[k]) for k, (_, j) in enumerate(sets) if not j]
        slopes = _slopes([bases[f] for f in effects], codes, [_column(numbers, each) for each in rows[1:]])
    totals = np.concatenate([bases[f].totals.high[j] for f, j in sets])
    inverses = inverses.each(np.ascontiguousarray)
    return ReducedSystem(starts, levels, offsets.tolist(), weights, spread, inverses, totals, slopes), patterns


@kernel(writes="levels numbers")
def _heaviest_first(starts: Indices, levels: Codes, numbers: Matrix) -> None:
    """Swap each group's first cell with its heaviest. The weights are the first row of `numbers`."""
    for g in range(len(starts) - 1):
        first = heaviest = starts[g]
        for i in range(first, starts[g + 1]):
            heaviest = i if numbers[0, i] > numbers[0, heaviest] else heaviest
        for k in range(len(levels)):
            levels[k, first], levels[k, heaviest] = levels[k, heaviest], levels[k, first]
        for k in range(len(numbers)):
            numbers[k, first], numbers[k, heaviest] = numbers[k, heaviest], numbers[k, first]


def _spread(batches: Sequence[CellBatch]) -> float:
    """Return the largest weight over the smallest."""
    if all(each.weights is None for each in batches):
        return 1.0
    weights = [np.ones(1) if each.weights is None else rounded(each.weights) for each in batches if each.size]
    lows, highs = zip(*together(lambda each: (each.min(), each.max()), weights), strict=True)
    return float(max(highs) / min(lows))


def _patterns(hashes: Indices) -> tuple[Patterns, Indices]:
    """Return the patterns, and a level for each."""
    share = 32 if len(hashes) > 4096 else 1  # one pattern in so many shows how many there are
    if share * len(number(hashes[hashes & (share - 1) == 0])[1]) > _WORTH_MERGING * len(hashes):
        return Patterns(np.arange(len(hashes), dtype=np.int32), None), np.arange(len(hashes))
    codes, distinct = number(np.ascontiguousarray(hashes))
    return Patterns(codes, counted(codes, len(distinct))), examples(codes, len(distinct))


def _column(numbers: Matrix, rows: Indices) -> DoubleDouble:
    return DoubleDouble.of(numbers[rows[0]]) if rows[1] < 0 else DoubleDouble(numbers[rows[0]], numbers[rows[1]])


def _slopes(bases: Sequence[LevelBasis], codes: Sequence[Codes], columns: Sequence[DoubleDouble]) -> Slopes:
    """Orthogonalise the cells' variables, which are given effect by effect."""
    sloped = np.array([j >= basis.variables.intercept for basis in bases for j in range(basis.variables.width)])
    high, low = np.empty((2, len(columns), len(codes[0])))
    exact = np.empty(high.shape, dtype=np.int32)

    def fill(start: int) -> bool:
        """Do so for as many cells as stay in the cache, and say whether their variables are whole numbers."""
        cells, k = slice(start, start + _CACHED), 0
        given = [each[cells] for each in columns]
        for basis, own in zip(bases, codes, strict=True):
            first, count = int(basis.variables.intercept), len(basis.variables.slopes)
            orthogonal = basis.values(own[cells], [None] * first + [*given[k : k + count]])
            for u, kept in zip(orthogonal[first:], basis.kept[first:], strict=True):
                assert u is not None
                high[k, cells], low[k, cells], exact[k, cells] = (
                    u.high,
                    u.low,
                    residues(given[k]) * kept.take(own[cells]),
                )
                k += 1
        return all(np.array_equal(v.high, np.rint(v.high)) and np.abs(v.high).max() < 2**53 for v in given)

    are_whole = all(together(fill, range(0, len(codes[0]), _CACHED)))
    effects = tuple(f for f, basis in enumerate(bases[1:]) for _ in basis.kept)
    return Slopes(np.where(sloped, np.cumsum(sloped) - 1, -1), high, low, exact, are_whole, effects)


@frozen
class _Columns:
    """A batch by the addresses of its arrays."""

    batch: CellBatch
    groups: Codes
    codes: Indices
    """For each set of dummies outside the largest effect."""
    numbers: Indices
    """The high and low parts of the weights, and then of each slope's variable; 0 where there is none."""

    @staticmethod
    def of(batch: CellBatch, effects: Sequence[int], owners: Sequence[int]) -> "_Columns":
        dummies = batch.dummies
        codes = np.array([address(dummies.codes[f], batch.size) for f in owners])
        slopes = [x for f in effects for x in dummies.variables[f] if x is not None]
        return _Columns(batch, dummies.codes[effects[0]], codes, addresses([batch.weights, *slopes], batch.size))

    def survey(self, table: Hashes) -> None:
        """Add to each group's row of a table the sum of its cells' hashes, and their number."""
        _survey(self.groups, self.codes, self.numbers.ravel(), np.empty(BLOCK, dtype=np.uint64), table)

    def place(self, free: Indices, offsets: Indices, levels: Codes, rows: Indices, numbers: Matrix) -> None:
        """Copy each cell to the `free` position of its group, unless that is -1."""
        work = np.empty((2, BLOCK), dtype=np.uint64)
        _place(self.groups, self.codes, self.numbers.ravel(), offsets, rows.ravel(), work, free, levels, numbers)


@kernel(writes="hashes table")
def _survey(groups: Codes, codes: Indices, numbers: Indices, hashes: Hashes, table: Hashes) -> None:
    half = np.uint64(32)
    for start in range(0, len(groups), BLOCK):
        count = min(BLOCK, len(groups) - start)
        for r in range(count):
            hashes[r] = _MIXER
        for k in range(len(numbers)):
            bits = pointer_to(numbers[k] + 8 * start, np.uint64)
            for r in range(count if numbers[k] else 0):
                mixed = (hashes[r] ^ bits[r] ^ (bits[r] >> half)) * _MIXER
                hashes[r] = mixed ^ (mixed >> half)
        for k in range(len(codes) - 1):
            own = pointer_to(codes[k] + 4 * start, np.uint32)
            for r in range(count):
                mixed = (hashes[r] ^ own[r]) * _MIXER
                hashes[r] = mixed ^ (mixed >> half)
        own = pointer_to(codes[-1] + 4 * start, np.uint32)
        for r in range(count):
            mixed = (hashes[r] ^ own[r]) * _MIXER
            mixed = (mixed ^ (mixed >> half)) * _MIXER
            group = np.uint32(groups[np.uint64(start + r)])
            table[group, 0] += mixed ^ (mixed >> half)
            table[group, 1] += np.uint64(1)


@kernel(writes="starts free")
def _allot(surveys: Hashes, chosen: Indices, starts: Indices, free: Indices) -> None:
    """Give each chosen level its positions, in which a batch's cells follow those of the batch before."""
    count = 0
    for g, level in enumerate(chosen):
        for batch in range(len(surveys)):
            free[batch, level] = count
            count += int(np.int64(surveys[batch, level, 1]))
        starts[g + 1] = count


@kernel(writes="work free levels moved")
def _place(
    groups: Codes,
    codes: Indices,
    numbers: Indices,
    offsets: Indices,
    rows: Indices,
    work: Hashes,
    free: Indices,
    levels: Codes,
    moved: Matrix,
) -> None:
    sources, targets = work[0], work[1]
    for start in range(0, len(groups), BLOCK):
        count = np.uint64(0)
        for i in range(np.uint64(start), np.uint64(min(start + BLOCK, len(groups)))):
            group = np.uint32(groups[i])
            if free[group] >= 0:
                sources[count], targets[count] = i, free[group]
                free[group] += 1
                count += np.uint64(1)
        for k in range(len(codes)):
            own, offset, row = pointer_to(codes[k], np.int32), offsets[k], levels[k]
            for r in range(count):
                row[targets[r]] = own[sources[r]] + offset
        for k in range(len(numbers)):
            if rows[k] >= 0:
                values, absent, line = pointer_to(numbers[k], np.float64), 0.0 if k else 1.0, moved[rows[k]]
                for r in range(count):
                    line[targets[r]] = values[sources[r]] if numbers[k] else absent
