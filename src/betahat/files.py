"""Writing a file so that it is there whole, or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from betahat.errors import BetahatError, OptionError


class WriteError(BetahatError):
    """A file could not be written. Whatever was at its path is unchanged."""


def path_of(given: str | os.PathLike[str]) -> Path:
    """Return what a user gave as the name of a file, with `~` expanded."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or "\0" in text:
        shown = repr(text) if isinstance(text, str | None) else f"of type {type(text).__name__}"
        raise OptionError(f"The path is {shown}. Give the name of a file, as a str or a pathlib.Path.")
    return Path(os.path.expanduser(text))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(path_of(path)))
    if target.exists() and not target.is_file():
        raise WriteError(f"Cannot write {str(path)!r}: it is a folder or a device. Give the name of a file.")
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise WriteError(
            f"Cannot write {str(path)!r}: {error.strerror or error}. "
            "Check that its folder exists, is writable and has room."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()
