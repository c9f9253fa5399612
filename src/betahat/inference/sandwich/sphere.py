"""Sums over the pairs of points on a sphere that lie within some angle, in memory that grows with the points.

Points are sorted by band of latitude, and within it by longitude. A band is as high as the angle, so a point's
later neighbours are in its own band or the next, and in each they fill one run, or two across the date line.
"""

import math
from functools import partial, reduce
from operator import add

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.jit import kernel, reordered
from betahat.linalg.threads import in_parallel

_TURN = 1 << 32  # steps of longitude in a key, each under a centimetre on the earth
_LEAST_BAND = 1e-8  # radians, so that the bands' numbers fit in a key
_SLACK = 1 + 1e-12  # a pair exactly at the cutoff is within it, however its distance was rounded
_POINTS = 1 << 11  # in one task
_RUN = 512  # neighbours weighed at a time


@frozen
class NearbyPairs:
    """`points` has the rows x, y and z in the sorted `order`; `runs` has each point's starts and stops there."""

    order: Indices
    points: Matrix
    runs: Indices
    angle: float

    @staticmethod
    def within(angle: float, latitudes: Vector, longitudes: Vector) -> "NearbyPairs":
        """Index some points, given in degrees. The angle is in radians."""
        reach = min(math.pi, angle * _SLACK + 1e-14)
        bands = (np.radians(latitudes + 90) / max(reach, _LEAST_BAND)).astype(np.int64) * _TURN
        steps = np.floor(longitudes / 360 * _TURN).astype(np.int64) % _TURN
        order = np.argsort(bands + steps)
        bands, steps, north, east = (
            bands[order],
            steps[order],
            np.radians(latitudes[order]),
            np.radians(longitudes[order]),
        )
        # A circle spans asin(sin(angle) / cos(latitude)) of longitude each way, or all of it if it holds a pole.
        sines = np.where(np.abs(north) + reach < math.pi / 2, math.sin(reach) / np.cos(north), 1.0)
        spans = np.where(sines < 1 - 1e-9, np.arcsin(np.minimum(sines, 1.0)) / (2 * math.pi) * _TURN + 2, _TURN / 2)
        first = (steps - spans.astype(np.int64)) % _TURN
        last = first + np.minimum(2 * spans.astype(np.int64) + 1, _TURN)
        ends = first, np.minimum(last, _TURN), 0, np.maximum(last - _TURN, 0)
        keys, later = bands + steps, np.arange(1, len(order) + 1)
        runs = [np.maximum(np.searchsorted(keys, bands + band + end), later) for band in (0, _TURN) for end in ends]
        points = np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
        return NearbyPairs(order, points, np.column_stack(runs), angle)

    @property
    def candidates(self) -> int:
        """The number of pairs whose distance has to be worked out."""
        return int((self.runs[:, 1::2] - self.runs[:, ::2]).sum())

    def products(self, values: Matrix, tapered: bool) -> Matrix:
        """Return Σ kᵢⱼ vᵢ vⱼ' over all i and j, where k is 1 or 1 - distance / angle, and 0 beyond. vᵢ is column i."""
        values = np.ascontiguousarray(values[:, self.order])
        half = reduce(add, in_parallel(partial(self._half, values, tapered), range(0, len(self.order), _POINTS)))
        return np.asarray(half + half.T)

    def _half(self, values: Matrix, tapered: bool, start: int) -> Matrix:
        own = values[:, start : start + _POINTS]
        sums = np.ascontiguousarray(own.T / 2)
        chord = 2 * math.sin(self.angle / 2) * _SLACK if self.angle < math.pi else math.inf
        _add_neighbours(self.points, self.runs, values, start, chord**2, tapered / self.angle, np.empty(_RUN), sums)
        return own @ sums


@kernel(writes="weights sums")
def _add_neighbours(
    points: Matrix, runs: Indices, values: Matrix, first: int, limit: float, taper: float, weights: Vector, sums: Matrix
) -> None:
    """Distances are compared as squared chords, which keep their digits between close points."""
    for i in range(first, first + len(sums)):
        x, y, z = points[0, i], points[1, i], points[2, i]
        for run in range(0, runs.shape[1], 2):
            for start in range(runs[i, run], runs[i, run + 1], len(weights)):
                stop = min(start + len(weights), runs[i, run + 1])
                xs, ys, zs = points[0, start:stop], points[1, start:stop], points[2, start:stop]
                for j in range(len(xs)):
                    weights[j] = (xs[j] - x) ** 2 + (ys[j] - y) ** 2 + (zs[j] - z) ** 2
                if taper:
                    for j in range(len(xs)):
                        square = weights[j]
                        weights[j] = (
                            1 - taper * 2 * math.asin(min(1.0, math.sqrt(square) / 2)) if square <= limit else 0
                        )
                else:
                    for j in range(len(xs)):
                        weights[j] = weights[j] <= limit
                for column in range(len(values)):
                    sums[i - first, column] += _dot(values[column, start:stop], weights)


@reordered
def _dot(values: Vector, weights: Vector) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j] * weights[j]
    return total
