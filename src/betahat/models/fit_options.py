"""The keywords that every kind of fit takes, with their types and defaults. `ols` describes them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, TypeVar, cast

from betahat.habits import unknown_option
from betahat.inference.sandwich.estimators import Estimator

Function = TypeVar("Function", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """Those that a call gave."""

    where: str | None
    weights: str | None
    weight_kind: str
    vcov: str | Estimator | None
    cluster: str | Sequence[str] | None
    lags: int | None
    time: str | None
    panel: str | None
    textbook: bool


_DEFAULTS = dict.fromkeys(Options.__annotations__) | {"weight_kind": "precision", "textbook": False}


def with_defaults(options: Options) -> Options:
    """Return every option, refusing an unknown one."""
    if len(given := {**_DEFAULTS, **options}) > len(_DEFAULTS):
        raise unknown_option(min(given.keys() - _DEFAULTS), _DEFAULTS)
    return cast(Options, given)


def listing_options(function: Function) -> Function:
    """Show `help` and completion each keyword that a function's `**options` stands for. Type checkers read `Unpack`."""
    signature, kind = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    *own, _ = signature.parameters.values()
    types = Options.__annotations__
    listed = [inspect.Parameter(name, kind, default=_DEFAULTS[name], annotation=types[name]) for name in types]
    function.__signature__ = signature.replace(parameters=own + listed)  # type: ignore[attr-defined]
    return function
