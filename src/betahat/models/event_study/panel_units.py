"""Finding the units among a formula's effects, and making sure that the model is a difference in differences.

The coefficients of the cells are such differences only if the model has an effect within whose levels the period is
constant, and another within whose levels the cohort is. The second kind are the units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.design.rows import Design
from betahat.errors import DataError, FormulaError
from betahat.formula import Name, spell
from betahat.linalg.arrays import Indices, Mask
from betahat.messages import option
from betahat.models.event_study.timing import NEVER, Timing
from betahat.sources.base import Batch, Reader, Sums
from betahat.sources.labels import Labels, Levels, combine


@dataclass(frozen=True, eq=False)
class Units:
    """The column that names the units, and the first treated period of each."""

    name: str
    starts: Indices


@dataclass(frozen=True, eq=False)
class _Ranges:
    """The least and the greatest value in each level."""

    levels: Levels
    low: Indices
    high: Indices

    @staticmethod
    def of(labels: Labels, low: Indices, high: Indices) -> "_Ranges":
        size = len(labels.levels)
        found = _Ranges(labels.levels, np.full(size, NEVER), np.full(size, -NEVER))
        np.minimum.at(found.low, labels.codes, low)
        np.maximum.at(found.high, labels.codes, high)
        return found

    def __add__(self, later: "_Ranges") -> "_Ranges":
        both = self.levels.as_labels() + later.levels.as_labels()
        return _Ranges.of(both, np.append(self.low, later.low), np.append(self.high, later.high))

    @property
    def varies(self) -> Mask:
        return self.low < self.high

    @property
    def values(self) -> Indices:
        """The least value of each level that has rows."""
        return self.low[self.low <= self.high]


def find_units(design: Design, reader: Reader, timing: Timing, panel: str | None) -> Units:
    """Return the units: those of `panel`, or else the finest effect that keeps to one cohort."""
    found = reader.reduce(partial(_ranges, design, timing, panel))
    effects = list(zip(_effect_names(design), found[0::2], found[1::2], strict=False))
    if panel and found[-1].varies.any():
        raise _changing(panel, found[-1], timing)
    if all(periods.varies.any() for _, _, periods in effects):
        raise FormulaError(
            f"The formula has no effect for each period, so any change over time would pass for the treatment's. "
            f"Absorb the units and the periods, as in y ~ 1 | unit + {spell(Name(timing.time))}. If a period has "
            "several dates, give ",
            option("time"),
            " a column that numbers the periods.",
        )
    others = [(name, starts) for name, starts, periods in effects if periods.varies.any()]
    others.sort(key=lambda each: -len(each[1].values))
    if not others:
        raise FormulaError(
            "The formula has no effect for units that are seen in several periods, so any lasting difference between "
            f"cohorts would pass for the treatment's. Absorb one, as in y ~ 1 | unit + {spell(Name(timing.time))}; "
            "in repeated cross-sections, that of the groups which are treated."
        )
    name, starts = next((each for each in others if not each[1].varies.any()), others[0])
    if starts.varies.any():
        raise _changing(name, starts, timing, " If those are not the units, add the units to the effects.")
    return Units(panel, found[-1].values) if panel else Units(name, starts.values)


def _factor_terms(design: Design) -> list[Sequence[str]]:
    """Return the terms that are effects written as regressors, such as C(year), by the names of their factors."""
    specification = design.specification
    terms = ([factor.name for factor in term.factors] for term in specification.formula.terms)
    return [names for names in terms if set(names) <= set(specification.categorical)]


def _effect_names(design: Design) -> list[str]:
    absorbed = [effect.grouping for effect in design.specification.formula.effects if effect.intercept]
    return absorbed + [":".join(names) for names in _factor_terms(design)]


def _ranges(design: Design, timing: Timing, panel: str | None, batch: Batch) -> Sums:
    """Return for each effect the ranges of the cohorts and of the periods, and last those of `panel`'s cohorts."""
    rows = design.rows(batch)
    starts, periods = timing.starts_of(rows.labels(timing.cohort)), timing.periods_of(rows.labels(timing.time))
    absorbed = zip(design.specification.formula.effects, rows.effects, strict=True)
    effects = [labels for effect, labels in absorbed if effect.intercept]
    effects += [combine([rows.factors[name] for name in names]) for names in _factor_terms(design)]
    found = [_Ranges.of(labels, values, values) for labels in effects for values in (starts, periods)]
    if panel:
        known = (units := rows.labels(panel)).codes >= 0
        found.append(_Ranges.of(units[known], starts[known], starts[known]))
    return Sums(found)


def _changing(name: str, starts: _Ranges, timing: Timing, more: str = "") -> DataError:
    changing = np.flatnonzero(starts.varies)
    first = changing[starts.levels.take(changing).order()[:1]]
    unit = "^".join(str(column[0]) for column in starts.levels.take(first).shown())
    low, high = (timing.cohort_name(int(each[first[0]])) for each in (starts.low, starts.high))
    others = f", and within {len(changing) - 1:,} more" * (len(changing) > 1)
    return DataError(
        f"The cohort changes within {name} = {unit}, where {timing.cohort!r} says both {low} and {high}{others}. "
        f"It must hold the period of a unit's first treatment in all its rows, those before treatment too.{more}"
    )
