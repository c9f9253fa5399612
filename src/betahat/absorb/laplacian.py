"""Gaussian elimination of a graph Laplacian, with bounded fill.

Eliminating a vertex replaces its star of edges by a clique. While stars are small that is done
exactly, and with no subtraction, so that weights of any range keep their digits. A large star is
replaced by a random tree whose expectation is the clique (Kyng and Sachdeva's approximate
elimination), which still gives a good preconditioner.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.vectors import fma, load_quad, store

_EXACT_GROUP, _EXACT_VERTEX = 12, 48  # the largest stars that become cliques
_EDGES, _STEPS, _SEED = range(3)  # places in a graph's counters


@dataclass(frozen=True, slots=True, eq=False)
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


class _Edges(NamedTuple):
    """Edge e has the halves 2e and 2e + 1, each in the linked list of the vertex that it leaves."""

    targets: Codes
    links: Codes
    weights: Vector
    table: Codes  # a hash table of the edges
    neighbours: Codes  # each edge ends as one entry of the factor
    shares: Vector

    @staticmethod
    def empty(room: int) -> "_Edges":
        targets, links, neighbours = (np.empty(n * room, dtype=np.int32) for n in (2, 2, 1))
        return _Edges(targets, links, np.empty(room), np.full(2 * room, -1, dtype=np.int32), neighbours, np.empty(room))

    def grown(self) -> "_Edges":
        larger = _Edges.empty(4 * len(self.weights))
        for name in ("targets", "links", "weights", "neighbours", "shares"):
            old = getattr(self, name)
            getattr(larger, name)[: len(old)] = old
        return larger


def eliminate(starts: Indices, members: Codes, weights: Vector, size: int) -> Elimination:
    """Factorise the Laplacian on `size` vertices that is left by eliminating the centres of some stars.

    Star s has edges to members[starts[s]:starts[s + 1]], which may repeat. No `weights` means ones.
    """
    edges = _Edges.empty(1 << 13)
    vertices = np.full((5, size), -1, dtype=np.int32)
    degrees, order = vertices[1], vertices[4]
    degrees.fill(0)
    numbers, bounds, counters = np.zeros((3, size)), np.zeros(size + 1, dtype=np.int64), np.zeros(3, dtype=np.int64)
    state = starts, members, weights, vertices, numbers, bounds, counters

    def run(tasks: Codes, degree: int) -> None:
        nonlocal edges
        while len(tasks := tasks[_eliminate(tasks, degree, len(members) // 2 + 100_000, *state, *edges) :]):
            edges = edges.grown()
            _rehash(counters[_EDGES], edges.targets, edges.table)

    run(np.arange(len(starts) - 1, dtype=np.int32), -1)
    left = np.arange(size, dtype=np.int32)
    while len(left):  # rounds of nearly least degree
        now = degrees[left]
        degree = int(np.partition(now, len(now) // 4)[len(now) // 4])
        run(left[now <= degree], degree)
        left = left[degrees[left] >= 0]
    entries = bounds[-1]
    return Elimination(order, numbers[2], bounds, edges.neighbours[:entries].copy(), edges.shares[:entries].copy())


@subroutine
def _slot(a: int, b: int, targets: Codes, table: Codes) -> Any:
    """Return where in the table the edge from a to b > a is, or belongs."""
    last = np.uint64(len(table) - 1)
    mixed = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b) * np.uint64(0xC2B2AE3D27D4EB4F)
    for probe in range(len(table)):
        slot = ((mixed >> np.uint64(32)) + np.uint64(probe)) & last
        half = 2 * table[slot]
        if half < 0 or (targets[np.uint64(half)] == b and targets[np.uint64(half + 1)] == a):
            break
    return slot


@kernel(writes="table")
def _rehash(count: int, targets: Codes, table: Codes) -> None:
    for edge in range(count):
        table[_slot(targets[2 * edge + 1], targets[2 * edge], targets, table)] = edge


@subroutine
def _sort(star: Codes, pulls: Vector, count: int) -> None:
    """Shell's sort, lightest first."""
    gap = count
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


@kernel(writes="vertices numbers bounds counters targets links weights table neighbours shares")
def _eliminate(
    tasks: Codes,
    degree: int,
    budget: int,
    starts: Indices,
    members: Codes,
    given: Vector,
    vertices: Codes,
    numbers: Matrix,
    bounds: Indices,
    counters: Indices,
    targets: Codes,
    links: Codes,
    weights: Vector,
    table: Codes,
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
        most = starts[task + 1] - starts[task] if degree < 0 else degree
        if counters[_EDGES] + most + _EXACT_VERTEX**2 > len(weights):
            return done
        if degree < 0:
            for i in range(starts[task], starts[task + 1]):
                vertex = members[i]
                if places[vertex] < 0:
                    places[vertex], star[count], pulls[count] = count, vertex, 0.0
                    count += 1
                pulls[places[vertex]] += given[i] if len(given) else 1.0
        elif degrees[task] <= degree:
            half, degrees[task] = heads[task], -1
            while half >= 0:
                if degrees[targets[half]] >= 0:
                    degrees[targets[half]] -= 1
                    star[count], pulls[count] = targets[half], weights[half >> 1]
                    count += 1
                half = links[half]
        else:
            continue
        exact = count <= 3 or (count <= (_EXACT_GROUP if degree < 0 else _EXACT_VERTEX) and counters[_EDGES] < budget)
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
                slot = _slot(a, b, targets, table)
                if table[slot] < 0:
                    edge = table[slot] = counters[_EDGES]
                    counters[_EDGES], weights[edge] = edge + 1, 0.0
                    for half, source, target in ((2 * edge, a, b), (2 * edge + 1, b, a)):
                        targets[half], links[half], heads[source] = target, heads[source], half
                        degrees[source] += 1
                weights[np.uint32(table[slot])] += share * (pulls[np.uint64(j)] if exact else tails[i + 1])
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
