"""Ordinary least squares: accurate, fast, complete, and never silently wrong.

import betahat as bh
print(bh.ols("body_mass_g ~ flipper_length_mm + species", bh.example_path()))
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from betahat.errors import BetahatError as BetahatError
from betahat.errors import BetahatWarning as BetahatWarning
from betahat.version import __version__ as __version__

if TYPE_CHECKING:
    from betahat.example import example_path as example_path
    from betahat.inference.sandwich.estimators import Conley as Conley
    from betahat.models.event_study.estimation import event_study as event_study
    from betahat.models.event_study.result import EventStudy as EventStudy
    from betahat.models.fit import Fit as Fit
    from betahat.models.fit import load as load
    from betahat.models.from_covariance import from_covariance as from_covariance
    from betahat.models.many.fits import Fits as Fits
    from betahat.models.many.functions import ols_by as ols_by
    from betahat.models.many.functions import ols_many as ols_many
    from betahat.models.many.functions import rolling as rolling
    from betahat.models.nested_anova import anova as anova
    from betahat.models.ols import ols as ols
    from betahat.models.ols import ols_arrays as ols_arrays
    from betahat.models.table import Table as Table
    from betahat.models.table import table as table
    from betahat.report.markup import Raw as Raw
    from betahat.sources.files.options import File as File

# Each name's module is imported on first use, since numba and polars take most of a second.
_HOMES = {
    "Conley": "inference.sandwich.estimators",
    "EventStudy": "models.event_study.result",
    "File": "sources.files.options",
    "Fit": "models.fit",
    "Fits": "models.many.fits",
    "Raw": "report.markup",
    "Table": "models.table",
    "anova": "models.nested_anova",
    "event_study": "models.event_study.estimation",
    "example_path": "example",
    "from_covariance": "models.from_covariance",
    "load": "models.fit",
    "ols": "models.ols",
    "ols_arrays": "models.ols",
    "ols_by": "models.many.functions",
    "ols_many": "models.many.functions",
    "rolling": "models.many.functions",
    "table": "models.table",
}
_MODULES = ("sklearn", "theory")

__all__ = ["BetahatError", "BetahatWarning", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"betahat.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'betahat' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"betahat.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "theory"])
