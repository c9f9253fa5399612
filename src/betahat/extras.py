"""Importing the libraries that only some features need."""

from importlib import import_module
from types import ModuleType

from betahat.errors import BetahatError


class MissingExtraError(BetahatError, ImportError):
    """An optional library is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module, or say which extra provides it. `purpose` starts the sentence."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed. "
            f'From betahat\'s source folder, run: pip install ".[{extra}]"'
        ) from error
