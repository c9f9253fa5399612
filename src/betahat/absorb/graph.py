"""Levels as the vertices of a graph whose edges are cells."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from betahat.linalg.arrays import Codes, Indices, Mask
from betahat.linalg.columns import address
from betahat.linalg.jit import kernel, subroutine
from betahat.linalg.threads import together
from betahat.linalg.vectors import pointer_to, prefetch


def determines(batches: Sequence[tuple[Codes, Codes]], size: int) -> bool:
    """Say whether each of the `size` levels of a fine factor lies within one level of a coarse one, given both."""
    seen = np.full(size, -1, dtype=np.int32)
    return all(_determines(fine, coarse, seen) for fine, coarse in batches)


@kernel(writes="seen")
def _determines(fine: Codes, coarse: Codes, seen: Codes) -> bool:
    for i in range(len(fine)):
        level = np.uint32(fine[i])
        if seen[level] != coarse[i]:
            if seen[level] >= 0:
                return False
            seen[level] = coarse[i]
    return True


def peel(
    codes: Sequence[Codes], sizes: Sequence[int], removable: Mask | None, removes: Sequence[bool]
) -> tuple[Codes, list[Codes]]:
    """Remove removable cells that are alone in a level of a factor that `removes`, until none is, in linear time.

    Return those cells, and the number that each factor's levels have left.
    """
    offsets = np.cumsum([0, *sizes])
    vertices, work = np.zeros((offsets[-1], 2), dtype=np.int32), np.empty((2, offsets[-1]), dtype=np.int32)
    together(lambda f: _tally(codes[f], vertices[offsets[f] : offsets[f + 1]]), range(len(codes)))
    where, every = np.array([address(each, len(codes[0])) for each in codes]), np.zeros(0, dtype=np.bool_)
    count = _peel(where, offsets, every if removable is None else removable, np.repeat(removes, sizes), vertices, work)
    return work[1, :count], np.split(vertices[:, 0], offsets[1:-1])


@kernel(writes="vertices")
def _tally(codes: Codes, vertices: Codes) -> None:
    # Beside its degree a vertex keeps the exclusive or of its cells' numbers, which names the last one left.
    for i in range(len(codes)):
        vertices[np.uint32(codes[i]), 0] += 1
        vertices[np.uint32(codes[i]), 1] ^= i


@kernel(writes="vertices work")
def _peel(where: Indices, offsets: Indices, removable: Mask, removes: Mask, vertices: Codes, work: Codes) -> int:
    leaves, removed = work[0], work[1]
    queued = count = done = 0
    for vertex in range(len(vertices)):
        if vertices[vertex, 0] == 1 and removes[vertex]:
            leaves[queued] = vertex
            queued += 1
    while done < queued:
        degree, cell = vertices[leaves[done], 0], vertices[leaves[done], 1]
        later = vertices[leaves[min(done + 8, queued - 1)], 1]
        for f in range(len(where)):
            prefetch(where[f] + 4 * later)
        done += 1
        if degree == 1 and (not len(removable) or removable[cell]):
            removed[count] = cell
            count += 1
            for f in range(len(where)):
                vertex = offsets[f] + pointer_to(where[f], np.int32)[cell]
                vertices[vertex, 0] -= 1
                vertices[vertex, 1] ^= cell
                if vertices[vertex, 0] == 1 and removes[vertex]:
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
            found[f] = np.unique(found[f].astype(np.int64) * len(ranks) + ranks[own], return_inverse=True)[1].astype(
                np.int32
            )
    return found
