"""Which covariance is wanted: a value for each family, checked before any data are read."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from betahat.errors import LimitError, OptionError
from betahat.habits import COVARIANCES
from betahat.messages import Message, keyword, option

if TYPE_CHECKING:
    from betahat.sources.base import Source

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", "NW", "DK")
MAX_CLUSTER_COLUMNS = 8  # every subset of them is summed
MAX_LAGS = 1_000_000_000

_SPELLINGS = {kind.casefold(): kind for kind in KINDS} | {"robust": "HC3"}
_AXES = {"lat": {"lat", "latitude"}, "lon": {"lon", "lng", "long", "longitude"}}
_TAKEN_BY = {"cluster": ("CR1", "CR2", "CR3"), "lags": ("NW", "DK")}


@dataclass(frozen=True)
class Estimator:
    """A way to estimate the covariance of the coefficients."""

    kind: str = field(init=False, repr=False)
    """Its short name, such as "HC3"."""
    textbook: bool = field(default=False, kw_only=True, repr=False)
    """Whether to give errors even where the residuals cannot show much of the variance."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns that its passes read as labels. Every used row must have them."""
        return ()

    @property
    def numbers(self) -> tuple[str, ...]:
        """Those of `labels` that must hold numbers."""
        return ()

    @property
    def clusters(self) -> tuple[str, ...]:
        """The name of each way of clustering, such as "firm" or "state^year"."""
        return ()

    def check_model(self, frequency: bool) -> None:
        """Refuse a model for which this covariance has no meaning."""


@dataclass(frozen=True)
class Classical(Estimator):
    """Errors that are independent and have one variance."""

    kind: str = field(default="iid", init=False, repr=False)


@dataclass(frozen=True)
class Heteroskedastic(Estimator):
    """HC0 to HC3: each residual is divided by (1 - h)^`power`, and the meat multiplied by `factor`."""

    kind: str = field()

    @property
    def power(self) -> float:
        """The power of 1 - h that divides a residual."""
        return {"HC2": 0.5, "HC3": 1.0}.get(self.kind, 0.0)

    def factor(self, nobs: Any, df_resid: Any) -> Any:
        """Return the small-sample factor, for one fit or arrays of many. Without degrees of freedom any will do."""
        return nobs / (df_resid + (df_resid == 0)) if self.kind == "HC1" else 1.0


@dataclass(frozen=True)
class Clustered(Estimator):
    """CR1 to CR3."""

    kind: str = field()
    ways: tuple[tuple[str, ...], ...]
    """For each way of clustering, the columns whose combination makes a cluster."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for way in self.ways for name in way))

    @property
    def clusters(self) -> tuple[str, ...]:
        return tuple(map("^".join, self.ways))


@dataclass(frozen=True)
class Serial(Estimator):
    """Errors that are correlated over time. With no `lags` they are chosen from the number of periods."""

    lags: int | None = None
    time: str | None = None
    panel: str | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(name for name in (self.time, self.panel) if name is not None)


@dataclass(frozen=True)
class NeweyWest(Serial):
    """Correlation over time, within each unit of a panel."""

    kind: str = field(default="NW", init=False, repr=False)

    def check_model(self, frequency: bool) -> None:
        if frequency:
            raise OptionError(
                "Newey-West needs one row for each period, and frequency weights stand for repeated rows. Use ",
                option("vcov", "DK"),
                ", which sums the rows of a period, or ",
                option("weight_kind", "precision"),
                ".",
            )


@dataclass(frozen=True)
class DriscollKraay(Serial):
    """Correlation over time and across all the units of a panel."""

    kind: str = field(default="DK", init=False, repr=False)


@dataclass(frozen=True)
class Conley(Estimator):
    """Errors that are correlated between rows within some distance on the earth, whatever their dates.

    Args:
        lat: The column of latitudes, in degrees from -90 to 90.
        lon: The column of longitudes, in degrees from -180 to 360.
        cutoff_km: The great-circle distance up to which two rows' errors may be correlated.
        kernel: "uniform" weighs those pairs alike, and "bartlett" by 1 - distance / cutoff.
    """

    kind: str = field(default="Conley", init=False, repr=False)
    lat: str
    lon: str
    cutoff_km: float = field(kw_only=True)
    kernel: str = field(default="uniform", kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.lat, str) and isinstance(self.lon, str)):
            raise OptionError(
                "Conley takes the names of two columns, of latitudes and longitudes. Add them to the data."
            )
        _refuse_twice(self.labels)
        if (_axes_named(self.lat), _axes_named(self.lon)) == ({"lon"}, {"lat"}):
            raise OptionError(
                f"Conley errors take the latitude first, but {self.lat!r} is named like a longitude and {self.lon!r} "
                "like a latitude. Swap them, or rename the columns."
            )
        cutoff: Any = self.cutoff_km
        if isinstance(cutoff, bool) or not isinstance(cutoff, Real) or not 1e-9 <= float(cutoff) < math.inf:
            raise OptionError(keyword("cutoff_km"), f" must be a positive number of kilometres, not {cutoff!r}.")
        if self.kernel not in ("uniform", "bartlett"):
            raise OptionError(keyword("kernel"), f" must be 'uniform' or 'bartlett', not {self.kernel!r}.")
        object.__setattr__(self, "cutoff_km", float(cutoff))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.lat, self.lon

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.labels


CLASSICAL = Classical()


def _axes_named(column: str) -> set[str]:
    """Return which of "lat" and "lon" the words of a name mean, as in site_lat or decimalLongitude."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", column)}
    return {axis for axis, names in _AXES.items() if words & names}


def estimator_of(
    vcov: str | Estimator | None = None,
    cluster: str | Sequence[str] | None = None,
    lags: int | None = None,
    time: str | None = None,
    panel: str | None = None,
    source: "Source | None" = None,
    textbook: bool = False,
) -> Estimator:
    """Read the public options. `time` and `panel` may serve the formula instead, so they alone can go unused."""
    ways = () if cluster is None else _ways(cluster, () if source is None else source.names)
    kind = vcov.kind if isinstance(vcov, Estimator) else ("CR1" if ways else "iid") if vcov is None else _kind(vcov)
    for name, value in (("cluster", cluster), ("lags", lags)):
        if value is not None and (kind not in _TAKEN_BY[name] or isinstance(vcov, Estimator)):
            raise no_use(name, vcov if isinstance(vcov, str) else kind, _TAKEN_BY[name])
    for name, column in (("time", time), ("panel", panel)):
        if column is not None and not isinstance(column, str):
            raise OptionError(keyword(name), " must be the name of a column. Add its values to the data.")
    if not isinstance(textbook, bool):
        raise OptionError(f"textbook must be True or False, not {textbook!r}.")
    if isinstance(vcov, Estimator):
        found = vcov
    elif kind in _TAKEN_BY["cluster"]:
        found = _clustered(kind, ways)
    elif kind in _TAKEN_BY["lags"]:
        found = _serial(kind, lags, source.time_index if time is None and source else time, panel)
    else:
        found = CLASSICAL if kind == "iid" else Heteroskedastic(kind)
    return replace(found, textbook=True) if textbook else found


def no_use(name: str, kind: str, takers: Sequence[str] = ("NW", "DK")) -> OptionError:
    """Return the refusal of an option that the covariance does not take."""
    parts = " has no use with ", option("vcov", kind), ". Leave it out, or choose ", option("vcov", *takers), "."
    return OptionError(keyword(name), *parts)


def _kind(vcov: object) -> str:
    if isinstance(vcov, str) and vcov.casefold() in _SPELLINGS:
        return _SPELLINGS[vcov.casefold()]
    if isinstance(vcov, str) and vcov.casefold() == "conley":
        spelled = Message("vcov=bh.Conley(lat, lon, cutoff_km=100)", shell="--conley LAT,LON --cutoff-km 100")
        raise OptionError("Conley errors need coordinates and a distance, as in ", spelled, ".")
    hint = Message("For clustered errors, give ", option("cluster", "column"), ".")
    if isinstance(vcov, str) and vcov.casefold() in COVARIANCES:
        hint = Message(f"Use {COVARIANCES[vcov.casefold()]}.", shell=hint.shell)
    known = ", ".join(map(repr, KINDS))
    raise OptionError(keyword("vcov"), f" must be one of {known} or 'robust', not {vcov!r}. ", hint)


def _ways(cluster: object, known: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """A column whose own name has a ^ in it wins over the combination."""
    names = tuple(cluster) if isinstance(cluster, list | tuple) else (cluster,)
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(
            keyword("cluster"), " must be the name of a column, or a list of names. Add the groups to the data."
        )
    if len(names) > MAX_CLUSTER_COLUMNS:
        raise LimitError(f"Errors can be clustered by at most {MAX_CLUSTER_COLUMNS} columns, not {len(names):,}.")
    return tuple(
        tuple(dict.fromkeys(map(str.strip, name.split("^")))) if "^" in name and name not in known else (name,)
        for name in names
    )


def _clustered(kind: str, ways: tuple[tuple[str, ...], ...]) -> Clustered:
    if not ways:
        raise OptionError(option("vcov", kind), " needs ", keyword("cluster"), ": name the column of groups.")
    if kind != "CR1" and len(ways) > 1:
        raise OptionError(f"{kind} is defined for one cluster column. For several, use ", option("vcov", "CR1"), ".")
    _refuse_twice(["^".join(sorted(way)) for way in ways])
    return Clustered(kind, ways)


def _serial(kind: str, lags: object, time: str | None, panel: str | None) -> Serial:
    if lags is not None and (
        isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= int(lags) <= MAX_LAGS
    ):
        raise OptionError(keyword("lags"), f" must be a whole number from 0 to {MAX_LAGS:,}, not {lags!r}.")
    if time is None and (kind == "DK" or panel is not None):
        raise OptionError(option("vcov", kind), " on a panel needs ", keyword("time"), ": name the column of periods.")
    found = (NeweyWest if kind == "NW" else DriscollKraay)(None if lags is None else int(lags), time, panel)
    _refuse_twice(found.labels)
    return found


def _refuse_twice(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise OptionError(
            f"The covariance's options name the column {max(names, key=names.count)!r} twice. Give it once."
        )
