"""The parts of every sandwich: the rows' scores w e q, and the meat that is made of them.

In the coordinates q the bread is the identity. Residuals are in units of σ, so the meat is near the
identity too, whatever the units of the data.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from betahat.errors import DataError, LimitError
from betahat.estimate.combination import Combination
from betahat.estimate.scoring import ROUGH_ENOUGH, Chunk, coordinates
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.cholesky import cholesky
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.sources.labels import Labels

if TYPE_CHECKING:
    from betahat.inference.sandwich.satterthwaite import Satterthwaite

MAX_HELD = 250_000_000
"""Rows times columns, for the covariances that hold every row's scores. They take 8 bytes each, twice over."""

Way = Sequence[str]
"""The columns whose combination makes a cluster."""

_RIDGE = 1e-27  # above the rounding of the sums, so that a singular meat has a Cholesky factor


@frozen
class Meat:
    """What a robust estimator finds. The fields are those of `Covariance`."""

    description: str
    df: float
    root: Matrix
    hidden: Matrix | None = None
    notes: tuple[str, ...] = ()
    satterthwaite: "Satterthwaite | None" = None
    unrepaired: Matrix | None = None
    """The meat with its negative eigenvalues, for the kinds that can have any."""


@frozen
class Scores:
    """Gives a chunk's q and e / σ, neither of them weighted."""

    combinations: tuple[Combination, ...]
    width: int

    @staticmethod
    def of(solution: Solution) -> "Scores":
        """Each of q and e is evaluated in double-double only if much cancels in it."""
        system = solution.system
        length = math.sqrt(solution.residual_squares) if solution.sigma > 0 else 0.0
        residual, precise = standardised(solution), solution.cancellation > ROUGH_ENOUGH * length
        if precise != (solution.amplification > ROUGH_ENOUGH):
            return Scores((coordinates(solution), Combination.of(system, residual, precise)), len(system.raw))
        weights = DoubleDouble.concatenate([solution.basis, residual])
        return Scores((Combination.of(system, weights, precise),), len(system.raw))

    def __call__(self, chunk: Chunk) -> tuple[Matrix, Vector]:
        first, *second = (each(chunk.points) for each in self.combinations)
        return (first, second[0][0]) if second else (first[:-1], first[-1])


def standardised(solution: Solution) -> DoubleDouble:
    """Return a row that weighs the columns into e / σ, or into zero if there is no σ."""
    return solution.residual[None] * (
        math.sqrt(solution.df_resid) / math.sqrt(solution.residual_squares) if solution.sigma > 0 else 0.0
    )


def gram(columns: Matrix) -> DoubleDouble:
    """Return the cross-products of vectors given as contiguous rows."""
    return cross_products(list(columns), columns.shape[1])


def square_root(meat: DoubleDouble, factor: float = 1.0) -> Matrix:
    """Return F with F'F = factor · meat. It keeps small variances beside large ones, which the meat rounded loses."""
    found = cholesky(meat + np.diag(_RIDGE * meat.high.diagonal()), np.zeros(len(meat)))
    return math.sqrt(factor) * found.factor.high[found.kept]


def root_of_scores(scores: Matrix, factor: float = 1.0) -> Matrix:
    """As `square_root` of their `gram`. With fewer clusters than coordinates, F has only a row for each."""
    if scores.shape[1] < len(scores):
        return np.asarray(np.linalg.qr(math.sqrt(factor) * scores.T, mode="r"))
    return square_root(gram(scores), factor)


def complete_labels(chunk: Chunk, name: str) -> Labels:
    """Return a column of labels, refusing one that has missing values."""
    labels = chunk.labels(name)
    if labels.codes.min(initial=0) < 0:
        raise DataError(
            f"Column {name!r} has missing values in rows that the fit used, and a later call never changes the sample. "
            "Fill them in, or give the option to ols, which drops those rows."
        )
    return labels


def cluster_labels(chunk: Chunk, way: Way) -> Labels:
    """Return each row's cluster: its combination of the labels in these columns."""
    parts = [complete_labels(chunk, name) for name in way]
    return parts[0] if len(parts) == 1 else chunk.rows.batch.combined(way, chunk.rows.index)[chunk.span]


def check_held(solution: Solution, kind: str, instead: str) -> None:
    """Refuse a covariance that would hold too many numbers. `instead` names one that would not."""
    rows, columns = solution.system.moments.sample.used, len(solution.kept) + 2
    if rows * columns > MAX_HELD:
        raise LimitError(
            f"{kind} holds {columns:,} numbers for each of the {rows:,} rows, which is past the limit of "
            f"{MAX_HELD:,} in all. Use ",
            instead,
            ", which holds only sums.",
        )


def ratio(top: float, bottom: float) -> float:
    """Return a small-sample factor. With no degrees of freedom σ is missing, so any number will do."""
    return top / bottom if bottom > 0 else 1.0
