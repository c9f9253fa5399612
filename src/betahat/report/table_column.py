"""What one column of a table holds, whatever kind of result it comes from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class NamePart(NamedTuple):
    """One factor of a coefficient's name."""

    text: str
    """As it stands in the name: `C(g, ref='a')[T.b]`."""
    factor: str
    """Without the level: `C(g, ref='a')`."""
    variable: str
    """The same however the factor was written or coded: `g`."""
    level: str | None = None
    is_contrast: bool = False
    references: tuple[str, ...] | None = None
    """The levels left out of its term, if that is known."""

    @property
    def plain(self) -> str:
        """Its name without a word on how it was coded."""
        return self.text if self.level is None else f"{self.variable}[{'T.' * self.is_contrast}{self.level}]"


class TableEntry(NamedTuple):
    """An estimate, with its test and interval."""

    name: str
    parts: Sequence[NamePart]
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float
    is_dropped: bool = False
    within: Sequence[tuple[str, str]] = ()
    """The variables and values at which it was taken."""
    under: Mapping[str, float | Sequence[tuple[float, float]]] = {}
    """Further lines to put under it, by label: each a p-value, or a set of intervals."""

    @property
    def key(self) -> object:
        """What it estimates, whatever the order and coding of the factors."""
        factors = Counter((part.variable, part.level, part.is_contrast) for part in self.parts)
        return frozenset(factors.items()), frozenset(self.within)


class EffectKey(NamedTuple):
    """An intercept, or a slope, for each combination of some columns' labels."""

    columns: frozenset[str]
    slope: str | None = None


@dataclass(frozen=True)
class Column:
    """One result. Anything with a method `_table_column(level)` that returns one can go into `table`."""

    response: str = ""
    estimates: Sequence[TableEntry] = ()
    absorbed: Mapping[EffectKey, Sequence[str]] = field(default_factory=dict)
    """Each absorbed effect, with its columns in the order written."""
    dummies: Mapping[EffectKey, bool] | None = None
    """The effects that are among the regressors, and whether every level has its own. None if the model is unknown."""
    details: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of the "endogenous" variables, the "weights" and the "clusters"."""
    vcov: str = ""
    statistics: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """Most have one value. Clusters have one for each way, and first stages one for each variable."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The data's own descriptions of the variables."""
    notes: Sequence[str] = ()
    cautions: Mapping[str, str] = field(default_factory=dict)
    """Notes for when one thing is shown: a "missing" error, a "p_value" or stars, an "interval", or a statistic."""

    def _table_column(self, level: float) -> "Column":
        return self
