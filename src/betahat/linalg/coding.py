"""Numbering the distinct values of a column of integers."""

import numpy as np

from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.jit import kernel


def number(keys: Indices) -> tuple[Codes, Indices]:
    """Return a code for each key, and the distinct keys in the order of their codes."""
    codes = np.empty(len(keys), dtype=np.int32)
    if not len(keys):
        return codes, keys
    low, high = int(keys.min()), int(keys.max())
    if high - low < 2 * len(keys) + 1024:
        # Keys in a narrow range index a table directly, and keep their order and so their locality.
        table = np.zeros(high - low + 1, dtype=np.int32)
        _number_directly(keys, low, table, codes)
        return codes, np.flatnonzero(np.diff(table, prepend=0)) + low
    distinct, done, count = np.empty(len(keys), dtype=np.int64), 0, 0
    while done < len(keys):
        slots = np.full(1 << max(12, (8 * count).bit_length()), -1, dtype=np.int32)
        done, count = _number_by_hashing(keys, done, count, slots, distinct, codes)
    return codes, distinct[:count].copy()


@kernel(writes="table codes")
def _number_directly(keys: Indices, low: int, table: Codes, codes: Codes) -> None:
    for r in range(len(keys)):
        table[np.uint64(keys[r] - low)] = 1
    for k in range(1, len(table)):
        table[k] += table[k - 1]
    for r in range(len(keys)):
        codes[r] = table[np.uint64(keys[r] - low)] - 1


@kernel(writes="slots distinct codes")
def _number_by_hashing(
    keys: Indices, done: int, count: int, slots: Codes, distinct: Indices, codes: Codes
) -> tuple[int, int]:
    """Enter the `count` keys known so far, then go on from row `done` until the table is half full."""
    last = np.uint64(len(slots) - 1)
    for r in range(done - count, len(keys)):
        key = distinct[r - done + count] if r < done else keys[r]
        mixed = np.uint64(key ^ (key >> 32)) * np.uint64(0x9E3779B97F4A7C15)
        slot = (mixed >> np.uint64(32)) & last
        while slots[slot] >= 0 and distinct[slots[slot]] != key:
            slot = (slot + np.uint64(1)) & last
        if r < done:
            slots[slot] = r - done + count
            continue
        if slots[slot] < 0:
            if 2 * count >= len(slots):
                return r, count
            slots[slot], distinct[count] = count, key
            count += 1
        codes[r] = slots[slot]
    return len(keys), count
