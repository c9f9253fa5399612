"""The reduced system: what is left of D'WD once the largest effect is eliminated.

A *group* is a level of the largest effect. With E the other effects' dummies and Ẽ what is left of them within the
groups, the reduced matrix is S = Ẽ'WẼ. It is applied from the cells and never formed, to a *panel* of four columns at
a time: one vector register for each level. Slopes are those of each level's orthogonal variables (see `basis`).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from betahat.absorb import intercept_kernels, slope_kernels
from betahat.caching import cached_property
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.linalg.columns import aligned
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.jit import kernel
from betahat.linalg.threads import spans, together

PANEL = 4
UNEVEN = 1e6
"""The ratio of weights from which the light cells need special care."""

LEVELS_A_THREAD = 20_000
"""The fewest levels whose sums are worth a thread."""

_PIECE = 100_000  # the fewest cells worth a thread


class Slopes(NamedTuple):
    """The cells' variables."""

    rows: Indices
    """For each of the groups' sets of dummies, and then each other set, its row below; -1 for intercepts."""
    high: Matrix
    low: Matrix
    residues: Codes
    """The variables as they were given, modulo a prime."""
    are_whole: bool
    """Whether those are integers, which no rounding has touched."""
    effects: tuple[int, ...]
    """The effect of each set outside the groups."""


class Redundancy(NamedTuple):
    """What is known of the null space of S."""

    nullity: int
    """Its dimension, or if not `exact`, a number no higher."""
    levels: Mask
    """Levels that can be held at zero together. With slopes outside the groups they may be fewer than that."""
    exact: bool
    """False only while the solver is looking for the rest."""
    rounded: bool = False
    """Whether some are redundant only to within the slopes' rounding, so that a solution must hold them at zero."""


@frozen
class ReducedSystem:
    """Cells in the order of their groups, and if the weights are uneven, the heaviest of each first."""

    starts: Indices
    """Group g has the cells from starts[g] to starts[g + 1]."""
    levels: Codes
    """A row for each set of dummies in E. Their levels are numbered in one run, set k's from offsets[k]."""
    offsets: list[int]
    weights: Matrix
    """A row of high parts unless every weight is one, and a row of low parts if there are any."""
    spread: float
    """The largest weight over the smallest."""
    inverses: DoubleDouble
    """1 / Σ w u², with a row for each of the groups' variables u and a column for each group."""
    totals: Vector
    """The diagonal of E'WE."""
    slopes: Slopes | None = None

    @property
    def size(self) -> int:
        """The order of the reduced matrix."""
        return self.offsets[-1]

    @property
    def spans(self) -> list[slice]:
        """Each set's levels."""
        return [slice(*span) for span in pairwise(self.offsets)]

    @property
    def is_uneven(self) -> bool:
        """Whether the weights span so many orders that the light cells need special care."""
        return self.spread > UNEVEN

    @property
    def intercepts(self) -> list[int]:
        """The sets that are intercepts."""
        sets = range(len(self.levels))
        return [k for k in sets if self.slopes is None or self.slopes.rows[len(self.inverses) + k] < 0]

    @property
    def centred(self) -> list[int]:
        """The sets whose sum, a constant, the groups absorb."""
        return self.intercepts if self.slopes is None or self.slopes.rows[0] < 0 else []

    def cell_weights(self) -> Vector:
        """Return each cell's weight."""
        return self.weights[0] if len(self.weights) else np.ones(self.levels.shape[1])

    def cell_values(self) -> Matrix:
        """Return each cell's value in each of the groups' sets, and then in each other set."""
        ones = np.ones(self.levels.shape[1])
        if self.slopes is None:
            return np.broadcast_to(ones, (1 + len(self.levels), len(ones)))
        return np.array([ones if row < 0 else self.slopes.high[row] for row in self.slopes.rows])

    def first(self, count: int) -> "ReducedSystem":
        """Return the system of the first sets alone."""
        offsets = self.offsets[: count + 1]
        return replace(self, levels=self.levels[:count], offsets=offsets, totals=self.totals[: offsets[-1]])

    def unweighted(self) -> "ReducedSystem":
        """Return a system without slopes with all its weights one. It has the same null space, and no light links."""
        inverses = 1.0 / DoubleDouble.of(np.diff(self.starts).astype(np.float64)[None])
        totals = np.bincount(self.levels.ravel(), minlength=self.size).astype(np.float64)
        return replace(self, weights=np.zeros((0, 0)), spread=1.0, inverses=inverses, totals=totals)

    def ties(self) -> tuple[Codes, Vector] | None:
        """Return the matrix of one set of intercepts, beside groups with intercepts and slopes, as a graph.

        Its rows sum to zero, so it is a Laplacian, but some edges may weigh less than nothing. Those are given by
        their two ends and their weights. None if they would outnumber the cells.
        """
        assert self.slopes is not None
        (levels,), own = self.levels, self.slopes.rows[: len(self.inverses)]
        ends, ties = np.empty((len(levels), 2), dtype=np.int32), np.empty(len(levels))
        work = (
            np.full(self.size, -1, dtype=np.int32),
            np.empty(self.size, dtype=np.int32),
            np.empty((self.size, len(own))),
        )
        given = self.starts, levels, self.weights, self.inverses.high, own, self.slopes.high
        count = slope_kernels.pair(*given, *work, ends, ties)
        return (ends[:count], ties[:count]) if count > 0 else None

    def of_edges(self, ends: Codes, ties: Vector) -> "ReducedSystem":
        """Return a system of these levels whose matrix is that of a graph: each edge is a group of two cells."""
        weights, inverses = np.repeat(2 * ties, 2)[None], DoubleDouble.of(0.25 / ties[None])
        starts = np.arange(0, ends.size + 1, 2)
        return ReducedSystem(starts, ends.reshape(1, -1), self.offsets, weights, self.spread, inverses, self.totals)

    def condensed(self, k: int) -> "ReducedSystem":
        """Return the system of one set of intercepts, without slopes, in as few cells as give the same matrix.

        A group keeps one cell for each level that it meets, and none if that is just one: a worker who never moves.
        """
        (start, stop), cells = self.offsets[k : k + 2], self.levels.shape[1]
        starts, totals = np.zeros(len(self.starts), dtype=np.int64), np.empty(len(self.starts))
        levels, weights, seen = np.empty(cells, dtype=np.int32), np.empty(cells), np.full(stop - start, -1)
        given = self.starts, self.levels[k], start, self.weights
        groups = intercept_kernels.condense(*given, seen, starts, levels, weights, totals)
        kept, inverses = slice(starts[groups]), DoubleDouble.of(1 / totals[None, :groups])
        parts = levels[None, kept], [0, stop - start], weights[None, kept], self.spread, inverses
        return ReducedSystem(starts[: groups + 1], *parts, self.totals[start:stop])

    @cached_property
    def _longest(self) -> int:
        return int(np.diff(self.starts).max())

    @cached_property
    def _pieces(self) -> list[tuple[int, int]]:
        """Ranges of groups to share among threads. They do not depend on the threads, so results do not."""
        cells = self.levels.shape[1]
        work = cells * len(self.levels) * (1 if self.slopes is None else 2)
        # Each piece has its own table of all levels, so only the first halving may add much to the work.
        count = max(work // max(2 * _PIECE, 64 * self.size), min(2, work // max(_PIECE // 2, self.size)))
        count = 1 << min(4, max(0, count.bit_length() - 1))
        return list(pairwise(np.searchsorted(self.starts, np.arange(count + 1) * cells // count).tolist()))

    def apply(self, x: Matrix, careful: bool = True) -> Matrix:
        """Return S x for a panel x. Unless `careful`, its rounding is that of the terms which cancel in it."""
        fixed = self.starts, self.levels, self.weights, self.inverses.high
        # One set's E'WE is diagonal, and need not be summed from the cells.
        diagonal = not careful and len(self.levels) == 1 and self.slopes is None
        shape = (0,) * len(self.levels), (0,) * bool(len(self.weights)), (0,) * careful

        def piece(groups: tuple[int, int]) -> Matrix:
            out, tail = aligned(self.size, PANEL), np.zeros((min(intercept_kernels.TAIL, self.size), PANEL))
            if self.slopes is None:
                _unrolled(intercept_kernels.apply, "out tail", shape)(*shape, *fixed, *groups, x, out, tail)
            else:
                loop, work = self._sloped(slope_kernels.apply, "fits out tail"), aligned(self._longest, PANEL, np.empty)
                loop(*fixed, self.slopes.high, *groups, x, work, out, tail)
            out[-len(tail) :] += tail
            return out

        total, *others = together(piece, self._pieces)

        def add_up(levels: slice) -> None:
            for other in others:
                total[levels] += other[levels]
            if diagonal:
                intercept_kernels.add_diagonal(self.totals[levels], x[levels], total[levels])

        together(add_up, spans(self.size, LEVELS_A_THREAD))
        return total

    def explain(self, means: list[DoubleDouble], columns: slice) -> DoubleDouble:
        """Return E'WUa exactly, for a panel of the groups' effects a. U is their dummies, and a has a table a set."""
        effects = np.empty((len(self.starts) - 1, len(means), 2 * PANEL))

        def pack(groups: slice) -> None:
            for j, each in enumerate(means):
                intercept_kernels.pack(
                    each.high[groups], each.low[groups], columns.start, columns.stop, j, effects[groups]
                )

        together(pack, spans(len(effects), LEVELS_A_THREAD))
        return self._exactly(np.zeros((0, PANEL)), np.zeros(PANEL), effects)

    def apply_exactly(self, x: Matrix) -> tuple[Matrix, DoubleDouble, Matrix]:
        """Round a panel x so that its sum in any cell is exact. Return it, S x, and the effects a with Ẽx = Ex + Ua.

        Those have an axis for the groups, one for their sets, and one for four high parts and four low ones.
        """
        largest = np.array([np.abs(x[:, j]).max() for j in range(PANEL)])
        grid = np.ldexp(1.0, np.frexp(2 * len(self.levels) * largest)[1])
        on_grid, effects = aligned(*x.shape), np.empty((len(self.starts) - 1, len(self.inverses), 2 * PANEL))
        np.subtract(x + grid, grid, out=on_grid)
        return on_grid, self._exactly(on_grid, grid, effects), effects

    def _exactly(self, x: Matrix, grid: Vector, effects: Matrix) -> DoubleDouble:
        fixed = self.starts, self.levels, self.weights, self.inverses.high, self.inverses.low
        shape = (0,) * len(self.levels), (0,) * bool(len(self.weights))

        def piece(groups: tuple[int, int]) -> DoubleDouble:
            out = aligned(self.size, 2 * PANEL)
            if self.slopes is None:
                exactly = _unrolled(intercept_kernels.exactly, "effects out", shape)
                exactly(*shape, *fixed, *groups, x, grid, effects, out)
            else:
                loop, work = (
                    self._sloped(slope_kernels.exactly, "fits effects out"),
                    aligned(self._longest, 2 * PANEL, np.empty),
                )
                loop(*fixed, self.slopes.high, self.slopes.low, *groups, x, work, effects, out)
            return DoubleDouble(out[:, :PANEL], out[:, PANEL:]).each(np.ascontiguousarray)

        return reduce(add, together(piece, self._pieces))

    def _sloped(self, function: Callable[..., None], writes: str) -> Callable[..., None]:
        """Return one of the `slope_kernels`, with the system's shape given."""
        assert self.slopes is not None
        rows, own = self.slopes.rows.tolist(), len(self.inverses)
        shape = tuple(rows[:own]), tuple(rows[own : own + len(self.levels)])
        return partial(_unrolled(function, writes, tuple((0,) * len(each) for each in shape)), *shape)


@cache
def _unrolled(function: Callable[..., None], writes: str, shape: tuple[tuple[int, ...], ...]) -> Callable[..., None]:
    """Return a kernel for one shape of system. A tuple's length is known when compiling, which halves the time."""
    return kernel(writes)(function)
