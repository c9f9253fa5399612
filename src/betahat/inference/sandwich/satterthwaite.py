"""Degrees of freedom for CR2, from the variance that the estimate would have under classical errors.

Cluster g's adjusted residuals, along a direction d, are uᵍ'ε for the errors ε. With Cᵍʰ the matrix for
which uᵍ'uʰ = d'Cᵍʰd, the degrees of freedom are (Σ d'Cᵍᵍd)² / Σ (d'Cᵍʰd)², over all pairs of clusters. Cᵍᵍ is
the cluster's `own` matrix, and otherwise Cᵍʰ = -Bᵍ'Bʰ, where Bᵍ is its `spread` over the model's columns.

For q directions, scaled so that Σ Cᵍᵍ = I, the Wishart matrix with the same total variance has
q (q + 1) / Σ (tr(Cᵍʰ)² + tr(Cᵍʰ Cᵍʰ)) degrees of freedom. For q = 1 that is the same number.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from betahat.errors import LimitError, warn
from betahat.frozen import frozen
from betahat.linalg.arrays import Matrix, Vector
from betahat.messages import Message, option

MAX_SUMMED = 24
"""Coefficients up to which the clusters are summed away, into k⁴ numbers."""
MAX_WORK = 10**12
"""For a test of q restrictions: q², times the clusters, the model's width, and the lesser of those two.

For separate estimates, their number takes the place of q², and k is added to the last factor.
"""

_BLOCK_VALUES = 1 << 21
_TOGETHER = 16  # the fewest estimates that share a reading of all the clusters' matrices
_HEAVY = 10.0  # a spread whose fourth power would cancel in the sum over all pairs
_SAME = 1e-9  # the distance between directions that differ only by rounding


class Satterthwaite(ABC):
    """Gives degrees of freedom along directions of θ, or NaN for the reason `why_unknown`."""

    why_unknown = ""

    @abstractmethod
    def single(self, units: Matrix) -> Vector:
        """Return the degrees of freedom along each row, which has length one."""

    @abstractmethod
    def joint(self, units: Matrix) -> float:
        """Return those of a test along orthonormal rows."""


@frozen
class SummedClusters(Satterthwaite):
    """`mean` is Σ Cᵍᵍ, and `moments` is Σ vec(Cᵍʰ) vec(Cᵍʰ)'."""

    mean: Matrix
    moments: Matrix

    def single(self, units: Matrix) -> Vector:
        found = []
        for rows in np.array_split(units, 1 + len(units) * len(self.moments) // _BLOCK_VALUES):
            squares = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), len(self.moments))
            variances = ((squares @ self.moments) * squares).sum(axis=1)
            found.append(_ratio((squares @ self.mean.ravel()) ** 2, variances))
        return np.concatenate(found)

    def joint(self, units: Matrix) -> float:
        (count, size), scaled = units.shape, _whitened(units, self.mean)
        moments, metric = self.moments.reshape(size, size, size, size), scaled.T @ scaled
        variance = sum(np.einsum(f"abcd,{pairs}", moments, metric, metric) for pairs in ("ab,cd", "bc,da"))
        return float(count * (count + 1) / variance)


@frozen
class EachCluster(Satterthwaite):
    """Keeps every cluster's matrices, and the directions of the coefficients and joint tests in a summary."""

    own: Matrix
    spread: Matrix
    coefficients: Matrix
    tests: tuple[Matrix, ...]
    _found: dict[bytes, float] = field(default_factory=dict, init=False)

    why_unknown = Message(
        f"CR2's degrees of freedom for so many restrictions would take over {MAX_WORK:.0e} steps. Use ",
        option("vcov", "CR3"),
        ", or test fewer at once.",
    )

    def single(self, units: Matrix) -> Vector:
        (clusters, width, size), found = self.spread.shape, []
        if len(units) > size and len(units) * clusters * width * (size + min(clusters, width)) > MAX_WORK:
            raise LimitError(
                f"CR2's degrees of freedom for {len(units):,} estimates would take over {MAX_WORK:.0e} steps, which "
                "is the limit. Ask for fewer at once, or use ",
                option("vcov", "CR3"),
                ".",
            )
        for rows in np.array_split(units, 1 + len(units) // max(_TOGETHER, _BLOCK_VALUES // (clusters * width))):
            own = np.einsum("gar,ra->rg", _along(self.own, rows), rows)
            spread = (rows @ self.spread.reshape(-1, size).T).reshape(len(rows), clusters, width)
            variances = _over_pairs(own[:, :, None, None], spread[..., None], _traces, _swapped_traces) / 2
            found.append(_ratio(own.sum(axis=1) ** 2, variances))
        return np.concatenate(found)

    def joint(self, units: Matrix) -> float:
        count, (clusters, width, _) = len(units), self.spread.shape
        if count**2 * clusters * width * min(clusters, width) > MAX_WORK:
            return math.nan
        if (key := units.tobytes()) not in self._found:  # a summary, its notes and its file ask the same
            scaled = _whitened(units, self.own.sum(axis=0))
            own, spread = scaled @ _along(self.own, scaled), _along(self.spread, scaled)
            self._found[key] = count * (count + 1) / _over_pairs(own[None], spread[None], _traces, _swapped_traces)[0]
        return float(self._found[key])

    def tabulated(self) -> "Tabulated":
        """Return what a summary needs, with nothing by cluster. No test has more restrictions than clusters."""
        tests = tuple(units for units in self.tests if 1 < len(units) <= len(self.own))
        return Tabulated(self.coefficients, self.single(self.coefficients), tests, tuple(map(self.joint, tests)))


@frozen
class Tabulated(Satterthwaite):
    """Knows only the `df` of each coefficient's direction, and those of a few joint tests."""

    directions: Matrix
    df: Vector
    tests: tuple[Matrix, ...] = ()
    tests_df: tuple[float, ...] = ()

    why_unknown = (
        f"A saved model with more than {MAX_SUMMED} coefficients does not hold what CR2's degrees of freedom need for "
        "a combination of them, so its p-value and interval are missing. Fit the model on the data again."
    )

    def single(self, units: Matrix) -> Vector:
        found = self._look_up(units)
        if (np.isnan(found) & (np.abs(units).sum(axis=1) > 0)).any():
            warn(self.why_unknown)
        return found

    def joint(self, units: Matrix) -> float:
        for known, df in zip(self.tests, self.tests_df, strict=True):
            if len(known) == len(units) and np.abs(units - units @ known.T @ known).max() < _SAME:
                return df
        return float(self._look_up(units)[0]) if len(units) == 1 else math.nan

    def _look_up(self, units: Matrix) -> Vector:
        from scipy.spatial import KDTree

        distances, nearest = KDTree(np.vstack([self.directions, -self.directions])).query(np.nan_to_num(units))
        return np.where(distances < _SAME, self.df[nearest % len(self.df)], np.nan)


def satterthwaite(own: Matrix, spread: Matrix, coefficients: Matrix, tests: tuple[Matrix, ...]) -> Satterthwaite:
    """Return the degrees of freedom that the clusters' matrices give."""
    if len(coefficients) > MAX_SUMMED:
        return EachCluster(own, spread, coefficients, tests)
    return SummedClusters(own.sum(axis=0), _over_pairs(own[None], spread[None], _outer, _swapped_outer))


def _ratio(squared_mean: Vector, variance: Vector) -> Vector:
    """There is at least one degree of freedom, which rounding could upset where all is hidden."""
    return np.asarray(np.maximum(1.0, squared_mean / np.maximum(variance, 1e-300)))


def _whitened(units: Matrix, mean: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(units @ mean @ units.T)
    return np.asarray((vectors / np.sqrt(np.maximum(values, 1e-16))).T @ units)


def _along(matrices: Matrix, directions: Matrix) -> Matrix:
    """Return `matrices @ directions.T`, in one product."""
    return (matrices.reshape(-1, matrices.shape[-1]) @ directions.T).reshape(*matrices.shape[:-1], len(directions))


def _over_pairs(own: Matrix, spread: Matrix, direct: Callable[[Matrix], Any], swapped: Callable[[Matrix], Any]) -> Any:
    """Sum a quadratic function of Cᵍʰ over all pairs, in time that grows with the clusters and not their pairs.

    The first axis lists separate problems. A sum over pairs of clusters of two products Bᵍ'Bʰ is also one over pairs
    of the model's columns i and j, of two products Sⁱʲ = Σ Bᵍ[i]' Bᵍ[j]. `direct` and `swapped` sum the function
    over blocks of C and of S. The second way takes in g = h, so clusters that would swamp the rest go the first.
    """
    _, clusters, columns, _ = spread.shape
    heavy = np.einsum("rgia,rgia->rg", spread, spread).max(axis=0, initial=0.0) > (_HEAVY if clusters > columns else -1)
    apart, light = spread[:, heavy], spread[:, ~heavy] if heavy.any() else spread
    total = direct(own[:, None]) + sum(map(direct, _products(apart, apart, distinct=True)))
    if light.size:
        total += sum(direct(block) + direct(block.swapaxes(3, 4)) for block in _products(apart, light))
        total += sum(map(swapped, _products(light.swapaxes(1, 2), light.swapaxes(1, 2))))
        total -= direct((light.swapaxes(2, 3) @ light)[:, None])
    return total


def _products(left: Matrix, right: Matrix, distinct: bool = False) -> Iterator[Matrix]:
    """Yield blocks of L'R for every L in one stack and R in the other, by problem, L, R, and the product's axes."""
    if not left.size:
        return
    problems, count, inner, size = right.shape
    step, others = (
        max(1, _BLOCK_VALUES // (problems * count * size**2)),
        right.swapaxes(1, 2).reshape(problems, inner, -1),
    )
    for start in range(0, left.shape[1], step):
        some = left[:, start : start + step].swapaxes(1, 2).reshape(problems, inner, -1)
        block = (some.swapaxes(1, 2) @ others).reshape(problems, -1, size, count, size).swapaxes(2, 3)
        if distinct:
            block[:, np.arange(block.shape[1]), start + np.arange(block.shape[1])] = 0.0
        yield block


def _outer(block: Matrix) -> Matrix:
    flat = block.reshape(-1, block.shape[-1] ** 2)
    return flat.T @ flat


def _swapped_outer(block: Matrix) -> Matrix:
    size = block.shape[-1]
    return _outer(block).reshape(size, size, size, size).swapaxes(1, 2).reshape(size**2, size**2)


def _traces(block: Matrix) -> Vector:
    return np.asarray(
        np.square(np.einsum("rghaa->rgh", block)).sum(axis=(1, 2)) + np.einsum("rghab,rghba->r", block, block)
    )


def _swapped_traces(block: Matrix) -> Vector:
    return np.asarray(np.einsum("rijab,rijab->r", block, block) + np.einsum("rijab,rijba->r", block, block))
