"""The rows of a table: its estimates, the details of its models, and their statistics."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from betahat.report import rounding
from betahat.report.comparison import Cell, Number, Row
from betahat.report.markup import join_texts
from betahat.report.summary import LABELS, spell
from betahat.report.table_column import Column, EffectKey, TableEntry
from betahat.report.term_selection import labelled, row_label

STATISTICS = LABELS | {"mean_y": "Mean of outcome", "clusters": "Clusters", "first_stage_f": "First-stage F"}


@dataclass(frozen=True)
class Choices:
    """The options of `table` that shape its rows, checked."""

    statistics: Sequence[str] | None
    labels: Mapping[str, str]
    keep: Sequence[str]
    drop: Sequence[str]
    digits: int | None
    stars: Sequence[float]
    below: str | None
    level: float
    details: bool
    variable_labels: bool


def estimate_rows(
    columns: Sequence[Column], keys: Sequence[object], labels: Mapping[str, str], choices: Choices
) -> Iterator[Row]:
    """Yield the estimates of those keys, each with what goes under it."""
    for label, entries in _by_label(columns, keys, labels):
        found = {k: each for k, each in entries.items() if not each.is_dropped}
        most = max((_places(each) or 0 for each in found.values()), default=0)
        places = {k: _agreed_places(each, most, choices.digits) for k, each in found.items()}
        cells = {k: _cells(each, places[k], choices) for k, each in found.items()}
        for kind in ("estimate", *filter(None, [choices.below])):
            absent = ["dropped" * (k in entries and kind == "estimate") for k in range(len(columns))]
            yield Row(label, kind, [cells[k][kind] if k in found else text for k, text in enumerate(absent)])
        for name in dict.fromkeys(name for each in found.values() for name in each.under):
            under = {k: _further(each.under[name], places[k]) for k, each in found.items() if name in each.under}
            yield Row(labels.get(name, name), "under", [under.get(k, "") for k in range(len(columns))])


def _by_label(
    columns: Sequence[Column], keys: Sequence[object], labels: Mapping[str, str]
) -> list[tuple[str, dict[int, TableEntry]]]:
    """Return each row's label and its entries by column. Terms with one label share a row, unless a model has both."""
    by_key = [{each.key: each for each in column.estimates} for column in columns]
    rows: list[tuple[str, dict[int, TableEntry]]] = []
    named: dict[str, list[dict[int, TableEntry]]] = {}
    for key in keys:
        if not (entries := {k: own[key] for k, own in enumerate(by_key) if key in own}):
            continue
        label = row_label(list(entries.values()), labels)
        if shared := next((row for row in named.get(label, ()) if row.keys().isdisjoint(entries)), None):
            shared.update(entries)
        else:
            rows.append((label, entries))
            named.setdefault(label, []).append(entries)
    return rows


def _places(entry: TableEntry) -> int | None:
    """Return the decimal places that show three digits of the standard error, if they are few enough to read."""
    if 0 < entry.std_error < math.inf and (places := 2 - rounding.exponent(entry.std_error, 3)) <= 7:
        return max(0, places)
    return None


def _agreed_places(entry: TableEntry, most: int, digits: int | None) -> int | None:
    """Unless `digits` are given, an estimate takes one more place than it needs, to match the `most` in its row."""
    return min(needed + 1, most) if digits is None and (needed := _places(entry)) is not None else digits


def _rounded(value: float, places: int | None) -> str:
    return rounding.significant(value) if places is None else rounding.decimals(value, places)


def _nonzero(value: float, places: int | None) -> str:
    """Round a number, but never to zero: it then keeps two significant digits."""
    spelled = _rounded(value, places)
    return spelled if spelled.strip("0.") or not value else rounding.significant(value, 2)


def _cells(entry: TableEntry, places: int | None, choices: Choices) -> dict[str, Number]:
    """Spell an estimate and all that can go below it. It reads as zero only if that is within its noise."""
    stars, error = "*" * sum(entry.p_value < level for level in choices.stars), _nonzero(entry.std_error, places)
    is_clear = stars or abs(entry.statistic) > 1 or error != _rounded(entry.std_error, places)
    return {
        "estimate": Number((_nonzero if is_clear else _rounded)(entry.estimate, places), stars, entry.estimate),
        "std_error": Number(error, value=entry.std_error),
        "statistic": Number(rounding.statistic(entry.statistic), value=entry.statistic),
        "p_value": Number(rounding.p_value(entry.p_value), value=entry.p_value),
        "interval": _further([(entry.conf_low, entry.conf_high)], places),
    }


def _further(value: float | Sequence[tuple[float, float]], places: int | None) -> Number:
    """Spell a bootstrap's p-value, or a set."""
    if not isinstance(value, Sequence):
        return Number(rounding.share_of_draws(value), value=value)
    return Number(" ∪ ".join(f"[{_nonzero(low, places)}, {_nonzero(high, places)}]" for low, high in value) or "∅")


def effect_rows(columns: Sequence[Column], among: Sequence[Column], labels: Mapping[str, str]) -> Iterator[Row]:
    """Yield a row for each effect that some model `among` those of the table absorbs."""
    written = {key: names for column in reversed(among) for key, names in column.absorbed.items()}
    by_label: dict[str, list[EffectKey]] = {}
    for key in dict.fromkeys(key for column in among for key in column.absorbed):
        orders = ("^".join(column.absorbed[key]) for column in among if key in column.absorbed)
        own = next((labels[name] for name in orders if name in labels), None)
        name = own or join_texts([labels.get(part, part) for part in written[key]], " × ")
        ending = [" fixed effects"] if key.slope is None else [" slopes on ", labelled(key.slope, labels)]
        by_label.setdefault(join_texts([name, *ending]), []).append(key)
    for label, keys in by_label.items():
        yield Row(label, "fixed_effects", [_presence(keys, column) for column in columns])


def _presence(keys: Sequence[EffectKey], column: Column) -> str:
    """Say whether a model has an effect: absorbed or as dummies, within a finer one, or for some levels only."""
    if column.dummies is None:
        return ""
    held = {**column.dummies, **dict.fromkeys(column.absorbed, True)}
    if any(held.get(key) for key in keys):
        return "Yes"
    if any(
        whole and own.slope == key.slope and own.columns > key.columns for key in keys for own, whole in held.items()
    ):
        return "Implied"
    return "Partly" if any(key in held for key in keys) else "No"


def detail_rows(columns: Sequence[Column], labels: Mapping[str, str]) -> Iterator[Row]:
    """Yield the rows on instruments, weights and the covariance."""

    def listed(kind: str) -> list[str]:
        def label(name: str) -> str:
            parts = name.split("^") if kind == "clusters" and name not in labels else [name]
            return join_texts([labelled(part, labels) for part in parts], " × ")

        return [join_texts(list(map(label, column.details.get(kind, ()))), ", ") for column in columns]

    rows = (
        Row("Instrumented", "endogenous", listed("endogenous")),
        Row("Weights", "weights", listed("weights")),
        Row("Std. errors", "vcov", ["Classical" if column.vcov == "iid" else column.vcov for column in columns]),
        Row("Clustered by", "clusters", listed("clusters")),
    )
    return (row for row in rows if any(row.cells))


def statistic_rows(columns: Sequence[Column], choices: Choices) -> Iterator[Row]:
    """Yield the statistics that were asked for, or else those of the usual ones that some model has."""
    for key in ("nobs", "r2", "within_r2") if choices.statistics is None else choices.statistics:
        cells = [_statistic(key, column.statistics.get(key, ()), choices.digits) for column in columns]
        if any(cells) or choices.statistics:
            yield Row(choices.labels.get(key, STATISTICS[key]), key, cells)


def _statistic(key: str, values: Sequence[float], digits: int | None) -> Cell:
    if all(map(math.isnan, values)):
        return ""
    if key == "mean_y":
        spelled: Iterable[str] = (_nonzero(value, digits) for value in values)
    else:
        spelled = (spell(key, value, 3 if digits is None else digits) for value in values)
    return Number(" / ".join(spelled), value=values[0] if len(values) == 1 else math.nan)


def own_row(label: str, values: Sequence[object], digits: int | None) -> Row:
    """Spell a user's row: truth as Yes and No, numbers as the table's are, and what is missing as a blank."""

    def cell(value: object) -> Cell:
        if isinstance(value, bool):
            return "Yes" if value else "No"
        if isinstance(value, int):
            return Number(f"{value:,}", value=value)
        if isinstance(value, float):
            return "" if math.isnan(value) else Number(_nonzero(value, digits), value=value)
        return "" if value is None else value if isinstance(value, str) else str(value)

    return Row(label, "own", list(map(cell, values)))
