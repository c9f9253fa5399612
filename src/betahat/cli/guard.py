"""Making sure, before any work, that a command's outputs can be written and would destroy none of its inputs."""

import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from betahat.errors import OptionError
from betahat.sources.files.formats import format_named
from betahat.sources.files.source import Files


def check_outputs(outputs: Mapping[str, str | None], data: Files | None, models: Iterable[str] = ()) -> None:
    """`outputs` gives each flag's path, if it has one. Files are told apart by identity, which sees through links."""
    read: dict[str | int, str] = {os.path.expanduser(model): f"the model {model!r}" for model in models}
    if data is not None:
        read |= {str(file.path): f"the input {file.shown!r}" for file in data.catalogue.files}
        read |= {0: "standard input"} if "-" in data.options.patterns else {}
    taken = {identity: shown for file, shown in read.items() if (identity := _identity(file))}
    if shown := taken.get(_identity(1) or ""):
        raise OptionError(f"Standard output is sent into {shown}. Send it to another file.")
    for flag, given in outputs.items():
        if given is None:
            continue
        if given == "-":
            raise OptionError(f"{flag} cannot write to standard output. Name a file.")
        path = Path(os.path.realpath(os.path.expanduser(given)))
        identity = _identity(path) or str(path)
        if identity in taken:
            raise OptionError(f"{flag} {given!r} would overwrite {taken[identity]}. Choose another name.")
        if path.is_dir() or not path.parent.is_dir():
            problem = "is a folder" if path.is_dir() else "is in a folder that does not exist"
            raise OptionError(f"{flag} {given!r} {problem}. Name a file in an existing folder.")
        taken[identity] = f"the output of {flag}"


def refuse_data_name(flag: str, path: str | None, extension: str) -> None:
    """Refuse to put a model or a page where data may be, as when the shell expands --save *.csv."""
    if path and format_named(Path(path)):
        raise OptionError(f"{flag} {path!r} is named like a data file. Use a name that ends in {extension}.")


def _identity(file: str | int | Path) -> str | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return f"{status.st_dev}:{status.st_ino}" if stat.S_ISREG(status.st_mode) else None
