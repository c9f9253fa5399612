"""Saying what a dropped column depends on, and what a kept one nearly does."""

from collections.abc import Iterator, Sequence

import numpy as np

from betahat.errors import warn
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.formula import Name, spell
from betahat.linalg.arrays import Indices, Vector
from betahat.messages import counted, listed

_NEARLY = 1e-6  # the share of its spread at which a column is nearly explained
_MOST = 10  # columns that get a note of their own


def collinearity(solution: Solution) -> Iterator[str]:
    """Yield for each dropped column what it depends on."""
    system = solution.system
    for column, identity in zip(solution.dropped[:_MOST], solution.identities.high, strict=False):
        name, others = system.layout.names[column], _partners(solution, column, identity, 1e-7)
        if not system.lengths[column] and not system.scaling.origin(column):
            cause = "it is zero in every row used"
        elif system.absorbed.levels:
            cause = "the fixed effects" + (f" and {_listed(solution, others)}" if len(others) else "") + " explain it"
        elif others.tolist() in ([], [0]):
            cause = "it is constant, like the intercept"
        else:
            cause = f"it is a linear combination of {_listed(solution, others)}"
        yield f"Dropped {name}: {cause}.{_centring(system, column, others)}"
    if len(rest := solution.dropped[_MOST:]):
        yield f"Dropped {counted(len(rest), 'more collinear column')}: {_listed(solution, rest)}."


@np.errstate(over="ignore")
def _centring(system: System, column: int, partners: Indices) -> str:
    """Suggest center() for a variable whose size may be all that makes a column a multiple of simpler ones."""
    columns = range(len(system.lengths))
    lengths = np.hypot(
        system.scaling.lengths(system.lengths, columns), system.scaling.origin(columns) * system.lengths[0]
    )
    cosine = system.raw.high[0, column] / system.lengths[0] / (system.lengths[column] or 1.0)
    is_flat = system.scaling.origin(column) or abs(cosine) > 0.99
    own, simplest = system.layout.variables(column), min(partners.tolist() or [0], key=lengths.__getitem__)
    if is_flat and system.layout.variables(simplest) == own:  # a power, whose curve is lost
        simplest = 0
    shared = system.layout.variables(simplest)
    if not shared < own or lengths[column] < (1e4 if is_flat else 1e8) * lengths[simplest]:
        return ""
    names = sorted(own - shared)
    return f" If {' or '.join(names)} varies only in its last digits, {centring(names)}."


def centring(names: Sequence[str]) -> str:
    """Return the advice to centre some variables."""
    return f"use {' or '.join(f'center({spell(Name(name))})' for name in names)} in its place"


def _partners(solution: Solution, column: int, identity: Vector, share: float) -> Indices:
    """Return the other columns that have a real part in a combination."""
    system = solution.system
    if system.within.high[column, column] <= system.noise[column] ** 2:
        return solution.kept[:0]
    parts = np.abs(identity) * _spreads(solution)
    real = parts > max(share * parts[column], float(np.linalg.norm(identity * system.noise)))
    if solution.has_intercept:
        # Its part is what is left when the others' offsets cancel, so it is measured against those.
        real[0] = abs(identity[0]) * system.lengths[0] > share * (np.abs(identity) @ system.lengths)
    return np.setdiff1d(np.flatnonzero(real), [column])


def _spreads(solution: Solution) -> Vector:
    """Return each column's length about its mean, or about its fixed effects."""
    products = solution.system.within
    squares = products.each(np.diagonal)
    if solution.has_intercept:
        squares = squares - products[0] * (products[0] / products[0, 0])
    return np.sqrt(np.maximum(squares.high, 0.0))


def _listed(solution: Solution, columns: Indices) -> str:
    return listed([solution.system.layout.names[column] for column in columns], _MOST)


def near_identities(solution: Solution) -> Iterator[str]:
    """Yield what the first few nearly collinear columns depend on."""
    if solution.instruments is not None:
        return
    inflation = solution.inverse.high.diagonal() * _spreads(solution)[solution.kept]
    for k in np.flatnonzero(inflation > 1 / _NEARLY)[:3]:
        column = solution.kept[k]
        others = _partners(solution, column, solution.basis.high[k], 1e-4)
        yield (
            f"{solution.names[k]} is nearly a linear combination of {_listed(solution, others)}: they leave "
            f"{1 / inflation[k]:.0e} of its spread, and their separate coefficients rest on that remainder."
        )


def warn_of_dropped(solution: Solution) -> None:
    """Warn of any collinear columns, with what they depend on."""
    if len(solution.identities):
        warn(" ".join(collinearity(solution)))
