"""One look at every value of a batch: which rows are complete, and a fingerprint of them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.columns import Column, address, addresses
from betahat.linalg.jit import kernel
from betahat.linalg.vectors import pointer_to

_STRETCH = 2048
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
    rows: int, columns: Sequence[Column], labels: Sequence[tuple[Codes, Indices]] = ()
) -> tuple[Mask | None, Fingerprint]:
    """Return the rows whose numbers are finite and labels present (None for all), and the fingerprint.

    A label column is given as its codes and a hash for each level.
    """
    coded = [(address(codes, rows, "i"), hashes.ctypes.data) for codes, hashes in labels]
    complete, work = np.empty(rows, dtype=np.bool_), np.empty((2, min(rows, _STRETCH)), dtype=np.uint64)
    where = addresses(columns, rows)
    count, content, order = _scan(where, np.array(coded, dtype=np.int64).reshape(-1, 2), work, complete)
    return None if count == rows else complete, Fingerprint(rows, int(content), int(order))


@kernel(writes="work complete")
def _scan(where: Indices, coded: Indices, work: np.ndarray, complete: Mask) -> tuple[int, np.uint64, np.uint64]:
    hashes, gaps = work[0], work[1]
    count, content, order = 0, np.uint64(0), np.uint64(0)
    for start in range(0, len(complete), _STRETCH):
        size = min(_STRETCH, len(complete) - start)
        for r in range(size):
            hashes[r], gaps[r] = 1, 0
        for j in range(2 * len(where)):
            if where[j >> 1, j & 1]:
                bits = pointer_to(where[j >> 1, j & 1] + 8 * start, np.uint64)
                for r in range(size):
                    # Shifts, not multiplications: AVX2 has no vector product of 64-bit integers.
                    mixed = hashes[r] ^ bits[r]
                    mixed += mixed << np.uint64(21)
                    hashes[r] = mixed ^ (mixed >> np.uint64(29))
                    # Only an exponent of all ones carries into the top bit.
                    gaps[r] |= (bits[r] & np.uint64(0x7FF << 52)) + np.uint64(1 << 52)
        for j in range(len(coded)):
            codes, levels = pointer_to(coded[j, 0] + 4 * start, np.int32), pointer_to(coded[j, 1], np.uint64)
            for r in range(size):
                if codes[r] < 0:
                    gaps[r] = np.uint64(1 << 63)
                else:
                    hashes[r] ^= levels[codes[r]]
                hashes[r] *= np.uint64(0x9E3779B97F4A7C15)
        for r in range(size):
            mixed = hashes[r] * np.uint64(0xD6E8FEB86659FD93)
            mixed ^= mixed >> np.uint64(32)
            content += mixed
            order += mixed * np.uint64(start + r)
            whole = gaps[r] < np.uint64(1 << 63)
            complete[np.uint64(start + r)] = whole
            count += whole
    return count, content, order
