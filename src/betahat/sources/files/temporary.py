"""Copies of streams, for readers that need a file or more than one pass."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import IO

from betahat.errors import DataError


def copied(stream: IO[bytes], shown: str, name: str, owner: object) -> Path:
    """Copy a stream to a file of that name in a private folder, which goes with its owner, or at exit."""
    try:
        folder = tempfile.mkdtemp(prefix="betahat-")
        remove = weakref.finalize(owner, _remove, folder, os.getpid())
        try:
            with open(path := Path(folder, name), "wb") as file:
                shutil.copyfileobj(stream, file)
        except BaseException:
            remove()
            raise
    except OSError as error:
        if not error.strerror:  # damage in a compressed stream, which the system did not report
            raise
        raise DataError(
            f"Cannot copy {shown} to a temporary file: {error.strerror}. "
            "Set TMPDIR to a folder with room for it, or save it as a plain file and give that path."
        ) from error
    return path


def _remove(folder: str, process: int) -> None:
    if os.getpid() == process:  # a forked worker shares its parent's files
        shutil.rmtree(folder, ignore_errors=True)
