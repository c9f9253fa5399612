"""Every combination of the model's columns that is zero outside one cluster, from one pass and one eigenproblem.

Give each cluster its own number r, and let Z be an orthonormal basis of the regressors and the effects' dummies.
A combination v = Zc is confined to a cluster exactly if multiplying it by r, row by row, only rescales it. Then c
is an eigenvector of Z'rZ whose eigenvalue is that cluster's number, and c'Z'r²Zc is its square: r has no variance
under v². As q is the start of Z, the start of c is the direction d.

The sums are taken of the layout's columns and the dummies as they are, of which a row has few, and weighed into Z
afterwards. An effect that is nested in the clusters is projected out instead, since r is constant in its levels.
"""

from functools import reduce

import numpy as np
import polars as pl

from betahat.design.layout import Layout
from betahat.estimate.cells import variables_of
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk
from betahat.estimate.solution import Solution
from betahat.estimate.sparse import Sparse
from betahat.frozen import frozen
from betahat.inference.sandwich.cell_sums import CellSums
from betahat.inference.sandwich.cluster_scores import ClusterScores
from betahat.inference.sandwich.scores import Way, cluster_labels
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import address, addresses
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.numbering import number_codes
from betahat.linalg.threads import spans, together
from betahat.linalg.vectors import fma, load_quad, pointer_to, store
from betahat.sources.base import Sums
from betahat.sources.labels import Levels, encode

_NUMBERED = 4096  # the clusters of greatest leverage, whose numbers are far enough apart to tell
_TOLERANCE = 1e-7  # of a mean or variance of r, a hundred times the rounding that is allowed
_SOUND = 1e-5  # the least share of a dummy's squares that float64 can be trusted to have left


def confined_directions(solution: Solution, passes: Passes, groups: ClusterScores) -> tuple[Matrix, Indices] | None:
    """Return the directions as rows, and the cluster of each.

    Return None if the effects are so many that this would cost more than a few fits, or float64 is not enough.
    """
    system, k = solution.system, len(solution.kept)
    absorbed, width = system.absorbed, len(system.raw)
    projected = max((f for f, holds in enumerate(groups.nested) if holds), key=absorbed.sizes.__getitem__, default=None)
    levels = 1 if projected is None else absorbed.sizes[projected]
    effects = [f for f, variables in enumerate(variables_of(system.design.specification)) for _ in variables]
    shares = [each.high for each, f in zip(absorbed.shares, effects, strict=True) if f != projected]
    if sum(map(len, shares)) > 2 * width + min(500, 20_000_000 // levels):
        return None
    ranked = np.argsort(-groups.bounds)[:_NUMBERED]
    rng, numbers = np.random.default_rng(0), np.zeros(len(groups.levels))
    numbers[ranked] = (1 + rng.permutation(len(ranked)) + rng.uniform(0, 0.5, len(ranked))) / len(ranked)
    reader = _Moments(
        system.layout,
        np.asarray(solution.basis.high.any(axis=0)),
        absorbed.sizes,
        projected,
        groups.way,
        groups.levels,
        numbers,
    )
    moments, squares, rank = _projected(passes.reduce(reader), sum(f == projected for f in effects))

    dummies = _whitening(moments[0][width:, width:], np.sqrt(squares[width:]))
    dummies = np.pad(dummies[dummies.any(axis=1)], [(0, 0), (width, 0)])
    basis = np.block([[solution.basis.high, *(-solution.basis.high @ each.T for each in shares)], [dummies]])
    # Each moment is let go once it has been used.
    error = np.abs(basis[:k] @ moments.pop(0) @ basis[:k].T - np.eye(k)).max()
    if rank + len(dummies) != absorbed.rank or error > _TOLERANCE / 100:
        return None
    means, vectors = np.linalg.eigh(basis @ moments.pop(0) @ basis.T)
    owners = ranked[[np.abs(mean - numbers[ranked]).argmin() for mean in means]]
    matched = np.flatnonzero(np.abs(means - numbers[owners]) < _TOLERANCE)
    columns = vectors[:, matched].T @ basis
    found = matched[((columns @ moments.pop()) * columns).sum(axis=1) - means[matched] ** 2 < _TOLERANCE]
    return vectors[:k, found].T, owners[found]


def _whitening(products: Matrix, lengths: Vector) -> Matrix:
    """Return as rows orthonormal combinations of columns that once had these lengths, and zeros for the rest."""
    scales = 1 / np.where(lengths > 0, lengths, np.inf)[..., None, :]
    values, vectors = np.linalg.eigh(products * scales * scales.swapaxes(-1, -2))
    return np.asarray(vectors.swapaxes(-1, -2) * scales / np.sqrt(np.where(values > _SOUND, values, np.inf))[..., None])


def _projected(found: Sums, variables: int) -> tuple[list[Matrix], Vector, int]:
    """Return the three moments less the projected effect, the columns' squares before that, and the effect's rank."""
    upper, sums = found
    width, squares, rank = len(upper), 2 * upper[:, :, 0].diagonal()[:-1], 0
    if variables:
        by_level = sums.total()[1].reshape(-1, variables, width + variables + 2)
        own = by_level[:, :, width:-2]
        whitening = np.ascontiguousarray(_whitening(own, np.sqrt(np.einsum("lss->ls", own))))

        def subtracted(span: slice) -> Matrix:
            into = np.zeros(upper.shape) if span.start else upper
            _subtract_levels(by_level[span], whitening[span], np.empty(width, np.int64), np.zeros(width + 4), into)
            return into

        for part in together(subtracted, spans(len(by_level), max(2_000, 4 * width)))[1:]:
            upper += part
        rank = int(whitening.any(axis=2).sum())
    return [upper[:-1, :-1, p] + upper[:-1, :-1, p].T for p in range(3)], squares, rank


@frozen
class _Moments:
    """Gives half of Σ w rᵖ z z' for p = 0, 1, 2, with z the layout's columns, the dummies and a spare column.

    And for each level of the `projected` effect and each of its variables x: Σ w x z, Σ w x x', Σ w and Σ w r.
    """

    layout: Layout
    wanted: Mask
    """Of the layout's columns."""
    sizes: list[int]
    projected: int | None
    way: Way
    clusters: Levels
    numbers: Vector

    def __call__(self, chunk: Chunk) -> Sums:
        rows, effects = chunk.size, chunk.points.dummies
        sets = [(f, codes, x) for f, codes in enumerate(effects.codes) for x in effects.variables[f]]
        others = (Sparse.dummies(codes, self.sizes[f], x) for f, codes, x in sets if f != self.projected)
        z = reduce(Sparse.beside, others, Sparse.of(self.layout, chunk.points))
        wanted = np.concatenate([self.wanted, np.ones(z.width - len(self.wanted), dtype=np.bool_), [False]])
        entries = [(part.cells, x, part.grid[:, j]) for part in z.parts for j, x in enumerate(part.values)]
        cells, values, grids = zip(*(entry for entry in entries if wanted[entry[2]].any()), strict=True)
        own = [x for f, _, x in sets if f == self.projected]
        where = [0 if each is None else address(each, rows) for each in cells], np.cumsum([0, *map(len, grids[:-1])])
        clusters = cluster_labels(chunk, self.way)
        levels, present = clusters.codes, np.arange(0)
        if self.projected is not None:  # each of many files has few of the levels, and must not pay for all
            levels, present = number_codes(effects.codes[self.projected], self.sizes[self.projected])
        upper, line = np.zeros((z.width + 1, z.width + 1, 4)), (len(own), z.width + len(own) + 3)
        by_level = np.zeros((len(present), line[0] * line[1]))
        _add_moments(
            clusters.codes,
            self.numbers[self.clusters.locate(clusters.levels)],
            np.column_stack(where),
            np.concatenate(grids) % (z.width + 1),
            addresses([*values, *own, chunk.weights], rows),
            levels,
            np.empty(len(cells) + len(own), dtype=np.int64),
            np.zeros(len(cells) + len(own) + 5),
            upper,
            by_level.reshape(len(present), *line),
        )
        return Sums((upper, CellSums.of([encode(pl.Series(present))], by_level)))


@kernel(writes="columns values upper by_level")
def _add_moments(
    clusters: Codes,
    numbers: Vector,
    cells: Indices,
    grids: Indices,
    where: Indices,
    levels: Codes,
    columns: Indices,
    values: Vector,
    upper: Matrix,
    by_level: Matrix,
) -> None:
    """A row's entries are first listed: their `columns` and `values`, with the projected effect's and then w last."""
    entries, width = len(cells), len(upper)
    for s in range(by_level.shape[1]):
        columns[entries + s] = width + s
    for i in range(len(clusters)):
        for a in range(entries):
            columns[a] = grids[cells[a, 1] + (pointer_to(cells[a, 0], np.int32)[i] if cells[a, 0] else 0)]
        for a in range(len(where)):
            values[a] = pointer_to(where[a, 0], np.float64)[i] if where[a, 0] else 1.0
        weight, r = values[len(where) - 1], numbers[clusters[i]]
        _add_products(columns, values, entries, weight, r, upper)
        for s in range(by_level.shape[1]):
            sums = by_level[levels[i], s]
            for a in range(len(columns)):
                sums[columns[a]] += weight * values[entries + s] * values[a]
            sums[-2] += weight
            sums[-1] += weight * r


@kernel(writes="columns values upper")
def _subtract_levels(by_level: Matrix, whitening: Matrix, columns: Indices, values: Vector, upper: Matrix) -> None:
    """A level's sums are as sparse as its rows."""
    for level in range(len(by_level)):
        for s in range(by_level.shape[1]):
            entries = 0
            for column in range(len(upper) - 1):
                columns[entries], values[entries] = column, 0.0
                for t in range(by_level.shape[1]):
                    values[entries] += whitening[level, s, t] * by_level[level, t, column]
                entries += values[entries] != 0.0
            _add_products(columns, values, entries, -1.0, by_level[level, 0, -1] / by_level[level, 0, -2], upper)


@subroutine
def _add_products(columns: Indices, values: Vector, entries: int, weight: float, r: float, upper: Matrix) -> None:
    """Add half of w rᵖ z z' for one z. The last four `values` are room for the powers of r."""
    values[-4], values[-3], values[-2] = weight, weight * r, weight * r * r
    powers = load_quad(values, len(values) - 4, 0)
    for a in range(entries):
        quad, line = fma(powers, values[a], 0.0), columns[a] * len(upper)
        for b in range(a, entries):
            at, by = 4 * (line + columns[np.uint64(b)]), values[np.uint64(b)]
            store(upper, at, fma(quad, by if b > a else by / 2, load_quad(upper, at, 0)))
