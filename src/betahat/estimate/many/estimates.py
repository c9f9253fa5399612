"""The results of many regressions as one table, with a column for each, whichever solver gave them."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import reduce
from typing import cast

import numpy as np

from betahat.design.layout import Layout, lay_out, references
from betahat.design.transforms import options_of
from betahat.estimate.solution import Solution
from betahat.estimate.statistics import Measures, within_r_squared
from betahat.formula import Call
from betahat.frozen import frozen
from betahat.lanes.elimination import ESTIMATES, NOBS, RANK, SPANS_CONSTANT
from betahat.linalg.arrays import Indices, Mask, Matrix, Vector
from betahat.sources.labels import Values

_LARGE = 1e4  # the size from which an offset may be all that makes a column collinear


def blank(terms: int, count: int, filled: Indices | slice = slice(0)) -> Matrix:
    """Return a table of regressions that have no rows, but for those that are about to be `filled`."""
    table, empty = np.empty((ESTIMATES + 2 * terms, count)), np.ones(count, dtype=np.bool_)
    empty[filled] = False
    table[:, np.flatnonzero(empty)] = np.where(np.arange(len(table)) <= SPANS_CONSTANT, 0.0, np.nan)[:, None]
    return table


def reference_levels(layout: Layout) -> list[tuple[str, int]]:
    """Return each reference level of the categorical factors, as the factor's name and the level's index."""
    specification = layout.specification
    reduced = {name for pieces in specification.pieces.values() for piece in pieces for name in piece.reduced}
    factors, named = specification.all_factors, layout.levels.items()
    return [(name, index) for name, levels in named if name in reduced for index in references(factors[name], levels)]


def _resting_on(layout: Layout, factor: str) -> Mask:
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


@frozen
class Stack:
    """Regressions on the same `columns` of one layout. `table` has the rows that `lanes.elimination` names."""

    layout: Layout
    columns: Indices
    table: Matrix
    log_weights: Vector | float
    sizes: Vector
    """About how large each column's values get."""
    lacking: Sequence[Mask] = ()
    """For each of the `reference_levels`, the regressions that have no row in it. If not given, none."""
    doubtful: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """The regressions that the lanes leave to the single solver."""
    df: Matrix | None = None
    """Each coefficient's degrees of freedom in each regression, unless they are the residual ones."""
    within_r2: Vector | float = np.nan

    @staticmethod
    def of(solutions: Sequence[Solution], errors: Sequence[Vector], df: Sequence[Vector | float]) -> "Stack":
        """Return regressions that keep the same regressors of one system."""
        system, columns, kept = solutions[0].system, solutions[0].roles.regressors, solutions[0].kept
        found = np.empty((3, len(solutions), len(kept)))
        for k, solution in enumerate(solutions):
            found[0, k], found[1, k], found[2, k] = solution.coefficients.high, errors[k], df[k]
        table = np.full((3, len(columns), len(solutions)), np.nan)
        measures = np.transpose([*map(Measures.of, solutions)])
        table[:, np.searchsorted(columns, kept)] = found.swapaxes(1, 2)
        return Stack(
            system.layout,
            columns,
            np.vstack([measures[:ESTIMATES], *table[:2]]),
            measures[ESTIMATES],
            system.lengths[columns] / system.lengths[0],
            df=table[2],
            within_r2=np.array(list(map(within_r_squared, solutions))),
        )

    @property
    def terms(self) -> list[str]:
        """The columns' names."""
        return [self.layout.names[column] for column in self.columns.tolist()]


class Estimates:
    """Stacks of regressions under the columns of all their factors' levels together.

    A factor has one reference level. Where a regression lacks it, what is measured from it is missing.
    """

    def __init__(self, stacks: Sequence[tuple[slice, Stack]], count: int, models: int) -> None:
        """Each stack goes to some of the `count` regressions, which are of so many `models` in turn.

        Doubtful ones are blank unless a later stack fills them.
        """
        self._levels = _all_levels(stack.layout for _, stack in stacks)
        self._widened: dict[object, Layout] = {}
        self.terms = list(dict.fromkeys(term for _, stack in stacks for term in self._terms_of(stack)))
        alone = stacks[0][1].terms == self.terms and stacks[0][1].table.shape[1] == count
        self._table = stacks[0][1].table if alone else blank(len(self.terms), count)
        self._log_weights, self._refused = np.zeros(count), np.zeros(count, dtype=np.bool_)
        self._df: list[tuple[Indices, slice, Matrix]] = []
        self._in_model = np.zeros((len(self.terms), models), dtype=np.bool_)
        self._seen = np.zeros(models, dtype=np.bool_)
        absorbs = any(stack.layout.specification.formula.effects for _, stack in stacks)
        self.within_r2 = np.full(count, np.nan) if absorbs else None
        self._indices = {term: k for k, term in enumerate(self.terms)}
        self.dropped = np.zeros(len(self.terms), dtype=np.int64)
        """For each term, how many regressions with rows to spare have no coefficient for it."""
        self.far_from_zero: set[str] = set()
        """The variables of dropped columns that are large."""
        self.unreferenced: dict[str, int] = {}
        """How many regressions lack each factor's reference level."""
        for where, stack in stacks:
            self._add(where, stack)

    def _with_all_levels(self, layout: Layout) -> Layout:
        if (key := layout.specification) not in self._widened:
            same = all(self._levels[name] is levels for name, levels in layout.levels.items())
            self._widened[key] = layout if same else lay_out(key, {name: self._levels[name] for name in layout.levels})
        return self._widened[key]

    def _terms_of(self, stack: Stack) -> list[str]:
        """A stack's terms, with those of the levels that it lacks."""
        if not stack.layout.levels:
            return stack.terms
        layout, own = self._with_all_levels(stack.layout), {stack.layout.terms[k] for k in stack.columns.tolist()}
        columns = np.append(layout.roles["exogenous"], layout.roles["endogenous"]).tolist()
        return [layout.names[k] for k in columns if layout.terms[k] in own]

    def _add(self, where: slice, stack: Stack) -> None:
        table, size, own = stack.table, len(stack.columns), stack.terms
        table[:, stack.doubtful] = blank(size, 1)
        spare = table[NOBS] > table[RANK]
        dropped = [np.count_nonzero(np.isnan(row) & spare) for row in table[ESTIMATES : ESTIMATES + size]]
        for j in np.flatnonzero(dropped).tolist():
            self.far_from_zero |= stack.layout.variables(stack.columns[j]) if stack.sizes[j] > _LARGE else set()
        if stack.layout.levels:
            self._blank_unreferenced(where, stack)
        mine = [j for j, term in enumerate(own) if term in self._indices]
        rows = np.array([self._indices[own[j]] for j in mine], dtype=np.int64)
        self.dropped[rows] += np.array(dropped, dtype=np.int64)[mine]
        possible, step = [self._indices[term] for term in self._terms_of(stack)], len(self._seen)
        models = np.array(range(len(self._log_weights))[where][:step]) % step
        self._in_model[np.ix_(possible, models)] = self._seen[models] = True
        self.dropped[list({*possible} - {*rows.tolist()})] += np.count_nonzero(spare)
        self._log_weights[where] = stack.log_weights
        if table is not self._table:
            self._table[:ESTIMATES, where] = table[:ESTIMATES]
            both = table[ESTIMATES:].reshape(2, size, table.shape[1])
            self.coefficients[rows, where], self.errors[rows, where] = both[:, mine]
        if stack.df is not None:
            self._df.append((rows, where, stack.df[mine]))
        if self.within_r2 is not None:
            self.within_r2[where] = np.where(table[NOBS] > 0, stack.within_r2, np.nan)

    def _blank_unreferenced(self, where: slice, stack: Stack) -> None:
        layout, common = stack.layout, self._with_all_levels(stack.layout)
        both = zip(reference_levels(layout), reference_levels(common), strict=True)
        for j, ((factor, own), (_, shared)) in enumerate(both):
            level, rests = common.levels[factor].take(np.array([shared])), _resting_on(layout, factor)[stack.columns]
            lacking = (stack.lacking[j] if stack.lacking else False) | (layout.levels[factor].locate(level)[0] != own)
            call = layout.specification.all_factors[factor].expression
            if isinstance(call, Call) and options_of(call).get("ref") is not None:
                self._refused[where] |= lacking
            if rests.any() and len(regressions := np.flatnonzero(lacking & (stack.table[NOBS] > 0))):
                stack.table[np.ix_(ESTIMATES + np.flatnonzero(np.tile(rests, 2)), regressions)] = np.nan
                name = f"{factor} = {level.shown()[0][0]}"
                self.unreferenced[name] = self.unreferenced.get(name, 0) + len(regressions)

    @property
    def has_fit(self) -> Mask:
        """Whether each has a `Fit`: it has rows, among them any reference level that the formula names."""
        return np.asarray((self._table[NOBS] > 0) & ~self._refused)

    @property
    def coefficients(self) -> Matrix:
        """A row for each term, and a column for each regression."""
        return self._table[ESTIMATES : ESTIMATES + len(self.terms)]

    @property
    def errors(self) -> Matrix:
        """The standard errors, laid out as the coefficients are."""
        return self._table[ESTIMATES + len(self.terms) :]

    @property
    def measures(self) -> Measures:
        """Each regression's size and goodness of fit."""
        return Measures._make([*self._table[:ESTIMATES], self._log_weights])

    def in_model(self) -> Mask:
        """Say whether each term is in each regression's model. Any may be in a model that was never fitted."""
        return np.tile(self._in_model | ~self._seen, self._table.shape[1] // len(self._seen))

    def df(self) -> Matrix:
        """Return the degrees of freedom of each coefficient's test."""
        found = np.tile(self.measures.df_resid, (len(self.terms), 1))
        for rows, regressions, own in self._df:
            found[rows, regressions] = own
        return np.where((found > 0) & ~np.isnan(self.coefficients), found, np.nan)


def _all_levels(layouts: Iterable[Layout]) -> dict[str, Values]:
    named: dict[str, list[Values]] = {}
    for layout in dict.fromkeys(layouts):
        for name, levels in layout.levels.items():
            named.setdefault(name, []).append(levels)
    return {name: reduce(_both, each) for name, each in named.items()}


def _both(mine: Values, theirs: Values) -> Values:
    return mine if mine.locate(theirs).min(initial=0) >= 0 else cast(Values, mine.union(theirs)[0])
