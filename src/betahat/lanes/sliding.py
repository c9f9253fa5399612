"""Cross-products of sliding windows, each made of its own rows alone.

No row is ever subtracted, since an outlier would leave its rounding behind. A window is the rows from
its start to a pivot, summed backwards, plus those from the pivot to its end, summed forwards. When the
start reaches the pivot, the pivot moves to the end. So each row is summed three times at most, however
long the window. The row before the pivot is in every window that uses it, and serves as their origin.
"""

from collections.abc import Iterator

import numpy as np

from betahat.lanes.sums import STRETCH, Packed, add_row, add_stretch, row_starts, stage_rows
from betahat.linalg.arrays import Indices, Matrix
from betahat.linalg.compensated import add
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import load_quad, store

_HELD = 1 << 18  # sums handed on at a time: few enough to stay in the cache

# The running sums: none, the forward one, the backward ones of one stretch, and then one for each whole stretch.
_NONE, _FORWARD, _BACKWARD, _STRETCHES = 0, 1, 2, 2 + STRETCH


def window_products(
    packed: Packed, starts: Indices, ends: Indices, shift: bool
) -> Iterator[tuple[slice, DoubleDouble, DoubleDouble]]:
    """Yield runs of the windows with their sums and origins, in arrays that the next run overwrites.

    Window i is the rows from `starts[i]` up to `ends[i]`. None is empty, and neither bound ever falls.
    With `shift`, every column but the first is taken about an origin.
    """
    entries = int(row_starts(packed.size)[-1])
    step = min(len(starts), max(1, _HELD // entries // 16) * 16)
    running = np.zeros((2, _STRETCHES + int((ends - starts).max()) // STRETCH + 1, entries))
    sums, origins = np.empty((2, step, entries)), np.zeros((2, step, packed.size))
    state, staged = np.zeros(4, dtype=np.int64), packed.stage()
    for first in range(0, len(starts), step):
        run = slice(first, min(first + step, len(starts)))
        _slide(packed.values, starts[run], ends[run], shift, state, staged, running, sums, origins)
        count = run.stop - first
        yield run, DoubleDouble(*sums[:, :count]), DoubleDouble(*origins[:, :count])


@kernel(writes="state staged running sums origins")
def _slide(
    values: Matrix,
    starts: Indices,
    ends: Indices,
    shift: bool,
    state: Indices,
    staged: Matrix,
    running: Matrix,
    sums: Matrix,
    origins: Matrix,
) -> None:
    size, padded, entries = origins.shape[2], staged.shape[1] // 4, sums.shape[2]
    pivot, reached, held, ahead = state[0], state[1], state[2], state[3]
    one = min(size, 1)  # not a literal, for which each subroutine would compile again
    for window in range(len(starts)):
        start, end = starts[window], ends[window]
        if start >= pivot:
            pivot, reached, held = end, end, -1
            for j in range(1, size if shift else 0):
                staged[STRETCH, j] = -values[pivot - 1, j]
                staged[STRETCH, padded + j] = -values[pivot - 1, padded + j] if values.shape[1] > padded else 0.0
            for k in range((pivot - start - 1) // STRETCH):
                stage_rows(values, size, pivot - (k + 1) * STRETCH, one * STRETCH, staged)
                add_stretch(staged, size, one * STRETCH, running, _STRETCHES + k, _STRETCHES + k + 1)
        stretch, last = divmod(pivot - start - 1, STRETCH)
        if stretch != held:
            held, ahead = stretch, -STRETCH
            stage_rows(values, size, start, last + 1, staged)
            for k in range(last + 1):
                before = _BACKWARD + k - 1 if k else _STRETCHES + stretch
                add_row(staged, size, last - k, running, before, _BACKWARD + k)
        for row in range(reached, end):
            if row >= ahead + STRETCH:  # staging later rows with it is cheaper, and adds none of them
                ahead = row
                stage_rows(values, size, row, min(STRETCH, len(values) - row), staged)
            add_row(staged, size, row - ahead, running, _FORWARD if row > pivot else _NONE, one * _FORWARD)
        reached = end

        back, forth = (_BACKWARD + last) * entries, (_FORWARD if end > pivot else _NONE) * entries
        lows = running.shape[1] * entries
        for at in range(0, entries, 4):
            a, a_low = load_quad(running, back + at, 0), load_quad(running, lows + back + at, 0)
            high, low = add(a, a_low, load_quad(running, forth + at, 0), load_quad(running, lows + forth + at, 0))
            store(sums, window * entries + at, high)
            store(sums, (sums.shape[1] + window) * entries + at, low)
        for j in range(size):
            origins[0, window, j], origins[1, window, j] = -staged[STRETCH, j], -staged[STRETCH, np.uint64(padded + j)]
    state[0], state[1], state[2], state[3] = pivot, reached, held, ahead
