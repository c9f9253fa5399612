"""The file around a saved model: its format's version, and a checksum against damage."""

import hashlib
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from betahat.errors import BetahatError
from betahat.files import path_of, replacing
from betahat.sources.forks import ForkError

Result = TypeVar("Result")

FORMAT = 2
_KIND = "betahat model"


class ModelFileError(BetahatError):
    """A file that is not a saved model that this release can open."""


def checksum(model: Any) -> str:
    """Return a digest that depends neither on spacing nor on the order of keys."""
    return hashlib.sha256(json.dumps(model, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def seal(model: dict[str, Any]) -> str:
    """Return a model as JSON, with its format and checksum."""
    return json.dumps({"kind": _KIND, "format": FORMAT, "sha256": checksum(model), "model": model}, allow_nan=False)


def unseal(text: str | bytes, name: str, read: Callable[[Any], Result]) -> Result:
    """Check a sealed document, and return what `read` makes of the model in it."""
    remedy = "Restore it from a copy, or fit and save the model again."
    try:
        envelope = json.loads(text)
    except (ValueError, RecursionError):
        raise ModelFileError(f"{name} is not a saved model, or is damaged: it is not whole JSON. {remedy}") from None
    if not isinstance(envelope, dict) or envelope.get("kind") != _KIND:
        raise ModelFileError(f"{name} is not a saved betahat model. Write one with fit.save or betahat fit --save.")
    if isinstance(version := envelope.get("format"), int) and version > FORMAT:
        raise ModelFileError(
            f"{name} is in the newer format {version}, and this release reads up to format {FORMAT}. Upgrade betahat."
        )
    if version not in range(1, FORMAT + 1) or envelope.get("sha256") != checksum(envelope.get("model")):
        raise ModelFileError(f"{name} is damaged: its content does not match its checksum. {remedy}")
    try:
        return read(envelope["model"])
    except ForkError:
        raise
    except Exception as error:  # a file from elsewhere can be wrong in any way at all
        raise ModelFileError(f"{name} is damaged: its parts do not fit together. {remedy}") from error


def write(path: str | os.PathLike[str], text: str) -> None:
    """Write a file whole, or leave it as it was."""
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def read(path: str | os.PathLike[str]) -> bytes:
    """Return a file's bytes, or only its start if that cannot be a model's."""
    try:
        with path_of(path).open("rb") as file:
            start = file.read(64)  # so that a large data file given by mistake is refused unread
            return start + file.read() if b"{" in start else start
    except OSError as error:
        raise ModelFileError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
