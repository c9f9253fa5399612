"""Choosing and labelling a table's terms."""

import re
from collections.abc import Mapping, Sequence

from betahat.errors import OptionError, suggest
from betahat.inference.questions.patterns import FACTOR, matching
from betahat.report.markup import join_texts
from betahat.report.table_column import NamePart, TableEntry

_CODING = re.compile(r"(?:C|i|factor|as\.factor)\(`?(.*?)`?(?:, ref=.*)?\)")
_FUNCTION = re.compile(r"(?:np\.)?(?P<function>\w+)\(`?(?P<name>.+?)`?(?:, (?P<periods>\d+)| \*\* (?P<power>[23]))?\)")


def chosen(entries: Sequence[TableEntry], keep: Sequence[str], drop: Sequence[str]) -> list[object]:
    """Return the keys of the entries that match `keep`, in its order, or else of all; less those that match `drop`."""
    kept = [key for pattern in keep for key in _keys(pattern, entries)] if keep else [each.key for each in entries]
    dropped = {key for pattern in drop for key in _keys(pattern, entries)}
    return [key for key in dict.fromkeys(kept) if key not in dropped]


def _keys(pattern: str, entries: Sequence[TableEntry]) -> list[object]:
    """Match the names as they are. A whole name also matches however its factors were coded."""
    written = [each.name for each in entries]
    plain = [":".join(part.plain for part in each.parts) for each in entries]
    for names in (written, plain):
        if found := set(matching(pattern, list(dict.fromkeys(names)))):
            return [each.key for each, name in zip(entries, names, strict=True) if name in found]
    raise OptionError(f"No term of the table matches {pattern!r}. {suggest(pattern, written)}")


def parts_of(term: str) -> list[NamePart]:
    """Read the factors from a coefficient's name alone."""
    parts = []
    for factor in FACTOR.finditer(term):
        text, name, level = factor[0].removesuffix(":"), factor["name"], factor["level"]
        variable = coding[1] if level is not None and (coding := _CODING.fullmatch(name)) else name
        parts.append(NamePart(text, name, variable, level, text.startswith(f"{name}[T.")))
    return parts


def labelled(term: str, labels: Mapping[str, str]) -> str:
    """Return a term's own label, or one made from those of its factors."""
    return labels.get(term, _product_label(parts_of(term), labels) or term)


def row_label(entries: Sequence[TableEntry], labels: Mapping[str, str]) -> str:
    """Label the entries of several columns that estimate one thing, under whatever names."""
    for name in (each.name for each in entries if each.name in labels):
        return labels[name]
    first = entries[0]
    common = set.intersection(*({part.text for part in each.parts} for each in entries))
    written = ":".join(part.text if part.text in common else part.plain for part in first.parts)
    made = next(filter(None, (_product_label(each.parts, labels) for each in entries)), written)
    conditions = [join_texts([labels.get(name, name), value], " = ") for name, value in first.within]
    return join_texts([*filter(None, [labels.get(written, made) if first.within else made]), *conditions], ", ")


def _product_label(parts: Sequence[NamePart], labels: Mapping[str, str]) -> str | None:
    found = [_part_label(part, labels) for part in parts]
    if not any(found):
        return None
    return join_texts([label or part.plain for label, part in zip(found, parts, strict=True)], " × ")


def _part_label(part: NamePart, labels: Mapping[str, str]) -> str | None:
    for name in (part.text, part.plain):
        if name in labels:
            return labels[name]
    # The variable of a difference is spelled as a subtraction, so d() is seen only in the text.
    label = labels.get(part.factor) or _function_label(part.variable, labels) or _function_label(part.text, labels)
    return label if part.level is None or label is None else join_texts([label, part.level], ": ")


def _function_label(variable: str, labels: Mapping[str, str]) -> str | None:
    """Return a variable's label, or carry a column's into a lag, a square, a cube or a plain function of it."""
    if variable in labels or not (call := _FUNCTION.fullmatch(variable)):
        return labels.get(variable)
    if (label := _function_label(call["name"], labels)) is None:
        return None
    match call["function"], call["periods"], call["power"]:
        case "l" | "f" as shift, periods, None:
            return join_texts([label, f" (t{'−' if shift == 'l' else '+'}{periods or 1})"])
        case "d", None, None:
            return join_texts(["Δ ", label])
        case "I", None, str(power):
            base = ["(", label, ")"] if label.startswith("Δ ") else [label]
            return join_texts([*base, "²" if power == "2" else "³"])
        case function, None, None:
            return join_texts([f"{function}(", label, ")"])
    return None
