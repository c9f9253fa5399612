"""The results of many regressions as arrays, a column for each, and the statistics that follow from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.design.layout import Layout, reference
from betahat.lanes.elimination import ESTIMATES, NOBS, R_SQUARED, RANK, RESIDUAL_LENGTH, SPANS_CONSTANT
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector

_LARGE = 1e4  # the size from which a dropped column may have been drowned by an offset


def blank(terms: int, count: int, filled: Indices | slice = slice(0)) -> Matrix:
    """Return a table of regressions that have no rows, but for those that are about to be `filled`."""
    table, empty = np.empty((ESTIMATES + 2 * terms, count)), np.ones(count, dtype=np.bool_)
    empty[filled] = False
    table[:, np.flatnonzero(empty)] = np.where(np.arange(len(table)) <= SPANS_CONSTANT, 0.0, np.nan)[:, None]
    return table


def unscale(table: Matrix, places: Indices, exponents: Indices) -> None:
    """Put results in the data's units, given each regression's exponents: the regressors', then the response's."""
    terms = (len(table) - ESTIMATES) // 2
    response = exponents[..., terms]
    table[RESIDUAL_LENGTH, places] = np.ldexp(table[RESIDUAL_LENGTH, places], response)
    for row in range(2 * terms):
        with np.errstate(over="ignore"):
            table[ESTIMATES + row, places] = np.ldexp(
                table[ESTIMATES + row, places], response - exponents[..., row % terms]
            )


def references(layout: Layout) -> dict[str, int]:
    """Return the place of the reference level of each categorical factor that has one."""
    specification = layout.specification
    reduced = {name for pieces in specification.pieces.values() for piece in pieces for name in piece.reduced}
    factors = specification.all_factors
    return {name: reference(factors[name], levels) for name, levels in layout.levels.items() if name in reduced}


def resting_on(layout: Layout, factor: str) -> Mask:
    """Return which of the layout's columns have coefficients that are measured from a factor's reference level.

    They are its contrasts, and the columns that those are contrasts with: the intercept for g, and x for g:x.
    """
    specification = layout.specification
    pieces = [piece for role in ("exogenous", "endogenous") for piece in specification.pieces[role]]
    numeric = [{each.name for each in piece.factors} - set(layout.levels) for piece in pieces]
    contrasts = [(own, piece.reduced) for own, piece in zip(numeric, pieces, strict=True) if factor in piece.reduced]

    def rests(own: set[str], reduced: frozenset[str]) -> bool:
        return any(own == theirs and reduced & set(layout.levels) <= also for theirs, also in contrasts)

    terms = {piece.term for own, piece in zip(numeric, pieces, strict=True) if rests(own, piece.reduced)}
    return np.array([rests(set(), frozenset()), *(term in terms for term in layout.terms[1:])])


@dataclass(frozen=True, eq=False)
class Estimates:
    """`table` has the rows that `lanes.elimination` names."""

    terms: tuple[str, ...]
    table: Matrix
    log_weights: Vector | float
    dropped: Indices
    """For each term, how many regressions with rows to spare have no coefficient for it."""
    far_from_zero: list[str]
    """The variables of dropped columns that are large, which an offset may be all that makes collinear."""
    unreferenced: Mapping[str, int]
    """How many of the regressions lack each factor's reference level."""
    degrees: Matrix | None = None
    """Each coefficient's degrees of freedom, where they are not the residual ones."""

    @staticmethod
    def of(
        layout: Layout,
        columns: Indices,
        table: Matrix,
        log_weights: Vector | float,
        lacking: Mapping[str, Mask],
        size_of: Callable[[int], float],
    ) -> "Estimates":
        """Blank what is measured from a reference level wherever that is lacking: it would mean another thing.

        `size_of` gives the size of a term's values, by its place in `columns`.
        """
        counts, spare = {}, table[NOBS] > table[RANK]
        dropped = np.array([np.count_nonzero(np.isnan(row) & spare) for row in table[ESTIMATES:][: len(columns)]])
        large = (layout.variables(columns[k]) for k in np.flatnonzero(dropped).tolist() if size_of(k) > _LARGE)
        far = sorted({name for names in large for name in names})
        for factor, absent in lacking.items():
            if len(places := np.flatnonzero(absent & (table[NOBS] > 0))):
                rows = ESTIMATES + np.flatnonzero(np.tile(resting_on(layout, factor)[columns], 2))
                table[np.ix_(rows, places)] = np.nan
                counts[f"{factor} = {layout.levels[factor].values[references(layout)[factor]]}"] = len(places)
        return Estimates(tuple(layout.names[column] for column in columns), table, log_weights, dropped, far, counts)

    @property
    def coefficients(self) -> Matrix:
        return self.table[ESTIMATES : ESTIMATES + len(self.terms)]

    @property
    def errors(self) -> Matrix:
        return self.table[ESTIMATES + len(self.terms) :]

    @property
    def nobs(self) -> Vector:
        return self.table[NOBS]  # type: ignore[no-any-return]

    @property
    def rank(self) -> Vector:
        return self.table[RANK]  # type: ignore[no-any-return]

    @property
    def r2(self) -> Vector:
        return self.table[R_SQUARED]  # type: ignore[no-any-return]

    @property
    def spans_constant(self) -> Mask:
        return self.table[SPANS_CONSTANT] > 0  # type: ignore[no-any-return]

    @cached_property
    def df_resid(self) -> Vector:
        return np.maximum(self.nobs - self.rank, 0.0)

    def statistics(self) -> dict[str, Vector | Indices]:
        """Return what `Fit` calls by the same names. What is undefined is NaN."""
        whole = np.int64 if self.nobs.max(initial=0) < 2**63 else np.float64  # frequency weights may sum to any size
        n, length, share = self.nobs, self.table[RESIDUAL_LENGTH], self.r2
        df = np.where(self.df_resid > 0, self.df_resid, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_variance = 2 * np.log(np.where(length > 0, length, np.nan)) - np.log(n)
            loglik = (self.log_weights - n * (np.log(2 * np.pi) + log_variance + 1)) / 2
            return {
                "nobs": n.astype(whole),
                "df_resid": self.df_resid.astype(whole),
                "sigma": length / np.sqrt(df),
                "r2": share,
                "adj_r2": share - (1 - share) * (self.rank - self.spans_constant) / df,
                "loglik": loglik,
                "aic": 2 * (self.rank + 1) - 2 * loglik,
                "bic": np.log(n) * (self.rank + 1) - 2 * loglik,
            }
