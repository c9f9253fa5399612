"""Solving the groups' systems.

As for a single fit, one pass nearly always does. Another is taken, over the groups that need it alone, where
squares leave float64's range, an offset drowns the variation, or a fit is nearly singular or nearly perfect.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.design.sample import infinite
from betahat.design.specification import Specification
from betahat.estimate.many.estimates import blank
from betahat.estimate.many.expansion import exponents_for
from betahat.estimate.many.group_systems import GroupSystems
from betahat.lanes.elimination import eliminate, solve
from betahat.lanes.sums import row_starts
from betahat.linalg.arrays import Matrix, Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.threads import in_parallel
from betahat.sources.base import Reader

_TRUSTED = 1e16  # the amplification, of squares, up to which sums of 100 bits leave fourteen digits
_TOGETHER = 1 << 13  # groups that one thread solves at a time


def fit_groups(specification: Specification, reader: Reader) -> tuple[GroupSystems, Matrix]:
    """Return the groups' systems, and the table of their results in working units."""
    found = GroupSystems.of(specification, reader)
    found = _shifted(_rescaled(found, reader), reader)

    places, columns = np.arange(len(found.rows)), found.groups.expansion.columns
    table = blank(columns.regressors, len(places), slice(None))

    def solve_from(first: int) -> Vector:
        run = slice(first, first + _TOGETHER)
        return solve(columns, found.systems(run), places[run], table).amplification

    amplification = np.concatenate(list(in_parallel(solve_from, range(0, len(places), _TOGETHER))))
    if len(doubtful := np.flatnonzero(amplification > _TRUSTED)):
        begun = eliminate(columns, found.systems(doubtful))
        again = reader.reduce(partial(found.groups.take(doubtful).products, begun))
        i, j = np.triu_indices(columns.size)
        begun[:, i, j] = again[:, row_starts(columns.size)[j] + i]
        found = replace(found, refined=doubtful, begun=begun)
        solve(columns, found.systems(doubtful, begun), doubtful, table)
    return found, table


def _rescaled(found: GroupSystems, reader: Reader) -> GroupSystems:
    """Give a group's columns power-of-two scales, if the squares of one overflowed or underflowed."""
    expansion = found.groups.expansion
    squares = found.diagonal(expansion.numeric)
    places = np.unique(np.flatnonzero(~((squares > 2.0**-500) & (squares < 2.0**500))) // squares.shape[1])
    if not len(places := places[found.rows[places] > 0]):
        return found
    sizes = reader.reduce(found.groups.take(places).largest).sizes
    if len(overflowed := np.flatnonzero(~np.isfinite(sizes).all(axis=0))):
        raise infinite(expansion.layout.names[expansion.order[overflowed[0]]])
    exponents = np.zeros((len(found.rows), expansion.columns.size), dtype=np.int64)
    exponents[places] = exponents_for(sizes)
    if not exponents.any():
        return found
    return found.amended(replace(found.groups, exponents=exponents), np.flatnonzero(exponents.any(axis=1)), reader)


def _shifted(found: GroupSystems, reader: Reader) -> GroupSystems:
    """Move to its group's mean the origin of each column that varies there by less than about 1e-7 of its size."""
    expansion, numeric, origins = found.groups.expansion, found.groups.expansion.numeric, None
    columns, starts, weight = expansion.columns, row_starts(expansion.columns.size), found.total_weight
    if not columns.intercept:
        return found
    means = found.sums.high.take(starts[numeric], axis=1) / np.where(found.rows > 1, np.sqrt(weight), np.inf)[:, None]
    offset_dominated = means * means > found.diagonal(numeric) * (1 - 1e-14)
    for j, which in zip(numeric, offset_dominated.T, strict=True) if offset_dominated.any() else ():
        places = np.flatnonzero(which)
        totals, squares = found.sums[places, starts[j]], found.sums[places, starts[j] + j]
        mean = totals / found.sums[places, 0]
        # A regressor that varies by less than its rounding is dropped wherever its origin is.
        worth: Any = (squares - mean * totals).high > ROUNDING**2 * squares.high
        worth |= j == columns.regressors or columns.exact[j] & (np.abs(mean.high) > 2**20)
        if worth.any():
            origins = DoubleDouble.zeros((len(weight), columns.size)) if origins is None else origins
            origins[places[worth], j] = mean.high[worth]
    if origins is None:
        return found
    return found.amended(replace(found.groups, origins=origins), np.flatnonzero(origins.high.any(axis=1)), reader)
