"""CR2 and CR3: each cluster's residuals are first multiplied by (I - Hᵍᵍ)^(-1/2) or (I - Hᵍᵍ)⁻¹.

With Z the cluster's rows of an orthonormal basis of the whole model, Hᵍᵍ = ZZ' and Z'f(ZZ') = f(Z'Z)Z'.
So the work is done on the smaller of the two, for many clusters of about one size at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, log
from typing import NamedTuple

import numpy as np

from betahat.absorb.dummies import Dummies
from betahat.errors import LimitError
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.frozen import frozen
from betahat.inference.sandwich.clustered import alike_clusters, describe_clusters
from betahat.inference.sandwich.estimators import Clustered
from betahat.inference.sandwich.hidden import hidden_in_clusters
from betahat.inference.sandwich.nesting import Nesting
from betahat.inference.sandwich.satterthwaite import Satterthwaite, satterthwaite
from betahat.inference.sandwich.scores import Meat, Scores, check_held, cluster_labels, root_of_scores
from betahat.inference.subspaces import instrument_directions, slope_directions
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.threads import in_parallel
from betahat.messages import option
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, stacked

MAX_WIDTH = 2_000
"""Coefficients plus absorbed levels, not counting the largest factor's if it is nested in the clusters."""
MAX_SPREAD = 100_000_000
"""For CR2: that width, times the clusters, times the coefficients."""
MAX_WORK = 5 * 10**11
"""The rows, times that width, times the lesser of the width and a cluster's mean size."""

_NEARLY_ONE = 1e-10
_SMALL = 0.05  # a trace up to which a power series is quicker than eigenvalues
_BLOCK_VALUES = 1 << 19


@frozen
class _Basis:
    """The rows of [Z e], weighted: first q, then the fixed effects' coordinates, made only when wanted."""

    rows: Matrix
    roots: Vector | None
    dummies: Dummies
    absorbed: Absorbed
    nested: bool

    def __call__(self, indices: Indices) -> Matrix:
        found = self.rows.take(indices, axis=0)
        if not self.absorbed:
            return found
        effects = self._effects(indices)
        effects = effects if self.roots is None else effects * self.roots[indices, None]
        return np.hstack([found[:, :-1], effects, found[:, -1:]])

    def _effects(self, indices: Indices) -> Matrix:
        """If the largest factor is nested in the clusters it is left out: it then drops out of every formula."""
        found = self.absorbed.coordinates(self.dummies[indices])
        return found.dense if self.nested else np.hstack([found.dense, found.written_out()])


class _Adjusted(NamedTuple):
    """For each cluster its adjusted score and Satterthwaite's two matrices; and hidden directions, with a row each."""

    scores: Matrix
    own: Matrix
    spread: Matrix
    hidden: Matrix
    hiding_rows: Indices


def adjusted(estimator: Clustered, solutions: Sequence[Solution], passes: Passes) -> list[Meat]:
    """Return each solution's meat. Degrees of freedom rest on the regressors alone, so outcomes share them."""
    meats, degrees = [], dict[bytes, Satterthwaite | None]()
    for solution in solutions:
        meat = _meat(estimator, solution, passes)
        meats.append(replace(meat, satterthwaite=degrees.setdefault(solution.basis.high.tobytes(), meat.satterthwaite)))
    return meats


def _meat(estimator: Clustered, solution: Solution, passes: Passes) -> Meat:
    kind, (name,) = estimator.kind, estimator.clusters
    check_held(solution, kind, option("vcov", "CR1"))
    size, absorbed = len(solution.kept), solution.system.absorbed
    _check_width(kind, size + absorbed.dense_width)
    basis, labels = _gather(estimator.labels, solution, passes)
    count, width = len(labels.levels), basis(np.arange(1)).shape[1] - 1
    description = describe_clusters(kind, {name: count})
    _check_width(kind, width)
    _check_cost(kind, len(labels.codes), count, width, size)
    parts = list(
        in_parallel(partial(_adjust, basis, size, width, kind == "CR2"), blocks_of_clusters(labels.codes, width))
    )
    scores, own, spread, directions, hiding_rows = map(np.concatenate, zip(*parts, strict=True))
    del parts, basis
    hidden, notes = None, alike_clusters(name, labels.levels)
    if len(directions):
        hidden = directions.T @ directions
        notes = hidden_in_clusters(solution, directions, labels[hiding_rows], name, estimator.textbook) + notes
    root = root_of_scores(np.ascontiguousarray(scores.T))
    if kind == "CR3" or not size:
        return Meat(description, count - 1, root, hidden, notes)
    tests = slope_directions(solution), instrument_directions(solution)
    degrees = satterthwaite(own, spread, solution.unit_directions, tests)
    return Meat(f"{description}, with Satterthwaite degrees of freedom", count - 1, root, hidden, notes, degrees)


def _check_width(kind: str, width: int) -> None:
    if width > MAX_WIDTH:
        raise LimitError(
            f"{kind} is limited to {MAX_WIDTH:,} coefficients and absorbed levels, and this model has {width:,}. "
            "The largest fixed effect does not count if it is nested in the clusters. Use ",
            option("vcov", "CR1"),
            ".",
        )


def _check_cost(kind: str, rows: int, clusters: int, width: int, size: int) -> None:
    if (work := rows * width * min(width, rows / clusters)) > MAX_WORK:
        raise LimitError(
            f"{kind} on {rows:,} rows, with {width:,} coefficients and absorbed levels, would take {work:.1e} steps, "
            f"which is past the limit of {MAX_WORK:.0e}. Use ",
            option("vcov", "CR1"),
            ".",
        )
    if kind == "CR2" and clusters * width * size > MAX_SPREAD:
        raise LimitError(
            f"CR2's degrees of freedom need {width * size:,} numbers for each of {clusters:,} clusters, which is past "
            f"the limit of {MAX_SPREAD:,} in all. With so many clusters, use ",
            option("vcov", "CR1", "CR3"),
            ".",
        )


def _gather(names: Sequence[str], solution: Solution, passes: Passes) -> tuple[_Basis, Labels]:
    absorbed = solution.system.absorbed
    rows, roots, clusters, parts = passes.reduce(partial(_rows, Scores.of(solution), names))
    labels, dummies, nested = stacked(clusters).used(), Dummies.concatenate(parts), True
    if absorbed:
        nested = Nesting.of(Labels(dummies.codes[absorbed.largest], absorbed.levels[absorbed.largest]), labels).holds
    absorbed = Absorbed() if nested and len(absorbed.sizes) < 2 else absorbed
    return _Basis(np.concatenate(rows), np.concatenate(roots) if roots else None, dummies, absorbed, nested), labels


def _rows(scores: Scores, names: Sequence[str], chunk: Chunk) -> Sums:
    rows = [np.vstack(scores(piece)).T.copy() for piece in chunk.split(scores.width)]
    roots = [] if chunk.weights is None else [np.sqrt(chunk.weights)]
    rows = [np.concatenate(rows) * roots[0][:, None]] if roots else rows
    return Sums((rows, roots, [cluster_labels(chunk, names)], [chunk.points.dummies]))


def blocks_of_clusters(codes: Codes, width: int) -> Iterator[Indices]:
    """Yield the rows of several clusters of about one size: a line for each, padded with -1."""
    order, sizes = np.argsort(codes.astype(np.int64) << 32 | np.arange(len(codes))), np.bincount(codes)
    starts, classes = np.cumsum(sizes) - sizes, np.ceil(4 * np.log2(sizes))
    for each in np.unique(classes):
        members = np.flatnonzero(classes == each)
        slots = np.arange(sizes[members].max())
        step = max(1, _BLOCK_VALUES // (max(len(slots), width) * (width + 1)))
        for start in range(0, len(members), step):
            some = members[start : start + step, None]
            yield np.where(slots < sizes[some], order.take(starts[some] + slots, mode="clip"), -1)


def _adjust(basis: _Basis, size: int, width: int, is_cr2: bool, indices: Indices) -> _Adjusted:
    def rows(some: Indices) -> Matrix:
        found = basis(some.ravel()).reshape(*some.shape, width + 1)
        found[some < 0] = 0.0
        return found

    # [Z e]' f(ZZ') Q is `left @ f(inner) @ right`.
    if indices.shape[1] <= width:
        z = rows(indices)
        left, inner, right = z.swapaxes(1, 2), z[:, :, :-1] @ z[:, :, :-1].swapaxes(1, 2), z[:, :, :size]
    else:
        pieces = np.array_split(indices, 1 + indices.size * width // (4 * _BLOCK_VALUES), axis=1)
        left = sum((z.swapaxes(1, 2) @ z[:, :, :-1] for z in map(rows, pieces)), np.zeros((1, 1, 1)))
        inner, right = left[:, :-1], np.eye(width, size)
    moved, along = _inverse_power(inner, right, 0.5 if is_cr2 else 1.0)
    both, kept = left @ moved, len(indices) * is_cr2
    own = left[:kept, :size] @ (right[:kept] if right.ndim > 2 else right) - along[:kept].swapaxes(1, 2) @ along[:kept]
    clusters, which = np.nonzero(np.square(along).sum(axis=2) > 1e-12)
    return _Adjusted(both[:, -1].copy(), own, both[:kept, :-1].copy(), along[clusters, which], indices[clusters, 0])


def _inverse_power(inner: Matrix, right: Matrix, power: float) -> tuple[Matrix, Matrix]:
    """Return (I - inner)^-power @ right where that exists, and `right` along the eigenvectors where it does not."""
    largest = float(np.einsum("gaa->g", inner).max())
    if largest < _SMALL:
        total = right
        for term in range(ceil(log(1e-16) / log(max(largest, 1e-16))), 0, -1):
            total = right + (power + term - 1) / term * (inner @ total)
        return total, np.zeros((len(inner), 0, right.shape[-1]))
    values, vectors = np.linalg.eigh(inner)
    along, singular = vectors.swapaxes(1, 2) @ right, values[:, :, None] > 1 - _NEARLY_ONE
    room = np.where(singular, np.inf, 1 - values[:, :, None])
    return vectors @ (along / room**power), along * singular
