"""Matrix products that leave BLAS's threads asleep.

Once woken, OpenBLAS's threads spin for longer than most fits last, on the cores that ours need. Its settings
belong to the user, so a modest product is made of calls that are each too small for it to share out.
"""

import numpy as np

from betahat.linalg.arrays import Matrix
from betahat.linalg.columns import aligned

_UNSHARED = 1 << 18  # multiplications up to which OpenBLAS keeps a product of matrices on one thread
_WORTH_WAKING = 1 << 29


def matmul(a: Matrix, b: Matrix) -> Matrix:
    """Return `a @ b` for matrices or vectors."""
    if a.ndim == 1 or b.ndim == 1 or 1 in (len(a), b.shape[1]):  # BLAS shares these from a much smaller size
        return np.einsum(f"{'ij'[-a.ndim :]},{'jk'[: b.ndim]}", a, b)  # type: ignore[no-any-return]
    (rows, inner), columns = a.shape, b.shape[1]
    work, longest = rows * inner * columns, max(rows, inner, columns)
    if not _UNSHARED < work < _WORTH_WAKING:
        return a @ b
    step, result = max(8, _UNSHARED * longest // work), aligned(rows, columns)
    for start in range(0, longest, step):
        span = slice(start, start + step)
        if longest == rows:
            np.matmul(a[span], b, out=result[span])
        elif longest == columns:
            result[:, span] = a @ b[:, span]
        else:
            result += a[:, span] @ b[span]
    return result
