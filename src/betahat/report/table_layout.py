"""Putting columns together into a table, in one panel or several."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from betahat.report import table_notes
from betahat.report.comparison import Comparison, Row
from betahat.report.markup import join_texts
from betahat.report.table_column import Column
from betahat.report.table_rows import Choices, detail_rows, effect_rows, estimate_rows, statistic_rows
from betahat.report.term_selection import chosen, labelled


@dataclass(frozen=True)
class Wording:
    """What the user writes around the numbers. A column without a title or a group has an empty one."""

    groups: Sequence[str]
    titles: Sequence[str]
    rows: Sequence[Row]
    caption: str | None
    label: str | None
    notes: Sequence[str]


def lay_out_table(panels: Mapping[str, Sequence[Column]], wording: Wording, choices: Choices) -> Comparison:
    """Return the table of some panels, each with a column for every title. A lone panel may have no heading."""
    every = [column for columns in panels.values() for column in columns]
    labels = {**(_variable_labels(every) if choices.variable_labels else {}), **choices.labels}
    entries = sorted((each for column in every for each in column.estimates), key=lambda each: each.name == "Intercept")
    keys = chosen(entries, choices.keep, choices.drop)
    titles = [title or f"({k + 1})" for k, title in enumerate(wording.titles)]

    responses = [[labelled(column.response, labels) for column in columns] for columns in panels.values()]
    details = [
        [*effect_rows(columns, every, labels), *detail_rows(columns, labels)] * choices.details
        for columns in panels.values()
    ]
    one_response = all(each == responses[0] for each in responses)
    shared = [row for row in details[0] if all(row in each for each in details)]
    blocks: list[list[Row]] = []
    for (heading, columns), own_responses, own_details in zip(panels.items(), responses, details, strict=True):
        top = [Row(heading, "panel")] * bool(heading) + [Row("Outcome", "response", own_responses)] * (not one_response)
        blocks.append([*top, *estimate_rows(columns, keys, labels, choices)])
        blocks.append([*(row for row in own_details if row not in shared), *statistic_rows(columns, choices)])
    blocks.insert(len(blocks) - (len(panels) == 1), [*shared, *wording.rows])

    named = [
        (join_texts([*filter(None, [heading]), name], ", "), column)
        for heading, columns in panels.items()
        for name, column in zip(_names(wording.groups, titles), columns, strict=True)
    ]
    notes = [
        *table_notes.legend(choices, [row for block in blocks for row in block]),
        *table_notes.reference_notes(named, set(keys), labels),
        *table_notes.cautions(named, set(keys), choices),
        *wording.notes,
    ]
    above = responses[0] if one_response else [""] * len(titles)
    return Comparison(wording.groups, titles, above, list(filter(None, blocks)), wording.caption, wording.label, notes)


def _variable_labels(columns: Sequence[Column]) -> dict[str, str]:
    """Return the data's labels, but for those that would hide a difference: two for a name, or one for two names."""
    pairs = {pair for column in columns for pair in column.labels.items()}
    names, texts = Counter(name for name, _ in pairs), Counter(text for _, text in pairs)
    return {name: text for name, text in pairs if names[name] == texts[text] == 1 and (text == name or not names[text])}


def _names(groups: Sequence[str], titles: Sequence[str]) -> Sequence[str]:
    """Return what notes call the columns: the least that tells them apart."""
    grouped = [join_texts(list(filter(None, pair)), " ") for pair in zip(groups, titles, strict=True)]
    numbered = [f"Column {k + 1}" for k in range(len(titles))]
    return next(names for names in (titles, grouped, numbered) if len(set(names)) == len(names))
