"""The lines under a table: its legend, and whatever its numbers would not tell a reader."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from betahat.report.comparison import BELOW, Row
from betahat.report.markup import join_texts
from betahat.report.table_column import Column
from betahat.report.table_rows import Choices
from betahat.report.term_selection import labelled, parts_of

Named = Sequence[tuple[str, Column]]
"""Columns, each with what a note calls it."""

_INTERCEPT = parts_of("Intercept")
_PRESENCE = {
    "Implied": "Implied: finer effects in the model contain these.",
    "Partly": "Partly: the model has dummies for some of the levels.",
}


def legend(choices: Choices, rows: Sequence[Row]) -> Iterator[str]:
    """Yield what the marks mean."""
    if choices.below == "interval":
        yield f"{100 * choices.level:g}% confidence intervals in brackets."
    elif choices.below:
        yield f"{BELOW[choices.below]} in parentheses."
    if choices.stars:
        yield ", ".join(f"{'*' * (k + 1)} p < {level:g}" for k, level in enumerate(choices.stars))
    used = {cell for row in rows if row.kind == "fixed_effects" for cell in row.cells}
    yield from (text for word, text in _PRESENCE.items() if word in used)


def cautions(columns: Named, shown: Collection[object], choices: Choices) -> Iterator[str]:
    """Yield each note of the columns once, after the names of those that it concerns."""
    concerned: dict[str, list[str]] = {}
    for name, column in columns:
        topics = [choices.below, *(choices.statistics or ()), *["p_value"] * bool(choices.stars)]
        entries = [each for each in column.estimates if not each.is_dropped and each.key in shown]
        topics += ["missing"] * any(math.isnan(each.std_error) for each in entries)
        notes = [*column.notes, *(text for topic, text in column.cautions.items() if topic in topics)]
        if choices.stars and any(math.isnan(each.p_value) and each.std_error > 0 for each in entries):
            notes.append("Some p-values are not known, so a lack of stars says nothing.")
        for note in notes:
            concerned.setdefault(note, []).append(name)
    for note, names in concerned.items():
        yield note if len(columns) == 1 else join_texts([join_texts(names, ", "), note], ": ")


def reference_notes(columns: Named, shown: Collection[object], labels: Mapping[str, str]) -> list[str]:
    """Say which levels each column leaves out, where that differs and changes the meaning of a row shown.

    A reference matters to its factor's own coefficients, and to those of the term without that factor: to x in x * g,
    and to the intercept.
    """
    left_out: dict[tuple[str, frozenset[str]], dict[int, tuple[str, ...]]] = {}
    relevant = set()
    for k, (_, column) in enumerate(columns):
        for entry in (each for each in column.estimates if not each.is_dropped):
            for part in entry.parts:
                if part.references is not None:
                    coding = part.variable, frozenset(each.variable for each in entry.parts)
                    left_out.setdefault(coding, {})[k] = part.references
                    others = entry._replace(parts=[each for each in entry.parts if each is not part] or _INTERCEPT)
                    if entry.key in shown or others.key in shown:
                        relevant.add(coding)
    notes = []
    for coding, by_column in left_out.items():
        if coding in relevant and len(kinds := dict.fromkeys(by_column.values())) > 1:
            clauses = []
            for levels in kinds:
                names = join_texts([columns[k][0] for k, own in by_column.items() if own == levels], ", ")
                clauses.append(join_texts([" and ".join(levels) or "none", names], " in "))
            start = ["The reference level of ", labelled(coding[0], labels), " differs: "]
            notes.append(join_texts([*start, join_texts(clauses, "; "), "."]))
    return list(dict.fromkeys(notes))
