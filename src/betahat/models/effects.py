"""The result of `fit.fixed_effects`: the absorbed effects, in the data's units."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.errors import OptionError, suggest
from betahat.estimate.solution import Solution
from betahat.linalg.arrays import Codes, Indices, Vector
from betahat.models.output import apart_from, table
from betahat.report.listing import listing
from betahat.sources.labels import Combinations, Levels, Values


class FixedEffects(Mapping[str, Any]):
    """A table for each fixed effect, by name: its level columns, `effect` and `component`.

    A row's fitted value is x·b plus its effects (and any offset). Effects in different components cannot be
    compared; the components are numbered from 0 by their number of levels, largest first.
    """

    def __init__(self, solution: Solution, pandas: bool) -> None:
        system, names = solution.system, solution.system.layout.specification.formula.fixed_effects
        if not names or not system.absorbed:
            raise OptionError("The model has no fixed effects. Name them after a | in the formula, as in y ~ x | g.")
        effects, components = (
            system.absorbed.absorber.normalise(_effects(solution)),
            _by_size(system.absorbed.absorber.components),
        )
        parts = zip(names, system.absorbed.levels, effects, components, strict=True)
        self._columns = {"^".join(part[0]): _columns(*part) for part in parts}
        self._pandas = pandas
        self.normalisation = _normalisation(list(self._columns), solution)
        """How the effects were chosen among all those with the same sums."""

    def __getitem__(self, name: str) -> Any:
        if name not in self._columns:
            raise KeyError(f"There is no fixed effect {name!r}. {suggest(str(name), self._columns)}")
        return table(self._columns[name], self._pandas)

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        tables = (
            listing(f"Fixed effect {name}: {len(next(iter(columns.values()))):,} levels", columns)
            for name, columns in self._columns.items()
        )
        return "\n\n".join([*tables, listing(self.normalisation, {})])


def _effects(solution: Solution) -> list[Vector]:
    """Return one solution a of y = Xb + Da + e."""
    system, columns = solution.system, range(len(solution.residual))
    effects = [(shares @ solution.residual).scaled(solution.response_exponent) for shares in system.absorbed.shares]
    # The columns' origins were taken out of every row, and come back as a constant.
    effects[0] = effects[0] + system.scaling.origin(columns) @ solution.residual.scaled(
        solution.response_exponent - system.scaling.exponent(columns)
    )
    return [each.high for each in effects]


def _by_size(components: Sequence[Codes]) -> list[Indices]:
    if len(components) == 1:  # with no other factor to trade against, all levels can be compared
        return [np.zeros(len(components[0]), dtype=np.int64)]
    ranks = np.argsort(np.argsort(-np.bincount(np.concatenate(components)), kind="stable"))
    return [ranks[each] for each in components]


def _order(levels: Levels) -> Indices:
    if isinstance(levels, Values):
        return levels.order()
    assert isinstance(levels, Combinations)
    return np.lexsort([np.argsort(_order(part.levels))[part.codes] for part in reversed(levels.parts)])


def _columns(names: Sequence[str], levels: Levels, effects: Vector, components: Indices) -> dict[str, Any]:
    order = _order(levels)
    columns: dict[str, Any] = dict(zip(names, levels.take(order).columns(), strict=True))
    return columns | apart_from({"effect": effects[order], "component": components[order]}, columns)


def _normalisation(names: Sequence[str], solution: Solution) -> str:
    first, *others = names
    if not others:
        return f"Each effect of {first} is that level's own intercept."
    weights = "weights" if solution.system.design.specification.weights else "rows"
    text = (
        f"The effects of {first} carry the intercept. Those of {', '.join(others)} average zero over the {weights} "
        f"within each set of levels that is connected through {first}."
    )
    if len(others) > 1:
        text += " If the factors overlap further, their redundant levels are first given equal effects."
    return text
