"""The result of `fit.select`: the best model of each size, and the best of those."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from betahat.caching import cached_property
from betahat.errors import DataError, LimitError, OptionError, suggest
from betahat.estimate.narrowing import narrowed
from betahat.estimate.outline import WITHOUT_SUMS
from betahat.estimate.passes import Passes, refine
from betahat.estimate.solution import Roles, Solution, least_squares
from betahat.estimate.statistics import Measures
from betahat.estimate.two_stage import solve
from betahat.formula import Formula, Term
from betahat.formula.syntax import separated
from betahat.inference.choice.hierarchy import prerequisites
from betahat.inference.choice.search import Found, Search, simplest_best
from betahat.inference.sandwich.covariance import covariance
from betahat.linalg.arrays import Indices, Mask
from betahat.linalg.doubledouble import DoubleDouble
from betahat.messages import Note, abridged, keyword, option
from betahat.models.cross_validation import CrossValidation, validation_notes, validation_of
from betahat.models.display import whole
from betahat.models.output import table
from betahat.models.regression import Regression
from betahat.report.listing import listing
from betahat.report.plots.choice_plots import selection_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Public = TypeVar("Public")

MAX_BEST, MAX_BEST_BY_CV, MAX_STEPWISE = 40, 20, 300
"""Terms to choose among."""
MAX_COLUMNS = 1_000
"""Columns of those terms."""

_PATIENCE = 15  # rounds of the search for every size that printing waits for
_METHODS = {"best": "best subsets", "forward": "forward selection", "backward": "backward elimination"}
_CRITERIA = {"aic": "AIC", "bic": "BIC", "cv": "cross-validation"}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Generic[Public]):
    """The models that a search found, from the smallest up, all on the sample of the fit that it started from."""

    method: str
    criterion: str
    notes: list[str]
    """Any caution about the search."""
    _kept: Mask
    _search: Search
    _path: list[Found] | None
    """That of a stepwise search. The best subset of every size is sought only when it is asked for."""
    _chosen: Found
    _weight: float
    """That of the rows in a cross-validation."""
    _whole: Regression
    _public: Callable[[Regression], Public]

    @staticmethod
    def of(
        fit: Regression,
        public: Callable[[Regression], Public],
        method: str,
        criterion: str,
        keep: str | Sequence[str] | None,
        folds: int | str,
        seed: int,
    ) -> "Selection[Public]":
        """Check the options, and search. `public` makes a `Fit`."""
        _check(fit.solution, method, criterion)
        solution, terms = fit.solution, fit.specification.formula.terms
        needs = prerequisites(fit.specification)
        kept = _named(terms, keep)
        kept |= needs[kept].any(axis=0)
        fixed, candidates = _split(solution, kept)
        _check_size(candidates, method, criterion)
        notes, weight, among = _coding_notes(terms, needs), 1.0, needs[np.ix_(~kept, ~kept)]
        if criterion == "cv":
            validation = validation_of(fit, folds, seed)
            search, held_out = Search.by_validation(validation, fixed, candidates, among)
            notes, weight = [*notes, *validation_notes(fit, validation, held_out)], held_out.weights.sum()
        else:
            search = Search.by_penalty(solution, fixed, candidates, among, _penalty(criterion, solution))
        return Selection(method, criterion, notes, kept, search, *_searched(search, method), float(weight), fit, public)

    def cross_validate(self, folds: int | str = 10, seed: int = 0) -> CrossValidation:
        """As `fit.cross_validate`, selecting anew without each fold, so that no held-out row has a say in its terms."""
        if self.criterion == "cv":
            raise OptionError(
                "A selection by cross-validation would need folds within each fold. Select by ",
                option("criterion", "aic", "bic"),
                ", or judge this one on rows that you kept apart.",
            )
        validation = validation_of(self._whole, folds, seed)
        fixed, candidates = _split(self._whole.solution, self._kept)

        def residual(fit: Solution) -> DoubleDouble:
            search = Search.by_penalty(fit, fixed, candidates, self._search.needs, _penalty(self.criterion, fit))
            columns = np.concatenate([fixed, *(candidates[t] for t in _searched(search, self.method)[1].terms)])
            return least_squares(fit.system, Roles(np.sort(columns), fit.roles.response)).residual[None]

        held_out = validation.held_out(list(map(residual, validation.fits)))
        found = CrossValidation.scored(self._whole, validation, held_out)
        return replace(found, _title=f"{self._description} within {found._title}")

    def _terms_of(self, found: Found) -> tuple[Term, ...]:
        members = self._kept.copy()
        members[np.flatnonzero(~self._kept)[list(found.terms)]] = True
        return tuple(compress(self._whole.specification.formula.terms, members))

    @cached_property
    def _soon(self) -> list[Found] | None:
        """The best model of each size, if that is quickly found."""
        return self._path or self._search.best_subsets(_PATIENCE)

    @cached_property
    def _found(self) -> list[Found]:
        found = self._soon or self._search.best_subsets() or []
        return [self._chosen if k == self._best else each for k, each in enumerate(found)]  # which may tie

    @cached_property
    def _models(self) -> list[tuple[Term, ...]]:
        return list(map(self._terms_of, self._found))

    @property
    def _best(self) -> int:
        return len(self._chosen.terms) - self._search.smallest

    @property
    def _description(self) -> str:
        return f"{_METHODS[self.method]} by {_CRITERIA[self.criterion]}"

    @property
    def terms(self) -> list[str]:
        """The terms of the selected model, without the intercept."""
        return [term.name for term in self._terms_of(self._chosen)]

    @property
    def formula(self) -> str:
        """The selected model's formula."""
        return _with_terms(self._whole.specification.formula, self._terms_of(self._chosen)).text

    @cached_property
    def fit(self) -> Public:
        """The selected model, on the same rows and under the same covariance. Only a robust one reads the data."""
        wide, estimator = self._whole, self._whole.covariance.estimator
        if not wide.solution.system.absorbed.has_sums:
            raise DataError("The selected model has fixed effects of its own, but ", WITHOUT_SUMS, ". Fit it again.")
        old = wide.solution.system.design.specification
        formula = _with_terms(old.formula, self._terms_of(self._chosen))
        system = narrowed(wide.solution.system, replace(old, formula=formula, wider=old.wider or old.formula))
        solution, passes = solve(system), None
        if estimator.kind != "iid" or (wide.source and wide.solution.refinement is not None):
            purpose = f"The selected model's {estimator.kind} covariance"
            passes = Passes.over(system, wide.source, purpose, estimator.labels)
            solution = refine(solution, passes)
        note = Note(
            "The p-values and intervals ignore the selection of the terms, so they overstate the evidence. "
            f"They were chosen on these same rows, by {_METHODS[self.method]} and {_CRITERIA[self.criterion]}.",
            topic="selection",
        )
        found = covariance(estimator, solution, passes)
        return self._public(replace(wide, solution=solution, covariance=found, source_notes=(*wide.source_notes, note)))

    @cached_property
    def _statistics(self) -> dict[str, Any]:
        wide = self._whole.solution
        fixed, candidates = _split(wide, self._kept)
        regressors = (
            np.sort(np.concatenate([fixed, *(candidates[t] for t in each.terms)])) for each in self._found[:-1]
        )
        solutions = chain((least_squares(wide.system, Roles(own, wide.roles.response)) for own in regressors), [wide])
        measures = Measures(*map(np.array, zip(*map(Measures.of, solutions), strict=True)))
        found, scores = measures.statistics(), np.array([each.score for each in self._found]) / self._weight
        with np.errstate(over="ignore"):
            columns = {"parameters": measures.rank, "rss": measures.residual_length**2}
            errors = {"cv": np.ldexp(scores, 2 * wide.response_exponent)} if self.criterion == "cv" else {}
        return columns | {name: found[name] for name in ("r2", "adj_r2", "aic", "bic")} | errors

    def tidy(self) -> Any:
        """Return `size, terms, parameters, rss, r2, adj_r2, aic, bic`, any `cv` error, and which is `selected`."""
        names = [" + ".join(term.name for term in terms) or "1" for terms in self._models]
        columns = {"size": self._sizes, "terms": names} | {name: each.copy() for name, each in self._statistics.items()}
        return whole(table(columns | {"selected": np.arange(len(names)) == self._best}, self._whole.pandas))

    @property
    def _sizes(self) -> Indices:
        return np.array(list(map(len, self._models)))

    def plot(self, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the criterion of the best model of each size, and which terms each has."""
        terms = self._whole.specification.formula.terms
        members = np.array([[term in model for model in map(set, self._models)] for term in terms])
        name = "held-out mean squared error" if self.criterion == "cv" else _CRITERIA[self.criterion]
        values, names = self._statistics[self.criterion], [term.name for term in terms]
        title = _METHODS[self.method].capitalize()
        return selection_path(title, name, self._sizes, values, self._best, names, members, ax=ax, labels=labels)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_whole": replace(self._whole, source=None)}  # no pickle holds rows

    def __repr__(self) -> str:
        title = f"{self._description[0].upper()}{self._description[1:]}: {self._whole.specification.formula.text}"
        if not (self._soon or "_found" in vars(self)):
            rest = "The best models of the other sizes take longer to find, so only their table has them."
            return listing(title, {}, f"Selected: {self.formula}", rest, *self.notes)
        changes = []
        for before, now in zip([(), *self._models], self._models, strict=False):
            moves = [f"+ {t.name}" for t in now if t not in before] + [f"- {t.name}" for t in before if t not in now]
            changes.append(" ".join(moves))
        marks = ["*" if k == self._best else "" for k in range(len(changes))]
        numbers = {name: self._statistics[name] for name in ("rss", "adj_r2")}
        scores = [
            f"{each:.6g}" if self.criterion == "cv" else f"{each:.2f}" for each in self._statistics[self.criterion]
        ]
        columns = {"size": self._sizes, **numbers, self.criterion: scores, "": marks, "change": changes}
        return listing(title, columns, f"* Selected: {self.formula}", *self.notes, whole=True)


def _penalty(criterion: str, solution: Solution) -> float:
    return 2.0 if criterion == "aic" else math.log(solution.nobs)


def _searched(search: Search, method: str) -> tuple[list[Found] | None, Found]:
    """Return any stepwise path, and the model that is selected."""
    path = None if method == "best" else search.stepwise(method == "forward")
    return path, search.best_subset() if path is None else simplest_best(path)


def _split(solution: Solution, kept: Mask) -> tuple[Indices, list[Indices]]:
    """Return the columns that every model has, and those of each other term."""
    layout = solution.system.layout
    names = [term.name for term in layout.specification.formula.terms]
    columns: dict[str | None, list[int]] = {name: [] for name in (None, *compress(names, ~kept))}
    for j in solution.roles.regressors.tolist():
        term = layout.terms[j]
        columns.get(term.name if term else None, columns[None]).append(j)
    fixed, *others = (np.array(each, dtype=np.int64) for each in columns.values())
    return fixed, others


def _check(solution: Solution, method: str, criterion: str) -> None:
    for name, given, known in (("method", method, _METHODS), ("criterion", criterion, _CRITERIA)):
        if not isinstance(given, str) or given not in known:
            raise OptionError(keyword(name), f" cannot be {given!r}. Use ", option(name, *known), ".")
    formula = solution.system.layout.specification.formula
    if formula.endogenous:
        raise OptionError(
            "A model with instruments cannot be selected by how well it fits: two-stage least squares has no "
            "likelihood, and dropping a control can make an instrument invalid. Choose its terms by argument."
        )
    if not formula.terms:
        raise OptionError("The model has no terms to select among. Fit the largest model that you would consider.")
    if not solution.df_resid:
        raise DataError(
            "The model has as many parameters as rows, so large subsets fit any response, and no criterion can judge "
            "them. Start from fewer terms, or shrink them with ridge."
        )


def _check_size(candidates: Sequence[Indices], method: str, criterion: str) -> None:
    most = MAX_STEPWISE if method != "best" else MAX_BEST_BY_CV if criterion == "cv" else MAX_BEST
    if len(candidates) > most:
        other = ("use ", option("method", "forward", "backward")) if method == "best" else ("fit a smaller model",)
        raise LimitError(
            f"For {_METHODS[method]} by {_CRITERIA[criterion]} the limit is {most} terms, and there are "
            f"{len(candidates):,} to choose among. Name some in ",
            option("keep"),
            ", or ",
            *other,
            ".",
        )
    if (columns := sum(map(len, candidates))) > MAX_COLUMNS:
        raise LimitError(
            f"The terms to choose among have {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Absorb a factor with many levels after a |, or name it in ",
            option("keep"),
            ".",
        )


def _named(terms: Sequence[Term], keep: str | Sequence[str] | None) -> Mask:
    """Say which terms are named. An interaction's factors may come in any order."""
    named = np.zeros(len(terms), dtype=np.bool_)
    for name in () if keep is None else keep if isinstance(keep, list | tuple | set) else [keep]:
        factors = {part.strip() for part in str(name).split(":")}
        matches = [name == t.name or factors == {each.text for each in t.factors} for t in terms]
        if not any(matches) and name != "Intercept":
            known = [term.name for term in terms]
            raise OptionError(keyword("keep"), f" takes whole terms, and {name!r} is none. {suggest(str(name), known)}")
        named |= matches
    return named


def _coding_notes(terms: Sequence[Term], needs: Mask) -> list[str]:
    pairs = ((terms[a], terms[b]) for a, b in np.argwhere(needs))
    tied = [f"{a.name} against {b.name}" for a, b in pairs if not {*b.factors} < {*a.factors}]
    text = f"A term is never kept without one that it is coded against: {abridged(tied, 8)}."
    return [Note(text, topic="coding")] if tied else []


def _with_terms(formula: Formula, terms: tuple[Term, ...]) -> Formula:
    """Return a formula with only some of its terms, and a text that says so."""
    written = [":".join(factor.text for factor in term.factors) for term in terms]
    written = ["0"] * (not formula.intercept) + written + [offset.name for offset in formula.offsets]
    effects = "".join(f" | {part.strip()}" for part in separated(formula.text, "|")[1:])
    return replace(formula, text=f"{formula.responses[0].text} ~ {' + '.join(written) or 1}{effects}", terms=terms)
