"""Which levels' dummies are combinations of the others, found without rounding.

A null vector of D gives each level a value such that every cell's values add up to zero. The groups'
values can always oblige, provided that the other factors' add up to the same within a group: so each
cell after a group's first is one equation, its *gap* from the cell before.
"""

from itertools import pairwise

import numpy as np

from betahat.absorb.graph import components, find, join, peel, roots, tally
from betahat.absorb.reduced_system import ReducedSystem
from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.jit import kernel, subroutine

_PRIME = 2**31 - 1
_FEW = 32  # unknowns that are quicker to eliminate than to merge first
_WORK = 10**9  # operations that an exact rank may cost


def redundant_levels(cells: ReducedSystem) -> tuple[Mask, bool]:
    """Return levels of the reduced system that it can do without, and whether they are all such.

    The equations of a spanning forest settle the factor with most levels, up to one value for each
    tree. The other levels are then unknowns of a dense elimination, if they are few enough.
    """
    levels, free = cells.levels, np.ones(cells.size, dtype=np.bool_)
    spans = [slice(*span) for span in pairwise(cells.offsets)]
    if cells.size - cells.offsets[1] > _FEW:
        classes = _equal_levels(cells)
        free = classes == np.arange(cells.size)
        if free.sum() == len(levels):
            return free, True
        levels = classes[levels]
    counts = [int(free[span].sum()) for span in spans]
    main = int(np.argmax(counts))
    leaves, edges = _forest(cells, levels[main], counts[main])
    free[leaves] = False
    unknowns = np.setdiff1d(np.flatnonzero(free), np.arange(cells.size)[spans[main]], assume_unique=True)
    if len(unknowns) * (len(unknowns) ** 2 // 2 + 10 * len(leaves)) > _WORK:
        return _redundant_by_pairs(cells), False
    if len(unknowns):
        basis = np.eye(len(unknowns) + 1, len(unknowns), dtype=np.int64)
        basis[-1] = np.random.default_rng(0).integers(_PRIME, size=len(unknowns))
        work = np.zeros((3, cells.size + 1), dtype=np.int64)
        _eliminate(cells.starts, levels, main, leaves, edges, unknowns, basis, work, free)
    return free, True


def _equal_levels(cells: ReducedSystem) -> Codes:
    """Return for each level the first of those that a simple argument shows to share its value."""
    parents = np.arange(cells.size, dtype=np.int32)
    for _ in range(3):
        left = int(np.count_nonzero(parents == np.arange(cells.size))) - len(cells.levels)
        if _merge(cells.starts, cells.levels, parents, left) in (0, left):
            break
    return roots(parents)


@kernel(writes="parents")
def _merge(starts: Indices, levels: Codes, parents: Codes, most: int) -> int:
    """Unite two levels wherever a gap involves no others, as when a worker stays at a firm for two years."""
    count = 0
    for g in range(len(starts) - 1):
        for i in range(starts[g] + 1, starts[g + 1]):
            changes = low = high = 0
            for f in range(len(levels)):
                a, b = find(parents, levels[f, i - 1]), find(parents, levels[f, i])
                if a != b:
                    changes, low, high = changes + 1, min(a, b), max(a, b)
            if changes == 1:
                parents[high] = low
                count += 1
        if count == most:
            break
    return count


def _forest(cells: ReducedSystem, levels: Codes, count: int) -> tuple[Codes, Indices]:
    """Span one factor's `count` levels with gaps. Return leaves, and the cells that hold them, outermost first."""
    before, firsts = np.roll(levels, 1), cells.starts[:-1]
    before[firsts] = levels[firsts]
    edges = join(np.arange(cells.size, dtype=np.int32), before, levels, count - 1)
    ends = np.stack([before[edges], levels[edges]])
    leaves, order = peel(ends, tally(ends.ravel(), cells.size), np.ones(len(edges), dtype=np.bool_))
    return leaves, edges[order]


@subroutine
def _gap(levels: Codes, i: int, values: Indices) -> int:
    gap = 0
    for f in range(len(levels)):
        gap += values[np.uint32(levels[f, np.uint64(i)])] - values[np.uint32(levels[f, np.uint64(i - 1)])]
    return gap


@subroutine
def _add_gap(levels: Codes, i: int, times: int, equation: Indices) -> None:
    for f in range(len(levels)):
        equation[levels[f, i]] += times
        equation[levels[f, i - 1]] -= times


@subroutine
def _next_unmet(starts: Indices, levels: Codes, values: Indices, group: int, cell: int) -> tuple[int, int]:
    for g in range(group, len(starts) - 1):
        for i in range(max(cell, starts[g]) + 1, starts[g + 1]):
            if _gap(levels, i, values) % _PRIME:
                return g, i
    return group, levels.shape[1]


@subroutine
def _narrow(basis: Indices, unknowns: Indices, equation: Indices, products: Indices) -> int:
    """Make each row satisfy the equation by giving up one of them, and return which. Clear the equation."""
    count = len(unknowns)
    for row in range(count + 1):
        products[row] = 0
    for k in range(count):
        times, equation[unknowns[k]] = equation[unknowns[k]], 0
        for row in range(count + 1 if times else 0):
            products[row] = (products[row] + times * basis[row, k]) % _PRIME
    pivot = 0
    for row in range(count):
        pivot = row if products[row] else pivot
    for row in range(count + 1):
        for k in range(count if products[row] and row != pivot else 0):
            basis[row, k] = (products[pivot] * basis[row, k] - products[row] * basis[pivot, k]) % _PRIME
    for k in range(count):
        basis[pivot, k] = 0
    return pivot


@kernel(writes="basis work free")
def _eliminate(
    starts: Indices,
    levels: Codes,
    main: int,
    leaves: Codes,
    edges: Indices,
    unknowns: Indices,
    basis: Indices,
    work: Indices,
    free: Mask,
) -> None:
    """Narrow a basis of the null space, modulo a prime, by each equation that it does not yet satisfy.

    The last row of `basis` is a random member of the space, and tests an equation for all of them.
    """
    values, equation, products = work[0], work[1], work[2]
    count = len(unknowns)
    g = i = starts[0]
    for _ in range(count - len(levels) + 1):  # each factor's constant is always null
        for k in range(count):
            values[unknowns[k]] = basis[count, k]
        for k in range(len(leaves) - 1, -1, -1):
            sign = 1 if levels[main, edges[k]] == leaves[k] else -1
            values[leaves[k]] = (values[leaves[k]] - sign * _gap(levels, edges[k], values)) % _PRIME
        g, i = _next_unmet(starts, levels, values, g, i)
        if i == levels.shape[1]:
            break
        # Rid this equation of the main factor, by the forest's equations.
        _add_gap(levels, i, 1, equation)
        for k in range(len(leaves)):
            times = equation[leaves[k]]
            if times:
                _add_gap(levels, edges[k], -times if levels[main, edges[k]] == leaves[k] else times, equation)
        free[unknowns[_narrow(basis, unknowns, equation, products)]] = False


def _redundant_by_pairs(cells: ReducedSystem) -> Mask:
    """Return the levels that a factor's components with two earlier factors, those that give most, make redundant.

    Each component is a null vector, and each level links two of them. As many are independent as a spanning
    forest has links.
    """
    sizes = [len(cells.totals), *np.diff(cells.offsets).tolist()]
    groups = np.repeat(np.arange(sizes[0], dtype=np.int32), np.diff(cells.starts))
    codes = [groups, *(row - offset for row, offset in zip(cells.levels, cells.offsets, strict=False))]
    redundant = []
    for g, size in list(enumerate(sizes))[1:]:
        best = sorted((components([codes[g], codes[f]], [size, sizes[f]])[0] for f in range(g)), key=np.max)[-2:]
        links = join(np.arange(2 * size, dtype=np.int32), best[0], best[-1] + np.int32(size), size)
        redundant.append(np.isin(np.arange(size), links))
    return np.concatenate(redundant)
