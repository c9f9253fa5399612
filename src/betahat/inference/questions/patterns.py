"""Choosing coefficients by a pattern, for tables, tests and plots alike."""

import re
from collections.abc import Sequence

FACTOR = re.compile(r"(?P<name>.+?)(?:\[(?:T\.)?(?P<level>.*?)\])?(?::|$)")
"""One factor of a coefficient's name, with any level."""


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Match a coefficient's name, or its name without levels. In a pattern that is neither, * is any text."""
    exact = [name for name in names if pattern in (name, ":".join(each["name"] for each in FACTOR.finditer(name)))]
    return exact or [name for name in names if _fits(pattern.split("*"), name)]


def _fits(parts: Sequence[str], name: str) -> bool:
    """Take each middle part where it first occurs, never going back: many stars then cost no more than one."""
    middle = "".join(f"(?>.*?{re.escape(part)})" for part in parts[1:-1])
    return len(parts) > 1 and bool(re.fullmatch(f"{re.escape(parts[0])}{middle}.*{re.escape(parts[-1])}", name, re.S))
