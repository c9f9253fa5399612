"""A rank-revealing Cholesky factorisation in double-double, with the inverse of its factor."""

from functools import partial

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Mask, Matrix, Vector
from betahat.linalg.compensated import divide, multiply, root
from betahat.linalg.doubledouble import DoubleDouble, add_multiple
from betahat.linalg.jit import kernel
from betahat.linalg.threads import together

ROUNDING = 1e-13
"""The share of a float64 column's size below which what is left of it counts as rounding."""

_STAGE = 64  # rows finished between one round of threads and the next
_PANEL = 8  # rows eliminated together, so that each earlier row is fetched once for all of them


@frozen
class Cholesky:
    """Gram-Schmidt on columns known only through their cross-products A.

    Each column in turn is residualised on the kept columns before it. A kept column's residual, at
    unit length, is a coordinate q. Then, for column j:

    - `factor[i, j]` is its coordinate along a kept earlier column i, so that R'R = A among the kept;
    - `combinations[j]` weighs the columns into its residual: [-coefficients, 1], or for a kept
      column that divided by the residual's length, which is row j of R⁻ᵀ;
    - `factor[j, j]` is the residual's length if it is kept, and its squared length if not;
    - `explained[j]` says that the residual is within rounding.
    """

    factor: DoubleDouble
    combinations: DoubleDouble
    kept: Mask
    explained: Mask


def cholesky(products: DoubleDouble, noise: Vector | None = None, candidates: int | None = None) -> Cholesky:
    """Factorise cross-products, keeping those of the first `candidates` columns that add something.

    `noise` is the length of each column's rounding error, by default `ROUNDING` of its own. A column
    adds nothing if its residual is no longer than the noise of the combination that leaves it, so
    units never decide. Later columns, such as responses, are residualised but never kept.
    """
    size = len(products)
    if noise is None:
        noise = ROUNDING * np.sqrt(np.abs(products.high.diagonal()))
    work, flags = np.zeros((4, size, size)), np.zeros((2, size), np.bool_)
    work[0], work[1] = products.high, products.low
    eliminate = partial(_eliminate, work, noise, size if candidates is None else candidates, flags)
    for first in range(0, size, _STAGE):
        last = min(first + _STAGE, size)
        eliminate(first, last, first, last)
        if last < size:  # the later rows do not depend on one another
            shares = [(first, last, start, min(start + _STAGE, size)) for start in range(last, size, _STAGE)]
            together(lambda share: eliminate(*share), shares)
    return Cholesky(DoubleDouble(work[0], work[1]), DoubleDouble(work[2], work[3]), flags[0], flags[1])


@kernel(writes="work flags")
def _eliminate(
    work: Matrix, noise: Vector, candidates: int, flags: Mask, first: int, last: int, begin: int, finish: int
) -> None:
    """Take rows first to last from rows begin to finish of [A | I]. In the end, A is R and I is R⁻ᵀ."""
    size = len(noise)
    upper, upper_low, lower, lower_low, kept = work[0], work[1], work[2], work[3], flags[0]
    for start in range(begin, finish, _PANEL):
        stop = min(start + _PANEL, finish)
        for i in range(first, min(last, stop)):
            if i >= start:  # every earlier row has now been taken from row i
                lower[i, i] = 1.0
                rounding = 0.0
                for k in range(i + 1):
                    rounding += (lower[i, k] * noise[k]) * (lower[i, k] * noise[k])
                flags[1, i] = not upper[i, i] > rounding
                kept[i] = i < candidates and not flags[1, i]
                scale, scale_low = 1.0, 0.0
                if kept[i]:
                    length, length_low = root(upper[i, i], upper_low[i, i])
                    scale, scale_low = divide(1.0, 0.0, length, length_low)
                for k in range(size):
                    pair = multiply(scale, scale_low, upper[i, k], upper_low[i, k])
                    upper[i, k], upper_low[i, k] = pair if k >= i else (0.0, 0.0)
                    lower[i, k], lower_low[i, k] = multiply(scale, scale_low, lower[i, k], lower_low[i, k])
            for j in range(max(start, i + 1), stop if kept[i] else 0):
                by, by_low, end = -upper[i, j], -upper_low[i, j], i + 1
                if by != 0.0:
                    add_multiple(by, by_low, upper[i, j:], upper_low[i, j:], upper[j, j:], upper_low[j, j:])
                    add_multiple(by, by_low, lower[i, :end], lower_low[i, :end], lower[j], lower_low[j])
