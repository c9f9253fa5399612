"""Every refusal and warning that betahat raises."""

import os
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches

from betahat.messages import Message
from betahat.terminal import visible_lines


class _Harmless(Exception):
    """A message may quote names and values from a file, and ends on a terminal. It may come in parts."""

    def __init__(self, *parts: str) -> None:
        self.message = Message(*parts)
        super().__init__(self.message)

    def __str__(self) -> str:
        return visible_lines(super().__str__())


class BetahatError(_Harmless, ValueError):
    """The base of every refusal. Its message names the cause and the remedy."""


class FormulaError(BetahatError):
    """A formula or hypothesis that cannot be read."""


class DataError(BetahatError):
    """Data that cannot give a right answer to the question asked."""


class OptionError(BetahatError):
    """An argument that is out of range, or does not go with the others."""


class LimitError(BetahatError):
    """A job past one of the stated limits."""


class ConvergenceError(BetahatError):
    """An iteration that did not reach its tolerance."""


class BetahatWarning(_Harmless, UserWarning):
    """The result is right, but is not for quite the model that was asked for."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the known names, or lists the first few."""
    folded = {candidate.casefold(): candidate for candidate in known}
    if close := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    shown = ", ".join(map(repr, list(folded.values())[:12]))
    return f"Choose from {shown}{', ...' if len(folded) > 12 else '.'}" if folded else "There are none."


def warn(message: str) -> None:
    """Give a `BetahatWarning` that points at the caller's own line."""
    warnings.warn(BetahatWarning(message), stacklevel=_caller_level())


def _caller_level() -> int:
    """Return the stack level of the first frame outside the package."""
    frame, level, package = sys._getframe(1), 1, os.path.dirname(__file__)
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return level
