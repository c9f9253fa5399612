"""Reading the fitted rows again, and refusing if they are no longer the same."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from betahat.design.layout import Layout
from betahat.design.rows import Design
from betahat.errors import DataError, LimitError
from betahat.estimate.combination import Combination
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.linalg.arrays import Matrix
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.gram import cross_products
from betahat.linalg.scan import Fingerprint
from betahat.sources.base import Batch, Reader, Request, Source, Sums

Result = TypeVar("Result")

_TRUSTED = 2e7  # the amplification up to which the sums leave about fifteen digits


@frozen
class Passes:
    """Passes over a system's rows. The functions given run on threads or workers, so they must pickle."""

    system: System
    reader: Reader

    @staticmethod
    def over(system: System, source: Source | None, purpose: str, labels: Sequence[str] = ()) -> "Passes":
        """Open the source again, with further label columns if asked. `purpose` starts a sentence."""
        if source is None:
            raise DataError(
                f"{purpose} needs the rows of the fit, and a model that was saved, pickled or built from "
                "a covariance table does not hold them. Fit the model on the data again."
            )
        source.kinds(labels)
        return Passes(system, source.open(system.design.specification.request | Request(labels=tuple(labels))))

    def reduce(self, function: Callable[[Chunk], Result], ordered: bool = False) -> Result:
        """Return the sum of a function of each batch's used rows. It should `split` them before it widens them."""
        fingerprint, total = self.reader.reduce(partial(_apply, self.system.design, self.system.layout, function))
        self._check(fingerprint, ordered)
        return total  # type: ignore[no-any-return]

    def collect(self, function: Callable[[Chunk], Result]) -> list[Result]:
        """Return a function of each batch's used rows, in row order."""
        return list(self.stream(function))

    def stream(self, function: Callable[[Chunk], Result]) -> Iterator[Result]:
        """As `collect`, a batch at a time. Changed data are refused only after the last."""
        seen = Fingerprint()
        for fingerprint, result in self.reader.map(partial(_apply, self.system.design, self.system.layout, function)):
            seen += fingerprint
            yield result
        self._check(seen, ordered=True)

    def per_row(self, function: Callable[[Chunk], Matrix], used_only: bool = False) -> Matrix:
        """Return a function's values (a row for each quantity) with a column for each input row, NaN if unused."""
        width = len(self.system.raw)
        return np.concatenate(self.collect(partial(by_row, function, width, used_only)), axis=1)

    def _check(self, fingerprint: Fingerprint, ordered: bool) -> None:
        check_unchanged(self.system.moments.sample.fingerprint, fingerprint, ordered)


def check_unchanged(fitted: Fingerprint, fingerprint: Fingerprint, ordered: bool) -> None:
    """Refuse rows that are not those fitted, or if `ordered`, are in another order."""
    if (fingerprint.rows, fingerprint.content) != (fitted.rows, fitted.content):
        raise changed()
    if ordered and fingerprint.order != fitted.order:
        raise DataError(
            "The rows are not in the order that they had when the model was fitted, so results cannot be "
            "matched to them. Fit again; if the data are a lazy query, sort or collect it first."
        )


def by_row(function: Callable[[Chunk], Matrix], width: int, used_only: bool, chunk: Chunk) -> Matrix:
    """Return a function's values on a chunk, a piece at a time, for its used rows or for all its batch's."""
    values = np.concatenate([function(piece) for piece in chunk.split(width)], axis=1)
    return values if used_only else chunk.rows.spread(values)


def changed() -> DataError:
    """Return the error for data that are no longer those fitted."""
    return DataError(
        "The data have changed since the model was fitted. Fit it again, or restore the data. "
        "If they are a lazy query or a Dask frame, whose values may differ from run to run, collect them first."
    )


def _apply(design: Design, layout: Layout, function: Callable[[Chunk], Any], batch: Batch) -> Sums:
    try:
        chunk = Chunk.of(design, layout, batch)
    except (DataError, LimitError) as error:  # these rows raised nothing when they were fitted
        raise changed() from error
    return Sums((chunk.rows.sample.fingerprint, function(chunk)))


def is_trusted(solution: Solution) -> bool:
    """Whether the regressors are far enough from singular that the sums alone give every digit of a coefficient."""
    return solution.amplification < _TRUSTED


def refine(solution: Solution, passes: Passes) -> Solution:
    """Take one more pass if the sums' own rounding could show: in a nearly singular or nearly perfect fit."""
    if is_trusted(solution) and not (
        solution.df_resid and solution.cancellation**2 > _TRUSTED**2 * solution.residual_squares
    ):
        return solution
    both = Combination.of(solution.system, DoubleDouble.concatenate([solution.basis, solution.residual[None]]))
    return solution.refined(passes.reduce(partial(_cross_products, both)))


def _cross_products(combination: Combination, chunk: Chunk) -> DoubleDouble:
    def of(piece: Chunk) -> DoubleDouble:
        values = combination.exactly(piece.points)
        return cross_products([values[k] for k in range(len(values))], piece.size, piece.weights)

    return reduce(add, map(of, chunk.split(len(combination.dense))))
