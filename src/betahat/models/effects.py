"""The result of `fit.fixed_effects`: the absorbed effects, in the data's units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.design.transforms import suffixes
from betahat.errors import OptionError, suggest
from betahat.estimate.solution import Solution
from betahat.formula import Effect
from betahat.linalg.arrays import Codes, Indices, Mask, Vector
from betahat.models.output import apart_from, table
from betahat.report.listing import listing
from betahat.sources.labels import Levels
from betahat.sources.numbers import Kind, as_shown


class LevelEffects(NamedTuple):
    """One effect's estimates, in the order of its levels."""

    effect: Effect
    levels: Levels
    intercepts: Vector | None
    slopes: Mapping[str, Vector]
    """By their variables' names. One that is not `estimated` is 0."""
    estimated: Sequence[Mask]


class FixedEffects(Mapping[str, Any]):
    """A table for each fixed effect, by name: its level columns, `effect`, `slope_x` for each slope, and `component`.

    A row's fitted value is x·b plus its effects, its slopes times their variables, and any offset. A slope is missing
    where its variable does not vary in the level, and then adds nothing. Effects in different components cannot be
    compared; the components are numbered from 0 by their number of levels, largest first.
    """

    def __init__(self, solution: Solution, pandas: bool) -> None:
        effects = solution.system.layout.specification.formula.effects
        if not effects:
            raise OptionError("The model has no fixed effects. Name them after a | in the formula, as in y ~ x | g.")
        parts = zip(level_effects(solution), _by_size(solution.system.absorbed.components), strict=True)
        kinds = solution.system.layout.specification.kinds
        self._columns = {each.effect.grouping: _columns(each, components, kinds) for each, components in parts}
        self._pandas, self._groupings = pandas, {effect.name: effect.grouping for effect in effects}
        self._keys = {effect.name: effect.columns for effect in effects}
        self.normalisation = _normalisation(effects, bool(solution.system.design.specification.weights))
        """How the effects were chosen among all those with the same sums."""

    def __getitem__(self, name: str) -> Any:
        if (grouping := self._groupings.get(name, name)) not in self._columns:
            raise KeyError(f"There is no fixed effect {name!r}. {suggest(str(name), self._columns)}")
        return table(self._columns[grouping], self._pandas)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        tables = (
            listing(f"Fixed effect {name}: {len(next(iter(columns.values()))):,} levels", columns, keys=keys)
            for (name, keys), columns in zip(self._keys.items(), self._columns.values(), strict=True)
        )
        return "\n\n".join([*tables, listing(self.normalisation, {})])


def level_effects(solution: Solution) -> list[LevelEffects]:
    """Return the normalised solution a of y = Xb + Da + e."""
    system, columns, exponent = solution.system, range(len(solution.residual)), solution.response_exponent
    specification, absorbed, scaling = system.design.specification, system.absorbed, system.design.scaling
    tables = iter(absorbed.normalised([each[:, 0] for each in absorbed.effects_of(solution.residual[None])]))
    # The columns' origins were taken out of every row, and come back as a constant.
    constant = system.scaling.origin(columns) @ solution.residual.scaled(exponent - system.scaling.exponent(columns))
    found, estimated = [], iter(absorbed.estimated)
    for effect, levels, products in zip(
        specification.formula.effects, absorbed.levels, specification.slopes, strict=True
    ):
        intercepts = next(tables).scaled(exponent) + constant if effect.intercept else None
        slopes = [next(tables).scaled(exponent - scaling.exponent(product)) for product in products]
        if intercepts is not None:
            for product, slope in zip(products, slopes, strict=True):
                intercepts = intercepts - slope * scaling.origin(product)
            constant = constant * 0.0
        names = [each.name + suffix for each in effect.slopes for suffix in suffixes(each.expression)]
        named = {name: slope.high for name, slope in zip(names, slopes, strict=True)}
        own = [next(estimated) for _ in slopes]
        found.append(LevelEffects(effect, levels, None if intercepts is None else intercepts.high, named, own))
    return found


def _by_size(components: Sequence[Codes]) -> list[Indices]:
    ranks = np.argsort(np.argsort(-np.bincount(np.concatenate(components)), kind="stable"))
    return [ranks[each] for each in components]


def _columns(found: LevelEffects, components: Indices, kinds: Mapping[str, Kind]) -> dict[str, Any]:
    order, slopes = found.levels.order(), zip(found.slopes.items(), found.estimated, strict=True)
    labels = zip(found.effect.columns, found.levels.take(order).shown(), strict=True)
    columns: dict[str, Any] = {name: as_shown(each, kinds.get(name)) for name, each in labels}
    own = {f"slope_{name}": np.where(estimated, values, np.nan) for (name, values), estimated in slopes}
    values: dict[str, Any] = (
        own if found.intercepts is None else {"effect": found.intercepts, **own, "component": components}
    )
    return columns | apart_from({name: each[order] for name, each in values.items()}, columns)


def _normalisation(effects: Sequence[Effect], weighted: bool) -> str:
    names, sentences = [each.grouping for each in effects if each.intercept], []
    if len(names) == 1:
        sentences.append(f"Each effect of {names[0]} is that level's own intercept.")
    elif names:
        sentences.append(
            f"The effects of {names[0]} carry the intercept. Those of {', '.join(names[1:])} average zero over the "
            f"{'weights' if weighted else 'rows'} within each set of levels that is connected through {names[0]}."
        )
    if any(each.slopes for each in effects):
        sentences.append("Each slope is the level's own, and each intercept holds where the slopes' variables are 0.")
        if len(effects) > 1:
            sentences.append("Where slopes overlap with another effect, as in id[t] + t, these are one choice of many.")
    elif len(names) > 2:
        sentences.append("If the factors overlap further, their redundant levels are first given equal effects.")
    return " ".join(sentences)
