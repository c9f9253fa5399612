"""Compiling kernels: on first use, once, without the GIL, and cached on disk.

This and `vectors` reach into numba, so pyproject.toml admits only the release that they were tested with.
"""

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

from betahat.errors import OptionError

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, so none needs `_nrt`, which counts the references to every array that is passed.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SCALARS = {bool: numba.boolean, int: numba.int64, float: numba.float64}
_compiling = threading.Lock()


def kernel(writes: str = "", instant: bool = False) -> Callable[[Function], Function]:
    """Compile a function that Python calls. `writes` names the array parameters that it changes.

    There is one signature. Numbers have the types that they are annotated with. Arrays have the element
    types of the first call, and are C-contiguous and, unless written, read-only.
    A kernel may call subroutines of its own package and of `linalg`.
    An `instant` one keeps the GIL, which another thread would take and be slow to give back.
    """

    def decorate(function: Function) -> Function:
        compiled = None
        # Read now: by the first call, an upgrade may have put other files in the place of those imported.
        sources = _sources(os.path.dirname(__file__)) + _sources(os.path.dirname(function.__code__.co_filename))

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _compiling:
                    compiled = compiled or _compile(function, arguments, writes.split(), sources, instant)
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


def _compile(
    function: Callable[..., Any], arguments: tuple[Any, ...], written: list[str], sources: str, instant: bool
) -> Any:
    if numba.config.DISABLE_JIT:
        raise OptionError("NUMBA_DISABLE_JIT is set, and betahat's kernels run only when compiled. Unset it.")
    signature = tuple(
        _type_of(value, function.__annotations__[name], name in written)
        for name, value in zip(function.__code__.co_varnames, arguments, strict=False)
    )
    dispatcher = numba.jit(nopython=True, **_OPTIONS | {"nogil": not instant})(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher._cache = _Cache(function, sources)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def _type_of(value: Any, annotation: Any, is_written: bool) -> Any:
    if annotation in _SCALARS:  # numba would cast later numbers to the first one's type, even 0.5 to an integer
        return _SCALARS[annotation]
    kind = numba.typeof(value)
    return kind.copy(layout="C", readonly=not is_written) if isinstance(kind, numba.types.Array) else kind


class _Cache(FunctionCache):
    """One file for each kernel, named by all that its machine code depends on.

    numba's own `cache=True` overlooks an edited callee in another module, processes that fill its index at
    the same time can pair one signature with another's code, and it loads the whole compiler to read a file.
    """

    def __init__(self, function: Callable[..., Any], sources: str) -> None:
        super().__init__(function)
        self._sources = sources

    def _file(self, signature: Any, context: Any) -> Path:
        key = (signature, context.codegen().magic_tuple(), numba.__version__, numba.config.BOUNDSCHECK)
        digest = hashlib.sha256(repr((key, self._sources)).encode()).hexdigest()[:24]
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
        if not self._impl.check_cachable(data):  # it holds an address in this process
            return
        draft = self._target.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            draft.write_bytes(numba.core.serialize.dumps(self._impl.reduce(data)))
            os.replace(draft, self._target)


@functools.cache
def _sources(folder: str) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(folder).glob("*.py")))).hexdigest()


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("betahat is compiling for this processor: a few seconds, this time only.", file=sys.stderr)
