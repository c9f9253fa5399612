"""Matrix products that leave BLAS's threads asleep.

Once woken, OpenBLAS's threads spin for longer than most fits last, on the cores that ours need. Its settings
belong to the user, so a modest product is made of calls that are each too small for it to share out.
"""

from functools import reduce
from operator import add

import numpy as np

from betahat.linalg.arrays import Matrix
from betahat.linalg.columns import aligned
from betahat.linalg.threads import spans, together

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
    step = max(8, _UNSHARED * longest // work)
    if longest == inner:
        parts = (a[:, start : start + step] @ b[start : start + step] for start in range(0, inner, step))
        return reduce(add, parts)
    result = aligned(rows, columns, np.empty)
    tall, narrow, out = (a, b, result) if longest == rows else (b.T, a.T, result.T)

    def multiply(span: slice) -> None:
        whole = span.stop - (span.stop - span.start) % step
        stacks = (each[span.start : whole].reshape(-1, step, each.shape[1]) for each in (tall, out))
        np.matmul(next(stacks), narrow, out=next(stacks))
        out[whole : span.stop] = tall[whole : span.stop] @ narrow

    together(multiply, spans(longest, 2 * step))
    return result
