"""Compiling kernels: on first use, once, without the GIL, and cached on disk.

Beyond numba's documented options, three are used that only save time. A release that lacked one would refuse it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from betahat.errors import BetahatError, OptionError
from betahat.linalg.kernel_cache import attach_cache, source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel allocates, so none needs `_nrt`, which counts the references to every array that is passed.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SCALARS = {bool: numba.boolean, int: numba.int64, float: numba.float64}
_TESTED = ">=0.61,<0.69"
_compiling = threading.Lock()


def kernel(writes: str = "", instant: bool = False) -> Callable[[Function], Function]:
    """Compile a function that Python calls. `writes` names the array parameters that it changes.

    There is one signature. Numbers have the types that they are annotated with. Arrays have the element
    types of the first call, and are C-contiguous and, unless written, read-only.
    An `instant` one keeps the GIL, which another thread would take and be slow to give back.
    """

    def decorate(function: Function) -> Function:
        compiled = None
        note_source(function)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                with _compiling:
                    compiled = compiled or _compile(function, arguments, writes.split(), instant)
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def subroutine(function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call."""
    note_source(function)
    return cast(Function, numba.jit(nopython=True, no_cpython_wrapper=True, **_OPTIONS, **options)(function))


def reordered(function: Function) -> Function:
    """As `subroutine`, but free to sum in any order, and so to vectorise. Never for compensated arithmetic."""
    return subroutine(function, fastmath={"reassoc", "contract"})


def inlined(function: Function) -> Function:
    """As `subroutine`, for a long one with one caller: compiled on its own too, it would slow the first fit."""
    return subroutine(function, inline="always")


def note_source(function: Callable[..., Any]) -> None:
    """Read a function's file now: by the first call, an upgrade may have put another in the place of that imported."""
    source_digest(function.__code__.co_filename)


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], written: list[str], instant: bool) -> Any:
    if numba.config.DISABLE_JIT:
        raise OptionError("NUMBA_DISABLE_JIT is set, and betahat's kernels run only when compiled. Unset it.")
    signature = tuple(
        _type_of(value, function.__annotations__[name], name in written)
        for name, value in zip(function.__code__.co_varnames, arguments, strict=False)
    )
    dispatcher = numba.jit(nopython=True, **_OPTIONS | {"nogil": not instant})(function)
    attach_cache(dispatcher)
    try:
        dispatcher.compile(signature)
    except Exception as error:
        raise BetahatError(
            f"numba {numba.__version__} could not compile betahat's kernel {function.__name__}. "
            f"Upgrade betahat, or install a numba that it was tested with: pip install 'numba{_TESTED}'."
        ) from error
    dispatcher.disable_compile()
    return dispatcher


def _type_of(value: Any, annotation: Any, is_written: bool) -> Any:
    if annotation in _SCALARS:  # numba would cast later numbers to the first one's type, even 0.5 to an integer
        return _SCALARS[annotation]
    kind = numba.typeof(value)
    return kind.copy(layout="C", readonly=not is_written) if isinstance(kind, numba.types.Array) else kind
