"""Models side by side, as rows of spelled cells that any format can draw."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from betahat.report import rounding
from betahat.report.summary import LABELS, Coefficient, Summary, spell
from betahat.report.term_selection import chosen, labelled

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
        label, most = labelled(term, choices.labels), max((_places(row) or 0 for row in found if row), default=0)
        pairs = [
            _cells(row, most, choices) if row else ("dropped" * (term in collinear), "")
            for row, collinear in zip(found, dropped, strict=True)
        ]
        yield Row(label, "estimate", [estimate for estimate, _ in pairs])
        if choices.below:
            yield Row(label, choices.below, [below for _, below in pairs])


def _places(row: Coefficient) -> int | None:
    """Return the decimal places that show three digits of the standard error, if they are few enough to read."""
    if 0 < row.std_error < math.inf and (places := 2 - rounding.exponent(row.std_error, 3)) <= 7:
        return max(0, places)
    return None


def _cells(row: Coefficient, most: int, choices: Choices) -> tuple[Cell, Cell]:
    """Spell an estimate and what goes below it. It takes one more place to match the `most` of its neighbours."""
    places = choices.digits
    if places is None and (needed := _places(row)) is not None:
        places = min(needed + 1, most)
    estimate, error = (
        rounding.significant(value) if places is None else rounding.decimals(value, places)
        for value in (row.estimate, row.std_error)
    )
    others = {"statistic": rounding.statistic(row.statistic), "p_value": rounding.p_value(row.p_value)}
    stars = "*" * sum(row.p_value < level for level in choices.stars)
    return Number(estimate, stars), Number(others.get(choices.below or "", error))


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
