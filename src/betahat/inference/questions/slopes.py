"""Average marginal effects, and standardised coefficients.

A prediction is linear in the coefficients, so its mean derivative is the mean derivative of the design's
row times them. One pass finds those means, by cell so that factors are never expanded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from betahat.design.evaluation import Evaluator
from betahat.design.layout import Layout, reference
from betahat.design.rows import Design, Rows
from betahat.design.specification import Block, Product
from betahat.design.transforms import suffixes
from betahat.errors import OptionError, suggest
from betahat.estimate.estimability import is_estimable
from betahat.estimate.passes import Passes
from betahat.estimate.scoring import Chunk, Fitted
from betahat.estimate.solution import Solution
from betahat.formula import Call, Factor, Name
from betahat.inference.questions.derivatives import Derivative, Slope, is_smooth, plus
from betahat.inference.questions.hypotheses import combination_columns
from betahat.inference.sandwich.covariance import Covariance
from betahat.linalg.arrays import Codes
from betahat.linalg.columns import Column
from betahat.linalg.doubledouble import DoubleDouble
from betahat.linalg.group_sums import group_sums
from betahat.sources.base import Sums

_ONE = DoubleDouble.of(1.0)


@dataclass(frozen=True, slots=True)
class _Variable:
    """A numeric column; or else a `factor` that is changed as a whole: a categorical one, or a step like I(x > 0)."""

    name: str
    factor: Factor | None = None


def slope_columns(
    solution: Solution, covariance: Covariance, passes: Passes, wanted: str | Sequence[str] | None, level: float
) -> dict[str, Any]:
    system, layout = solution.system, solution.system.layout
    terms = (layout.terms[column] for column in solution.roles.regressors)
    factors = list(dict.fromkeys(factor for term in terms if term for factor in term.factors))
    variables = _chosen(layout, factors, wanted)
    offsets = [layout.specification.all_factors[name] for name in Fitted.offsets_of(solution)]
    sums = passes.reduce(partial(_sums, system.design, layout, factors, offsets, variables))
    names = [name for variable in variables for name in _row_names(layout, variable)]
    # The columns are the layout's, then the offsets, then what belongs to no column.
    means = DoubleDouble.concatenate([DoubleDouble.zeros((0, len(layout.names) + 2)), *sums]) / system.raw[0, 0]
    gradients = means[:, solution.kept]
    estimates, directions = (gradients @ solution.coefficients + means[:, -2]).high, (gradients @ solution.root).high
    working = means[:, :-2].scaled(-system.scaling.exponent(range(len(layout.names))))
    unknown = ~is_estimable(solution, working) | ~np.isfinite(estimates)
    estimates[unknown] = directions[unknown] = np.nan
    return combination_columns(names, estimates, directions, covariance, level)


def standardized_columns(solution: Solution, covariance: Covariance, level: float) -> dict[str, Any]:
    """Return the slopes times sd(x) / sd(y), with those standard deviations taken as known."""
    system, first = solution.system, int(solution.has_intercept)
    columns, raw = np.append(solution.kept[first:], solution.roles.response), system.raw
    spreads = np.sqrt(np.maximum((raw[columns, columns] - raw[0, columns] * (raw[0, columns] / raw[0, 0])).high, 0.0))
    response = spreads[-1] if spreads[-1] > 1e-15 * system.lengths[columns[-1]] else np.nan
    ratios = np.ldexp(spreads[:-1] / response, system.scaling.exponent(columns[:-1]) - solution.response_exponent)
    estimates, directions = solution.coefficients.high[first:] * ratios, solution.root.high[first:] * ratios[:, None]
    return combination_columns(list(solution.names[first:]), estimates, directions, covariance, level)


def _chosen(layout: Layout, factors: Sequence[Factor], wanted: str | Sequence[str] | None) -> list[_Variable]:
    absorbed = {name for names in layout.specification.formula.fixed_effects for name in names}
    known: dict[str, _Variable] = {}
    for factor in factors:
        smooth = [
            name for name in factor.columns if factor.name not in layout.levels and is_smooth(factor.expression, name)
        ]
        for variable in [_Variable(name) for name in smooth] or [_Variable(factor.name, factor)]:
            # The fixed effects would change with such a variable, by an amount that has no standard error.
            if absorbed.isdisjoint(factor.columns if variable.factor else [variable.name]):
                known[variable.name] = variable
    aliases = {_column_of(each.factor) or name: each for name, each in known.items()} | known
    names: Any = list(known) if wanted is None else wanted if isinstance(wanted, list | tuple) else [wanted]
    for name in names:
        if not isinstance(name, str) or name not in aliases:
            raise OptionError(f"There is no slope for {name!r}. {suggest(str(name), known)}")
        column = _column_of(aliases[name].factor)
        if others := [each.name for each in factors if column in each.columns and each != aliases[name].factor]:
            raise OptionError(
                f"The levels of {name} cannot be changed while {others[0]} stays as it is. Use the column in one form "
                "throughout the formula, or ask for the other variables by name."
            )
    return [aliases[name] for name in names]


def _column_of(factor: Factor | None) -> str | None:
    """Return the column whose labels a factor is."""
    inner = factor and factor.expression
    inner = inner.argument if isinstance(inner, Call) and inner.function == "C" else inner
    return inner.name if isinstance(inner, Name) else None


def _row_names(layout: Layout, variable: _Variable) -> list[str]:
    if variable.factor is None:
        return [variable.name]
    if variable.name not in layout.levels:
        return [variable.name + suffix for suffix in suffixes(variable.factor.expression)]
    labels = layout.levels[variable.name].values.to_list()
    del labels[reference(variable.factor, layout.levels[variable.name])]
    return [f"{variable.name}[T.{label}]" for label in labels]


def _sums(
    design: Design,
    layout: Layout,
    factors: Sequence[Factor],
    offsets: Sequence[Factor],
    variables: Sequence[_Variable],
    chunk: Chunk,
) -> Sums:
    """Return for each variable the weighted sums of the changes in the design's row."""
    evaluator = Evaluator(chunk.rows.batch, design.specification.kinds, design.states)
    found = []
    with np.errstate(all="ignore"):
        for variable in variables:
            if variable.factor is None:
                derivative = Derivative(evaluator, {variable.name: _ONE})
                moving = (
                    each
                    for each in [*factors, *offsets]
                    if variable.name in each.columns and each.name not in layout.levels
                )
                rates = {each.name: derivative.columns(each.expression) for each in moving}
                found.append(_rate_sums(layout, chunk, rates, offsets))
            elif variable.name in layout.levels:
                found.append(_contrast_sums(layout, chunk, variable.factor))
            else:
                count = len(suffixes(variable.factor.expression))
                steps = ({variable.name: [_ONE if j == k else None for j in range(count)]} for k in range(count))
                found.append(DoubleDouble.concatenate([_rate_sums(layout, chunk, each, ()) for each in steps]))
    return Sums(found)


def _blocks(layout: Layout, chunk: Chunk) -> Iterator[tuple[Block, Any, Codes]]:
    """Yield each block with its grid of columns, and each row's cell in it."""
    specification = layout.specification
    yield specification.dense, layout.dense[None], np.zeros(chunk.size, dtype=np.int32)
    yield from zip(specification.blocks, layout.grids, chunk.points.cells, strict=True)


def _rate_sums(layout: Layout, chunk: Chunk, rates: dict[str, list[Slope]], offsets: Sequence[Factor]) -> DoubleDouble:
    rows, products = chunk.rows, list(layout.specification.products)
    total = DoubleDouble.zeros((1, len(layout.names) + 2))
    for block, grid, cells in _blocks(layout, chunk):
        for slot, product in enumerate(block.products):
            if (rate := _product_rate(rows, products[product], rates)) is not None:
                total[0, grid[:, slot]] = _cell_sums(cells, len(grid), rate, rows)
    shifts = (_product_rate(rows, ((each.name, 0),), rates) for each in offsets)
    if (shift := reduce(plus, shifts, None)) is not None:
        total[0, -2] = _cell_sums(np.zeros(rows.size, dtype=np.int32), 1, shift, rows)[0]
    return total


def _product_rate(rows: Rows, product: Product, rates: dict[str, list[Slope]]) -> Slope:
    """Apply the product rule, on the used rows."""
    total = None
    for name, which in product:
        if name in rates and (rate := rates[name][which]) is not None:
            rate = rate[rows.index] if rows.index is not None and rate.shape == (rows.batch.rows,) else rate
            others = (rows.numbers[other][k] for other, k in product if other != name)
            total = plus(total, reduce(DoubleDouble.__mul__, others, rate))
    return total


def _cell_sums(cells: Codes, count: int, values: Column | None, rows: Rows) -> DoubleDouble:
    if values is not None and values.shape != (rows.size,):  # a constant
        return _cell_sums(cells, count, None, rows) * values
    return group_sums(cells, count, [values], rows.weights)[:, 0]


def _contrast_sums(layout: Layout, chunk: Chunk, factor: Factor) -> DoubleDouble:
    """Return the sums of the design's row with every row put in a level, less those in the reference level."""
    rows, products, count = chunk.rows, list(layout.specification.products), len(layout.levels[factor.name])
    total = DoubleDouble.zeros((count, len(layout.names) + 2))
    for block, grid, cells in _blocks(layout, chunk):
        if factor.name not in block.factors:
            continue
        shape, axis = [len(layout.levels[name]) for name in block.factors], block.factors.index(factor.name)
        stride = int(np.prod(shape[axis + 1 :]))
        others = (cells // (stride * count) * stride + cells % stride).astype(np.int32)
        for slot, product in enumerate(block.products):
            columns = [DoubleDouble.of(rows.numbers[name][k]) for name, k in products[product]]
            sums = _cell_sums(
                others, len(grid) // count, reduce(DoubleDouble.__mul__, columns) if columns else None, rows
            )
            total[np.arange(count)[:, None], np.moveaxis(grid[:, slot].reshape(shape), axis, 0).reshape(count, -1)] = (
                sums
            )
    first = reference(factor, layout.levels[factor.name])
    return total[np.arange(count) != first] - total[first]
