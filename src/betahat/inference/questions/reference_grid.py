"""The design's row at chosen values of some variables, averaged over the levels of the other factors.

The grid of all variables grows exponentially, and is never made. A column depends only on its own term's variables,
so it is averaged over their grid alone.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.design.specification import Product, Specification
from betahat.errors import DataError, LimitError, OptionError, suggest
from betahat.estimate.passes import Passes
from betahat.estimate.prediction import for_prediction
from betahat.estimate.scoring import Chunk, Fitted
from betahat.estimate.solution import Solution
from betahat.formula import Factor
from betahat.inference.questions.derivatives import Derivative, product_rule
from betahat.inference.questions.variables import (
    BOOLEAN,
    Setting,
    as_column,
    batch_of,
    column_of,
    crossed,
    given_levels,
    is_boolean,
    known_levels,
    ordered,
)
from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.messages import Message
from betahat.sources.labels import Values
from betahat.sources.level_sums import LevelSums
from betahat.sources.numbers import as_shown

MAX_ENTRIES = 10_000_000
"""Rows of a table of means or comparisons, times the model's columns or absorbed levels."""


def check_entries(rows: float, width: int) -> None:
    """Refuse a table that would take too much memory."""
    if rows * width > MAX_ENTRIES:
        raise LimitError(
            f"{rows:,.0f} rows of results times {width:,} columns or absorbed levels is past the limit of "
            f"{MAX_ENTRIES:,}. Ask for fewer factors, or choose some of their levels with ",
            Message("at=", shell="--at"),
            ".",
        )


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """Factors take all their levels and numeric columns their means, unless `at` gives values.

    A variable is a column; or else a step such as I(x > 0) or cut(x), where nothing else in the model reads its column.
    """

    solution: Solution
    passes: Callable[[], Passes] | None
    """None if the model does not hold its rows."""
    at: Mapping[str, Any]
    _read_levels: dict[str, Values] = field(default_factory=dict)
    _settings: dict[str, Setting] = field(default_factory=dict)

    @staticmethod
    def of(solution: Solution, passes: Callable[[], Passes] | None, at: Mapping[str, Any]) -> "ReferenceGrid":
        """Return the grid, having checked `at`, in which C(g) and the like stand for their columns."""
        factors = solution.system.layout.specification.all_factors
        columns = {name: column_of(factors[name]) or name for name in at if name in factors}
        grid = ReferenceGrid(solution, passes, {columns.get(name, name): values for name, values in at.items()})
        for name in grid.at:
            grid.setting(grid.variable(name))
        return grid

    @cached_property
    def _specification(self) -> Specification:
        return for_prediction(self.solution)

    @cached_property
    def _steps(self) -> dict[str, Factor]:
        """The factors that are variables of their own."""
        specification = self._specification
        reads = [name for each in specification.factors for name in each.columns]
        reads += [*self.at, *(name for effect in specification.formula.effects for name in effect.columns)]
        return {
            each.name: each
            for each in specification.factors
            if (each.name in specification.categorical or is_boolean(each.expression, specification))
            and column_of(each) is None
            and all(reads.count(name) == 1 for name in each.columns)
        }

    def variables_of(self, factors: Iterable[str]) -> list[str]:
        """Return the variables on which some factors depend."""
        known = self._specification.all_factors
        return list(
            dict.fromkeys(v for name in factors for v in ([name] if name in self._steps else known[name].columns))
        )

    @cached_property
    def variables(self) -> list[str]:
        """All that a prediction depends on."""
        absorbed = (name for effect in self._specification.formula.effects for name in effect.columns)
        return list(dict.fromkeys([*self.variables_of(each.name for each in self._specification.factors), *absorbed]))

    def variable(self, name: str) -> str:
        """Return the variable that a user means by a column's or a factor's name."""
        aliases = {each.columns[0]: each.name for each in self._steps.values() if len(each.columns) == 1}
        aliases |= {each.name: column for each in self._specification.factors if (column := column_of(each))}
        if (found := aliases.get(name, name)) in self.variables:
            return found
        if factor := next((each for each in self._specification.factors if each.name == name), None):
            raise OptionError(
                f"{name} follows from {', '.join(factor.columns)}. Name that column, and give it values with ",
                _at(factor.columns[0]),
                ".",
            )
        raise OptionError(f"The model has no variable {name!r}. {suggest(str(name), self.variables)}")

    def levels(self, name: str) -> Values | None:
        """Return a variable's levels, if it is a factor."""
        if name in self._steps:
            return self.solution.system.layout.levels.get(name) or Values(pl.Series(BOOLEAN))
        if (known := known_levels(self.solution, name)) or name not in self._specification.request.labels:
            return known
        # The model only compares the column, as in I(g == "a").
        if self.passes and name not in self._read_levels:
            self._read_levels[name] = ordered(self.passes().reduce(partial(_levels_present, name)).levels)
        return self._read_levels.get(name)

    def setting(self, name: str) -> Setting:
        """Return the values that a variable takes."""
        if name not in self._settings:
            levels = self.levels(name)
            levels = given_levels(name, self.at[name], levels) if name in self.at else levels
            if levels is None:
                mean = self._mean(name)[None]
                shown = as_column(mean.high, self._specification.kinds[name])
                self._settings[name] = Setting(Values(shown), mean, shown)
            elif name in self._steps:
                numbers = None if name in self._specification.categorical else levels.values.cast(pl.Float64).to_numpy()
                self._settings[name] = Setting(levels, numbers, as_shown(levels.shown()[0], None))
            else:
                self._settings[name] = Setting.of(self._specification, name, levels)
        return self._settings[name]

    def targets(self, names: Sequence[str]) -> list[str]:
        """Return the variables that lead a table. A numeric column needs values, unless it is a dummy."""
        found = [self.variable(name) for name in names]
        if len(set(found)) < len(found):
            raise OptionError(f"A variable is named twice in {', '.join(names)}. Name each once.")
        for name in found:
            if name not in self.at and self.levels(name) is None:
                if not self._is_dummy(name):
                    raise OptionError(
                        f"{name} has no levels in this model. Give it values with ",
                        _at(name),
                        f", or fit it as C({name}).",
                    )
                self._settings[name] = Setting.of(self._specification, name, Values(pl.Series([0, 1])))
        return found

    def codes(self, targets: Sequence[str]) -> Codes:
        """Return every combination of some variables' values: a row for each variable."""
        sizes = [len(self.setting(name)) for name in targets]
        check_entries(float(np.prod(sizes, dtype=np.float64)), len(self.solution.residual))
        return crossed(sizes)

    def indices(self, names: Sequence[str], among: Sequence[str], codes: Codes) -> Indices:
        """Return for each combination of the variables `among` its number among those of some of them."""
        found = np.zeros(codes.shape[1], dtype=np.int64)
        for name in names:
            found = found * len(self.setting(name)) + codes[among.index(name)]
        return found

    def rows(
        self, targets: Sequence[str], needed: Callable[[set[str]], bool] = lambda _: True, rate: str | None = None
    ) -> DoubleDouble:
        """Return the design's row in the data's units, then the offset, for each combination of the targets.

        Columns are left at zero unless `needed` says so of their variables. `rate` differentiates in a column.
        """
        layout = self.solution.system.layout
        specification, size = layout.specification, len(layout.names)
        products, wanted = list(specification.products), np.append(0, self.solution.roles.regressors)
        found = DoubleDouble.zeros((self.codes(targets).shape[1], size + 2))  # column -1 takes the reference levels
        parts = [
            (block.factors, products[product], grid[:, slot])
            for block, grid in layout.blocks()
            for slot, product in enumerate(block.products)
            if np.isin(grid[:, slot], wanted).any()
        ]
        parts += [((), ((name, 0),), np.array([size])) for name in Fitted.offsets_of(self.solution)]
        for factors, product, columns in parts:
            if needed(set(self.variables_of([*factors, *dict(product)]))):
                found[:, columns] = found[:, columns] + self.averaged(targets, factors, product, rate)
        return found[:, :-1]

    @np.errstate(all="ignore")
    def averaged(
        self, targets: Sequence[str], factors: Sequence[str], product: Product, rate: str | None = None
    ) -> DoubleDouble:
        """Return a product's mean in each cell of some factors, with a row for each combination of the targets."""
        layout, variables = self.solution.system.layout, self.variables_of([*factors, *dict(product)])
        sizes = [len(self.setting(name)) for name in variables]
        check_entries(float(np.prod(sizes, dtype=np.float64)), 1)
        codes = crossed(sizes)
        batch = batch_of({name: self.setting(name) for name in variables}, list(codes), codes.shape[1])
        evaluator = self._specification.evaluator(batch, self.solution.system.design.states)
        expressions = {name: each.expression for name, each in self._specification.all_factors.items()}
        labels = [
            batch.labels[name] if name in self._steps else evaluator.labels(expressions[name]) for name in factors
        ]
        numbers = [
            batch.numbers[name] if name in self._steps else evaluator.columns(expressions[name])[k]
            for name, k in product
        ]
        one = DoubleDouble.of(np.ones(batch.rows))
        value = reduce(DoubleDouble.__mul__, numbers, one)
        if rate:
            derivative = Derivative(evaluator, {rate: DoubleDouble.of(1.0)})
            rates = [None if name in self._steps else derivative.columns(expressions[name])[k] for name, k in product]
            value = product_rule([one, *numbers], [None, *rates]) or one * 0.0
        if not np.isfinite(value.high).all() or any((each.codes < 0).any() for each in labels):
            raise DataError(
                f"{':'.join([*factors, *dict(product)])} is not defined at these values of {', '.join(variables)}. "
                "Give others with ",
                _at(variables[0]),
                ".",
            )
        own = [name for name in targets if name in variables]
        count, width = self.codes(own).shape[1], int(np.prod([len(layout.levels[name]) for name in factors]))
        cells = self.indices(own, variables, codes) * width + (layout.cells(factors, labels) if factors else 0)
        sums = group_sums(cells.astype(np.int32), count * width, [value.each(np.ascontiguousarray)])
        means = sums.reshape(count, width) / float(batch.rows // count)
        return means[self.indices(own, targets, self.codes(targets))]

    def _columns_of(self, name: str) -> Indices | None:
        """Return columns of the design that add up to a column of the data."""
        layout, specification = self.solution.system.layout, self.solution.system.layout.specification
        own = [
            specification.products.get(((factor, 0),))
            for factor, column in specification.plain.items()
            if column == name
        ]
        for block, grid in layout.blocks():
            for slot, product in enumerate(block.products):
                if product in own and (grid[:, slot] >= 0).all():
                    return grid[:, slot]
        return None

    def _is_dummy(self, name: str) -> bool:
        """Whole numbers have Σx² = Σx only if all are 0 or 1."""
        system = self.solution.system
        if (columns := self._columns_of(name)) is None or system.scaling.take(columns):
            return False
        return bool(np.array_equal(system.raw.high[0, columns], system.raw.high[columns, columns]))

    def _mean(self, name: str) -> DoubleDouble:
        system = self.solution.system
        if name in self._specification.request.labels:
            raise OptionError(
                f"The model only compares {name}, and does not know its levels. List them with ", _at(name), "."
            )
        if (columns := self._columns_of(name)) is not None:
            return system.means(columns) @ DoubleDouble.of(np.ones(len(columns)))
        if self.passes is None:
            raise DataError(
                f"The mean of {name} is not among the model's sums, and the model does not hold its rows. "
                "Give a value with ",
                _at(name),
                ".",
            )
        return self._read_means[name]

    @cached_property
    def _read_means(self) -> dict[str, DoubleDouble]:
        names = [name for name, _ in self._specification.request.numbers]
        assert self.passes
        means = self.passes().reduce(partial(_column_sums, names)) / self.solution.system.raw[0, 0]
        return {name: means[k] for k, name in enumerate(names)}


def _column_sums(names: Sequence[str], chunk: Chunk) -> DoubleDouble:
    columns = [chunk.rows.column(name) for name in names]
    return group_sums(np.zeros(chunk.size, dtype=np.int32), 1, columns, chunk.weights)[0]


def _levels_present(name: str, chunk: Chunk) -> LevelSums:
    levels = chunk.labels(name).used().levels
    return LevelSums(levels, DoubleDouble.zeros((len(levels), 1)))


def _at(name: str) -> Message:
    return Message(f"at={{{name!r}: [...]}}", shell=f"--at {name}=...")
