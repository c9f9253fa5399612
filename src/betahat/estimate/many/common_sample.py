"""The rows that every one of several models can use, as a column that their conditions can name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.design.learning import deciding_states
from betahat.design.rows import Design
from betahat.design.specification import Specification
from betahat.errors import FormulaError
from betahat.formula import Effect, Name, Term, spell
from betahat.messages import keyword
from betahat.sources.base import Batch, Reader, Request, Source
from betahat.sources.numbers import Kind
from betahat.sources.views import Mapped, SourceView

_COLUMN = "in the common sample"
COMMON = f"`{_COLUMN}` == 1"
"""The condition of a model that is held to a common sample."""


def common_model(models: Sequence[Specification], source: Source, by: tuple[str, ...]) -> Specification:
    """Return a model whose rows have every model's values, and are singletons under none of their effects."""
    first, effects = models[0], dict[tuple[str, ...], Effect]()
    for effect in (effect for model in models for effect in model.formula.effects):
        known = effects.get(effect.columns, effect)
        slopes = tuple(dict.fromkeys(known.slopes + effect.slopes))
        parts = tuple(dict.fromkeys((*effect.parts, *map(Name, by))))  # a singleton is alone within its group
        effects[effect.columns] = Effect(parts, slopes, known.intercept or effect.intercept)
    factors = dict.fromkeys(factor for model in models for factor in model.formula.factors)
    if twice := [name for name, count in Counter(factor.name for factor in factors).items() if count > 1]:
        raise FormulaError(f"{twice[0]!r} is both a column and another term's name. Rename the column.")
    terms = tuple(Term((factor,)) for factor in factors if factor not in first.formula.responses)
    formula = replace(
        first.formula, terms=terms, offsets=(), effects=(*effects.values(),), endogenous=(), instruments=()
    )
    kinds = {name: kind for each in models for name, kind in each.kinds.items()} | dict(source.kinds(by))
    common = replace(first, formula=replace(formula, terms=()), wider=formula, kinds=kinds)
    if by and common.deciding:
        name, calls = next(iter(common.deciding.items()))
        raise FormulaError(
            f"The rows in which {name} is defined depend on what {spell(calls[0])} learns in each group, so a common "
            "sample cannot be taken in all the groups at once. Make it a column of the data, or fit one group at a "
            "time with ",
            keyword("where"),
            ".",
        )
    return common


def on_rows_of(design: Design, source: Source, models: Sequence[Specification]) -> tuple[Source, list[Specification]]:
    """Return the source with the design's rows marked, and the models held to those.

    A transform that decided the rows keeps its state. Learning again from them, it might leave some undefined.
    """
    states = deciding_states(design, design.specification.deciding)
    held = [replace(each, where=COMMON, kinds={**each.kinds, _COLUMN: "float"}, given_states=states) for each in models]
    return _Marked(source, design), held


class _Marked(SourceView):
    def __init__(self, source: Source, design: Design) -> None:
        super().__init__(source)
        self.design = design

    def kind(self, name: str) -> Kind:
        return "float" if name == _COLUMN else self.source.kind(name)

    def open(self, request: Request) -> Reader:
        own = request.without([_COLUMN])
        return Mapped(self.source.open(own | self.design.specification.request), partial(_marked, self.design))


def _marked(design: Design, batch: Batch) -> Batch:
    rows = design.rows(batch)
    return Batch(batch.rows, batch.numbers | {_COLUMN: rows.spread(np.ones(rows.size))}, batch.labels)
