"""A fit's prediction along one variable: a line for each level that interacts, with all else at typical values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from betahat.errors import LimitError, OptionError, suggest
from betahat.estimate.prediction import for_prediction
from betahat.estimate.scoring import Chunk
from betahat.formula import Factor
from betahat.inference.diagnostics.influence import Residuals
from betahat.inference.intervals import margins_of_change
from betahat.inference.questions.variables import (
    BOOLEAN,
    MICROSECONDS,
    as_column,
    column_of,
    given_levels,
    is_boolean,
    listed_names,
    ordered,
    parsed,
)
from betahat.linalg.arrays import Indices, Matrix, Vector
from betahat.linalg.doubledouble import rounded
from betahat.models.diagnostics import row_names
from betahat.models.regression import Regression
from betahat.report.plots.figures import spelled
from betahat.report.plots.line_plot import MOST_LINES, Line, Profile
from betahat.sources.base import Request
from betahat.sources.dispatch import source_of
from betahat.sources.labels import Labels, Values, encode, stacked

_POINTS = 200
_FEW = 6  # values of a numeric `by` that each get a line; with more, each third of the rows does


class _LineRows(NamedTuple):
    """The used rows, with the columns that are not simply held at their means."""

    used: Any
    residual: Vector
    surprise: Vector
    weights: Vector
    numbers: dict[str, Vector]
    labels: dict[str, Labels]
    steps: dict[str, Labels]
    sums: dict[str, float]

    @staticmethod
    def joined(parts: Sequence["_LineRows"]) -> "_LineRows":
        def by_name(field: str, join: Any) -> Any:
            return {name: join([getattr(each, field)[name] for each in parts]) for name in getattr(parts[0], field)}

        vectors = [np.concatenate([each[k] for each in parts]) for k in range(4)]
        joins = {"numbers": np.concatenate, "labels": stacked, "steps": stacked, "sums": sum}
        return _LineRows._make([*vectors, *(by_name(*each) for each in joins.items())])


@dataclass(frozen=True, eq=False)
class _Reading:
    columns: Sequence[str]
    steps: Sequence[str]
    request: Request
    residuals: Residuals

    def __call__(self, chunk: Chunk) -> _LineRows:
        rows, raw = chunk.rows, self.residuals.raw(chunk)
        weights = chunk.weights_or_ones
        numbers = {name: rounded(rows.column(name)) for name, _ in self.request.numbers}
        return _LineRows(
            ~np.isnan(rows.spread(raw)),
            raw,
            np.abs(self.residuals.weighted(chunk, raw)),
            weights,
            {name: values for name, values in numbers.items() if name in self.columns},
            {name: rows.labels(name) for name in self.request.labels},
            {name: rows.factors.get(name) or encode(pl.Series(chunk.number(name) != 0)) for name in self.steps},
            {name: float(np.sum(weights * values)) for name, values in numbers.items()},
        )


def numeric_inputs(fit: Regression) -> list[str]:
    """Return the columns along which a line can run."""
    specification = for_prediction(fit.solution)
    numbers = (name for name, kind in specification.request.numbers if kind != "boolean")
    return sorted(
        (name for name in numbers if name not in specification.request.labels), key=_discrete(fit).__contains__
    )


def _discrete(fit: Regression) -> list[str]:
    """Return the numeric columns from which a factor's levels are computed, as in cut(x)."""
    specification = for_prediction(fit.solution)
    read = {name for each in specification.factors if each.name in specification.categorical for name in each.columns}
    return [name for name, _ in specification.request.numbers if name in read]


def profile(fit: Regression, x: str | None, by: Any, at: Mapping[str, Any], level: float) -> Profile:
    """Hold other numbers at their means, and labels at their commonest combination, unless `at` gives values."""
    request, residuals = for_prediction(fit.solution).request, Residuals.of(fit.solution)
    x, kinds = _variable(fit, x, listed_names("by", by), at), dict(request.numbers)
    splits, steps = _interacting(fit, x, at) if by is None else (listed_names("by", by), [])
    own = list(dict.fromkeys([*splits, *(name for step in steps for name in step.columns)]))
    discrete = _discrete(fit)
    reading = _Reading([x, *own, *discrete], [step.name for step in steps], request, residuals)
    sample = _LineRows.joined(fit.passes("The plot").collect(reading))
    keys = {name: key for name in splits if (key := _key(sample, name, by is not None))} | sample.steps
    groups = _groups(keys, len(sample.weights))
    if groups.max() >= MOST_LINES:
        if by is not None:
            raise LimitError(
                f"A plot has at most {MOST_LINES} lines, and by gives {groups.max() + 1:,}. Choose a level with at=."
            )
        keys, groups = {}, 0 * groups
    own = [name for name in own if name in keys or any(step.name in keys and name in step.columns for step in steps)]

    means = {name: total / fit.solution.system.total_weight for name, total in sample.sums.items()}
    for name in discrete:  # a mean need not be one of a factor's levels
        means[name] = sample.numbers[name][np.abs(sample.numbers[name] - means[name]).argmin()]
    common = {name: _number(mean, kinds[name]) for name, mean in means.items()} | _commonest(sample, slice(None))
    given = {name: given_levels(name, value, None) for name, value in at.items()}
    if several := [name for name, values in given.items() if len(values) > 1]:
        raise OptionError(f"The line holds {several[0]} at one value. For a line at each level, use by={several[0]!r}.")
    held = {name: value for name, value in (common | given).items() if name not in (x, *own)}
    members, lines = [np.flatnonzero(groups == k) for k in range(groups.max() + 1)], []
    for rows in members:
        typical = _typical_row(sample, rows, own)
        values = {name: _value(sample, name, typical, kinds) for name in own}
        named = {name: _label(key, typical) for name, key in sample.steps.items() if name in keys}
        drawing = _Drawing(fit, x, kinds, sample, rows, means[x], level)
        if (line := drawing.line(held | values, named | values)) is None and len(members) > 1:
            # The commonest levels of all rows may never occur with this line's, as when units are nested in groups.
            nested = {name: value for name, value in _commonest(sample, rows).items() if name not in (*own, *at)}
            line = drawing.line(held | values | nested, named | values | nested)
        if line is None:
            raise OptionError(
                f"The fit cannot predict along {x!r} with the other columns at these values: they break a collinearity "
                "of the data, or hold a level that was not fitted. Give other values with at={...}."
            )
        lines.append(line)
    order = np.flatnonzero(sample.used)[np.concatenate(members)]
    surprise = sample.surprise[np.concatenate(members)] * bool(fit.solution.residual_length)
    return Profile(
        x, fit.response, _spelled(held), kinds[x] in MICROSECONDS, level, lines, surprise, row_names(fit, order)
    )


def _variable(fit: Regression, x: str | None, by: Sequence[str], at: Mapping[str, Any]) -> str:
    specification = for_prediction(fit.solution)
    if not (numeric := numeric_inputs(fit)):
        raise OptionError("The model has no numeric regressor to draw a line along. Use plot('means').")
    x = numeric[0] if x is None else x
    if x not in numeric:
        raise OptionError(f"x must be a numeric column of the model, which {x!r} is not. {suggest(str(x), numeric)}")
    others = [name for name in specification.request.names if name != x]
    weights = [name for name in [_precision(fit)] if name and name != x]
    for option, names, known in (
        ("at", list(at), others + weights),
        ("by", by, [name for name in others if name not in at]),
    ):
        if unknown := [name for name in names if name not in known]:
            choices = suggest(str(unknown[0]), known)
            raise OptionError(f"{option} must name the model's other columns, and {unknown[0]!r} is not one. {choices}")
    return x


def _precision(fit: Regression) -> str | None:
    specification = fit.solution.system.layout.specification
    return None if specification.frequency else specification.weights


def _interacting(fit: Regression, x: str, at: Mapping[str, Any]) -> tuple[list[str], list[Factor]]:
    """Return the columns, and the steps such as I(z > 0), that share a term or an absorbed slope with x."""
    specification, layout = for_prediction(fit.solution), fit.solution.system.layout
    terms = layout.by_term(fit.solution.roles.regressors)
    shared = (each for term in terms if any(x in each.columns for each in term.factors) for each in term.factors)
    factors = [each for each in dict.fromkeys(shared) if {x, *at}.isdisjoint(each.columns)]
    columns = [name for each in factors if (name := column_of(each))]
    for effect in specification.formula.effects:
        columns += [
            name for name in effect.columns if name not in at and any(x in each.columns for each in effect.slopes)
        ]
    steps = [each for each in factors if each.name in layout.levels or is_boolean(each.expression, specification)]
    return columns, [each for each in steps if column_of(each) is None]


def _key(sample: _LineRows, name: str, is_asked: bool) -> Labels | None:
    """Return the groups into which a column splits the rows. Unasked, a number does so only if it is a dummy."""
    if name in sample.labels:
        return sample.labels[name]
    values = sample.numbers[name]
    if len((key := encode(pl.Series(values))).levels) <= (_FEW if is_asked else 2):
        return key
    return encode(pl.Series(np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values))) if is_asked else None


def _groups(keys: Mapping[str, Labels], size: int) -> Indices:
    """Number the combinations that occur, in the order of their levels."""
    groups = np.zeros(size, dtype=np.int64)
    for key in keys.values():
        groups = np.unique(groups * len(key.levels) + key.among(ordered(key.levels)), return_inverse=True)[1]
    return groups


def _typical_row(sample: _LineRows, rows: Indices, columns: Sequence[str]) -> int:
    """Return the row at the median of the first numeric column. Unlike a mean, it is sure to be in its own step."""
    numeric = [sample.numbers[name][rows] for name in columns if name in sample.numbers]
    return int(rows[np.argpartition(numeric[0], len(rows) // 2)[len(rows) // 2] if numeric else 0])


def _value(sample: _LineRows, name: str, row: int, kinds: Mapping[str, str]) -> Any:
    if name in sample.labels:
        return _label(sample.labels[name], row)
    return _number(sample.numbers[name][row], kinds[name])


def _label(labels: Labels, row: int) -> Any:
    return labels.levels.take(labels.codes[[row]].astype(np.int64))


def _number(value: float, kind: str) -> Values:
    return Values(pl.Series([BOOLEAN[int(value > 0.5)]]) if kind == "boolean" else as_column(np.array([value]), kind))


def _commonest(sample: _LineRows, rows: Any) -> dict[str, Any]:
    """Return the labels that carry most weight together. Unlike each one's own mode, they are sure to be fitted."""
    if not sample.labels:
        return {}
    cells = _groups({name: each[rows] for name, each in sample.labels.items()}, len(sample.weights[rows]))
    row = np.arange(len(sample.weights))[rows][np.argmax(cells == np.bincount(cells, sample.weights[rows]).argmax())]
    return {name: _label(each, row) for name, each in sample.labels.items()}


def _spelled(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: spelled(each.shown()[0][0]) for name, each in values.items()}


@dataclass(frozen=True, eq=False)
class _Drawing:
    """One line, with its own rows as points."""

    fit: Regression
    x: str
    kinds: Mapping[str, str]
    sample: _LineRows
    rows: Indices
    centre: float
    level: float

    def line(self, held: Mapping[str, Values], named: Mapping[str, Any]) -> Line | None:
        """Return None if the fit cannot predict with the other columns at these values."""
        positions = self.sample.numbers[self.x][self.rows]
        grid = np.linspace(positions.min(), positions.max(), _POINTS)
        if self.x in _discrete(self.fit):
            grid = np.unique(np.quantile(positions, np.linspace(0, 1, 5 * _POINTS), method="nearest"))
        if np.isnan(heights := self.fit.predict(source_of(self._along(grid, held)))).all():
            return None
        unit = MICROSECONDS.get(self.kinds[self.x], MICROSECONDS["date"]) / MICROSECONDS["date"]
        points = self.fit.predict(source_of(self._along(positions, held))) + self.sample.residual[self.rows]
        bands = self._bands(self._along(np.append(self.centre, grid), held), heights)
        return Line(_spelled(named), grid * unit, heights, *bands, positions * unit, points)

    def _along(self, points: Vector, held: Mapping[str, Values]) -> pl.DataFrame:
        def typed(name: str, value: pl.Series) -> pl.Series:  # a file's labels are text, even those read as numbers too
            is_number = value.dtype == pl.String and name in self.kinds
            return parsed(value, self.kinds[name]) if is_number else value

        others = (pl.lit(typed(name, each.values)).first().alias(name) for name, each in held.items())
        return pl.DataFrame({self.x: as_column(points, self.kinds[self.x])}).with_columns(others)

    def _bands(self, rows: pl.DataFrame, heights: Vector) -> tuple[Matrix, Matrix | None, bool]:
        """Return the bands for the mean and for a new row, at all rows but the first.

        Where the absorbed effects' own errors are unknown there is one band, for the change from that first row.
        """
        fit, source = self.fit, source_of(rows[1:])

        def band(kind: str) -> Matrix:
            return np.hstack(list(fit.intervals(source, kind, self.level)))[2:]

        if not fit.solution.system.absorbed or fit.covariance.kind == "iid":
            with suppress(LimitError):
                has_weight = _precision(fit) in (None, *rows.columns)
                return band("confidence"), band("prediction") if has_weight else None, False
        margins = margins_of_change(fit.solution, fit.covariance, source_of(rows), self.level)
        return np.array([heights - margins, heights + margins]), None, True
