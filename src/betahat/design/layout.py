"""The design's columns once the factors' levels are known: their names, order and place in the blocks."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.design.rows import Rows
from betahat.design.specification import MAX_COLUMNS, Block, Specification, too_many_columns
from betahat.design.transforms import options_of
from betahat.errors import DataError, suggest
from betahat.formula import Call, Factor, Name, Piece, Term, spell
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices, Mask, Vector
from betahat.linalg.cholesky import ROUNDING
from betahat.sources.labels import Labels, Values
from betahat.sources.numbers import SHORT_FLOATS


@frozen
class Layout:
    """Column 0 is the constant, whether or not it is a regressor; the responses come last."""

    specification: Specification
    levels: Mapping[str, Values]
    """Each categorical factor's levels, in order."""
    names: tuple[str, ...]
    terms: tuple[Term | None, ...]
    """The term that each column belongs to."""
    products: Indices
    """The numeric product in each column."""
    roles: Mapping[str, Indices]
    """The columns that are "exogenous" (with the intercept), "endogenous", "instruments" and "responses"."""
    dense: Indices
    """The column of each of the dense block's products."""
    grids: tuple[Indices, ...]
    """For each block, the column of every cell and product; -1 where there is none, as for a reference level."""
    references: Indices
    """How many of each column's levels are references that the formula chose. See `yielding`."""

    def has_levels_of(self, rows: Rows) -> Mask:
        """Say which new rows have only levels that were fitted."""
        known = [labels.among(self.levels[name]) >= 0 for name, labels in rows.factors.items() if name in self.levels]
        return np.asarray(np.all([np.ones(rows.size, dtype=np.bool_), *known], axis=0))

    def cells(self, factors: Sequence[str], labels: Sequence[Labels]) -> Codes:
        """Return each row's index in the grid of some factors' levels, the last varying fastest."""
        cells = np.zeros(len(labels[0].codes), dtype=np.int32)
        for name, each in zip(factors, labels, strict=True):
            codes = each.among(self.levels[name])
            if codes.min(initial=0) < 0:
                unseen = str(each.levels.shown()[0][int(each.codes[np.argmin(codes)])])
                raise DataError(
                    f"{name!r} has the level {unseen!r}, which was not in the fit, so there is no coefficient "
                    f"for it. {suggest(unseen, _spelled(self.levels[name]))}"
                )
            cells = cells * np.int32(len(self.levels[name])) + codes
        return cells

    @cached_property
    def precision(self) -> tuple[str | None, ...]:
        """The kind of each column that is a data column as it stands."""
        kinds = [self.specification.kind_of(product) for product in self.specification.products]
        return tuple(kinds[product] for product in self.products)

    @cached_property
    def rounding(self) -> Vector:
        """The share of each column's size below which what is left of it counts as rounding."""
        return np.array([rounding_of(kind) for kind in self.precision])

    def yielding(self, columns: Indices) -> Indices:
        """Order columns so that a collinearity takes the last: in each role, chosen reference levels go to the end."""
        return columns[np.lexsort((self.references[columns], ~np.isin(columns, self.roles["exogenous"])))]

    def blocks(self) -> list[tuple[Block, Indices]]:
        """Return each block with its grid. The dense one comes first, as a block of one cell."""
        blocks = self.specification.dense, *self.specification.blocks
        return list(zip(blocks, (self.dense[None], *self.grids), strict=True))

    def by_term(self, columns: Indices) -> dict[Term, list[int]]:
        """Group columns by their terms, in order. The constant has none."""
        found: dict[Term, list[int]] = {}
        for column in columns.tolist():
            if term := self.terms[column]:
                found.setdefault(term, []).append(column)
        return found

    def is_level(self, column: int) -> bool:
        """Say whether a column belongs to a level of some factor."""
        return column not in self.dense

    def variables(self, column: int) -> set[str]:
        """Return the data's columns that enter a column as numbers."""
        factors = term.factors if (term := self.terms[column]) else ()
        return {name for each in factors if each.name not in self.specification.categorical for name in each.columns}


def rounding_of(kind: str | None) -> float:
    """Return the relative rounding error of a column of this kind, or of a derived one, with a margin."""
    return 2e-7 if kind in SHORT_FLOATS else ROUNDING


def lay_out(specification: Specification, levels: Mapping[str, Values]) -> Layout:
    """Name and order the columns as formulaic does, given each categorical factor's used levels."""
    if not levels:
        return _numeric_layout(specification)
    return _lay_out(specification, {name: each.take(each.order()) for name, each in levels.items()})


def check_width(specification: Specification, sizes: Mapping[str, int]) -> None:
    """Refuse a design with too many columns, from the factors' numbers of levels alone."""
    total, regressors = 0, (pieces for role, pieces in specification.pieces.items() if role != "responses")
    for piece in itertools.chain.from_iterable(regressors):
        total += math.prod(
            sizes[each.name] - (each.name in piece.reduced)
            if each.name in sizes
            else len(specification.choices(piece, each))
            for each in piece.factors
        )
        if total > MAX_COLUMNS:
            raise too_many_columns(piece.term.name)


@lru_cache(maxsize=128)
def _numeric_layout(specification: Specification) -> Layout:
    return _lay_out(specification, {})


def _lay_out(specification: Specification, levels: Mapping[str, Values]) -> Layout:
    sizes = {name: len(each) for name, each in levels.items()}
    check_width(specification, sizes)
    blocks = {block.factors: block for block in (specification.dense, *specification.blocks)}
    slots = {factors: {product: k for k, product in enumerate(block.products)} for factors, block in blocks.items()}
    grids = {factors: np.full([*map(sizes.__getitem__, factors), len(slots[factors])], -1) for factors in blocks}
    grids[()][0] = 0
    names, products, chosen_levels, roles = ["Intercept"], [0], [0], {}
    terms: list[Term | None] = [None]
    for role, pieces in specification.pieces.items():
        first = 0 if role == "exogenous" and specification.intercept else len(names)
        for piece in pieces:
            factors = specification.cell_of(piece)
            choices = [
                _contrasts(piece, each, levels[each.name])
                if each.name in levels
                else specification.choices(piece, each)
                for each in piece.factors
            ]
            has_dummies = any(each.function == "i" for each in piece.factors)
            yields = {  # a factor that i() is crossed with yields its first level
                each.name: references(each, levels[each.name])
                for each in piece.factors
                if each.name in levels
                and (each.has_reference or (has_dummies and each.function != "i"))
                and not specification.format_1
            }
            for backwards in itertools.product(*reversed(choices)):
                chosen = {each.name: which for each, (which, _) in zip(piece.factors, backwards[::-1], strict=True)}
                product = specification.products[
                    tuple(sorted(item for item in chosen.items() if item[0] not in levels))
                ]
                entry = (*map(chosen.__getitem__, factors), slots[factors][product])
                if grids[factors][entry] >= 0:
                    raise DataError(f"The term {piece.term.name!r} repeats columns of another. Leave one out.")
                grids[factors][entry] = len(names)
                names.append(":".join(name for _, name in reversed(backwards)))
                terms.append(piece.term)
                products.append(product)
                chosen_levels.append(sum(chosen[name] in indices for name, indices in yields.items()))
        roles[role] = np.arange(first, len(names))
    _refuse_clashes(names[0 if specification.intercept else 1 : roles["responses"][0]])
    dense, *others = (grid.reshape(-1, grid.shape[-1]) for grid in grids.values())
    return Layout(
        specification,
        levels,
        tuple(names),
        tuple(terms),
        np.array(products),
        roles,
        dense[0],
        tuple(others),
        np.array(chosen_levels),
    )


def _spelled(levels: Values) -> list[str]:
    return [str(label) for label in levels.shown()[0].to_list()]


def level_names(factor: Factor, levels: Values) -> list[str]:
    """Return the levels as the columns' names show them. Those of `i()` are 3 for 3.0, as missing values make it."""
    is_float = factor.function == "i" and levels.shown()[0].dtype.is_float()
    return [name.removesuffix(".0") if is_float else name for name in _spelled(levels)]


def references(factor: Factor, levels: Values) -> list[int]:
    """Return the indices of a categorical factor's reference levels: those chosen, or else the first."""
    chosen = options_of(factor.expression).get("ref") if isinstance(factor.expression, Call) else None
    if chosen is None:
        return [0]
    indices = []
    for wanted in chosen if isinstance(chosen, tuple) else (chosen,):
        if (index := int(levels.locate(Values(pl.Series([wanted])))[0])) < 0:
            raise DataError(
                f"In {factor.name}, the reference level {wanted!r} is not among the rows used. "
                f"{suggest(str(wanted), level_names(factor, levels))}"
            )
        indices.append(index)
    return indices


def reference(factor: Factor, levels: Values) -> int:
    """Return the index of a categorical factor's reference level, or of the first of several."""
    return references(factor, levels)[0]


def column_name(factor: Factor, level: str, is_contrast: bool) -> str:
    """Name a level's column: `g[a]`, or against a reference `g[T.b]`. Those of `i(g)` are always `g[b]`."""
    if isinstance(call := factor.expression, Call) and call.function == "i":
        return f"{call.argument.name if type(call.argument) is Name else spell(call.argument)}[{level}]"
    return f"{factor.name}[{'T.' * is_contrast}{level}]"


def _contrasts(piece: Piece, factor: Factor, levels: Values) -> list[tuple[int, str]]:
    left_out = references(factor, levels) if factor.name in piece.reduced else []
    named = enumerate(level_names(factor, levels))
    return [(k, column_name(factor, level, bool(left_out))) for k, level in named if k not in left_out]


def _refuse_clashes(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise DataError(f"Two of the model's columns would be named {name!r}. Rename the data's column.")
        seen.add(name)
