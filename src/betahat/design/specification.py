"""What a model needs from the rows, worked out from its formula and the columns' kinds alone."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import reduce
from typing import NamedTuple, TypeAlias

from betahat.caching import cached_property
from betahat.design.evaluation import Evaluator, columns_read, deciding_calls, is_categorical, stateful_calls
from betahat.design.periods import Calendar
from betahat.design.transforms import State, options_of, suffixes
from betahat.errors import FormulaError, LimitError
from betahat.formula import (
    Binary,
    Call,
    Expression,
    Factor,
    Formula,
    Lagged,
    Name,
    Piece,
    Term,
    parse_condition,
    pieces,
)
from betahat.formula.effect_terms import check_slopes
from betahat.formula.expressions import leaves, origin
from betahat.frozen import frozen
from betahat.sources.base import Batch, Request, Source
from betahat.sources.numbers import LABEL_KINDS, SHORT_FLOATS, Kind

MAX_COLUMNS = 5_000
"""Columns of a design. Their cross-products take 400 MB, and memory grows with the square."""

Product: TypeAlias = tuple[tuple[str, int], ...]
"""A product of numeric columns, each a factor's name and which of its columns. () is the constant."""


class Block(NamedTuple):
    """Columns that are each one of `products` in one cell of the categorical `factors`, and zero elsewhere."""

    factors: tuple[str, ...]
    products: tuple[int, ...]


@frozen
class Specification:
    """A formula, the weights, and `keys`: label columns, such as clusters, that a used row must have."""

    formula: Formula
    kinds: Mapping[str, Kind]
    weights: str | None = None
    frequency: bool = False
    keys: tuple[str, ...] = ()
    dot: tuple[str, ...] = ()
    """The columns that a `.` in the formula was offered."""
    only: frozenset[str] | None = None
    """The factors to evaluate, where not all are needed."""
    means_unknown: bool = False
    """For a covariance table without means: the intercept is then absorbed, like a fixed effect of one level."""
    where: str | None = None
    """The condition that a used row must meet."""
    time: str | None = None
    panel: tuple[str, ...] = ()
    """Lags are taken by `time` within `panel`. A row needs these only for that, unless they are among the keys."""
    calendar: Calendar | None = None
    """The periods that the lags count, once the data have shown them."""
    format_1: bool = False
    """Whether it was first saved in format 1, and so keeps the rules that its coefficients rest on."""
    wider: Formula | None = None
    """A formula with further terms or responses, whose sample this one keeps: a used row needs their values too."""
    given_states: Mapping[Call, State] = field(default_factory=dict)
    """Those that are not to be learned, as they decided a sample that other models share."""

    def evaluator(self, batch: Batch, states: Mapping[Call, State]) -> Evaluator:
        """Return what evaluates this model's expressions on a batch."""
        return Evaluator(batch, self.kinds, states, self.format_1)

    def restricted(self, factors: Iterable[str]) -> "Specification":
        """Return the specification for new rows, which need only some factors, no weights, and meet no condition."""
        only = frozenset(factors).union(slope.name for slope in self.formula.slopes)
        return replace(self, weights=None, keys=(), where=None, only=only)

    def for_prediction(self, first_stage: bool = False) -> "Specification":
        """Return the specification that reads only the regressors, offsets and fixed effects."""
        formula = self.formula
        # Not only the terms that have columns: a factor fitted at one level has none, yet cannot predict at another.
        terms = formula.terms + (formula.instruments if first_stage else formula.endogenous)
        factors = (*(factor for term in terms for factor in term.factors), *(() if first_stage else formula.offsets))
        return self.restricted(each.name for each in factors)

    def by_response(self) -> list["Specification"]:
        """Return the specification of each of several responses, with the same options."""
        others = replace(self, formula=replace(self.formula, responses=())).columns
        found = []
        for k, response in enumerate(self.formula.responses):
            kinds = {name: self.kinds[name] for name in (*response.columns, *others)}
            found.append(replace(self, formula=self.formula.for_response(k), kinds=kinds))
        return found

    def with_short_floats_of(self, source: Source) -> "Specification":
        """Return the specification for further rows, whose short floats must meet literals as such."""
        floats = (name for name, _ in self.request.numbers if self.kinds.get(name) in ("float", *SHORT_FLOATS))
        kinds = dict(self.kinds)
        for name, kind in source.kinds(floats).items():
            # Longer numbers may be compared as float32, but would lose too much as float16.
            kinds[name] = kind if kind in SHORT_FLOATS else "float" if kinds[name] == "float16" else kinds[name]
        return self if kinds == self.kinds else replace(self, kinds=kinds)

    @cached_property
    def has_lags(self) -> bool:
        """Whether the formula or the condition has a lag, lead or difference."""
        return self.time is not None and bool(self.lags)  # `specify` refuses lags without a time

    @cached_property
    def lags(self) -> tuple[Lagged, ...]:
        """The lagged columns that it reads."""
        expressions = [each.expression for each in self.factors] + ([self.condition] if self.condition else [])
        found = [leaf for each in expressions for leaf in leaves(each)]
        found += [part for effect in self.formula.effects for part in effect.parts]
        return tuple(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Lagged)))

    @cached_property
    def reach(self) -> tuple[str, ...]:
        """The `presence` column of each other period that a used row needs. New rows are not counted by these."""
        required = {*self.required.names} if self.only is None else ()
        return tuple(dict.fromkeys(presence(lag.periods) for lag in self.lags if lag.name in required))

    @cached_property
    def condition(self) -> Expression | None:
        """`where`, as an expression."""
        return None if self.where is None else parse_condition(self.where)

    @cached_property
    def columns(self) -> dict[str, str]:
        """Every column that the model names, with the column of the data that it is, or is a lag of."""
        found = (*(self.wider or self.formula).leaves, *(leaves(self.condition) if self.condition else ()))
        others = (*self.keys, *([self.weights] if self.weights else []))
        return {leaf.name: origin(leaf) for leaf in found} | {name: name for name in others}

    @cached_property
    def data_columns(self) -> tuple[str, ...]:
        """The columns of the data that it reads, each once."""
        return tuple(dict.fromkeys(self.columns.values()))

    @cached_property
    def intercept(self) -> bool:
        """Whether the constant has a coefficient."""
        return self.formula.intercept and not self.formula.absorbs_constant and not self.means_unknown

    @cached_property
    def has_constant(self) -> bool:
        """Whether the intercept or the fixed effects take up any constant added to a column."""
        return self.formula.intercept or self.formula.absorbs_constant

    @cached_property
    def all_factors(self) -> dict[str, Factor]:
        """Every factor by name. Here a response stands for itself less the offsets."""
        formula = self.wider or self.formula
        terms = formula.terms + formula.endogenous + formula.instruments
        found = {factor.name: factor for term in terms for factor in term.factors}
        for response in formula.responses:
            offsets = (offset.expression for offset in formula.offsets)
            net = reduce(lambda left, right: Binary("-", left, right), offsets, response.expression)
            found[response.name] = Factor(response.name, net)
        return found | {each.name: each for each in formula.offsets + formula.slopes}

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The factors to evaluate."""
        return tuple(each for each in self.all_factors.values() if self.only is None or each.name in self.only)

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        """The names of the factors that have levels."""
        numeric = {each.name for each in (self.wider or self.formula).responses + self.formula.offsets}
        for effect in self.formula.effects:
            for slope in effect.slopes:
                if is_categorical(slope.expression, self.kinds):
                    raise FormulaError(
                        f"In {effect.name}, {slope.name} holds labels, so it has no slope. "
                        f"For an effect of each combination, write {effect.grouping}^{'^'.join(slope.columns)}."
                    )
        factors = (each for each in self.all_factors.values() if each.name not in numeric)
        return tuple(each.name for each in factors if is_categorical(each.expression, self.kinds))

    @cached_property
    def plain(self) -> dict[str, str]:
        """The numeric factors that are a column as it stands, with that column's name."""
        numeric = (each for each in self.factors if each.name not in self.categorical)
        return {each.name: each.expression.name for each in numeric if isinstance(each.expression, Name)}

    @cached_property
    def derived(self) -> tuple[Factor, ...]:
        """The factors that are not `plain`."""
        return tuple(each for each in self.factors if each.name not in self.plain)

    @cached_property
    def transforms(self) -> tuple[Call, ...]:
        """The calls that must learn from the sample, inner ones first."""
        return tuple(dict.fromkeys(call for each in self.derived for call in stateful_calls(each.expression)))

    @cached_property
    def deciding(self) -> dict[str, list[Call]]:
        """The factors that are defined in other rows as their `transforms` learn otherwise, each with those."""
        return {each.name: calls for each in self.derived if (calls := list(deciding_calls(each.expression)))}

    @cached_property
    def request(self) -> Request:
        """The columns that a pass reads: those `required`, and then any that decide which rows are used."""
        reads = list(columns_read(self.condition, self.kinds, False)) if self.condition else []
        extra = self._request_for(reads)
        numbers = dict(self.required.numbers) | dict(extra.numbers)
        numbers |= dict.fromkeys(self.reach, "float")
        return Request(tuple(numbers.items()), (self.required | extra).labels)

    @cached_property
    def required(self) -> Request:
        """The columns in which a used row has no missing value."""
        reads = [
            read
            for factor in self.factors
            for read in columns_read(factor.expression, self.kinds, factor.name in self.categorical)
        ]
        reads += [(self.weights, False)] if self.weights else []
        reads += [(name, True) for effect in self.formula.effects for name in effect.columns]
        return self._request_for(reads + [(name, True) for name in self.keys])

    def _request_for(self, reads: Sequence[tuple[str, bool]]) -> Request:
        # Text that is wanted as numbers is refused where it is read, so that the message can show a value.
        kinds: dict[str, Kind] = {name: "float" if kind in LABEL_KINDS else kind for name, kind in self.kinds.items()}
        numbers = {name: kinds[name] for name, as_labels in reads if not as_labels}
        return Request(tuple(numbers.items()), tuple(dict.fromkeys(name for name, as_labels in reads if as_labels)))

    @cached_property
    def pieces(self) -> dict[str, tuple[Piece, ...]]:
        """The runs of columns for the exogenous terms, the endogenous ones and the instruments."""
        spanning = frozenset(self.categorical).union(
            each.name
            for each in self.all_factors.values()
            if isinstance(each.expression, Call) and options_of(each.expression).get("include_intercept")
        )
        formula = self.formula
        exogenous = pieces(formula.terms, spanning, self.has_constant)

        def further(terms: tuple[Term, ...]) -> tuple[Piece, ...]:
            return pieces(formula.terms + terms, spanning, self.has_constant)[len(exogenous) :] if terms else ()

        return {
            "exogenous": exogenous,
            "endogenous": further(formula.endogenous),
            "instruments": further(formula.instruments),
            "responses": tuple(Piece(Term((each,)), (each,), frozenset()) for each in formula.responses),
        }

    def choices(self, piece: Piece, factor: Factor) -> list[tuple[int, str]]:
        """Return which of a numeric factor's columns a piece takes, with their names."""
        named = [(index, factor.name + suffix) for index, suffix in enumerate(suffixes(factor.expression))]
        return named[factor.name in piece.reduced :]

    def cell_of(self, piece: Piece) -> tuple[str, ...]:
        """Return a piece's categorical factors, in the order of its block."""
        return tuple(sorted(each.name for each in piece.factors if each.name in self.categorical))

    @cached_property
    def _structure(self) -> tuple[dict[Product, int], tuple[Block, ...]]:
        products: dict[Product, int] = {(): 0}
        blocks: dict[tuple[str, ...], dict[int, None]] = {(): {0: None}}
        for piece in itertools.chain.from_iterable(self.pieces.values()):
            numeric = [each for each in reversed(piece.factors) if each.name not in self.categorical]
            columns = ([(each.name, index) for index, _ in self.choices(piece, each)] for each in numeric)
            for product in itertools.product(*columns):
                number = products.setdefault(tuple(sorted(product)), len(products))
                blocks.setdefault(self.cell_of(piece), {})[number] = None
                if len(products) > MAX_COLUMNS + 1 and piece not in self.pieces["responses"]:
                    raise too_many_columns(piece.term.name)
        check_slopes(sum(len(_products_of(slope)) for effect in self.formula.effects for slope in effect.slopes))
        for slope in self.formula.slopes:
            for product in _products_of(slope):
                products.setdefault(product, len(products))
        return products, tuple(Block(factors, tuple(numbers)) for factors, numbers in blocks.items())

    @cached_property
    def products(self) -> dict[Product, int]:
        """Every product that some column or absorbed slope uses, numbered; the constant is first."""
        return self._structure[0]

    @cached_property
    def dense(self) -> Block:
        """The columns that involve no categorical factor; the constant is first."""
        return self._structure[1][0]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The columns that involve categorical factors, by the factors that they cross."""
        return self._structure[1][1:]

    @cached_property
    def slopes(self) -> tuple[tuple[int, ...], ...]:
        """For each absorbed effect, the products that have a slope in each of its levels."""
        return tuple(
            tuple(self.products[product] for slope in effect.slopes for product in _products_of(slope))
            for effect in self.formula.effects
        )

    @cached_property
    def reads_plainly(self) -> bool:
        """Whether, after the constant, the dense columns and the weights are just the numbers requested, in order."""
        products = list(self.products)
        dense = [products[k] for k in self.dense.products[1:]]
        columns = [self.plain.get(product[0][0]) if len(product) == 1 else None for product in dense]
        columns += [self.weights] if self.weights else []
        return self.where is None and not self.reach and columns == list(dict(self.request.numbers))

    def kind_of(self, product: Product) -> Kind | None:
        """Return the kind of the column that a product is, or None if it is derived."""
        return self.kinds[self.plain[product[0][0]]] if len(product) == 1 and product[0][0] in self.plain else None


def presence(periods: int) -> str:
    """Name the column, added with the lags, that is 0 where a unit has no row so many periods earlier."""
    return f"`row at lag {periods}"  # no formula can spell it


def _products_of(factor: Factor) -> list[Product]:
    return [((factor.name, index),) for index in range(len(suffixes(factor.expression)))]


def too_many_columns(term: str) -> LimitError:
    """Return the error for the term that takes a model past `MAX_COLUMNS`."""
    return LimitError(
        f"With {term!r} the model has more than {MAX_COLUMNS:,} columns, which is the limit. Absorb a factor with "
        "many levels as a fixed effect, after a | in the formula (y ~ x | g), or use fewer terms."
    )
