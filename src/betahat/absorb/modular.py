"""The null space of the reduced system by sparse Gaussian elimination, modulo a prime, in which nothing is rounded.

A null vector of D gives each level a value such that every cell's values add up to zero. A group's own values can
see to as many of its cells as it has variables. Each further cell is then one equation among the other levels.

Every level starts *free*. An equation is rewritten in free levels, and if anything is left of it, one of those
becomes *bound*: a sum of multiples of the rest. This is union-find with sums in place of parents, and paths are
compressed alike. Sums only ever hold levels of one connected part, so the cost of many parts is the sum of theirs.
Most equations follow from earlier ones, and are passed over at once because a random null vector satisfies them.
"""

import numpy as np

from betahat.absorb.reduced_system import ReducedSystem
from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel, subroutine

_PRIME = 2**31 - 1
WORK, WORK_A_CELL = 3 * 10**7, 100
"""The operations that an elimination may take."""
_LONGEST = 500  # a sum past this belongs to a dense core, for which iterating is quicker

# The rows of `state`, with a column for each level. A bound level's sum is in `pool`; a free one has length -1.
_START, _LENGTH, _CHECKED, _VALUE, _USES, _ORDER, _STACK, _CURSOR, _SUM, _TOUCHED = range(10)
_BOUND, _POOLED, _TERMS, _SPENT = range(4)  # the counters


def residues(values: DoubleDouble) -> Codes:
    """Return floats modulo the prime. Each is an integer times a power of two, and 2³¹ is 1."""
    found = np.zeros(len(values), dtype=np.int32)
    for part in (values.high, values.low):
        _add_residues(part.view(np.int64), found)
    return found


@kernel(writes="found")
def _add_residues(floats: Indices, found: Codes) -> None:
    for i, bits in enumerate(floats):
        if bits:
            exponent, fraction = bits >> 52 & 0x7FF, bits & 2**52 - 1
            size = _reduced(_reduced(fraction + 2**52 * (exponent > 0)) << (max(exponent, 1) + 10) % 31)  # 10 is -1075
            found[i] = _reduced(found[i] + (size if bits > 0 else _PRIME - size))


def free_levels(cells: ReducedSystem, classes: Codes) -> Mask | None:
    """Return levels whose values fix a null vector, or None if that is too costly.

    Each level is known to have the value of the first of its class.
    """
    state, level = np.zeros((10, cells.size + 1), dtype=np.int64), np.arange(cells.size)
    work, bound = WORK + WORK_A_CELL * cells.levels.shape[1], np.flatnonzero(classes != level)
    pool = np.empty(
        (min(2**24, 4 * cells.size**2) + 32 * cells.size + 2 * _LONGEST, 2), dtype=np.int32
    )  # untouched until needed
    state[_LENGTH], state[_VALUE] = -1, np.random.default_rng(0).integers(_PRIME, size=cells.size + 1)
    state[_START, bound], state[_LENGTH, bound], state[_ORDER, : len(bound)] = np.arange(len(bound)), 1, bound
    pool[: len(bound), 0], pool[: len(bound), 1] = classes[bound], 1
    own, counters = len(cells.inverses), np.array([len(bound), len(bound), 0, 0])
    rows = np.full(own + len(cells.levels), -1) if cells.slopes is None else cells.slopes.rows
    values = np.zeros((0, 0), dtype=np.int32) if cells.slopes is None else cells.slopes.residues
    block, most = np.zeros((own + 1, 2 * own + 4), dtype=np.int64), cells.size - len(cells.centred)
    done = _eliminate(cells.starts, cells.levels, rows, values, most, work, block, state, pool, counters)
    return state[_LENGTH, :-1] < 0 if done else None


@subroutine
def _reduced(value: int) -> int:
    """Return a number below 2⁶³, and not negative, modulo the prime."""
    return np.int64(np.uint64(value) % np.uint64(_PRIME))  # type: ignore[return-value]


@subroutine
def _inverse(value: int) -> int:
    """Return value^(p - 2), which by Fermat's little theorem is 1 / value."""
    if value in (1, _PRIME - 1):
        return value
    found = 1
    for bit in range(31):
        found = _reduced(found * value) if (_PRIME - 2) >> bit & 1 else found
        value = _reduced(value * value)
    return found


@subroutine
def _add(level: int, times: int, state: Indices, pool: Codes, counters: Indices) -> None:
    """Add a multiple of a level, or of its sum if it is bound, to the sum in hand."""
    start, length = state[_START, level], state[_LENGTH, level]
    for k in range(1 if length < 0 else length):
        term = np.uint64(level if length < 0 else pool[start + k, 0])
        if not state[_SUM, term]:
            state[_TOUCHED, counters[_TERMS]] = term
            counters[_TERMS] += 1
        more = times if length < 0 else times * pool[start + k, 1]
        state[_SUM, term] = _PRIME + _reduced(state[_SUM, term] + more)  # never 0 once touched
    counters[_SPENT] += 2 + length


@subroutine
def _keep(level: int, times: int, state: Indices, pool: Codes, counters: Indices) -> None:
    """Bind a level to a multiple of the sum in hand, less its own term, and clear that sum."""
    if counters[_TERMS] > state[_LENGTH, level]:
        state[_START, level] = counters[_POOLED]
        counters[_POOLED] += counters[_TERMS]
    start, length = state[_START, level], 0
    for k in range(counters[_TERMS]):
        term = state[_TOUCHED, k]
        if term != level and state[_SUM, term] != _PRIME:
            pool[start + length, 0], pool[start + length, 1] = term, _reduced(times * state[_SUM, term])
            length += 1
        state[_SUM, term] = 0
    state[_LENGTH, level], counters[_TERMS] = length, 0


@subroutine
def _rewrite(level: int, state: Indices, pool: Codes, counters: Indices) -> bool:
    """Rewrite a level's sum in free levels, and on the way the sums of those in it. Say whether there was room."""
    depth, state[_STACK, 0], state[_CURSOR, 0] = 0, level, 0
    while depth >= 0:
        top, k = state[_STACK, depth], state[_CURSOR, depth]
        start, length = state[_START, top], state[_LENGTH, top]
        if length <= 0 or state[_CHECKED, top] == counters[_BOUND]:
            depth -= 1
            continue
        stale = k > 0
        while k < length and state[_LENGTH, pool[start + k, 0]] < 0:
            k += 1
        if k < length:
            state[_CURSOR, depth], state[_STACK, depth + 1], state[_CURSOR, depth + 1] = k + 1, pool[start + k, 0], 0
            depth += 1
            continue
        if stale:
            for k in range(start, start + length):
                _add(pool[k, 0], pool[k, 1], state, pool, counters)
            if counters[_TERMS] > 2 * _LONGEST or counters[_POOLED] + counters[_TERMS] > len(pool):
                return False
            _keep(top, 1, state, pool, counters)
        state[_CHECKED, top] = counters[_BOUND]
    return True


@subroutine
def _bind(state: Indices, pool: Codes, counters: Indices) -> bool:
    """Solve the sum in hand for the level that the fewest others rest on. Say whether any was left in it."""
    pivot = -1
    for k in range(counters[_TERMS]):
        term = state[_TOUCHED, k]
        if state[_SUM, term] != _PRIME and (pivot < 0 or (state[_USES, term], term) < (state[_USES, pivot], pivot)):
            pivot = term
    if pivot < 0:
        for k in range(counters[_TERMS]):
            state[_SUM, state[_TOUCHED, k]] = 0
        counters[_TERMS] = 0
        return False
    _keep(pivot, _PRIME - _inverse(state[_SUM, pivot] - _PRIME), state, pool, counters)
    for k in range(state[_START, pivot], state[_START, pivot] + state[_LENGTH, pivot]):
        state[_USES, pool[k, 0]] = min(state[_USES, pool[k, 0]] + state[_USES, pivot] + 1, 2**60)
    state[_ORDER, counters[_BOUND]] = pivot
    counters[_BOUND] += 1
    return True


@subroutine
def _redraw(state: Indices, pool: Codes, counters: Indices) -> int:
    """Make the random values satisfy every equation so far, and return what that cost."""
    cost = counters[_BOUND]
    for step in range(counters[_BOUND] - 1, -1, -1):  # a sum holds only levels that were bound later, or never
        level, value = state[_ORDER, step], 0
        for k in range(state[_START, level], state[_START, level] + state[_LENGTH, level]):
            value = _reduced(value + pool[k, 1] * state[_VALUE, pool[k, 0]])
        state[_VALUE, level] = value
        cost += state[_LENGTH, level]
    return int(cost)


@subroutine
def _variable(values: Codes, row: int, cell: int) -> int:
    return 1 if row < 0 else values[row, cell]


@subroutine
def _is_dependent(cell: int, found: int, rows: Indices, values: Codes, block: Indices) -> bool:
    """Reduce a cell's own variables by the `found` independent cells of its group, and say whether nothing is left.

    A row of `block` has reduced variables, the multiples of the cells that they are made of, its cell, and its pivot.
    """
    own, row = len(block) - 1, block[found]
    for j in range(2 * own + 1):
        row[j] = _variable(values, rows[j], cell) if j < own else int(j == own + found)
    row[-2] = cell
    for earlier in range(found):
        pivot = block[earlier, -1]
        keep, take = block[earlier, pivot], _PRIME - row[pivot]
        for j in range(own + found + 1):
            row[j] = _reduced(keep * row[j] + take * block[earlier, j])
    for j in range(own):
        if row[j]:
            row[-1] = j
            return False
    return True


@subroutine
def _drawn_sum(levels: Codes, rows: Indices, values: Codes, drawn: Indices, cell: int) -> int:
    total = 0
    for k in range(len(levels)):
        value, row = drawn[np.uint32(levels[k, np.uint64(cell)])], rows[np.uint64(len(rows) - len(levels) + k)]
        total += value if row < 0 else _reduced(value * values[np.uint64(row), np.uint64(cell)])
    return total


@subroutine
def _next_unmet(levels: Codes, rows: Indices, values: Codes, drawn: Indices, first: int, cell: int, end: int) -> int:
    """Return the next cell whose random values do not add up to those of its group's first, as an intercept needs."""
    base = len(levels) * _PRIME - _drawn_sum(levels, rows, values, drawn, first)
    for i in range(cell, end):
        if _reduced(base + _drawn_sum(levels, rows, values, drawn, i)):
            return i
    return end


@kernel(writes="block state pool counters")
def _eliminate(
    starts: Indices,
    levels: Codes,
    rows: Indices,
    values: Codes,
    most: int,
    work: int,
    block: Indices,
    state: Indices,
    pool: Codes,
    counters: Indices,
) -> bool:
    """Take every equation, or stop once `most` levels are bound. Say whether that was done within the `work`."""
    own, groups, drawn = len(block) - 1, len(starts) - 1, state[_VALUE]
    wasted, worth, is_plain = 0, _redraw(state, pool, counters), own == 1 and rows[0] < 0
    for step in range(-(groups // 8), groups):
        if counters[_BOUND] >= most:
            break
        # Scattered groups bind most levels with short sums. Then all are read in order, and most passed over.
        g = step if step >= 0 else step * _PRIME % groups
        found, cell, end = 0, starts[g] - 1, starts[g + 1]
        if rows[0] < 0 and _next_unmet(levels, rows, values, drawn, starts[g], starts[g] + 1, end) == end:
            continue
        while counters[_BOUND] < most:
            cell = (
                _next_unmet(levels, rows, values, drawn, starts[g], cell + 1, end) if found and is_plain else cell + 1
            )
            if cell == end:
                break
            if not _is_dependent(cell, found, rows, values, block):
                found += 1
                continue
            total, spent = 0, counters[_SPENT]
            for stage in range(3):  # test the equation; bring its levels' sums up to date; add them up
                for r in range(found + 1):
                    for k in range(len(levels)):
                        level = levels[k, block[r, -2]]
                        times = _reduced(block[found, own + r] * _variable(values, rows[own + k], block[r, -2]))
                        if stage == 0:
                            total = _reduced(total + times * drawn[level])
                        elif stage == 2:
                            _add(level, times, state, pool, counters)
                        elif not _rewrite(level, state, pool, counters):
                            return False
                if not total:
                    break
            if counters[_SPENT] > work or counters[_TERMS] > _LONGEST or counters[_POOLED] + _LONGEST > len(pool):
                return False
            if total and not _bind(state, pool, counters):
                wasted += 64 + counters[_SPENT] - spent
                if wasted > worth:
                    wasted, worth = 0, _redraw(state, pool, counters)
    return True
