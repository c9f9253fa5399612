"""One look at every value of a batch: which rows are complete, and a fingerprint of them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Codes, Hashes, Indices, Mask
from betahat.linalg.columns import Column, address, addresses
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import pointer_to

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


def scan(
    rows: int, columns: Sequence[Column], labels: Sequence[tuple[Codes, Indices]] = (), stirred: Hashes | None = None
) -> tuple[Mask | None, Fingerprint]:
    """Return the rows whose numbers are finite and labels present (None for all), and the fingerprint.

    A label column is given as its codes and a hash for each level. If the numbers are known to be
    finite and have been `stirred` already, they are not read.
    """
    coded = np.array([(address(codes, rows, "i"), hashes.ctypes.data) for codes, hashes in labels]) if labels else _NONE
    complete, where = np.empty(rows, dtype=np.bool_), addresses(columns, rows) if stirred is None else _NONE
    hashes = np.empty(_STRETCH, dtype=np.uint64) if stirred is None else stirred
    whole, content, order = _scan(where, coded, stirred is None, hashes, complete)
    return None if whole else complete, Fingerprint(rows, int(content), int(order))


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


@kernel(writes="work complete")
def _scan(where: Indices, coded: Indices, fresh: bool, work: Hashes, complete: Mask) -> tuple[bool, int, int]:
    whole, content, order = True, np.uint64(0), np.uint64(0)
    for start in range(0, len(complete), _STRETCH):
        flags = complete[start : start + _STRETCH]
        hashes = work[: len(flags)] if fresh else work[start : start + len(flags)]
        for r in range(len(flags)):
            flags[r] = True
        for r in range(len(flags) if fresh else 0):
            hashes[r] = 1
        for j in range(len(where)):
            if not stir(where[j, 0], start, hashes):
                whole, bits = False, pointer_to(where[j, 0] + 8 * start, np.uint64)
                for r in range(len(flags)):
                    flags[r] &= bits[r] & _EXPONENT != _EXPONENT
            stir(where[j, 1], start, hashes)
        for j in range(len(coded)):
            codes, levels = pointer_to(coded[j, 0] + 4 * start, np.int32), pointer_to(coded[j, 1], np.uint64)
            for r in range(len(flags)):
                if codes[r] < 0:
                    whole = flags[r] = False
                else:
                    hashes[r] ^= levels[codes[r]]
                hashes[r] *= np.uint64(0x9E3779B97F4A7C15)
        for r in range(len(flags)):
            mixed = hashes[r] * np.uint64(0xD6E8FEB86659FD93)
            order -= content  # Σ i·hᵢ is (n - 1) Σ hᵢ less the sum of its running totals
            content += mixed ^ (mixed >> np.uint64(32))
    return whole, content, order + np.uint64(len(complete) - 1) * content  # type: ignore[return-value]
