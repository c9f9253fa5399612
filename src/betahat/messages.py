"""What errors and notes say, worded once for Python and once for the shell."""

import shlex
from collections.abc import Sequence
from typing import Self


class Message(str):
    """Its parts joined, as a Python user reads them. `shell` is the same for the command line."""

    shell: str

    def __new__(cls, *parts: str, shell: str | None = None) -> Self:
        message = super().__new__(cls, "".join(parts))
        message.shell = "".join(map(for_shell, parts)) if shell is None else shell
        return message

    def __add__(self, later: str) -> "Message":
        return Message(self, later)

    def __radd__(self, earlier: str) -> "Message":
        return Message(earlier, self)


class Note(Message):
    """A line under a summary. `topic` says what kind it is, and `names` which coefficients it concerns."""

    topic: str
    names: tuple[str, ...]

    def __new__(cls, *parts: str, topic: str = "", names: Sequence[str] = (), shell: str | None = None) -> Self:
        note = super().__new__(cls, *parts, shell=shell)
        note.topic, note.names = topic, tuple(names)
        return note


def for_shell(text: str) -> str:
    """Return the command line's wording. Plain text has only one."""
    return text.shell if isinstance(text, Message) else text


def topic_of(note: str) -> str:
    """Return a note's topic. One from a saved model of the first format has none."""
    return note.topic if isinstance(note, Note) else ""


def option(name: str, *values: object) -> Message:
    """Name an option, with any values to choose from: `vcov='NW' or 'DK'`, and `--vcov NW or DK`."""
    flag = f"--{name.replace('_', '-')}"
    if not values:
        return Message(f"{name}=", shell=flag)
    typed = " or ".join(shlex.quote(str(value)) for value in values)
    return Message(f"{name}={' or '.join(map(repr, values))}", shell=f"{flag} {typed}")


def keyword(name: str) -> Message:
    """Name an option within a sentence: `min_rows`, and `--min-rows`."""
    return Message(name, shell=option(name).shell)


def joined(messages: Sequence[str], separator: str = " ") -> Message:
    """As `str.join`, keeping both wordings."""
    return Message(separator.join(messages), shell=separator.join(map(for_shell, messages)))


def counted(count: int, noun: str) -> str:
    """Return `1 row`, or `1,200 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and a count of the rest."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def abridged(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """Return the first few items, and dots for the rest."""
    return separator.join([*items[:most], "..."] if len(items) > most else items)


def p_equals(value: float) -> str:
    """Return `p = 0.01234`, or a bound where a distribution's tail has underflowed."""
    return f"p < {LEAST_P}" if value < LEAST_P else f"p = {value:.4g}"


LEAST_P = 1e-300
TEXTBOOK = Message("textbook=True", shell="--textbook")
