"""One look at every value of a batch: which rows are complete, and a fingerprint of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Flags, Hashes, Indices
from betahat.linalg.columns import Column, address, addresses
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import pointer_to

MISSING, INFINITE = 1, 2
"""The bits of a row's flag."""

_STRETCH = 1024
_EXPONENT, _CARRY, _TOP = np.uint64(0x7FF << 52), np.uint64(1 << 52), np.uint64(1 << 63)
_NONE = np.empty((0, 2), dtype=np.int64)
_MODULUS = 2**64


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Σ hᵢ and Σ i·hᵢ over the rows' hashes: the first ignores their order, and neither their batches."""

    rows: int = 0
    content: int = 0
    order: int = 0

    def __add__(self, later: "Fingerprint") -> "Fingerprint":
        order = self.order + later.order + self.rows * later.content
        return Fingerprint(self.rows + later.rows, (self.content + later.content) % _MODULUS, order % _MODULUS)


class RowScan(NamedTuple):
    """What has been seen of a batch's numbers: each row's hash and flag, and the NaNs in each column."""

    hashes: Hashes
    flags: Flags
    gaps: Indices

    @staticmethod
    def blank(rows: int, columns: int) -> "RowScan":
        return RowScan(
            np.empty(rows, dtype=np.uint64), np.zeros(rows, dtype=np.uint8), np.zeros(columns, dtype=np.int64)
        )


class Scan(NamedTuple):
    flags: Flags | None
    """None if every number is finite and every label present."""
    gaps: Indices
    """The rows missing from each column of numbers, and then of labels."""
    fingerprint: Fingerprint


def scan(
    rows: int, columns: Sequence[Column], labels: Sequence[tuple[Codes, Indices]] = (), known: RowScan | None = None
) -> Scan:
    """Look at numbers, unless they are `known` already, and at labels, given as codes and a hash for each level."""
    coded = np.array([(address(codes, rows), hashes.ctypes.data) for codes, hashes in labels]) if labels else _NONE
    if known is None:
        where, hashes, flags = addresses(columns, rows), np.empty(_STRETCH, np.uint64), np.zeros(rows, np.uint8)
        gaps = np.zeros(len(columns) + len(labels), dtype=np.int64)
    else:
        where, (hashes, flags, gaps) = _NONE, known
    whole, content, order = _scan(where, coded, known is None, hashes, flags, gaps, np.empty(_STRETCH, np.int64))
    return Scan(None if whole else flags, gaps, Fingerprint(rows, int(content), int(order)))


@subroutine
def mix(state: np.uint64, bits: np.uint64) -> np.uint64:
    """Shifts, not multiplications: AVX2 has no vector product of 64-bit integers."""
    mixed = state ^ bits
    mixed += mixed << np.uint64(21)
    return mixed ^ (mixed >> np.uint64(29))


@subroutine
def stir(at: int, start: int, hashes: Hashes) -> bool:
    """Mix into the hashes a column's rows from `start`, if it has an address. Return whether all are finite."""
    gaps, bits = np.uint64(0), pointer_to(at + 8 * start, np.uint64)
    for r in range(len(hashes) if at else 0):
        gaps |= (bits[r] & _EXPONENT) + _CARRY  # only an exponent of all ones carries into the top bit
        hashes[r] = mix(hashes[r], bits[r])
    return bool(gaps < _TOP)


@subroutine
def stir_low(at: int, start: int, hashes: Hashes) -> None:
    """As `stir`, for low parts. A zero or a gap changes nothing, since in another batch the row may have none."""
    values, bits = pointer_to(at + 8 * start, np.float64), pointer_to(at + 8 * start, np.uint64)
    for r in range(len(hashes) if at else 0):
        hashes[r] = mix(hashes[r], bits[r]) if abs(values[r]) > 0 else hashes[r]


@subroutine
def flag(where: Indices, start: int, flags: Flags, gaps: Indices, suspects: Indices) -> int:
    """Flag the rows from `start` that are not finite, count their NaNs, and list them. Return how many there are."""
    for r in range(len(flags)):
        suspects[r] = 0
    for j in range(len(where)):
        bits = pointer_to(where[j, 0] + 8 * start, np.uint64)
        for r in range(len(flags) if where[j, 0] else 0):
            suspects[r] |= np.int64((bits[r] & _EXPONENT) + _CARRY)
    count = 0
    for r in range(len(flags)):  # without a branch, which would be mispredicted
        suspect = suspects[r] < 0
        suspects[np.uint64(count)] = r
        count += suspect
    for j in range(len(where)):
        values, absent = pointer_to(where[j, 0] + 8 * start, np.float64), 0
        for k in range(count if where[j, 0] else 0):
            row = np.uint64(suspects[k])
            value = values[row]
            flags[row] |= MISSING * (value != value) + INFINITE * (abs(value) == np.inf)
            absent += value != value
        if absent:
            gaps[j] += absent
    return count


@kernel(writes="work every_flag gaps suspects")
def _scan(
    where: Indices, coded: Indices, fresh: bool, work: Hashes, every_flag: Flags, gaps: Indices, suspects: Indices
) -> tuple[bool, int, int]:
    seen, content, order = np.uint8(0), np.uint64(0), np.uint64(0)
    for start in range(0, len(every_flag), _STRETCH):
        flags = every_flag[start : start + _STRETCH]
        hashes = work[: len(flags)] if fresh else work[start : start + len(flags)]
        for r in range(len(flags) if fresh else 0):
            hashes[r] = 1
        finite = True
        for j in range(len(where)):
            finite &= stir(where[j, 0], start, hashes)
            stir_low(where[j, 1], start, hashes)
        if not finite:
            flag(where, start, flags, gaps, suspects)
        for j in range(len(coded)):
            codes, levels = pointer_to(coded[j, 0] + 4 * start, np.int32), pointer_to(coded[j, 1], np.uint64)
            for r in range(len(flags)):
                if codes[r] < 0:
                    flags[r] |= MISSING
                    gaps[len(gaps) - len(coded) + j] += 1
                else:
                    hashes[r] ^= levels[codes[r]]
                hashes[r] *= np.uint64(0x9E3779B97F4A7C15)
        for r in range(len(flags)):
            mixed = hashes[r] * np.uint64(0xD6E8FEB86659FD93)
            order -= content  # Σ i·hᵢ is (n - 1) Σ hᵢ less the sum of its running totals
            content += mixed ^ (mixed >> np.uint64(32))
        for r in range(len(flags)):
            seen = np.uint8(seen | flags[r])
    return not seen, content, order + np.uint64(len(every_flag) - 1) * content  # type: ignore[return-value]
