"""Choosing and labelling a table's terms."""

import re
from collections.abc import Mapping, Sequence

from betahat.errors import OptionError, suggest

_FACTOR = re.compile(r"(?P<name>.+?)(?:\[(?:T\.)?(?P<level>.*?)\])?(?::|$)")


def chosen(terms: Sequence[str], keep: Sequence[str], drop: Sequence[str]) -> list[str]:
    """Return the terms that match `keep`, in its order, or else all; less those that match `drop`."""
    kept = [term for pattern in keep for term in _matching(pattern, terms)] if keep else terms
    dropped = {term for pattern in drop for term in _matching(pattern, terms)}
    return [term for term in dict.fromkeys(kept) if term not in dropped]


def _matching(pattern: str, terms: Sequence[str]) -> list[str]:
    """Match a coefficient's name, or its name without levels. In a pattern that is neither, * is any text."""
    found = [term for term in terms if pattern in (term, _without_levels(term))]
    wild = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    if found := found or [term for term in terms if wild.fullmatch(term)]:
        return found
    raise OptionError(f"No term of the table matches {pattern!r}. {suggest(pattern, terms)}")


def _without_levels(term: str) -> str:
    return ":".join(factor["name"] for factor in _FACTOR.finditer(term))


def labelled(term: str, labels: Mapping[str, str]) -> str:
    """Return a term's own label, or one made from those of its factors."""
    factors = list(_FACTOR.finditer(term))
    parts = [_factor_label(factor, labels) for factor in factors]
    if term in labels or not any(part is not None for part in parts):
        return labels.get(term, term)
    return " × ".join(part or factor[0].removesuffix(":") for part, factor in zip(parts, factors, strict=True))


def _factor_label(factor: re.Match[str], labels: Mapping[str, str]) -> str | None:
    if (whole := factor[0].removesuffix(":")) in labels:
        return labels[whole]
    if factor["level"] is None:
        return None
    column = re.sub(r"^C\((.*?)(, ref=.*)?\)$", r"\1", factor["name"])
    label = labels.get(factor["name"], labels.get(column))
    return label and f"{label}: {factor['level']}"
