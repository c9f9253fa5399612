"""What a batch of rows adds to each cluster's sums, for a family of solutions with one basis or for several.

A family's table has a line for each cluster: its bound, each response's scores, and any coefficients' shares.

Several families share the work. If U is an orthonormal basis of all their regressors and E holds what is left of
each response, then every model's q and e are combinations of [U E]. So each cluster's U'[U E] is all they need.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from betahat.estimate.scoring import ROUGH_ENOUGH, Chunk
from betahat.estimate.solution import Solution, factorise, widened
from betahat.frozen import frozen
from betahat.inference.sandwich.cell_sums import NARROW, CellSums, check_cells, grid_codes
from betahat.inference.sandwich.group_products import CombinedColumns, GroupProducts, cancels, padded
from betahat.inference.sandwich.scores import standardised
from betahat.linalg.arrays import Codes, Matrix, Vector
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.products import matmul
from betahat.sources.base import Sums
from betahat.sources.labels import Labels, combine

_DISTINCT = 0.1  # the least eigenvalue of the coefficients' correlations from which they serve as coordinates
_LONG = 1 << 17  # rows of a batch, from which the shares take a noticeable time
MANY = 200
"""The clusters for each coordinate from which it is unlikely that one is prominent."""
WHOLE = 4
"""The coordinates up to which a cluster's whole Aᵍ costs no more than its shares of the coefficients alone."""


@frozen
class Family:
    """Solutions with one basis. The columns are q and each e, and then for a wide model each coefficient's z = u'q.

    If those z are far from collinear, they take the place of q.
    """

    columns: CombinedColumns
    responses: int
    directions: Matrix
    """Each coefficient's u, as a row."""
    least: float | None
    """Where z takes the place of q, the least eigenvalue of its cross-products."""

    @staticmethod
    def of(solutions: Sequence[Solution]) -> "Family":
        """Prepare the columns."""
        first, directions, least = solutions[0], solutions[0].unit_directions, None
        k, ill_conditioned = len(directions), first.amplification > ROUGH_ENOUGH
        rows = [first.basis, *map(standardised, solutions)]
        precise = [ill_conditioned] * k
        precise += (each.cancellation**2 > ROUGH_ENOUGH**2 * each.residual_squares for each in solutions)
        if k > WHOLE and (value := np.linalg.eigvalsh(matmul(directions, directions.T))[0]) > _DISTINCT:
            rows[0], least = directions @ first.basis, float(value)
        elif k > WHOLE:
            spare = -len(precise) % 4
            rows += DoubleDouble.zeros((spare, first.basis.shape[1])), directions @ first.basis
            precise += [False] * spare + [ill_conditioned] * k
        columns = CombinedColumns.of(first.system, DoubleDouble.concatenate(rows), k, np.array(precise))
        return Family(columns, len(solutions), directions, least)

    def __call__(self, chunk: Chunk, clusters: Sequence[Labels], with_shares: bool) -> list[Sums]:
        """Return the sums by each way, and with several ways, the scores by all of them together."""
        k = len(self.directions)
        residuals, z, totals = range(k, k + self.responses), 0 if self.least else padded(k + self.responses), []
        lines = []
        for each in clusters:
            check_cells(len(each.levels), k)
            codes, span = each.stretch()
            by_cluster = partial(GroupProducts, codes, len(span))
            lines.append(Labels(np.arange(span.start, span.stop, dtype=np.int32), each.levels))
            if not with_shares and chunk.size > _LONG and len(each.levels) > MANY * k and _is_even(each):
                totals.append(by_cluster(residuals, k))
            elif k > WHOLE:
                totals.append(by_cluster(residuals, k, range(z, z + k)))
            else:
                totals.append(by_cluster(range(k), residuals.stop))
        if len(clusters) == 1:
            self.columns.add(chunk, totals)
            return [Sums([self._packed(lines[0], totals[0])])]
        codes, labels = _cells(clusters, k)
        self.columns.add(chunk, [*totals, cells := GroupProducts(codes, len(labels[0].codes), residuals, k)])
        return [Sums([*map(self._packed, lines, totals), CellSums.of(labels, cells.table, k)])]

    def into_coordinates(self) -> Matrix | None:
        """Return the matrix that turns the scores summed into those of q, if they are not."""
        return np.asarray(np.linalg.inv(self.directions)) if self.least else None

    def _packed(self, clusters: Labels, total: GroupProducts) -> CellSums:
        k = len(self.directions)
        if total.left.start < k:
            return _pack(clusters, total.leverage, total.products, self.directions)
        shares = total.table[:, self.responses * padded(k) :][:, : len(total.squared)]
        scores = total.products.reshape(len(shares), self.responses * k)
        return _present(clusters, np.hstack([total.leverage[:, None] / (self.least or 1.0), scores, shares]), k)


@frozen
class SharedBasis:
    """Several families, whose q and e are combinations of the columns [U E]."""

    columns: CombinedColumns
    families: Sequence[tuple[Matrix, Matrix]]
    """For each, the weights of the columns in its q and each e, and its coefficients' directions."""

    @staticmethod
    def of(families: Sequence[Sequence[Solution]]) -> "SharedBasis | None":
        """Return None if the regressors together are too many for this to pay, or are collinear."""
        system = families[0][0].system
        rows = [DoubleDouble.concatenate([own[0].basis, *map(standardised, own)]) for own in families]
        spanning = [each for own in families for each in (own[0].kept, np.nonzero(own[0].basis.high)[1])]
        regressors, used = np.unique(np.concatenate(spanning)), np.nonzero(np.vstack([each.high for each in rows]))[1]
        columns = np.append(regressors, np.setdiff1d(used, regressors))
        size = len(regressors)
        if size * len(columns) > NARROW * sum(map(len, rows)):
            return None
        found = factorise(system, columns, size)
        if not found.kept[:size].all():
            return None
        weights, parts = widened(found.combinations, columns, len(system.raw)), DoubleDouble.of(np.eye(len(columns)))
        parts[:size] = found.factor[:size]  # each of the layout's columns, as a combination of [U E]
        squares = np.append(np.ones(size), found.factor.high.diagonal()[size:])
        precise = cancels(system, weights, squares)
        combinations = [(each[:, columns] @ parts.T).high for each in rows]
        directions = [own[0].unit_directions for own in families]
        return SharedBasis(
            CombinedColumns.of(system, weights, size, precise), list(zip(combinations, directions, strict=True))
        )

    def __call__(self, chunk: Chunk, clusters: Sequence[Labels], with_shares: bool) -> list[Sums]:
        """Return each family's sums by the one way of clustering."""
        size, labels = self.columns.orthonormal, clusters[0]
        total = GroupProducts(labels.codes, len(labels.levels), range(size), self.families[0][0].shape[1])
        self.columns.add(chunk, [total])
        products = (weights[: len(each), :size] @ total.products @ weights.T for weights, each in self.families)
        directions = (each for _, each in self.families)
        return [
            Sums([each])
            for each in map(partial(_pack, labels.levels.as_labels(), total.leverage), products, directions)
        ]


def _cells(clusters: Sequence[Labels], coefficients: int) -> tuple[Codes, Sequence[Labels]]:
    """Return each row's cell, and each cell's cluster in every way. Few scores are sooner kept by row than merged."""
    if coefficients > NARROW:
        cells = combine(clusters)
        check_cells(len(cells.levels), coefficients)
        return cells.codes, cells.levels.by_column()
    if (grid := grid_codes(clusters)) is None:
        return np.arange(len(clusters[0].codes), dtype=np.int32), clusters
    parts = np.indices([len(each.levels) for each in clusters], dtype=np.int32).reshape(len(clusters), -1)
    return grid, [Labels(part, each.levels) for part, each in zip(parts, clusters, strict=True)]


def _is_even(clusters: Labels) -> bool:
    """Guess from a few rows that no cluster is large."""
    some = np.sort(clusters.codes[:: 1 + len(clusters.codes) // 500])
    return not (some[10:] == some[:-10]).any()


def _pack(clusters: Labels, leverage: Vector, products: Matrix, directions: Matrix) -> CellSums:
    """Return each cluster's bound, scores and shares, given its Qᵍ'[Qᵍ e]."""
    k = len(directions)
    sums = np.empty((len(products), 1 + k * (products.shape[2] - k + 1)))
    _fill_sums(leverage, np.ascontiguousarray(products), directions, sums)
    return _present(clusters, sums, k)


def _present(clusters: Labels, sums: Matrix, coefficients: int) -> CellSums:
    """`clusters` has that of each line of the sums."""
    present = np.flatnonzero(sums[:, 0])
    sums = sums if len(present) == len(sums) else sums.take(present, 0)
    return CellSums.of([clusters[present]], sums, coefficients)


@kernel(writes="sums")
def _fill_sums(leverage: Vector, products: Matrix, directions: Matrix, sums: Matrix) -> None:
    """No eigenvalue of Aᵍ is above its trace, or above the greatest absolute sum of one of its rows."""
    k = len(directions)
    for g in range(len(sums)):
        greatest = 1e-300  # zero would mean no rows
        for j in range(k):
            row = share = 0.0
            for a in range(k):
                row += abs(products[g, j, a])
                for b in range(k):
                    share += directions[j, a] * products[g, a, b] * directions[j, b]
            for response in range(products.shape[2] - k):
                sums[g, 1 + response * k + j] = products[g, j, k + response]
            greatest, sums[g, j - k] = max(greatest, row), share
        sums[g, 0] = min(greatest, leverage[g])
