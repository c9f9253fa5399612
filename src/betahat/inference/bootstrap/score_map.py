"""From draws to the scores of their refits, with no row read and no fit made.

Let z hold the tested directions of q, and u be the residuals under the hypothesis. A draw v gives the response
fit + v∘u, whose estimate misses the hypothesis by Σ vᵍ zᵍ'uᵍ and whose residuals are (I - QQ' - P)(v∘u), with P the
projection on the absorbed dummies D. So the score of a cluster h is linear in the draw:

    sʰ = Σ vᵍ [(z'u in the rows of both h and g) - (zʰ'Qʰ)(Qᵍ'uᵍ) - (zʰ'Dʰ)(D'D)⁻(Dᵍ'uᵍ)]

The first term is sparse, and the second has rank k. The third takes a solve for each draw, but has no higher rank than
there are clusters, or levels that lie in several, so those few solves can serve all draws instead. The CR1 variance is
Σ ± sʰsʰ' over the clusters of each way and of their intersections. Weights multiply every product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from betahat.estimate.absorbed import Absorbed
from betahat.inference.bootstrap.cell_products import CellProducts, in_order
from betahat.inference.bootstrap.inversion import Statistics
from betahat.inference.sandwich.scores import MAX_HELD
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.products import matmul

_SPARSE = 8  # steps of a dense product that one entry of a sparse one takes
_SOLVING = 400  # steps for each dummy, and each sum of one in a cell
_SOLVED_TOGETHER = 1 << 21  # effects


@dataclass(frozen=True, eq=False)
class _ThroughEffects:
    """The third term."""

    absorbed: Absorbed
    tested: Any
    """z'D: a row for each score."""
    residuals: Any
    """D'u: a column for each cluster."""
    length: float
    """That of u."""

    def __call__(self, draws: Matrix) -> Matrix:
        step, bounds = max(4, _SOLVED_TOGETHER // self.tested.shape[1]), np.cumsum(self.absorbed.set_sizes)[:-1]
        found = np.empty((self.tested.shape[0], draws.shape[1]))
        for start in range(0, draws.shape[1], step):
            sums = self.residuals @ draws[:, start : start + step]
            effects = self.absorbed.solve(np.split(sums, bounds), np.full(sums.shape[1], self.length))
            found[:, start : start + step] = self.tested @ np.vstack(effects)
        return found

    @property
    def steps(self) -> int:
        """The cost of one solve."""
        return int(_SOLVING * (self.tested.shape[1] + self.residuals.nnz) + _SPARSE * self.tested.nnz)

    @property
    def shared(self) -> Indices:
        """The dummies that lie in several clusters."""
        return np.flatnonzero(np.diff(self.residuals.indptr))


@dataclass(frozen=True, eq=False)
class _Linear:
    """One u's scores, as `own - left @ right - effects`: a row for each direction and h, and a column for each g."""

    own: Any
    left: Matrix
    right: Matrix
    effects: _ThroughEffects | None = None

    def __call__(self, draws: Matrix) -> Matrix:
        scores: Matrix = self.own @ draws
        scores -= matmul(self.left, matmul(self.right, draws))
        return scores - self.effects(draws) if self.effects else scores

    @property
    def steps(self) -> int:
        """The cost of one draw."""
        return int(
            _SPARSE * self.own.nnz + self.left.size + self.right.size + (self.effects.steps if self.effects else 0)
        )

    def folding(self, count: int) -> tuple[float, float]:
        """Return the steps for so many draws as it is, and once `folded`."""
        if not self.effects:
            return count * self.steps, np.inf
        (scores, clusters), shared = self.own.shape, len(self.effects.shared)
        rank = min(clusters, shared)
        if rank * (scores + clusters) > MAX_HELD // 4:
            return count * self.steps, np.inf
        each = self.steps - self.effects.steps + rank * (scores + clusters)
        return count * self.steps, rank * (self.effects.steps + 4 * rank * clusters) + count * each

    def folded(self) -> "_Linear":
        """Return the same map, with the effects solved for once, along a basis of the draws that they tell apart."""
        assert self.effects
        shared, clusters = self.effects.shared, self.own.shape[1]
        few = len(shared) < clusters
        basis = np.linalg.qr(self.effects.residuals[shared].toarray().T)[0] if few else np.eye(clusters)
        return _Linear(self.own, np.hstack([self.left, self.effects(basis)]), np.vstack([self.right, basis.T]))


@dataclass(frozen=True, eq=False)
class ScoreMap:
    """Gives the statistics of draws, where the residuals under the hypothesis t are u₀ + t u₁."""

    numerators: Matrix
    """zᵍ'uᵍ: a row for each u and direction."""
    maps: Sequence[_Linear]
    signs: Vector
    """With which each h counts in the variance."""

    @staticmethod
    def of(cells: CellProducts, way: int, tested: range, absorbed: Absorbed, lengths: Vector) -> "ScoreMap":
        """The first two columns are u₀ and u₁, of these `lengths`. q runs from the `tested` ones to the end."""
        subsets = [each for size in range(len(cells.clusters)) for each in combinations(cells.clusters, size + 1)]
        parts, drawn = [_members(in_order(each)) for each in subsets], _members(cells.clusters[way])
        signs = np.repeat([(-1.0) ** (len(each) + 1) for each in subsets], [each.shape[0] for each in parts])
        summed, products, maps = sparse.vstack(parts, format="csr"), cells.columns, []
        left = np.vstack([summed @ products[:, a, tested.start :] for a in tested])
        through = sparse.vstack([summed @ cells.dummies[a] for a in tested], format="csr") if cells.dummies else None
        for u in range(2):
            own = sparse.vstack([summed.multiply(products[:, a, u]) @ drawn.T for a in tested], format="csr")
            right, effects = np.ascontiguousarray((drawn @ products[:, u, tested.start :]).T), None
            if through is not None and (shared := _in_several((drawn @ cells.dummies[u]).T.tocsr())).nnz:
                effects = _ThroughEffects(absorbed, through, shared, float(lengths[u]))
            maps.append(_Linear(own, left, right, effects))
        return ScoreMap(np.vstack([each.right[: len(tested)] for each in maps]), maps, signs)

    @property
    def directions(self) -> int:
        """The number of restrictions."""
        return len(self.numerators) // 2

    @property
    def solves(self) -> bool:
        """Whether each draw needs the effects solved for."""
        return any(each.effects for each in self.maps)

    def steps(self, count: int) -> float:
        """Return the cost of so many draws, once `prepared`."""
        return min(self._plans(count))

    def prepared(self, count: int) -> "ScoreMap":
        """Return the same map in the form that is quickest for so many draws."""
        direct, compressed = self._plans(count)
        if compressed < direct:
            return self._compressed()
        return replace(self, maps=[each.folded() if np.argmin(each.folding(count)) else each for each in self.maps])

    def __call__(self, draws: Matrix) -> Statistics:
        shape = self.directions, len(self.signs), draws.shape[1]
        first, second = scores = [each(draws).reshape(shape) for each in self.maps]
        signed = scores if self.signs.min() > 0 else [each * self.signs[:, None] for each in scores]
        pairs = (signed[0], first), (signed[0], second), (signed[1], second)
        terms = np.array([np.einsum("ahj,bhj->abj", *pair) for pair in pairs])
        terms[1] += terms[1].swapaxes(0, 1).copy()
        return Statistics(matmul(self.numerators, draws).reshape(2, self.directions, -1), terms)

    def _plans(self, count: int) -> tuple[float, float]:
        """Return the steps for so many draws with a score for each h, and once `_compressed`."""
        clusters, squares = self.numerators.shape[1], _SPARSE * self.directions**2
        direct = sum(min(each.folding(count)) for each in self.maps) + count * squares * len(self.signs)
        width = len(self.numerators) * clusters
        if width * len(self.signs) > MAX_HELD // 4 or 2 * width >= len(self.signs):
            return direct, np.inf
        once = clusters * sum(each.steps for each in self.maps) + 4 * width**2 * len(self.signs)
        return direct, once + count * 2 * width * (width + squares)

    def _compressed(self) -> "ScoreMap":
        """Several ways can have far more intersections than a draw has numbers. QR leaves the same sums of products."""
        clusters = self.numerators.shape[1]
        identity = np.eye(clusters)
        whole = np.hstack([part for each in self.maps for part in np.split(each(identity), self.directions)])
        roots = [np.asarray(np.linalg.qr(whole[self.signs == sign], mode="r")) for sign in (1, -1)]
        blocks = [np.vstack(np.hsplit(half, self.directions)) for half in np.hsplit(np.vstack(roots), 2)]
        maps = [_Linear(sparse.csr_array(each.shape), -each, identity) for each in blocks]
        return ScoreMap(self.numerators, maps, np.repeat([1.0, -1.0], list(map(len, roots))))


def _members(clusters: Indices) -> Any:
    """Return the matrix that sums the cells of each cluster."""
    return sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))


def _in_several(sums: Any) -> Any:
    """Keep the dummies that lie in several clusters. Any other is orthogonal to its cluster's residuals."""
    counts = np.diff(sums.indptr)
    sums.data[np.repeat(counts == 1, counts)] = 0.0
    sums.eliminate_zeros()
    return sums
