"""Which dummies of the reduced system are combinations of the others.

1. Two levels have one value in every null vector if two cells of a group differ in nothing else. That often settles it.
2. Otherwise all the equations are eliminated exactly (`modular`).
3. Where that is too costly, or slopes may repeat an effect only to within their rounding, random vectors are
   projected on the null space by the solver, until they show nothing new.
"""

import numpy as np

from betahat.absorb.graph import components, find, join, roots
from betahat.absorb.modular import free_levels
from betahat.absorb.reduced_system import PANEL, ReducedSystem, Redundancy
from betahat.absorb.solver import Solver
from betahat.errors import ConvergenceError, LimitError
from betahat.linalg.arrays import Codes, Hashes, Indices, Mask, Matrix
from betahat.linalg.jit import kernel

MOST_FOUND = 500
"""The redundancies that the solver may have to find in one connected part."""

_AT_ONCE = 64  # probes
_SEEN = 1e-5  # of a probe whose entries were about 1
_MADE_UP = 1e-9  # of dummies of length 1
_PATIENCE = 30_000  # cells without a merger
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def redundancy_of(cells: ReducedSystem) -> Redundancy:
    """Return the nullity of the reduced matrix, and levels that it can do without."""
    slopes, classes = cells.slopes, np.arange(cells.size, dtype=np.int32)
    classes, settled = _equal_levels(cells) if slopes is None else (classes, False)
    free = classes == np.arange(cells.size) if settled else free_levels(cells, classes)
    if free is None:
        return _probed(cells.unweighted() if slopes is None else cells, _redundant_by_pairs(cells))
    nullity = int(free.sum())
    if slopes is None or slopes.are_whole:
        # The elimination takes slopes as they are given, so its choice among them does not hold once they are centred.
        return Redundancy(nullity, _redundant_by_pairs(cells) if _has_slopes(cells) else free, True)
    sure = _redundant_by_pairs(cells)
    likely = sure | _free_slopes(cells, free) if _has_slopes(cells) else free
    found = _probed(cells, likely if likely.sum() > sure.sum() and _can_do_without(cells, likely) else sure)
    if found.nullity < nullity:
        raise ConvergenceError(
            "The fixed effects' slopes are too nearly redundant for their degrees of freedom to be counted. "
            "Leave out slopes that other effects nearly repeat."
        )
    return found._replace(rounded=found.nullity > nullity)


def _has_slopes(cells: ReducedSystem) -> bool:
    """Tell whether there are slopes outside the groups."""
    return len(cells.intercepts) < len(cells.levels)


def _free_slopes(cells: ReducedSystem, free: Mask) -> Mask:
    """Return the slopes that stay free when centring mixes each into its level's earlier ones."""
    assert cells.slopes is not None
    found = np.zeros_like(free)
    later: dict[int, Mask] = {}
    for k in sorted(set(range(len(cells.levels))) - set(cells.intercepts), reverse=True):
        span, effect = cells.spans[k], cells.slopes.effects[k]
        found[span] = later[effect] = free[span] & later.get(effect, True)
    return found


def _can_do_without(cells: ReducedSystem, levels: Mask) -> bool:
    """Tell whether the other levels make up for these. An exact null vector may rest on nothing but rounding."""
    x = np.random.default_rng(0).normal(size=(cells.size, PANEL))
    x *= np.divide(levels, np.sqrt(cells.totals), out=np.zeros(cells.size), where=cells.totals > 0)[:, None]
    try:
        left, image, _ = cells.apply_exactly(_solver_without(cells, levels).null_part(x))
    except ConvergenceError:
        return False
    return bool(((left * image.high).sum(axis=0) < _MADE_UP**2).all())


def _solver_without(cells: ReducedSystem, levels: Mask) -> Solver:
    known = Redundancy(int(levels.sum()), levels.copy(), False)
    return Solver(cells, lambda: known, held=known.levels)


def _equal_levels(cells: ReducedSystem) -> tuple[Codes, bool]:
    """Return for each level the first of those that are sure to share its value, and whether no more is to be said."""
    parents, left = np.arange(cells.size, dtype=np.int32), np.diff(cells.offsets) - 1
    table = np.empty((1 << 12, 2), dtype=np.uint64)
    for _ in range(3):
        before = left.sum()
        for k in np.flatnonzero(left)[::-1]:
            others = np.flatnonzero(left * (np.arange(len(left)) != k))
            table.fill(np.iinfo(np.uint64).max)
            patience = _PATIENCE if len(others) else cells.levels.shape[1]
            left[k] -= _merge(cells.starts, cells.levels, k, others, left[k], patience, table, parents)
            if not len(others):
                return roots(parents), True
        if left.sum() == before:
            break
    return roots(parents), not left.any()


@kernel(writes="table parents")
def _merge(
    starts: Indices, levels: Codes, k: int, others: Indices, most: int, patience: int, table: Hashes, parents: Codes
) -> int:
    """Unite set k's levels in cells of a group that agree in the `others`, and return how many times.

    `table` keeps the last cell with each hash of those, so that the two need not be neighbours.
    """
    count, merged, own = 0, 0, levels[k]
    for g in range(len(starts) - 1):
        for i in range(starts[g], starts[g + 1]):
            partner = max(i - 1, starts[g])
            if len(others):
                key = np.uint64(g)
                for other in others:
                    key = (key * _MIXER) ^ np.uint64(find(parents, levels[other, i]))
                slot = (key * _MIXER) >> np.uint64(52)
                partner = np.int64(table[slot, 1]) if table[slot, 0] == key else i
                table[slot, 0], table[slot, 1] = key, i
            if parents[np.uint32(own[np.uint64(i)])] != parents[np.uint32(own[np.uint64(partner)])]:
                a, b = find(parents, own[i]), find(parents, own[partner])
                agree = a != b and partner >= starts[g]
                for other in others:
                    agree = agree and find(parents, levels[other, i]) == find(parents, levels[other, partner])
                if agree:
                    parents[max(a, b)], count, merged = min(a, b), count + 1, i
                    if count == most:
                        return count
            if i - merged > patience:
                return count
    return count


def _groups(cells: ReducedSystem) -> Codes:
    return np.repeat(np.arange(len(cells.starts) - 1, dtype=np.int32), np.diff(cells.starts))


def _parts(cells: ReducedSystem) -> Codes:
    """Return the connected part of each level."""
    parents, first = (
        np.arange(cells.size, dtype=np.int32),
        np.repeat(cells.levels[0, cells.starts[:-1]], np.diff(cells.starts)),
    )
    for row in cells.levels:
        join(parents, first, row, cells.size - 1)
    return np.unique(roots(parents), return_inverse=True)[1].astype(np.int32)


def _redundant_by_pairs(cells: ReducedSystem) -> Mask:
    """Return the empty levels, and the intercepts made redundant by their components with two earlier factors.

    Each component is a null vector, and each level links two of them. As many are independent as a spanning
    forest has links.
    """
    redundant: Mask = cells.totals == 0
    earlier = [(_groups(cells), len(cells.starts) - 1)] if cells.centred else []
    for k in cells.intercepts:
        start, stop = cells.offsets[k : k + 2]
        own, size = cells.levels[k] - np.int32(start), stop - start
        if best := sorted((components([own, codes], [size, count])[0] for codes, count in earlier), key=np.max)[-2:]:
            redundant[start + join(np.arange(2 * size, dtype=np.int32), best[0], best[-1] + np.int32(size), size)] = (
                True
            )
        earlier.append((own, size))
    return redundant


def _probed(cells: ReducedSystem, redundant: Mask) -> Redundancy:
    """Find the rest of the null space, given some redundant levels.

    With those held at zero, a random x less the solution y of S y = S x is a random null vector. Each connected part
    has its own share of it, and so gives up one more level. A part in which nothing is left has no more to give.
    """
    redundant, parts, generator = redundant.copy(), _parts(cells), np.random.default_rng(0)
    weights = sum(np.bincount(row, cells.cell_weights(), cells.size) for row in cells.levels)
    sizes, count, found = np.sqrt(cells.totals / weights)[:, None], PANEL, 0
    while found <= MOST_FOUND:
        solver = _solver_without(cells, redundant)
        drawn = generator.normal(size=(count // PANEL, cells.size, PANEL))
        drawn = np.divide(drawn, sizes, out=np.zeros(drawn.shape), where=~redundant[:, None])
        more = _give_up_levels(np.hstack([solver.null_part(each) for each in drawn]) * sizes, parts, redundant)
        found += more
        if more < count - 1 and found <= MOST_FOUND:
            return Redundancy(int(redundant.sum()), redundant, True)
        count = min(2 * count, _AT_ONCE)
    raise LimitError(
        f"The fixed effects repeat one another in more than {MOST_FOUND:,} ways that only a numerical search can find, "
        "which is the limit for counting the degrees of freedom. Leave out a factor or slope that the others nearly "
        "determine, or give the slopes' variables as whole numbers."
    )


def _give_up_levels(vectors: Matrix, parts: Codes, redundant: Mask) -> int:
    """Mark a level for each independent vector in each part, by complete pivoting. Return the most in any part."""
    levels = np.arange(len(parts))
    for step in range(vectors.shape[1]):
        columns = np.abs(vectors).argmax(axis=1)
        sizes, largest = np.abs(vectors[levels, columns]), np.zeros(parts.max() + 1)
        np.maximum.at(largest, parts, sizes)
        if largest.max() < _SEEN:
            return step
        pivots, tops = np.zeros(len(largest), dtype=np.int64), np.flatnonzero(sizes == largest[parts])
        pivots[parts[tops]] = tops
        redundant[pivots[largest >= _SEEN]] = True
        own, column = pivots[parts], columns[pivots[parts]]
        shares = np.divide(
            vectors[levels, column], vectors[own, column], out=np.zeros(len(own)), where=sizes[own] >= _SEEN
        )
        vectors = vectors - shares[:, None] * vectors[own]
    return int(vectors.shape[1])
