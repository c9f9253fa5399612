"""Keeping compiled kernels on disk.

numba's own `cache=True` runs a damaged file, overlooks an edited callee in another module, can pair one signature
with another's code when processes fill its index at the same time, and loads the whole compiler to read a file.
So this module takes its place, through numba's private interface. Nothing but time rests on that: should a release
of numba change it, whatever is raised here counts as a miss, and each process compiles for itself.
"""

import functools
import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def attach_cache(dispatcher: Any) -> None:
    """Let a numba function load and save its machine code, if some folder is writable."""
    with suppress(Exception):
        dispatcher._cache = _Cache(dispatcher.py_func)


@functools.cache
def source_digest(path: str) -> str:
    """Return a digest of a source file as it was when first asked for."""
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


_COMPILER = [source_digest(os.path.join(os.path.dirname(__file__), name)) for name in ("jit.py", "vectors.py")]


class _Cache:
    """One file for each kernel, named by all that its machine code depends on, and led by a checksum."""

    def __init__(self, function: FunctionType) -> None:
        from numba.core.caching import FunctionCache

        self._function, self._numba = function, FunctionCache(function)
        self.cache_path = self._numba.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            versions = (sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK)
            key = (signature, context.codegen().magic_tuple(), versions, _COMPILER, *_ingredients(self._function, []))
            name = f"{self._function.__name__}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"
            self._file = Path(self.cache_path, name)
            stored = self._file.read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == self._checksum(code):
                numba.core.runtime.rtsys.initialize(context)
                return self._numba._impl.rebuild(context, pickle.loads(code))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if self._numba._impl.check_cachable(compiled):  # or it holds an address in this process
                code = numba.core.serialize.dumps(self._numba._impl.reduce(compiled))
                draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
                try:
                    draft.write_bytes(self._checksum(code) + code)
                    os.replace(draft, self._file)
                finally:
                    draft.unlink(missing_ok=True)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._file.name.encode() + code).digest()


def _ingredients(function: FunctionType, seen: list[FunctionType]) -> Iterator[object]:
    """Yield what a function is compiled from: its file, the constants that it names, and the same of its callees."""
    seen.append(function)
    yield function.__qualname__, source_digest(function.__code__.co_filename)
    names = list(_names(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    modules = [each for each in values if isinstance(each, ModuleType) and each not in (np, numba)]
    values += [vars(module).get(name) for module in modules for name in names]
    for value in values + [cell.cell_contents for cell in function.__closure__ or ()]:
        if isinstance(value, int | float | str | tuple | np.generic):
            yield value
        elif isinstance(value, np.ndarray):
            yield value.tolist()
        elif callable(value) and isinstance(callee := inspect.unwrap(value), FunctionType) and callee not in seen:
            yield from _ingredients(callee, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("betahat is compiling for this processor: a few seconds, this time only.", file=sys.stderr)
