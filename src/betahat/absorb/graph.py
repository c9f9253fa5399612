"""Levels as the vertices of a graph whose edges are cells."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.jit import kernel, subroutine


def tally(codes: Codes, size: int) -> Codes:
    """Return the number of cells in each level."""
    counts = np.zeros(size, dtype=np.int32)
    _tally(codes, counts)
    return counts


@kernel(writes="counts")
def _tally(codes: Codes, counts: Codes) -> None:
    for i in range(len(codes)):
        counts[np.uint32(codes[i])] += 1


def determines(fine: Codes, size: int, coarse: Codes) -> bool:
    """Say whether each of the `size` levels of `fine` lies within one level of `coarse`."""
    return _determines(fine, coarse, np.full(size, -1, dtype=np.int32))


@kernel(writes="seen")
def _determines(fine: Codes, coarse: Codes, seen: Codes) -> bool:
    for i in range(len(fine)):
        level = np.uint32(fine[i])
        if seen[level] != coarse[i]:
            if seen[level] >= 0:
                return False
            seen[level] = coarse[i]
    return True


def peel(ends: Codes, degrees: Codes, removable: Mask) -> tuple[Codes, Codes]:
    """Remove removable edges that are alone at a vertex, until there are none, in linear time.

    Edge i joins the vertices `ends[:, i]`. Return those vertices and their edges, in order of removal.
    """
    work = np.zeros((4, len(degrees)), dtype=np.int32)
    work[0] = degrees
    count = _peel(ends, removable, work)
    return work[2, :count], work[3, :count]


@kernel(writes="work")
def _peel(ends: Codes, removable: Mask, work: Codes) -> int:
    # A vertex keeps the exclusive or of its edges' numbers, which names the last one left.
    degrees, edges, leaves, removed = work[0], work[1], work[2], work[3]
    for f in range(len(ends)):
        for i in range(ends.shape[1]):
            edges[np.uint32(ends[f, i])] ^= i
    queued = count = done = 0
    for vertex in range(len(degrees)):
        if degrees[vertex] == 1:
            leaves[queued] = vertex
            queued += 1
    while done < queued:
        leaf = leaves[done]
        edge = edges[leaf]
        done += 1
        if degrees[leaf] == 1 and removable[edge]:
            leaves[count], removed[count] = leaf, edge
            count += 1
            for f in range(len(ends)):
                vertex = ends[f, edge]
                degrees[vertex] -= 1
                edges[vertex] ^= edge
                if degrees[vertex] == 1:
                    leaves[queued] = vertex
                    queued += 1
    return count


@subroutine
def find(parents: Codes, vertex: int) -> int:
    """Return the root of a vertex's tree, and halve the path to it."""
    while parents[np.uint32(vertex)] != vertex:
        parents[np.uint32(vertex)] = parents[np.uint32(parents[np.uint32(vertex)])]
        vertex = parents[np.uint32(vertex)]
    return vertex


def join(parents: Codes, left: Codes, right: Codes, most: int) -> Indices:
    """Unite the trees of left[i] and right[i]. Return each i that did so, stopping at `most` of them."""
    edges = np.empty(most, dtype=np.int64)
    return edges[: _join(parents, left, right, edges)]


@kernel(writes="parents edges")
def _join(parents: Codes, left: Codes, right: Codes, edges: Indices) -> int:
    count = 0
    for i in range(len(left)):
        if count == len(edges):
            break
        if parents[np.uint32(left[i])] != parents[np.uint32(right[i])]:
            a, b = find(parents, left[i]), find(parents, right[i])
            if a != b:
                parents[max(a, b)], edges[count] = min(a, b), i
                count += 1
    return count


def roots(parents: Codes) -> Codes:
    """Return the root of each vertex's tree."""
    while not np.array_equal(higher := parents[parents], parents):
        parents = higher
    return parents


def components(codes: Sequence[Codes], sizes: Sequence[int]) -> list[Codes]:
    """Return each level's connected component. They are numbered in the order of the first factor's levels."""
    offsets = np.cumsum([0, *sizes]).tolist()
    parents = np.arange(offsets[-1], dtype=np.int32)
    for other, offset in zip(codes[1:], offsets[1:], strict=False):
        join(parents, codes[0], other + offset, len(parents) - 1)
    numbers = np.cumsum(parents == np.arange(len(parents)), dtype=np.int32) - 1
    return np.split(numbers[roots(parents)], offsets[1:-1])


def separations(codes: Sequence[Codes], sizes: Sequence[int]) -> list[Codes]:
    """Number each factor's levels by the components that they have in all its pairs, larger components first."""
    found = [np.zeros(size, dtype=np.int32) for size in sizes]
    for pair in combinations(range(len(sizes)), 2):
        both = components([codes[f] for f in pair], [sizes[f] for f in pair])
        ranks = np.argsort(np.argsort(-np.bincount(np.concatenate(both)), kind="stable"))
        for f, own in zip(pair, both, strict=True):
            found[f] = np.unique(found[f] * np.int64(len(ranks)) + ranks[own], return_inverse=True)[1].astype(np.int32)
    return found
