"""Degrees of freedom for CR2, from the variance that the estimate would have under classical errors.

Cluster g's adjusted residuals, along a direction d, are uᵍ'ε for the errors ε. With Cᵍʰ the matrix for
which uᵍ'uʰ = d'Cᵍʰd, the degrees of freedom are |d|⁴ / Σ (d'Cᵍʰd)² over all pairs of clusters. Cᵍᵍ is
the cluster's `own` matrix, and otherwise Cᵍʰ = -Bᵍ'Bʰ, where Bᵍ is its `spread` over the model's columns.
"""

from dataclasses import dataclass

import numpy as np

from betahat.linalg.arrays import Matrix, Vector

MAX_EXACT = 24
"""Coefficients up to which every combination of them has exact degrees of freedom, at k⁴ numbers."""

_BLOCK_VALUES = 1 << 21
_HEAVY = 10.0  # a spread whose fourth power would cancel in the sum over all pairs


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """Either `moments`, Σ vec(C) vec(C)', or the coefficients' unit `directions` with the `df` of each."""

    moments: Matrix | None = None
    directions: Matrix | None = None
    df: Vector | None = None

    @staticmethod
    def of(own: Matrix, spread: Matrix, directions: Matrix) -> "Satterthwaite":
        if len(directions) <= MAX_EXACT:
            return Satterthwaite(_moments(own, spread))
        each = [_moments((own @ d @ d)[:, None, None], spread @ d[:, None])[0, 0] for d in directions]
        return Satterthwaite(None, directions, 1 / np.maximum(each, 1e-300))

    def single(self, units: Matrix) -> Vector:
        """Return the degrees of freedom along each row, which has length one."""
        if self.moments is None:
            return self._least(units)
        found = []
        for rows in np.array_split(units, 1 + len(units) * len(self.moments) // _BLOCK_VALUES):
            squares = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), len(self.moments))
            found.append(((squares @ self.moments) * squares).sum(axis=1))
        return np.asarray(1 / np.maximum(np.concatenate(found), 1e-300))

    def joint(self, units: Matrix) -> float:
        """Return those of the Wishart matrix with the same total variance, along orthonormal rows."""
        if self.moments is None:
            return float(self._least(units).min())
        (count, size), projection = units.shape, units.T @ units
        moments = self.moments.reshape(size, size, size, size)
        variance = sum(np.einsum(f"abcd,{pairs}", moments, projection, projection) for pairs in ("ab,cd", "bc,da"))
        return float(count * (count + 1) / variance)

    def _least(self, units: Matrix) -> Vector:
        """Return for each row the fewest degrees of freedom among the coefficients that it combines."""
        from scipy.linalg import solve_triangular

        assert self.directions is not None and self.df is not None
        parts = np.abs(solve_triangular(self.directions, units.T, trans="T", check_finite=False).T)
        return np.where(parts >= 1e-8 * parts.max(axis=1, keepdims=True), self.df, np.inf).min(axis=1)  # type: ignore[no-any-return]


def _moments(own: Matrix, spread: Matrix) -> Matrix:
    """Return Σ vec(Cᵍʰ) vec(Cᵍʰ)' in time that grows with the clusters, not with their pairs."""
    clusters, columns, size = spread.shape
    heavy = np.einsum("gia,gia->g", spread, spread) > (_HEAVY if clusters > columns else -1.0)
    apart, light = spread[heavy], spread[~heavy] if heavy.any() else spread
    total = _squares(own) + _pairs(apart, apart, distinct=True)
    if len(light):
        across = _pairs(apart, light)
        # Summed over all pairs of clusters, it is also a sum over all pairs of columns.
        swapped = _pairs(light.transpose(1, 0, 2), light.transpose(1, 0, 2))
        total += across + _permuted(across, (1, 0, 3, 2), size) + _permuted(swapped, (0, 2, 1, 3), size)
        total -= _squares(light.transpose(0, 2, 1) @ light)
    return total


def _pairs(left: Matrix, right: Matrix, distinct: bool = False) -> Matrix:
    """Return Σ vec(L'R) vec(L'R)' over every L in one stack and R in the other."""
    inner, size = left.shape[1:]
    total, step = np.zeros((size**2, size**2)), max(1, _BLOCK_VALUES // max(1, len(right) * size**2))
    for start in range(0, len(left), step):
        some, others = (each.transpose(1, 0, 2).reshape(inner, -1) for each in (left[start : start + step], right))
        products = (some.T @ others).reshape(-1, size, len(right), size).transpose(0, 2, 1, 3)
        if distinct:
            products[np.arange(len(products)), start + np.arange(len(products))] = 0.0
        total += _squares(products)
    return total


def _squares(matrices: Matrix) -> Matrix:
    flat = matrices.reshape(-1, matrices.shape[-1] ** 2)
    return flat.T @ flat


def _permuted(moments: Matrix, axes: tuple[int, ...], size: int) -> Matrix:
    return moments.reshape(size, size, size, size).transpose(axes).reshape(moments.shape)
