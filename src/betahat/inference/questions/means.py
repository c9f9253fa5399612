"""Adjusted means, and comparisons of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.errors import DataError, OptionError
from betahat.estimate.outline import WITHOUT_SUMS
from betahat.formula import Call
from betahat.inference.multiplicity import METHODS, adjusted_p_values
from betahat.inference.questions.grid_estimates import GridEstimates
from betahat.inference.questions.reference_grid import ReferenceGrid, check_entries
from betahat.inference.questions.variables import level_indices, listed_names
from betahat.inference.sandwich.covariance import Covariance
from betahat.inference.simultaneous import dunnett_tail, simultaneous_critical_value, tukey_tail
from betahat.inference.student import TIDY, check_level, critical_value, tidy_numbers
from betahat.linalg.arrays import Codes, Indices, Matrix, Vector
from betahat.messages import Message, Note, abridged, keyword, option

ADJUSTMENTS = ("tukey", "dunnett", *METHODS, "none")
_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_MOST_NAMED = 6


class KeyedEstimates(NamedTuple):
    """A table of estimates: the user's variables that say what each row is, our columns, and why any is missing."""

    keys: dict[str, pl.Series]
    numbers: dict[str, Any]
    notes: list[Note]


def keys_of(grid: ReferenceGrid, targets: Sequence[str], codes: Codes) -> dict[str, pl.Series]:
    """Return the variables' values in some of their combinations."""
    return {name: grid.setting(name).shown.gather(each) for name, each in zip(targets, codes, strict=True)}


def adjusted_means(grid: ReferenceGrid, covariance: Covariance, factor: Any, by: Any, level: float) -> KeyedEstimates:
    """Return the mean at each level of some factors, within each group."""
    check_level(level)
    factors, groups = _variables(grid, factor, by)
    if grid.solution.system.layout.specification.means_unknown:
        raise DataError("A mean needs the intercept, which covariances alone do not give. Pass means= as well.")
    targets = [*groups, *factors]
    found, keys = GridEstimates.of(grid, covariance, targets), keys_of(grid, targets, grid.codes(targets))
    numbers = tidy_numbers(*found.with_errors(grid.solution, covariance), level)
    notes = list(_notes(grid, covariance, found, numbers, "means"))
    return KeyedEstimates(
        {name: keys[name] for name in (*factors, *groups)}, dict(zip(TIDY, numbers, strict=True)), notes
    )


def comparisons(
    grid: ReferenceGrid, covariance: Covariance, factor: Any, by: Any, against: Any, adjust: str, level: float
) -> KeyedEstimates:
    """Return differences of means within each group. A group's comparisons are adjusted as one family."""
    check_level(level)
    if adjust not in ADJUSTMENTS:
        raise OptionError(keyword("adjust"), f" must be one of {', '.join(ADJUSTMENTS)}, not {adjust!r}.")
    if adjust == "dunnett" and against is None:
        raise OptionError("Dunnett's test compares each level with one control. Name it with ", option("against"), ".")
    factors, groups = _variables(grid, factor, by)
    cells, outer = grid.codes(factors), grid.codes(groups)
    labels = [
        " ".join(str(each).removesuffix(" 00:00:00") for each in row)
        for row in zip(*keys_of(grid, factors, cells).values(), strict=True)
    ]
    labels = [f"({each})" if "-" in each else each for each in labels]
    first, second = _pairs(grid, factors, len(labels), against)
    starts = np.arange(outer.shape[1])[:, None] * len(labels)
    means = GridEstimates.of(grid, covariance, [*groups, *factors], factors)
    check_entries(len(starts) * len(first), means.within.shape[1])
    found = means.differences((starts + first).ravel(), (starts + second).ravel())
    numbers = tidy_numbers(*found.with_errors(grid.solution, covariance), level)
    method = "dunnett" if adjust == "tukey" and against is not None else adjust
    for family in np.arange(numbers.shape[1]).reshape(len(starts), -1):
        tested = ~np.isnan(numbers[TIDY.index("p_value"), family])
        if method != "none" and tested.sum() > 1:
            count = len({*first[tested], *second[tested]})
            _adjust(numbers, family[tested], method, count, found, covariance, level)
    columns: dict[str, Any] = dict(zip(TIDY, numbers, strict=True))
    contrasts = [f"{labels[i]} - {labels[j]}" for i, j in zip(first, second, strict=True)] * len(starts)
    return KeyedEstimates(
        keys_of(grid, groups, np.repeat(outer, len(first), axis=1)),
        {"contrast": contrasts, **columns, **_ratios(grid, columns)},
        list(_notes(grid, covariance, found, numbers, "comparisons")),
    )


def _variables(grid: ReferenceGrid, factor: Any, by: Any) -> tuple[list[str], list[str]]:
    if not (factors := listed_names("factor", factor)):
        raise OptionError(
            f"Name the factor whose levels are wanted. The model has {', '.join(grid.variables) or 'none'}."
        )
    targets = grid.targets([*factors, *listed_names("by", by)])
    return targets[: len(factors)], targets[len(factors) :]


def _pairs(grid: ReferenceGrid, factors: Sequence[str], count: int, against: Any) -> tuple[Indices, Indices]:
    if count < 2:
        raise OptionError(f"{', '.join(factors)} has only one level here, so there is nothing to compare.")
    if against is None:
        check_entries(count * (count - 1) / 2, len(grid.solution.residual))
        first, second = np.triu_indices(count, 1)
        return first, second
    wanted = list(against) if isinstance(against, list | tuple) else [against]
    if len(wanted) != len(factors):
        raise OptionError(
            keyword("against"), f" must give one level for each of {', '.join(factors)}, not {against!r}."
        )
    codes = [
        level_indices(name, pl.Series([each]), grid.setting(name).levels)
        for name, each in zip(factors, wanted, strict=True)
    ]
    control = grid.indices(factors, factors, np.array(codes))[0]
    return np.delete(np.arange(count), control), np.full(count - 1, control)


def _adjust(
    numbers: Matrix, rows: Indices, method: str, means: int, found: GridEstimates, covariance: Covariance, level: float
) -> None:
    """Widen one family's p-values and intervals, in place. Stepwise methods have Bonferroni's intervals."""
    estimates, errors, statistics, df, p_values = numbers[:5, rows]
    critical: Vector
    if method in METHODS:
        p_values, critical = adjusted_p_values(p_values, method), critical_value(df, 1 - (1 - level) / len(rows))
    else:
        tail = tukey_tail(means) if method == "tukey" else dunnett_tail(found.correlations(covariance, rows))
        p_values = np.array(list(map(tail, np.abs(statistics), df)))
        tests = means * (means - 1) // 2 if method == "tukey" else len(rows)
        values = {each: simultaneous_critical_value(tail, tests, each, level) for each in set(df)}
        critical = np.array([values[each] for each in df])
    numbers[4:, rows] = p_values, estimates - critical * errors, estimates + critical * errors


@np.errstate(over="ignore")
def _ratios(grid: ReferenceGrid, columns: dict[str, Any]) -> dict[str, Vector]:
    """A difference of logs is the log of a ratio of geometric means."""
    term = grid.solution.system.layout.terms[grid.solution.roles.response]
    response = term.factors[0].expression if term and len(term.factors) == 1 else None
    while isinstance(response, Call) and response.function == "I":
        response = response.argument
    if not isinstance(response, Call) or response.function not in _BASES:
        return {}
    names = {"ratio": "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"}
    return {name: _BASES[response.function] ** columns[source] for name, source in names.items()}


def _notes(
    grid: ReferenceGrid, covariance: Covariance, found: GridEstimates, numbers: Matrix, noun: str
) -> Iterator[Note]:
    missing = np.isnan(numbers[0])
    if missing.any():
        causes = []
        if not found.effects_estimable.all():
            causes.append(
                "the data do not determine that average of the absorbed effects, which are nested, disconnected or "
                "lack a combination of levels"
            )
        if (missing & found.effects_estimable).any():
            causes.append(inestimable_cause(grid))
        count = f"{missing.sum():,} of {len(missing):,} {noun}"
        yield Note(f"No estimate for {count}: {'; and '.join(causes)}.", topic="inestimable")
    unknown = np.isnan(numbers[1]) & ~missing
    if found.effects[unknown].any() and covariance.kind == "iid" and not grid.solution.system.absorbed.has_sums:
        yield Note(f"These {noun} have no standard errors: ", WITHOUT_SUMS, ".", topic="absorbed_errors")
    elif found.effects[unknown].any() and covariance.kind != "iid":
        yield Note(
            f"The {covariance.kind} covariance does not cover the absorbed effects, so these {noun} have no standard "
            "errors. Comparisons of a factor that is not absorbed have them. For the others, write the effects as "
            "factors before the |, or use ",
            Message("with_vcov('iid')", shell="--vcov iid"),
            ".",
            topic="absorbed_errors",
        )
    elif unknown.any():
        cause = "they rest on a single row or cluster" if grid.solution.df_resid else "no degrees of freedom are left"
        yield Note(f"No standard error for {unknown.sum():,} of the {noun}: {cause}.", topic="missing_errors")


def inestimable_cause(grid: ReferenceGrid) -> str:
    """Name the empty cells that made the fit drop columns, or else those columns."""
    solution, layout = grid.solution, grid.solution.system.layout
    whole = ReferenceGrid(solution, grid.passes, {})
    terms = layout.by_term(solution.dropped)
    crossings = [whole.variables_of(each.name for each in term.factors) for term in terms]
    factors = dict.fromkeys(tuple(name for name in each if whole.levels(name) is not None) for each in crossings)
    if empty := [cell for names in factors if len(names) > 1 for cell in _empty_cells(whole, names)]:
        more = f", or {len(empty) - _MOST_NAMED:,} other combinations" * (len(empty) > _MOST_NAMED)
        return f"no row has {', or '.join(empty[:_MOST_NAMED])}{more}"
    dropped = abridged([layout.names[column] for column in solution.dropped], _MOST_NAMED)
    return f"they depend on a column that was dropped as collinear ({dropped})"


def _empty_cells(grid: ReferenceGrid, names: Sequence[str]) -> list[str]:
    """The sums of the columns that depend on these factors alone are the cells' weights times the cells' rows."""
    system = grid.solution.system
    columns = [0] + [
        column
        for column in grid.solution.roles.regressors.tolist()
        if (term := system.layout.terms[column])
        and set(grid.variables_of(each.name for each in term.factors)) <= set(names)
    ]
    rows = grid.rows(names, set(names).issuperset).high[:, columns]
    sums = system.means(columns).high
    shares, _, rank, _ = np.linalg.lstsq(rows.T, sums, rcond=None)
    empty = grid.codes(names)[:, (np.abs(shares) < 1e-13) & (rank == len(rows))]
    cells = zip(*keys_of(grid, names, empty).values(), strict=True)
    return [" and ".join(f"{name} = {value}" for name, value in zip(names, cell, strict=True)) for cell in cells]
