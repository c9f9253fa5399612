"""A Cholesky factor of a sparse matrix, exact as far as it stays sparse.

Unknowns with few neighbours are eliminated first, which takes out the loosely tied parts that make iteration slow.
What is left, the *core*, is well connected. It is factorised as a dense matrix if it is small. Otherwise it is cut into
blocks of strongly tied unknowns, and the ties between blocks are dropped, which keeps it positive definite. A column is
summed from the earlier ones only when its turn comes, so the fill of a large core is never formed, and time and memory
grow as the matrix does.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from betahat.absorb.graph import find, roots
from betahat.absorb.laplacian import Elimination
from betahat.linalg.arrays import Codes, Indices, Mask, Vector
from betahat.linalg.jit import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DENSE_CORE = 5_000
"""The most unknowns that are factorised as a dense matrix."""
LONGEST = 128
"""The most neighbours that an unknown may have as it is eliminated."""
_BLOCK = 32  # unknowns
_STRONG = 0.1  # the least correlation that may join two blocks
_FILL = 64  # the factor's room for each unknown, beyond the entries of the matrix


def factorise(matrix: "csr_array", least: Vector) -> Elimination:
    """Factorise a positive definite matrix, whose pivots are known to be no less than `least`."""
    from scipy.sparse import csc_array

    size, room = len(least), matrix.nnz + _FILL * len(least)
    order, starts, pivots = np.empty(size, dtype=np.int32), np.zeros(size + 1, dtype=np.int64), matrix.diagonal()
    entries, shares, unknowns = np.empty((3, room), dtype=np.int32), np.empty(room), np.full((4, size), -1, np.int32)
    given = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, least
    eliminate = partial(_eliminate, *given, unknowns, np.empty(size), order, pivots, starts, entries)
    done = most = 0
    while done < size and most < LONGEST:  # rounds of nearly least degree, which leave room for the blocks
        most = min(LONGEST, most + 1 + most // 8)
        done = eliminate(shares[: -_BLOCK * size // 2], np.zeros(size, dtype=np.int32), most, done)
    if size - done > DENSE_CORE:
        done = eliminate(shares, _blocks(matrix, pivots, unknowns[0] < 0), _BLOCK, done)
    core, used = np.flatnonzero(unknowns[0] < 0), starts[done]
    order[done:], starts[done:], neighbours, shares = core, used, entries[0, :used].copy(), shares[:used]
    if len(core):
        ties = csc_array((shares, neighbours, starts[: done + 1]), shape=(size, done)).tocsr()[core]
        left = matrix[core][:, core].toarray()
        left -= (ties.multiply(pivots[order[:done]]) @ ties.T).toarray()
        upper = np.linalg.cholesky(left).T
        pivots[core], above = upper.diagonal() ** 2, ~np.tri(len(core), dtype=np.bool_)
        starts[done + 1 :] += np.cumsum(above.sum(axis=1))
        neighbours = np.concatenate([neighbours, np.broadcast_to(order[done:], above.shape)[above]])
        shares = np.concatenate([shares, (upper / -upper.diagonal()[:, None])[above]])
    return Elimination(order, pivots[order], starts, neighbours, shares)


def _blocks(matrix: "csr_array", pivots: Vector, in_core: Mask) -> Codes:
    """Return each unknown's block. The core's strongest ties are joined first."""
    ties, scale = matrix.tocoo(), in_core / np.sqrt(pivots)
    strengths = np.abs(ties.data) * scale[ties.row] * scale[ties.col]
    strong = np.flatnonzero((strengths > _STRONG) & (ties.row < ties.col))
    strong = strong[np.argsort(-strengths[strong], kind="stable")]
    parents, sizes = np.arange(len(pivots), dtype=np.int32), np.ones(len(pivots), dtype=np.int32)
    _join_small(ties.row[strong].astype(np.int32), ties.col[strong].astype(np.int32), parents, sizes)
    return roots(parents)


@kernel(writes="parents sizes")
def _join_small(left: Codes, right: Codes, parents: Codes, sizes: Codes) -> None:
    for i in range(len(left)):
        a, b = find(parents, left[i]), find(parents, right[i])
        if a != b and sizes[a] + sizes[b] <= _BLOCK:
            parents[b] = a
            sizes[a] += sizes[b]


@kernel(writes="unknowns sums order pivots starts entries shares")
def _eliminate(
    bounds: Indices,
    columns: Codes,
    values: Vector,
    least: Vector,
    unknowns: Codes,
    sums: Vector,
    order: Codes,
    pivots: Vector,
    starts: Indices,
    entries: Codes,
    shares: Vector,
    blocks: Codes,
    most: int,
    done: int,
) -> int:
    """Eliminate each unknown that has at most `most` neighbours in its block, while there is room. Return `done`.

    An unknown's entries in the factor are a list that begins at its head. `pivots` is the diagonal of what is left.
    """
    steps, heads, positions, star = unknowns[0], unknowns[1], unknowns[2], unknowns[3]
    neighbours, owners, links = entries[0], entries[1], entries[2]
    for own in range(len(steps)):
        if steps[own] >= 0:
            continue
        count, entry, first, last, times = 0, heads[own], bounds[own], bounds[own + 1], 1.0
        members, terms = columns, values
        while True:  # its row of the matrix, and then each column of the factor that it is in
            for i in range(first, last):
                other = members[i]
                if steps[other] < 0 and other != own and blocks[other] == blocks[own]:
                    if positions[other] < 0:
                        positions[other], star[count], sums[count] = count, other, 0.0
                        count += 1
                    sums[positions[other]] += times * terms[i]
            if entry < 0 or count > most:
                break
            step, members, terms = owners[entry], neighbours, shares
            first, last, times = starts[step], starts[step + 1], -shares[entry] * pivots[order[step]]
            entry = links[entry]
        for i in range(count):
            positions[star[i]] = -1
        if count <= most and starts[done] + count <= len(shares):
            for i in range(count):
                at, other = starts[done] + i, star[i]
                neighbours[at], shares[at], owners[at] = other, -sums[i] / pivots[own], done
                links[at], heads[other] = heads[other], at
                pivots[other] = max(pivots[other] + shares[at] * sums[i], least[other])
            steps[own], order[done], starts[done + 1] = done, own, starts[done] + count
            done += 1
    return done
