"""Gaussian elimination of a graph Laplacian, with bounded fill.

Eliminating a vertex replaces its star of edges by a clique. While stars are small that is done
exactly, and with no subtraction, so that weights of any range keep their digits. A large star is
replaced by a random tree whose expectation is the clique (Kyng and Sachdeva's approximate
elimination), which still gives a good preconditioner.
"""

import numpy as np

from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import fma, load_quad, store

_EXACT_GROUP, _EXACT_VERTEX = 12, 48  # the largest stars that become cliques
_EDGES, _STEPS, _SEED, _BUDGET = range(4)  # a graph's counters; the budget is for new edges, and then all are sampled


@frozen
class Elimination:
    """Step k took out vertex order[k], whose edges weighed pivots[k] and had these shares of it."""

    order: Codes
    pivots: Vector
    starts: Indices
    neighbours: Codes
    shares: Vector

    def solve(self, panel: Matrix) -> Matrix:
        """Return the solutions in which the last vertex of each component is zero."""
        x = panel.copy()
        _solve(self.order, self.pivots, self.starts, self.neighbours, self.shares, x)
        return x


class _Graph:
    """A Laplacian in the course of elimination. Its edges lie in a hash table, keyed by their two ends.

    The edge in slot s is in the linked lists of both ends, as entries 2s and 2s + 1.
    """

    def __init__(self, size: int, budget: int) -> None:
        self.vertices, self.numbers = np.full((5, size), -1, dtype=np.int32), np.zeros((3, size))
        self.heads, self.degrees, self.order = self.vertices[0], self.vertices[1], self.vertices[4]
        self.degrees.fill(0)
        self.bounds, self.counters = np.zeros(size + 1, dtype=np.int64), np.array([0, 0, 0, budget])
        self.keys, self.weights = np.full(0, -1), np.zeros(0)
        self.neighbours, self.shares = np.zeros(0, dtype=np.int32), np.zeros(0)
        self.rebuild(max(2 * size, min(budget // 4, 1 << 15)) if size > 1000 else 2 * size)

    def rebuild(self, spare: int) -> None:
        """Move the edges that are left to a table with room for more."""
        slots = np.flatnonzero(self.keys >= 0)
        ends = np.column_stack(np.divmod(self.keys[slots], 2**32)).astype(np.int32)
        alive = (self.degrees[ends] >= 0).all(axis=1)
        ends, weights = ends[alive].ravel(), np.repeat(2 * self.weights[slots[alive]], 2)
        room, used = (
            1 << (3 * len(ends) + 2 * (spare + _EXACT_VERTEX**2)).bit_length(),
            self.bounds[self.counters[_STEPS]],
        )
        self.keys, self.weights, self.links = np.full(room, -1), np.zeros(room), np.empty(2 * room, dtype=np.int32)
        self.neighbours = np.concatenate([self.neighbours[:used], np.empty(room // 2, dtype=np.int32)])
        self.shares = np.concatenate([self.shares[:used], np.empty(room // 2)])
        self.heads.fill(-1)
        self.degrees[self.degrees > 0] = self.counters[_EDGES] = 0
        self.counters[_BUDGET] += len(ends) // 2
        self.eliminate(np.arange(len(ends) // 2, dtype=np.int32), -1, np.arange(0, len(ends) + 1, 2), ends, weights)

    def eliminate(self, tasks: Codes, degree: int, starts: Indices, members: Codes, weights: Vector) -> None:
        while len(tasks):
            state = self.vertices, self.numbers, self.bounds, self.counters, self.keys, self.weights, self.links
            tasks = tasks[_eliminate(tasks, degree, starts, members, weights, *state, self.neighbours, self.shares) :]
            if len(tasks):
                self.rebuild(len(self.heads))


def eliminate(starts: Indices, members: Codes, weights: Vector, size: int) -> Elimination:
    """Factorise the Laplacian on `size` vertices that is left by eliminating the centres of some stars.

    Star s has edges to members[starts[s]:starts[s + 1]], which may repeat. No `weights` means ones.
    """
    graph, left = _Graph(size, 2 * len(members) + 100_000), np.arange(size, dtype=np.int32)
    stars = np.arange(len(starts) - 1)
    if size > 30_000:  # stars that share a vertex share many edges, which are then still in the cache
        stars = np.argsort((members[starts[:-1]] >> max(0, size.bit_length() - 16)).astype(np.uint16), kind="stable")
    graph.eliminate(stars.astype(np.int32), -1, starts, members, weights)
    while len(left):  # rounds of nearly least degree
        degrees = graph.degrees[left]
        degree = int(np.partition(degrees, len(left) // 4)[len(left) // 4])
        graph.eliminate(left[degrees <= degree], degree, starts, members, weights)
        left = left[graph.degrees[left] >= 0]
    return Elimination(graph.order, graph.numbers[2], graph.bounds, graph.neighbours, graph.shares)


@subroutine
def _sort(star: Codes, pulls: Vector, count: int) -> None:
    """Shell's sort, lightest first, unless the weights are too alike for their order to matter."""
    least = most = pulls[0]
    for i in range(count):
        least, most = min(least, pulls[i]), max(most, pulls[i])
    gap = count if most > 8 * least else 0
    while gap > 1:
        gap = gap // 3 + 1 if gap > 4 else 1
        for i in range(gap, count):
            vertex, pull, j = star[i], pulls[i], i
            while j >= gap and pulls[j - gap] > pull:
                star[j], pulls[j] = star[j - gap], pulls[j - gap]
                j -= gap
            star[j], pulls[j] = vertex, pull


@subroutine
def _draw(tails: Vector, first: int, last: int, counters: Indices) -> int:
    """Pick from `first` to `last` in proportion to weight, given the sums of the weights from each on."""
    counters[_SEED] = (counters[_SEED] * 25214903917 + 11) & (2**48 - 1)
    mark = tails[first] * (counters[_SEED] / 2.0**48)
    while first < last:
        middle = (first + last + 1) // 2
        first, last = (middle, last) if tails[middle] > mark else (first, middle - 1)
    return first


@kernel(writes="vertices numbers bounds counters keys weights links neighbours shares")
def _eliminate(
    tasks: Codes,
    degree: int,
    starts: Indices,
    members: Codes,
    given: Vector,
    vertices: Codes,
    numbers: Matrix,
    bounds: Indices,
    counters: Indices,
    keys: Indices,
    weights: Vector,
    links: Codes,
    neighbours: Codes,
    shares: Vector,
) -> int:
    """Eliminate the given stars if `degree` is -1, or else those vertices that have no higher degree.

    Return how many tasks were done before room for edges ran out.
    """
    heads, degrees, places, star, order = vertices[0], vertices[1], vertices[2], vertices[3], vertices[4]
    pulls, tails, pivots = numbers[0], numbers[1], numbers[2]
    for done in range(len(tasks)):
        task, count = tasks[done], 0
        most = min(starts[task + 1] - starts[task], len(heads)) if degree < 0 else degree
        if counters[_EDGES] + most + _EXACT_VERTEX**2 > len(keys) // 2:
            return done
        if degree < 0:
            for i in range(starts[task], starts[task + 1]):
                vertex = np.uint32(members[np.uint64(i)])
                if places[vertex] < 0:
                    places[vertex], star[count], pulls[count] = count, vertex, 0.0
                    count += 1
                pulls[places[vertex]] += given[i] if len(given) else 1.0
        elif degrees[task] <= degree:
            half, degrees[task] = heads[task], -1
            while half >= 0:
                vertex = (keys[half >> 1] >> (32 * (half & 1))) & (2**31 - 1)
                if degrees[vertex] >= 0:
                    degrees[vertex] -= 1
                    star[count], pulls[count] = vertex, weights[half >> 1]
                    count += 1
                half = links[half]
        else:
            continue
        exact = count <= 3 or (count <= (_EXACT_GROUP if degree < 0 else _EXACT_VERTEX) and counters[_BUDGET] > 0)
        if not exact:
            _sort(star, pulls, count)
        total = 0.0
        for i in range(count - 1, -1, -1):
            total += pulls[i]
            tails[i], places[star[i]] = total, -1
        if degree >= 0:
            step = counters[_STEPS]
            order[step], pivots[step], bounds[step + 1], counters[_STEPS] = task, total, bounds[step] + count, step + 1
            for i in range(count):
                neighbours[bounds[step] + i], shares[bounds[step] + i] = star[i], pulls[i] / total
        for i in range(count - 1):
            share = pulls[i] / total
            first = i + 1 if exact else _draw(tails, i + 1, count - 1, counters)
            for j in range(first, count if exact else first + 1):
                a, b = min(star[i], star[np.uint64(j)]), max(star[i], star[np.uint64(j)])
                key = (a << 32) | b
                mixed = (np.uint64(key ^ (a << 13)) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
                for probe in range(len(keys)):
                    slot = (mixed + np.uint64(probe)) & np.uint64(len(keys) - 1)
                    if keys[slot] == key:
                        break
                    if keys[slot] < 0:
                        keys[slot], half = key, 2 * np.int64(slot)
                        links[half], links[half + 1], heads[a], heads[b] = heads[a], heads[b], half, half + 1
                        degrees[a], degrees[b] = degrees[a] + 1, degrees[b] + 1
                        counters[_EDGES], counters[_BUDGET] = counters[_EDGES] + 1, counters[_BUDGET] - 1
                        break
                weights[slot] += share * (pulls[np.uint64(j)] if exact else tails[i + 1])
    return len(tasks)


@kernel(writes="x")
def _solve(order: Codes, pivots: Vector, starts: Indices, neighbours: Codes, shares: Vector, x: Matrix) -> None:
    for k in range(len(order)):
        value = load_quad(x, 4 * order[k], 0)
        for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            store(x, 4 * neighbours[i], fma(shares[i], value, load_quad(x, 4 * neighbours[i], 0)))
    for k in range(len(order) - 1, -1, -1):
        value = fma(load_quad(x, 4 * order[k], 0), 1.0 / pivots[k] if pivots[k] > 0 else 0.0, 0.0)
        for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
            value = fma(shares[i], load_quad(x, 4 * neighbours[i], 0), value)
        store(x, 4 * order[k], value)
