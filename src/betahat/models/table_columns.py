"""From a fit, or from any tidy table of estimates, to a column of a table."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.design.layout import Layout, column_name, level_names, references
from betahat.errors import OptionError
from betahat.formula import Binary, Call, Expression, Factor, Name, Piece, Term, Unary, spell
from betahat.inference.student import TIDY, tidy_numbers
from betahat.messages import topic_of
from betahat.models.description import labels_used, summarise
from betahat.models.regression import Regression
from betahat.report.table_column import Column, EffectKey, NamePart, TableEntry
from betahat.report.term_selection import parts_of

_NUMBERS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
_CARRIED = ("weak_instruments", "perfect", "selection")  # the notes whose first sentence a table repeats
_NO_ERROR = "NA marks a standard error that cannot be estimated"


def column_of(fit: Regression, level: float = 0.95) -> Column:
    """Return a fit's column."""
    summary, layout = summarise(fit, level), fit.solution.system.layout
    parts = dict(_name_parts(layout, set(summary.dropped)))
    untested = {"p_value": None} if fit.solution.is_perfect else {}  # or rounding would get stars
    entries = [
        _entry(row.term, parts.get(row.term) or parts_of(row.term), row._asdict() | untested)
        for row in summary.coefficients
    ]
    entries += [
        _entry(name, parts.get(name) or parts_of(name), {})._replace(is_dropped=True) for name in summary.dropped
    ]
    order = {name: k for k, name in enumerate(layout.names)}
    statistics: dict[str, Sequence[float]] = {key: [value] for key, value in summary.statistics.items()}
    statistics["clusters"] = _cluster_counts(summary.vcov_description, summary.clusters)
    statistics["first_stage_f"] = list(summary.first_stage_f.values())
    cautions = {"missing": f"{_NO_ERROR}{_why_no_error(fit)}."}
    if unknown := _why_no_mean(fit):
        cautions["mean_y"] = f"The outcome's mean is not known, since {unknown}."
    else:
        statistics["mean_y"] = [float(fit.solution.system.means(fit.solution.roles.response).high)]
    carried = (note for note in summary.notes if topic_of(note) in _CARRIED)
    return Column(
        response=summary.response,
        estimates=sorted(entries, key=lambda each: order[each.name]),
        absorbed=dict(_absorbed(layout)),
        dummies=_dummies(layout) | dict.fromkeys(_binary(fit), True),
        details={
            "endogenous": summary.endogenous,
            "weights": [summary.weights] if summary.weights else [],
            "clusters": summary.clusters,
        },
        vcov=summary.vcov,
        statistics=statistics,
        labels=labels_used(fit),
        notes=[re.split(r"(?<=\.) (?=[A-Z])", note)[0] for note in carried],
        cautions=cautions,
    )


def with_estimates(column: Column, tidy: Any, level: float = 0.95) -> Column:
    """Return a column with the rows of a tidy table as its estimates. The columns before `estimate` name each row."""
    values = {str(name): tidy[name].to_list() for name in tidy.columns}
    # Ours take an underscore where one of the user's variables has their name.
    ours = {key: max((name for name in values if name.rstrip("_") == key), default=None) for key in TIDY}
    if not ours["estimate"] or not ours["std_error"]:
        raise OptionError(
            "A frame in a table needs the columns estimate and std_error, as from tidy, estimate, slopes or compare."
        )
    keys = list(values)[: list(values).index(ours["estimate"])]
    numbers = {key: values[name] for key, name in ours.items() if name}
    numbers |= {"p_value": values["p_adjusted"]} if "p_adjusted" in values else {}
    naming = next((key for key in keys if key in ("term", "contrast")), None)
    entries = []
    for k in range(len(tidy)):
        term = str(values[naming][k]) if naming else ""
        within = [(key, str(values[key][k])) for key in keys if key != naming]
        name = ", ".join([*filter(None, [term]), *map(" = ".join, within)])
        parts = parts_of(term) if naming == "term" else [NamePart(term, term, term)] * bool(term)
        entries.append(_entry(name, parts, {key: each[k] for key, each in numbers.items()})._replace(within=within))
    if not keys or len({each.key for each in entries}) < len(entries):
        raise OptionError("Each row of a frame in a table needs its own name, in the columns before estimate.")
    cautions = {"missing": f"{_NO_ERROR}.", **column.cautions, **dict(_unlike_t_tests(numbers, level))}
    return replace(column, estimates=entries, cautions=cautions)


def _entry(name: str, parts: Sequence[NamePart], row: Mapping[str, Any]) -> TableEntry:
    b, error, t, p, low, high = (math.nan if row.get(key) is None else float(row[key]) for key in _NUMBERS)
    return TableEntry(name, parts, b, error, t, p, low, high)


def _unlike_t_tests(numbers: Mapping[str, Sequence[Any]], level: float) -> Iterator[tuple[str, str]]:
    """Yield a caution where a frame's p-values or intervals are not those that the table's legend promises."""
    given = {key: np.array(values, dtype=np.float64) for key, values in numbers.items()}
    df = given.get("df", np.full(len(given["estimate"]), np.inf))
    plain = dict(zip(TIDY, tidy_numbers(given["estimate"], given["std_error"], df, level), strict=True))
    if "df" in given and np.any(given.get("p_value", 0.0) > 1.000001 * plain["p_value"]):
        yield "p_value", "The p-values are adjusted for multiple tests."
    if np.any(np.abs(given.get("conf_high", np.nan) - plain["conf_high"]) > 1e-3 * given["std_error"]):
        yield "interval", f"The intervals are not single {100 * level:g}% ones: they are adjusted, or at another level."


def _variable(expression: Expression) -> str:
    """Name an expression alike however it was written: with any alias, coding, or order of a sum or a product."""
    match expression:
        case Name(name):
            return name
        case Call("C" | "i", argument) | Call("I", Name() as argument):
            return _variable(argument)
    return spell(_normalised(expression))


def _normalised(expression: Expression) -> Expression:
    match expression:
        case Name(name) if type(expression) is not Name:
            return replace(expression, written=name)  # type: ignore[call-arg]
        case Call(function, argument, options):
            return Call(function, _normalised(argument), tuple(sorted(options, key=lambda option: option[0])))
        case Unary(sign, operand):
            return Unary(sign, _normalised(operand))
        case Binary(operator, left, right):
            sides = [_normalised(left), _normalised(right)]
            return Binary(operator, *(sorted(sides, key=spell) if operator in ("+", "*", "&", "|") else sides))
    return expression


def _name_parts(layout: Layout, dropped: set[str]) -> Iterator[tuple[str, Sequence[NamePart]]]:
    """Yield each of the design's names with its factors."""
    for piece in itertools.chain.from_iterable(layout.specification.pieces.values()):
        options = [_factor_parts(layout, piece, factor) for factor in piece.factors]
        columns = {":".join(part.text for part in parts): parts for parts in itertools.product(*options)}
        for k, own in enumerate(options):
            # Where a collinearity takes levels of a factor that kept them all, the rest are measured against those.
            kept = {parts[k].level for name, parts in columns.items() if name not in dropped}
            lost = tuple(part.level for part in own if part.references == () and part.level and part.level not in kept)
            if kept and lost:
                for name, parts in columns.items():
                    contrast = parts[k]._replace(is_contrast=True, references=lost)
                    columns[name] = (*parts[:k], contrast, *parts[k + 1 :])
        yield from columns.items()


def _factor_parts(layout: Layout, piece: Piece, factor: Factor) -> list[NamePart]:
    variable = _variable(factor.expression)
    if factor.name not in layout.levels:
        names = [name for _, name in layout.specification.choices(piece, factor)]
        return [NamePart(name, factor.name, variable + name.removeprefix(factor.name)) for name in names]
    levels = layout.levels[factor.name]
    written = level_names(factor, levels)
    shown = [name.removesuffix(".0") for name in written] if levels.shown()[0].dtype.is_float() else written
    left_out = sorted(references(factor, levels)) if factor.name in piece.reduced else []
    against, is_contrast = tuple(shown[k] for k in left_out), bool(left_out)
    return [
        NamePart(column_name(factor, name, is_contrast), factor.name, variable, shown[k], is_contrast, against)
        for k, name in enumerate(written)
        if k not in left_out
    ]


def _absorbed(layout: Layout) -> Iterator[tuple[EffectKey, Sequence[str]]]:
    for effect in layout.specification.formula.effects:
        slopes = [None] * effect.intercept + [_variable(slope.expression) for slope in effect.slopes]
        yield from ((EffectKey(frozenset(effect.columns), slope), effect.columns) for slope in slopes)


def _dummies(layout: Layout) -> dict[EffectKey, bool]:
    """Return the effects that terms stand for, and whether each is whole.

    Coding leaves out only what other terms span, but `i(g, ref=)` leaves out what it is told. It is whole if that is
    one level, and the model holds the term without g.
    """
    specification = layout.specification
    held = {key for key, _ in _absorbed(layout)} | ({EffectKey(frozenset())} if specification.has_constant else set())
    found: dict[EffectKey, bool] = {}
    for term in specification.formula.terms + specification.formula.endogenous:
        if (key := _effect_of(term, layout)) is None:
            continue
        chosen = [each for each in term.factors if each.function == "i" and each.has_reference]
        rests = [key._replace(columns=key.columns - {_variable(each.expression)}) for each in chosen]
        whole = all(len(references(each, layout.levels[each.name])) == 1 for each in chosen) and all(
            any(own.slope == rest.slope and own.columns >= rest.columns for own in held) for rest in rests
        )
        found[key] = whole or found.get(key, False)
        held |= {key} if whole else set()
    return found


def _binary(fit: Regression) -> Iterator[EffectKey]:
    """Yield the regressors of zeros and ones, each its own column's dummy. Those have Σ x² = Σ x."""
    system = fit.solution.system
    if system.layout.specification.has_constant:
        for column in fit.solution.roles.regressors.tolist():
            as_given = system.layout.precision[column] and not system.scaling.take(np.array([column]))
            if as_given and system.raw.high[column, column] == system.raw.high[0, column]:
                yield EffectKey(frozenset([system.layout.names[column]]))


def _effect_of(term: Term, layout: Layout) -> EffectKey | None:
    columns = frozenset(_variable(each.expression) for each in term.factors if each.name in layout.levels)
    slopes = [_variable(each.expression) for each in term.factors if each.name not in layout.levels]
    return EffectKey(columns, *slopes) if len(slopes) <= 1 else None


def _cluster_counts(description: str, ways: Sequence[str]) -> list[int]:
    """Read them from the covariance's description, which is all that a saved model holds of its clusters."""
    found = re.search(" and ".join(rf"{re.escape(way)} \(([\d,]+) clusters\)" for way in ways), description)
    return [int(count.replace(",", "")) for count in found.groups()] if found else []


def _why_no_error(fit: Regression) -> str:
    if not fit.solution.df_resid:
        return ", since there are as many parameters as rows"
    if fit.covariance.hidden is None:
        return ""
    return f", since the estimate rests largely on a single {'cluster' if fit.covariance.estimator.clusters else 'row'}"


def _why_no_mean(fit: Regression) -> str | None:
    if fit.specification.means_unknown:
        return "the model was fitted to covariances alone"
    is_net = (
        fit.specification.formula.offsets
        and fit.solution.roles.response in fit.solution.system.layout.roles["responses"]
    )
    return "the fit holds the outcome less its offset" if is_net else None
