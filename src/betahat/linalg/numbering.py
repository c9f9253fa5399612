"""Numbering the distinct values of a column of integers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.bits import ones
from betahat.linalg.columns import address
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.threads import Result, spans, together
from betahat.linalg.vectors import pointer_to, prefetch

_STRETCH = 1 << 17  # keys worth a thread
_SAMPLE = 256
_BITS = 64  # for each row, up to which a bit for every possible key is quicker than hashing
_CLOSED_UP = 64  # rows, so few that most blocks lose none
_AHEAD = 24  # keys between asking for a slot and needing it
_CACHED = 1 << 12  # slots that are near enough without asking
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def number(keys: Indices) -> tuple[Codes, Indices]:
    """Return a code for each key, and the distinct keys in the order of their codes."""
    codes = np.empty(len(keys), dtype=np.int32)
    if not len(keys):
        return codes, keys
    # A sample holds the ends of sorted ids and of small factors, and comes near those of shuffled ids.
    for seen in (np.concatenate([keys[:_SAMPLE], keys[:: 1 + len(keys) // _SAMPLE], keys[-1:]]), keys):
        lows, highs = zip(*_in_spans(len(seen), partial(_bounds, seen)), strict=True)
        low, high = min(lows), max(highs)
        if not _is_narrow(high - low, len(keys)):
            break
        margin = (high - low) // 32 if seen is not keys else 0
        low = low if low in (0, 1) else max(low - margin, 0 if low > 0 else -(2**63))
        high = min(high + margin, low + 2**31 - 1, 2**63 - 1)
        table = np.zeros(high - low + 1, dtype=np.int32)
        if all(_in_spans(len(keys), partial(_mark_span, keys, low, table, codes))):
            return codes, _close_up(table, codes) + low
    distinct, done, count = np.empty(len(keys), dtype=np.int64), 0, 0
    while done < len(keys):
        slots = np.zeros((1 << max(12, (6 * count).bit_length()), 2), dtype=np.int64)
        done, count = _number_by_hashing(keys, done, count, slots, distinct, codes)
    return codes, distinct[:count].copy()


def number_pairs(first: Codes, size: int, second: Codes, second_size: int) -> tuple[Codes, Indices]:
    """As `number`, for the keys first · second_size + second of two columns of codes, none of them missing."""
    if not _is_narrow(size * second_size, len(first)):
        keys = np.multiply(first, second_size, dtype=np.int64 if second_size * size >= 2**31 else np.int32)
        keys += second
        return number_codes(keys, size * second_size)
    first, second = (np.ascontiguousarray(each, dtype=np.int32) for each in (first, second))
    codes, table = np.empty(len(first), dtype=np.int32), np.zeros(size * second_size, dtype=np.int32)
    _in_spans(len(codes), lambda span: _mark_pairs(first[span], second[span], second_size, table, codes[span]))
    return codes, _close_up(table, codes)


def number_codes(codes: Codes, size: int) -> tuple[Codes, Indices]:
    """As `number`, for codes below `size`, none of them missing. If all occur, they are returned as they are."""
    if not _is_narrow(size, len(codes)):
        return _number_by_bits(codes, size) if size < min(_BITS * len(codes), 2**31) else number(codes.astype(np.int64))
    occurs = counted(codes, size) > 0
    return codes if occurs.all() else translated(codes, np.cumsum(occurs) - 1), np.flatnonzero(occurs)


def _number_by_bits(keys: Codes, size: int) -> tuple[Codes, Indices]:
    """A key's code is the number of bits that are set before its own. Unlike hashing, that keeps the keys' order."""
    keys, codes = np.ascontiguousarray(keys, dtype=np.int32), np.empty(len(keys), dtype=np.int32)
    words, distinct = np.zeros((size // 32 + 1, 2), dtype=np.uint32), np.empty(len(keys), dtype=np.int64)
    count = _set_bits(keys, words, distinct)
    _in_spans(len(keys), lambda span: _rank_bits(keys[span], words, codes[span]))
    return codes, distinct[:count].copy()


@kernel(writes="words distinct")
def _set_bits(keys: Codes, words: NDArray[np.uint32], distinct: Indices) -> int:
    """Beside each word of bits goes the count of those before it. Return the count of all."""
    for key in keys:
        words[np.uint32(key >> 5), 0] |= 1 << (key & 31)
    count = 0
    for w in range(len(words)):
        word, words[w, 1] = np.int64(words[w, 0]), count
        while word:
            distinct[count] = 32 * w + ones((word & -word) - 1)
            word, count = word & (word - 1), count + 1
    return count


@kernel(writes="codes")
def _rank_bits(keys: Codes, words: NDArray[np.uint32], codes: Codes) -> None:
    for r in range(len(keys)):
        w = np.uint32(keys[r] >> 5)
        codes[r] = words[w, 1] + ones(words[w, 0] & ((1 << (keys[r] & 31)) - 1))


def counted(codes: Codes, size: int) -> Indices:
    """Return how often each of the codes from 0 to `size` occurs. None may be missing."""
    counts = np.zeros(size, dtype=np.int64)
    _count(np.ascontiguousarray(codes, dtype=np.int32), counts)
    return counts


def _is_narrow(extent: int, rows: int) -> bool:
    """Whether keys can index a table directly, and so keep their order and their locality."""
    return extent < min(2 * rows + 1024, 2**31)


def _in_spans(rows: int, function: Callable[[slice], Result]) -> list[Result]:
    return together(function, spans(rows, _STRETCH))


def _bounds(keys: Indices, span: slice) -> tuple[int, int]:
    return int(keys[span].min()), int(keys[span].max())


def _mark_span(keys: Indices, low: int, table: Codes, codes: Codes, span: slice) -> bool:
    return _mark(keys[span], low, table, codes[span])


def _close_up(table: Codes, codes: Codes) -> Indices:
    """Renumber codes in place, skipping those that the table does not mark. Return those that it does."""
    present = np.flatnonzero(table)
    if len(present) and present[-1] >= len(present):
        table[present] = np.arange(len(present))
        _in_spans(len(codes), lambda span: _translate(table, codes[span], codes[span]))
    return present


def translated(codes: Codes, table: Codes) -> Codes:
    """Return table[codes], and -1 for -1."""
    out = np.empty(len(codes), dtype=np.int32)
    _translate(np.ascontiguousarray(table, np.int32), np.ascontiguousarray(codes, np.int32), out)
    return out


def examples(codes: Codes, count: int) -> Indices:
    """Return a row for each of the codes from 0 to `count`, all of which must occur."""
    rows = np.full(count, -1)
    _first_rows(codes, rows)
    return rows


@kernel(writes="table codes")
def _mark(keys: Indices, low: int, table: Codes, codes: Codes) -> bool:
    """Return whether the table has room for all the keys."""
    for r in range(len(keys)):
        code = np.uint64(keys[r]) - np.uint64(low)
        if code >= np.uint64(len(table)):
            return False
        codes[r] = code
        if not table[code]:  # threads share the table, and only writes make them wait
            table[code] = 1
    return True


@kernel(writes="table codes")
def _mark_pairs(first: Codes, second: Codes, second_size: int, table: Codes, codes: Codes) -> None:
    for r in range(len(codes)):
        codes[r] = first[r] * second_size + second[r]
        if not table[np.uint32(codes[r])]:
            table[np.uint32(codes[r])] = 1


@kernel(writes="counts")
def _count(codes: Codes, counts: Indices) -> None:
    for r in range(len(codes)):
        counts[np.uint32(codes[r])] += 1


@kernel(writes="out")
def _translate(table: Codes, codes: Codes, out: Codes) -> None:
    for r in range(len(codes)):
        out[r] = table[np.uint32(codes[r])] if codes[r] >= 0 else -1


@kernel(writes="rows")
def _first_rows(codes: Codes, rows: Indices) -> None:
    wanted = len(rows)
    for r in range(len(codes)):
        if rows[np.uint32(codes[r])] < 0:
            rows[np.uint32(codes[r])] = r
            wanted -= 1
            if not wanted:
                break


@kernel(writes="slots distinct codes")
def _number_by_hashing(
    keys: Indices, done: int, count: int, slots: Indices, distinct: Indices, codes: Codes
) -> tuple[int, int]:
    """Enter the `count` keys known so far, then go on from row `done` until the table is a third full.

    A slot holds a key and one more than its code.
    """
    last = np.uint64(len(slots) - 1)
    for code in range(count):
        slot = _slot(distinct[code], slots, last)
        slots[slot, 0], slots[slot, 1] = distinct[code], code + 1
    origin, far = np.int64(slots.ctypes.data), len(keys) - _AHEAD if len(slots) > _CACHED else 0
    for r in range(np.uint64(done), np.uint64(len(keys))):
        if np.int64(r) < far:
            prefetch(origin + 16 * np.int64(_hash(keys[r + np.uint64(_AHEAD)]) & last))
        slot = _slot(keys[r], slots, last)
        if not slots[slot, 1]:
            if 3 * count >= len(slots):
                return np.int64(r), count  # type: ignore[return-value]
            slots[slot, 0], slots[slot, 1], distinct[count] = keys[r], count + 1, keys[r]
            count += 1
        codes[r] = slots[slot, 1] - 1
    return len(keys), count


@subroutine
def _hash(key: np.int64) -> np.uint64:
    return np.uint64(key ^ (key >> 32)) * _MIXER >> np.uint64(32)


@subroutine
def _slot(key: np.int64, slots: Indices, last: np.uint64) -> np.uint64:
    """Return the slot that holds a key, or else the empty one in which it belongs."""
    slot = _hash(key) & last
    while slots[slot, 0] != key and slots[slot, 1]:
        slot = (slot + np.uint64(1)) & last
    return slot


def translated_together(codes: Sequence[Codes], tables: Sequence[Codes]) -> tuple[list[Codes], Indices, Indices]:
    """Translate columns of codes, none missing, and drop the rows in which any becomes -1.

    Return the columns that are left, the rows kept and the rows dropped.
    """
    size, codes = len(codes[0]), [np.ascontiguousarray(each, dtype=np.int32) for each in codes]
    where = np.array(
        [(address(own, size), address(table, len(table))) for own, table in zip(codes, tables, strict=True)]
    )
    found, kept, lost = np.empty((len(codes), size), dtype=np.int32), *np.empty((2, size), dtype=np.int64)
    count = _translate_together(where, found, kept, lost)
    return list(found[:, :count]), kept[:count], lost[: size - count]


@kernel(writes="found kept lost")
def _translate_together(where: Indices, found: Codes, kept: Indices, lost: Indices) -> int:
    """A block is translated where it belongs if nothing is dropped from it, and closed up only if something is."""
    count = 0
    for start in range(0, len(kept), _CLOSED_UP):
        size, signs = min(_CLOSED_UP, len(kept) - start), 0
        for f in range(len(where)):
            codes, table = pointer_to(where[f, 0] + 4 * start, np.uint32), pointer_to(where[f, 1], np.int32)
            own = found[f, count:]
            for r in range(size):
                own[r] = table[codes[r]]
                signs |= own[r]
        first = count
        if signs >= 0:
            rows = kept[count:]
            for r in range(size):
                rows[r] = start + r
            count += size
            continue
        for r in range(size):
            signs, at = 0, np.uint64(count)
            for f in range(len(where)):
                found[f, at] = found[f, np.uint64(first + r)]
                signs |= found[f, at]
            kept[at] = lost[np.uint64(start + r - count)] = start + r
            count += signs >= 0
    return count
