"""Lengths of rows, in one call each: on a small fit, every call into numpy counts."""

import numpy as np

from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.jit import kernel


def unit_rows(directions: Matrix) -> tuple[Matrix, Vector]:
    """Return each row at length one, and its length, such that no square leaves the range. Zeros stay zeros."""
    units, lengths = np.array(directions, dtype=np.float64, order="C"), np.empty(len(directions))
    _normalise(units, lengths)
    return units, lengths


@kernel(writes="rows lengths")
def _normalise(rows: Matrix, lengths: Vector) -> None:
    for i in range(len(rows)):
        size, squares = 5e-324, 0.0
        for j in range(rows.shape[1]):
            size = abs(rows[i, j]) if abs(rows[i, j]) > size else size
        for j in range(rows.shape[1]):
            rows[i, j] /= size
            squares += rows[i, j] * rows[i, j]
        length = np.sqrt(squares)
        for j in range(rows.shape[1] if length else 0):
            rows[i, j] /= length
        lengths[i] = size * length
