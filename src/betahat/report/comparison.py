"""Models side by side, as rows of spelled cells that any format can draw."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from betahat.report import numbers
from betahat.report.summary import LABELS, Coefficient, Summary, spell
from betahat.report.terms import chosen, labelled

BELOW = {"std_error": "Standard errors", "statistic": "t statistics", "p_value": "p-values"}


class Number(NamedTuple):
    """A cell of ours. Any other cell is text, which may be the user's."""

    spelled: str
    stars: str = ""


Cell = Number | str


class Row(NamedTuple):
    label: str
    kind: str
    """What the cells hold, as `tidy` and `glance` name it."""
    cells: Sequence[Cell]

    @property
    def is_below(self) -> bool:
        """Whether it goes in parentheses under the row before, with no label of its own."""
        return self.kind in BELOW


@dataclass(frozen=True)
class Comparison:
    titles: Sequence[str] | None
    responses: Sequence[str]
    blocks: Sequence[Sequence[Row]]
    """The coefficients, the details of the models, and their statistics; none is empty."""
    caption: str | None
    notes: Sequence[str]

    @property
    def headings(self) -> Sequence[str]:
        return self.titles or [f"({k + 1})" for k in range(len(self.responses))]


@dataclass(frozen=True)
class Choices:
    """The options of `table`, checked."""

    statistics: Sequence[str] | None
    labels: Mapping[str, str]
    keep: Sequence[str]
    drop: Sequence[str]
    digits: int | None
    stars: Sequence[float]
    below: str | None
    details: bool


def compare(
    models: Sequence[Summary], titles: Sequence[str] | None, caption: str | None, notes: Sequence[str], choices: Choices
) -> Comparison:
    details = _details(models, choices.labels) if choices.details else ()
    blocks = map(list, (_coefficients(models, choices), details, _statistics(models, choices)))
    legend = [f"{BELOW[choices.below]} in parentheses."] if choices.below else []
    if choices.stars:
        legend.append(", ".join(f"{'*' * (k + 1)} p < {level:g}" for k, level in enumerate(choices.stars)))
    responses = [choices.labels.get(model.response, model.response) for model in models]
    return Comparison(titles, responses, [block for block in blocks if block], caption, [*legend, *notes])


def _coefficients(models: Sequence[Summary], choices: Choices) -> Iterator[Row]:
    by_term = [{row.term: row for row in model.coefficients} for model in models]
    dropped = [set(model.dropped) for model in models]
    terms = list(dict.fromkeys(term for k, model in enumerate(models) for term in (*by_term[k], *model.dropped)))
    for term in chosen(sorted(terms, key=lambda term: term == "Intercept"), choices.keep, choices.drop):
        found = [rows.get(term) for rows in by_term]
        label, speller = labelled(term, choices.labels), _speller([row for row in found if row], choices.digits)
        estimates: list[Cell] = [
            Number(speller(row.estimate), "*" * sum(row.p_value < level for level in choices.stars))
            if row
            else "dropped" * (term in collinear)
            for row, collinear in zip(found, dropped, strict=True)
        ]
        yield Row(label, "estimate", estimates)
        if below := choices.below:
            lower = {"std_error": speller, "statistic": numbers.statistic, "p_value": numbers.p_value}[below]
            yield Row(label, below, [Number(lower(getattr(row, below))) if row else "" for row in found])


def _speller(rows: Sequence[Coefficient], digits: int | None) -> Callable[[float], str]:
    """Round one term's numbers alike: by default, so that its smallest standard error keeps three digits."""
    smallest = min((row.std_error for row in rows if 0 < row.std_error < math.inf), default=None)
    places = max(0, 2 - numbers.exponent(smallest, 3)) if digits is None and smallest else digits
    if places is None or (digits is None and places > 7):
        return numbers.significant
    return lambda value: numbers.decimals(value, places)


def _details(models: Sequence[Summary], labels: Mapping[str, str]) -> Iterator[Row]:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(labelled(name, labels) for name in names)

    for name in dict.fromkeys(name for model in models for name in model.fixed_effects):
        label = labels.get(name) or " × ".join(labels.get(part, part) for part in name.split("^"))
        cells = ["Yes" if name in model.fixed_effects else "No" for model in models]
        yield Row(f"{label} fixed effects", "fixed_effects", cells)
    rows = (
        Row("Instrumented", "endogenous", [listed(model.endogenous) for model in models]),
        Row("Weights", "weights", [listed([model.weights] if model.weights else []) for model in models]),
        Row("Std. errors", "vcov", ["Classical" if model.vcov == "iid" else model.vcov for model in models]),
        Row("Clustered by", "clusters", [listed(model.clusters) for model in models]),
    )
    yield from (row for row in rows if any(row.cells))


def _statistics(models: Sequence[Summary], choices: Choices) -> Iterator[Row]:
    digits = 3 if choices.digits is None else choices.digits
    for key in ("nobs", "r2", "within_r2") if choices.statistics is None else choices.statistics:
        values = [model.statistics[key] for model in models]
        cells: list[Cell] = ["" if math.isnan(value) else Number(spell(key, value, digits)) for value in values]
        if any(cells) or choices.statistics:
            yield Row(choices.labels.get(key, LABELS[key]), key, cells)
