"""One look at every value of a batch: which rows are complete, and a fingerprint of them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Flags, Hashes, Indices
from betahat.linalg.columns import BLOCK, Column, address, addresses
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import pointer_to, prefetch

MISSING, INFINITE = 1, 2
"""The bits of a row's flag."""

_EXPONENT, _CARRY, _TOP = np.uint64(0x7FF << 52), np.uint64(1 << 52), np.uint64(1 << 63)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MODULUS = 2**64


@dataclass(slots=True, unsafe_hash=True)
class Fingerprint:
    """Σ hᵢ and Σ i·hᵢ over the rows' hashes: the first ignores their order, and neither their batches."""

    rows: int = 0
    content: int = 0
    order: int = 0

    def __add__(self, later: "Fingerprint") -> "Fingerprint":
        order = self.order + later.order + self.rows * later.content
        return Fingerprint(self.rows + later.rows, (self.content + later.content) % _MODULUS, order % _MODULUS)


class Scan(NamedTuple):
    """What a look at a batch found."""

    flags: Flags | None
    """None if every number is finite and every label present."""
    missing: Indices
    """The rows missing from each column of numbers, and then of labels."""
    fingerprint: Fingerprint


Coded = Sequence[tuple[Codes, Indices]]
"""Columns of labels, each as its codes and a hash for each level."""


class Scanner(NamedTuple):
    """The arrays that a kernel fills as it looks at a batch, a block of rows at a time."""

    coded: Indices
    hashes: Hashes
    """Those of the rows of one block."""
    flags: Flags
    missing: Indices
    totals: Hashes
    """The two sums of the fingerprint so far, and whether any row has been flagged."""
    suspects: Indices
    """Room to list the flagged rows of one block."""

    @staticmethod
    def blank(rows: int, columns: int, labels: Coded = ()) -> "Scanner":
        """The caller keeps the labels alive while a kernel reads them."""
        coded = np.empty((len(labels), 2), np.int64)
        for k, (codes, levels) in enumerate(labels):
            coded[k] = address(codes, rows), levels.ctypes.data
        flags, missing = np.zeros(rows, np.uint8), np.zeros(columns + len(labels), np.int64)
        hashes, suspects = np.empty(min(rows, BLOCK), np.uint64), np.empty(BLOCK, np.int64)
        return Scanner(coded, hashes, flags, missing, np.zeros(3, np.uint64), suspects)

    def found(self) -> Scan:
        """Return the result, once a kernel has been through all rows."""
        (content, running, flagged), rows = self.totals.tolist(), len(self.flags)
        order = ((rows - 1) * content - running) % _MODULUS  # Σ i·hᵢ is (n - 1) Σ hᵢ less the sum of its running totals
        return Scan(self.flags if flagged else None, self.missing, Fingerprint(rows, content, order))


def scan(rows: int, columns: Sequence[Column], labels: Coded = ()) -> Scan:
    """Look at numbers and labels."""
    scanner = Scanner.blank(rows, len(columns), labels)
    _scan(addresses(columns, rows), *scanner)
    return scanner.found()


@subroutine
def mix(state: np.uint64, bits: np.uint64) -> np.uint64:
    """Shifts, not multiplications: AVX2 has no vector product of 64-bit integers."""
    mixed = state ^ bits
    mixed += mixed << np.uint64(21)
    return mixed ^ (mixed >> np.uint64(29))


@subroutine
def stir(at: int, start: int, hashes: Hashes) -> bool:
    """Mix into the hashes a column's rows from `start`, if it has an address. Return whether all are finite."""
    carried, bits = np.uint64(0), pointer_to(at + 8 * start, np.uint64)
    for r in range(len(hashes) if at else 0):
        carried |= (bits[r] & _EXPONENT) + _CARRY  # only an exponent of all ones carries into the top bit
        hashes[r] = mix(hashes[r], bits[r])
    return bool(carried < _TOP)


@subroutine
def stir_low(at: int, start: int, hashes: Hashes) -> None:
    """As `stir`, for low parts. A zero or a gap changes nothing, since in another batch the row may have none."""
    values, bits = pointer_to(at + 8 * start, np.float64), pointer_to(at + 8 * start, np.uint64)
    for r in range(len(hashes) if at else 0):
        hashes[r] = mix(hashes[r], bits[r]) if abs(values[r]) > 0 else hashes[r]


@subroutine
def flag(where: Indices, start: int, flags: Flags, missing: Indices, suspects: Indices) -> int:
    """Flag the rows from `start` that are not finite, and count their NaNs. List and count all flagged rows."""
    for r in range(len(flags)):
        suspects[r] = -np.int64(flags[r])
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
            missing[j] += absent
    return count


@subroutine
def finish_rows(coded: Indices, start: int, hashes: Hashes, flags: Flags, missing: Indices, totals: Hashes) -> bool:
    """Mix in the labels of the rows from `start`, and add the hashes to the totals. Return whether none is missing."""
    whole = True
    for j in range(len(coded)):
        codes, levels = pointer_to(coded[j, 0] + 4 * start, np.int32), pointer_to(coded[j, 1], np.uint64)
        absent = 0
        for r in range(len(hashes)):
            absent += codes[r] < 0
        for r in range(0 if absent else len(hashes)):
            hashes[r] = (hashes[r] ^ levels[codes[r]]) * _GOLDEN
        for r in range(len(hashes) if absent else 0):
            flags[r] |= MISSING * (codes[r] < 0)
            hashes[r] = (hashes[r] if codes[r] < 0 else hashes[r] ^ levels[codes[r]]) * _GOLDEN
        for r in range(0, BLOCK, 16):
            prefetch(coded[j, 0] + 4 * (start + BLOCK + r))
        missing[len(missing) - len(coded) + j] += absent
        whole &= not absent
    content, running = totals[0], totals[1]
    for r in range(len(hashes)):
        mixed = hashes[r] * np.uint64(0xD6E8FEB86659FD93)
        running += content
        content += mixed ^ (mixed >> np.uint64(32))
    totals[0], totals[1] = content, running
    return whole


@kernel(writes="work every_flag missing totals suspects")
def _scan(
    where: Indices, coded: Indices, work: Hashes, every_flag: Flags, missing: Indices, totals: Hashes, suspects: Indices
) -> None:
    for start in range(0, len(every_flag), BLOCK):
        flags = every_flag[start : start + BLOCK]
        hashes = work[: len(flags)]
        for r in range(len(flags)):
            hashes[r] = 1
        finite = True
        for j in range(len(where)):
            finite &= stir(where[j, 0], start, hashes)
            stir_low(where[j, 1], start, hashes)
        if not finish_rows(coded, start, hashes, flags, missing, totals) & finite:
            totals[2] |= np.uint64(flag(where, start, flags, missing, suspects))
