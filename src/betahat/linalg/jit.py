"""Compiling kernels: on first use, once, without the GIL, and cached on disk."""

import functools
import hashlib
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_compiling = threading.Lock()


def kernel(writes: str = "") -> Callable[[Function], Function]:
    """Compile a function that Python calls. `writes` names the array parameters that it changes.

    The first call fixes the one signature: arrays are C-contiguous and, unless written, read-only.
    A kernel may call subroutines of its own package and of `linalg`.
    """

    def decorate(function: Function) -> Function:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _compiling:
                    compiled = compiled or _compile(function, arguments, writes.split())
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.jit(nopython=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def reordered(function: Function) -> Function:
    """As `subroutine`, but free to sum in any order, and so to vectorise. Never for compensated arithmetic."""
    options = _OPTIONS | {"fastmath": {"reassoc", "contract"}}
    return cast(Function, numba.jit(nopython=True, no_cpython_wrapper=True, **options)(function))


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], written: list[str]) -> Any:
    signature = tuple(
        kind.copy(layout="C", readonly=name not in written) if isinstance(kind, numba.types.Array) else kind
        for name, kind in zip(function.__code__.co_varnames, map(numba.typeof, arguments), strict=False)
    )
    dispatcher = numba.jit(nopython=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher._cache = _Cache(function)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


class _Cache(FunctionCache):
    """One file for each kernel, named by all that its machine code depends on.

    numba's own index overlooks an edited callee in another module, and processes that fill it at
    the same time can pair one signature with another's code.
    """

    def _file(self, signature: Any, context: Any) -> Path:
        folders = {Path(__file__).parent, Path(self._py_func.__code__.co_filename).parent}
        key = (signature, context.codegen().magic_tuple(), numba.__version__, numba.config.BOUNDSCHECK)
        digest = hashlib.sha256(repr((key, sorted(map(_sources, folders)))).encode()).hexdigest()[:24]
        return Path(self.cache_path) / f"{self._impl.filename_base}.{digest}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._target = self._file(sig, target_context)
        try:
            stored = pickle.loads(self._target.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            _announce()
            return None
        numba.core.runtime.rtsys.initialize(target_context)
        return self._impl.rebuild(target_context, stored)

    def save_overload(self, sig: Any, data: Any) -> None:
        draft = self._target.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            draft.write_bytes(numba.core.serialize.dumps(self._impl.reduce(data)))
            os.replace(draft, self._target)


@functools.cache
def _sources(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("betahat is compiling for this processor: a few seconds, this time only.", file=sys.stderr)
