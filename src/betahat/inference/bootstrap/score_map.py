"""From draws to the scores of their refits, with no row read and no fit made.

Let z hold the tested directions of q, and u be the residuals under the hypothesis. A draw v gives the response
fit + v∘u, whose estimate misses the hypothesis by Σ vᵍ zᵍ'uᵍ and whose residuals are (I - QQ' - P)(v∘u), with P the
projection on the absorbed dummies D. So the score of a cluster h is linear in the draw:

    sʰ = Σ vᵍ [(z'u in the rows of both h and g) - (zʰ'Qʰ)(Qᵍ'uᵍ) - (zʰ'Dʰ)(D'D)⁻(Dᵍ'uᵍ)]

The first term is sparse, and the second has rank k. The third takes a solve for each draw, but has no higher rank than
there are clusters, or levels that lie in several, so those few solves can serve all draws instead. The CR1 variance is
Σ ± sʰsʰ' over the clusters of each way and of their intersections. Weights multiply every product.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from betahat.caching import cached_property
from betahat.estimate.absorbed import Absorbed
from betahat.estimate.system import System
from betahat.frozen import frozen
from betahat.inference.bootstrap.cell_products import CellProducts, in_order
from betahat.inference.bootstrap.inversion import Statistics
from betahat.inference.sandwich.scores import MAX_HELD
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.products import matmul

_SPARSE = 8  # steps of a dense product that one entry of a sparse one takes
_SOLVING = 40  # steps of a solve for each row, and ten times that for each dummy
_SOLVED_TOGETHER = 1 << 21  # effects
_MOST_HELD = MAX_HELD // 4


@frozen
class _ThroughEffects:
    """The third term."""

    absorbed: Absorbed
    rows: int
    tested: Any
    """z'D: a row for each score."""
    residuals: Sequence[Any]
    """For each u, D'u with a column for each cluster."""
    lengths: Vector
    """Those of the u."""

    def _solved(self, residuals: Any, draws: Matrix, length: float) -> Matrix:
        step, bounds = max(4, _SOLVED_TOGETHER // self.tested.shape[1]), np.cumsum(self.absorbed.set_sizes)[:-1]
        found = np.empty((self.tested.shape[0], draws.shape[1]))
        for start in range(0, draws.shape[1], step):
            sums = residuals @ draws[:, start : start + step]
            effects = self.absorbed.solve(np.split(sums, bounds), np.full(sums.shape[1], length))
            found[:, start : start + step] = self.tested @ np.vstack(effects)
        return found

    @property
    def steps(self) -> int:
        """The cost of one solve."""
        passes = self.rows * (len(self.absorbed.sizes) - 1) + 10 * self.tested.shape[1]
        return int(_SOLVING * passes + _SPARSE * (self.tested.nnz + self.residuals[0].nnz))

    @property
    def shared(self) -> Indices:
        """The dummies that lie in several clusters."""
        return np.flatnonzero(sum(np.diff(each.indptr) for each in self.residuals))

    def of_both(self, draws: Matrix) -> Matrix:
        """Return the term for u₀, and under it that for u₁."""
        return np.vstack(
            [self._solved(each, draws, size) for each, size in zip(self.residuals, self.lengths, strict=True)]
        )

    def factors(self) -> tuple[Matrix, Matrix]:
        """Return for each u two matrices whose product is the term, from solves along a basis of the sums D'u."""
        clusters = self.residuals[0].shape[1]
        if len(self.shared) >= clusters:
            return np.array(np.split(self.of_both(np.eye(clusters)), 2)), np.array([np.eye(clusters)] * 2)
        both = sparse.hstack([each / size for each, size in zip(self.residuals, self.lengths, strict=True)], "csr")
        basis = np.linalg.qr(both[self.shared].toarray().T)[0]
        return self.lengths[:, None, None] * self._solved(both, basis, 1.0), np.array(np.hsplit(basis.T, 2))


@frozen
class ScoreMap:
    """Gives the statistics of draws, where the residuals under the hypothesis t are u₀ + t u₁.

    The scores of each u are `own - left @ right - effects`, with a row for each direction and h.
    """

    numerators: Matrix
    """zᵍ'uᵍ: a row for each u and direction."""
    own: Any
    """The rows of u₀, and then those of u₁."""
    left: Matrix
    right: Matrix
    """Both have an axis for u first."""
    signs: Vector
    """With which each h counts in the variance."""
    effects: _ThroughEffects | None = None
    """What must be solved for each draw, if anything."""

    @staticmethod
    def of(cells: CellProducts, way: int, tested: range, system: System, lengths: Vector) -> "ScoreMap":
        """The first two columns are u₀ and u₁, of these `lengths`. q runs from the `tested` ones to the end."""
        subsets = [each for size in range(len(cells.clusters)) for each in combinations(cells.clusters, size + 1)]
        parts, drawn = [_members(in_order(each)) for each in subsets], _members(cells.clusters[way])
        signs = np.repeat([(-1.0) ** (len(each) + 1) for each in subsets], [each.shape[0] for each in parts])
        summed, products = sparse.vstack(parts, "csr"), cells.columns
        own = sparse.vstack([summed.multiply(products[:, a, u]) @ drawn.T for u in range(2) for a in tested], "csr")
        left = np.vstack([summed @ products[:, a, tested.start :] for a in tested])
        right = np.array([(drawn @ products[:, u, tested.start :]).T for u in range(2)], order="C")
        found = ScoreMap(np.vstack(list(right[:, : len(tested)])), own, np.array([left, left], order="C"), right, signs)
        residuals = [_in_several((drawn @ each).T.tocsr()) for each in cells.dummies[:2]]
        if not any(each.nnz for each in residuals):
            return found
        through, rows = sparse.vstack([summed @ cells.dummies[a] for a in tested], "csr"), system.moments.sample.used
        return replace(found, effects=_ThroughEffects(system.absorbed, rows, through, residuals, lengths[:2]))

    def __call__(self, draws: Matrix) -> Statistics:
        m, count = len(self.numerators) // 2, draws.shape[1]
        along = matmul(self.right.reshape(-1, len(draws)), draws).reshape(2, -1, count)
        solved = self.effects.of_both(draws) if self.effects else np.zeros((0, count))
        terms, scratch = np.zeros((3, m, m, count)), np.empty((2, m, count))
        _add_squares(*self._entries, draws, self.left, along, solved, self.signs, scratch, terms)
        return Statistics(matmul(self.numerators, draws).reshape(2, m, count), terms)

    @cached_property
    def _entries(self) -> tuple[Indices, Indices, Vector]:
        return self.own.indptr.astype(np.int64), self.own.indices.astype(np.int64), self.own.data

    def plan(self, count: int) -> tuple[float, Callable[[], "ScoreMap"]]:
        """Return the fewest steps for so many draws, and what makes the form of this map that takes them."""
        return min(self._plans(count), key=lambda plan: plan[0])

    def _plans(self, count: int) -> Iterator[tuple[float, Callable[[], "ScoreMap"]]]:
        size, width, squares = sum(self.own.shape), self.numerators.size, len(self.numerators) ** 2
        linear, clusters = _SPARSE * self.own.nnz + self.left.size + self.right.size, self.own.shape[1]
        each, solves = linear + squares * len(self.signs), 2 * self.effects.steps if self.effects else 0
        yield count * (each + solves), lambda: self
        if self.effects and 2 * (rank := min(clusters, len(self.effects.shared))) * size <= _MOST_HELD:
            yield rank * (solves + 8 * rank * clusters) + count * (each + rank * (size + clusters)), self._folded
        if 2 * width < len(self.signs) <= _MOST_HELD / width:
            once = clusters * (linear + solves) + 4 * width**2 * len(self.signs)
            yield once + count * 2 * width * (width + squares), self._compressed

    def _folded(self) -> "ScoreMap":
        """Return the same map, with the effects solved for once."""
        assert self.effects
        left, right = self.effects.factors()
        left, right = map(np.ascontiguousarray, (np.dstack([self.left, left]), np.hstack([self.right, right])))
        return replace(self, left=left, right=right, effects=None)

    def _compressed(self) -> "ScoreMap":
        """Several ways can have far more intersections than clusters. QR leaves the same sums of products."""
        parts, identity = len(self.numerators), np.eye(self.own.shape[1])
        whole = self.own.toarray() - np.vstack(list(self.left @ self.right))
        whole = np.hstack(np.split(whole - self.effects.of_both(identity) if self.effects else whole, parts))
        roots = [np.asarray(np.linalg.qr(whole[self.signs == sign], mode="r")) for sign in (1, -1)]
        short, signs = np.vstack(np.hsplit(np.vstack(roots), parts)), np.repeat([1.0, -1.0], list(map(len, roots)))
        left = np.ascontiguousarray(-short).reshape(2, -1, len(identity))
        return ScoreMap(self.numerators, sparse.csr_array(short.shape), left, np.array([identity] * 2), signs)


@kernel(writes="scores terms")
def _add_squares(
    starts: Indices,
    clusters: Indices,
    own: Vector,
    draws: Matrix,
    left: Matrix,
    along: Matrix,
    solved: Matrix,
    signs: Vector,
    scores: Matrix,
    terms: Matrix,
) -> None:
    """Add the coefficients of 1, t and t² in Σ ± s s', one h at a time. The innermost loops run over the draws."""
    _, m, count = scores.shape
    for h in range(len(signs)):
        for u in range(2):
            for a in range(m):
                s, row = scores[u, a], (u * m + a) * len(signs) + h
                for j in range(count):
                    s[j] = -solved[row, j] if len(solved) else 0.0
                for entry in range(starts[row], starts[row + 1]):
                    _add_multiple(s, own[entry], draws[clusters[entry]])
                _subtract_product(s, left[u, a * len(signs) + h], along[u])
        for a in range(m):
            for b in range(m):
                constant, linear, square = terms[0, a, b], terms[1, a, b], terms[2, a, b]
                sign, a0, a1, b0, b1 = signs[h], scores[0, a], scores[1, a], scores[0, b], scores[1, b]
                for j in range(count):
                    x0, x1, y0, y1 = sign * a0[j], sign * a1[j], b0[j], b1[j]
                    constant[j] += x0 * y0
                    linear[j] += x0 * y1 + x1 * y0
                    square[j] += x1 * y1


@subroutine
def _add_multiple(total: Vector, factor: float, values: Vector) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]


@subroutine
def _subtract_product(total: Vector, factors: Vector, rows: Matrix) -> None:
    """Three rows at a time, since it is the stores that take the time."""
    whole = len(factors) // 3 * 3
    for r in range(0, whole, 3):
        a, b, c, x, y, z = factors[r], factors[r + 1], factors[r + 2], rows[r], rows[r + 1], rows[r + 2]
        for j in range(len(total)):
            total[j] -= a * x[j] + b * y[j] + c * z[j]
    for r in range(whole, len(factors)):
        _add_multiple(total, -factors[r], rows[r])


def _members(clusters: Indices) -> Any:
    """Return the matrix that sums the cells of each cluster."""
    return sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))


def _in_several(sums: Any) -> Any:
    """Keep the dummies that lie in several clusters. Any other is orthogonal to its cluster's residuals."""
    counts = np.diff(sums.indptr)
    sums.data[np.repeat(counts == 1, counts)] = 0.0
    sums.eliminate_zeros()
    return sums
