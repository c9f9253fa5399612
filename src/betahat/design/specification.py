"""What a model needs from the rows, worked out from its formula and the columns' kinds alone."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple, TypeAlias

from betahat.design.evaluation import columns_read, is_categorical, stateful_calls
from betahat.design.transforms import options_of, suffixes
from betahat.errors import FormulaError, LimitError
from betahat.formula import Binary, Call, Factor, Formula, Name, Piece, Term, parse, pieces
from betahat.sources.base import Request, Source
from betahat.sources.numbers import LABEL_KINDS, Kind

MAX_COLUMNS = 5_000
"""Columns of a design. Their cross-products take 400 MB, and memory grows with the square."""

Product: TypeAlias = tuple[tuple[str, int], ...]
"""A product of numeric columns, each a factor's name and which of its columns. () is the constant."""


class Block(NamedTuple):
    """Columns that are each one of `products` in one cell of the categorical `factors`, and zero elsewhere."""

    factors: tuple[str, ...]
    products: tuple[int, ...]


@dataclass(frozen=True, eq=False)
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

    def restricted(self, factors: Iterable[str]) -> "Specification":
        """Return the specification for new rows, which need only some factors and no weights."""
        return replace(self, weights=None, keys=(), only=frozenset(factors))

    @cached_property
    def intercept(self) -> bool:
        return self.formula.intercept and not self.formula.fixed_effects and not self.means_unknown

    @cached_property
    def has_constant(self) -> bool:
        """Whether the intercept or the fixed effects take up any constant added to a column."""
        return self.formula.intercept or bool(self.formula.fixed_effects)

    @cached_property
    def all_factors(self) -> dict[str, Factor]:
        """Every factor by name. Here a response stands for itself less the offsets."""
        formula = self.formula
        terms = formula.terms + formula.endogenous + formula.instruments
        found = {factor.name: factor for term in terms for factor in term.factors}
        for response in formula.responses:
            offsets = (offset.expression for offset in formula.offsets)
            net = reduce(lambda left, right: Binary("-", left, right), offsets, response.expression)
            found[response.name] = Factor(response.name, net)
        return found | {offset.name: offset for offset in formula.offsets}

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(each for each in self.all_factors.values() if self.only is None or each.name in self.only)

    @cached_property
    def categorical(self) -> tuple[str, ...]:
        numeric = {each.name for each in self.formula.responses + self.formula.offsets}
        for response in self.formula.responses:
            if isinstance(call := response.expression, Call) and call.function in ("C", "poly", "bs"):
                raise FormulaError(f"The response must be one numeric column, which {response.name} is not.")
        factors = (each for each in self.all_factors.values() if each.name not in numeric)
        return tuple(each.name for each in factors if is_categorical(each.expression, self.kinds))

    @cached_property
    def plain(self) -> dict[str, str]:
        """The numeric factors that are a column as it stands, with that column's name."""
        numeric = (each for each in self.factors if each.name not in self.categorical)
        return {each.name: each.expression.name for each in numeric if isinstance(each.expression, Name)}

    @cached_property
    def derived(self) -> tuple[Factor, ...]:
        return tuple(each for each in self.factors if each.name not in self.plain)

    @cached_property
    def transforms(self) -> tuple[Call, ...]:
        """The calls that must learn from the sample, inner ones first."""
        return tuple(dict.fromkeys(call for each in self.derived for call in stateful_calls(each.expression)))

    @cached_property
    def request(self) -> Request:
        reads = [
            read
            for factor in self.factors
            for read in columns_read(factor.expression, self.kinds, factor.name in self.categorical)
        ]
        reads += [(self.weights, False)] if self.weights else []
        reads += [(name, True) for names in (*self.formula.fixed_effects, self.keys) for name in names]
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
        return tuple(sorted(each.name for each in piece.factors if each.name in self.categorical))

    @cached_property
    def _structure(self) -> tuple[dict[Product, int], tuple[Block, ...]]:
        products: dict[Product, int] = {(): 0}
        blocks: dict[tuple[str, ...], dict[int, None]] = {(): {0: None}}
        for piece in itertools.chain.from_iterable(self.pieces.values()):
            numeric = [each for each in reversed(piece.factors) if each.name not in self.categorical]
            columns = ([(each.name, index) for index, _ in self.choices(piece, each)] for each in numeric)
            for product in itertools.product(*columns):
                place = products.setdefault(tuple(sorted(product)), len(products))
                blocks.setdefault(self.cell_of(piece), {})[place] = None
                if len(products) > MAX_COLUMNS + 1 and piece not in self.pieces["responses"]:
                    raise too_many_columns(piece.term.name)
        return products, tuple(Block(factors, tuple(places)) for factors, places in blocks.items())

    @cached_property
    def products(self) -> dict[Product, int]:
        """Every product that some column uses, numbered; the constant is first."""
        return self._structure[0]

    @cached_property
    def dense(self) -> Block:
        """The columns that involve no categorical factor; the constant is first."""
        return self._structure[1][0]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return self._structure[1][1:]

    @cached_property
    def reads_plainly(self) -> bool:
        """Whether, after the constant, the dense columns and the weights are just the numbers requested, in order."""
        products = list(self.products)
        dense = [products[k] for k in self.dense.products[1:]]
        columns = [self.plain.get(product[0][0]) if len(product) == 1 else None for product in dense]
        return columns + ([self.weights] if self.weights else []) == [name for name, _ in self.request.numbers]

    def kind_of(self, product: Product) -> Kind | None:
        """Return the kind of the column that a product is, or None if it is derived."""
        return self.kinds[self.plain[product[0][0]]] if len(product) == 1 and product[0][0] in self.plain else None


def too_many_columns(term: str) -> LimitError:
    return LimitError(
        f"With {term!r} the model has more than {MAX_COLUMNS:,} columns, which is the limit. Absorb a factor with "
        "many levels as a fixed effect, after a | in the formula (y ~ x | g), or use fewer terms."
    )


def specify(
    text: str, source: Source, weights: str | None = None, frequency: bool = False, keys: tuple[str, ...] = ()
) -> Specification:
    """Read a formula against a source's columns. A `.` leaves out the weights and the keys."""
    if not isinstance(text, str):
        raise FormulaError(f"The first argument is a formula, such as 'y ~ x', not a {type(text).__name__}.")
    others = tuple(name for name in source.names if name != weights and name not in keys) if "." in text else ()
    kinds = tuple(source.kinds(_columns(text, others, weights, keys)).values())
    return _specify(text, others, weights, frequency, keys, kinds)


@lru_cache(maxsize=128)
def _columns(text: str, others: tuple[str, ...], weights: str | None, keys: tuple[str, ...]) -> tuple[str, ...]:
    formula = parse(text, others)
    terms = formula.terms + formula.endogenous + formula.instruments
    factors = (*formula.responses, *(factor for term in terms for factor in term.factors), *formula.offsets)
    groups = (*(factor.columns for factor in factors), *formula.fixed_effects, keys, [weights] if weights else [])
    return tuple(dict.fromkeys(name for group in groups for name in group))


@lru_cache(maxsize=128)
def _specify(
    text: str,
    others: tuple[str, ...],
    weights: str | None,
    frequency: bool,
    keys: tuple[str, ...],
    kinds: tuple[Kind, ...],
) -> Specification:
    named = dict(zip(_columns(text, others, weights, keys), kinds, strict=True))
    return Specification(parse(text, others), named, weights, frequency, keys, others)
