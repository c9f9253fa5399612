"""Which covariance is wanted, checked before any data are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from betahat.errors import LimitError, OptionError

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", "NW", "DK")
MAX_CLUSTER_COLUMNS = 8  # every subset of them is summed
MAX_LAGS = 1_000_000_000

_SPELLINGS = {kind.casefold(): kind for kind in KINDS} | {"robust": "HC3"}
_TAKEN_BY = {"cluster": ("CR1", "CR2", "CR3"), "lags": ("NW", "DK"), "time": ("NW", "DK"), "panel": ("NW", "DK")}


@dataclass(frozen=True, slots=True)
class VcovOptions:
    kind: str = "iid"
    clusters: tuple[str, ...] = ()
    lags: int | None = None
    time: str | None = None
    panel: str | None = None

    @staticmethod
    def of(
        vcov: str | None = None,
        cluster: str | Sequence[str] | None = None,
        lags: int | None = None,
        time: str | None = None,
        panel: str | None = None,
    ) -> "VcovOptions":
        """Read the public options, refusing any that the kind would not use."""
        if vcov is None and cluster is None and lags is None and time is None and panel is None:
            return CLASSICAL
        clusters = _cluster_names(cluster)
        kind = ("CR1" if clusters else "iid") if vcov is None else _kind(vcov)
        for name, value in {"cluster": clusters or None, "lags": lags, "time": time, "panel": panel}.items():
            if value is not None and kind not in _TAKEN_BY[name]:
                raise OptionError(
                    f"{name} has no use with vcov={vcov or kind!r}. Leave it out, or choose vcov="
                    f"{' or '.join(map(repr, _TAKEN_BY[name]))}."
                )
        for name, column in {"time": time, "panel": panel}.items():
            if column is not None and not isinstance(column, str):
                raise OptionError(f"{name} must be the name of a column. Add its values to the data.")
        if lags is not None and (isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 <= lags <= MAX_LAGS):
            raise OptionError(f"lags must be a whole number from 0 to {MAX_LAGS:,}, not {lags!r}.")
        options = VcovOptions(kind, clusters, None if lags is None else int(lags), time, panel)
        options._check_complete()
        return options

    @property
    def columns(self) -> tuple[str, ...]:
        """The label columns that every used row must have."""
        return tuple(name for name in (*self.clusters, self.time, self.panel) if name is not None)

    def check_model(self, frequency: bool, instrumented: bool) -> None:
        """Refuse a covariance that has no meaning for this kind of model."""
        if instrumented and self.kind in ("HC2", "HC3", "CR2", "CR3"):
            alias = " (which 'robust' stands for)" if self.kind == "HC3" else ""
            raise OptionError(
                f"{self.kind}{alias} corrects for leverage, which two-stage least squares does not define. "
                f"Use vcov='{self.kind[:2]}1'."
            )
        if frequency and self.kind == "NW":
            raise OptionError(
                "Newey-West needs one row for each period, and frequency weights stand for repeated rows. "
                "Use vcov='DK', which sums the rows of a period, or weight_kind='precision'."
            )

    def _check_complete(self) -> None:
        if self.kind.startswith("CR") and not self.clusters:
            raise OptionError(f"vcov={self.kind!r} needs cluster: name the column of groups.")
        if self.kind in ("CR2", "CR3") and len(self.clusters) > 1:
            raise OptionError(f"{self.kind} is defined for one cluster column. For several, use vcov='CR1'.")
        if self.time is None and (self.kind == "DK" or self.panel is not None):
            raise OptionError(f"vcov={self.kind!r} on a panel needs time: name the column of periods.")
        if len(set(self.columns)) < len(self.columns):
            twice = max(self.columns, key=self.columns.count)
            raise OptionError(f"The covariance's options name the column {twice!r} twice. Give it once.")


CLASSICAL = VcovOptions()


def _kind(vcov: object) -> str:
    if isinstance(vcov, str) and vcov.casefold() in _SPELLINGS:
        return _SPELLINGS[vcov.casefold()]
    raise OptionError(
        f"vcov must be one of {', '.join(map(repr, KINDS))} or 'robust', not {vcov!r}. "
        "For clustered errors, give cluster='column'."
    )


def _cluster_names(cluster: object) -> tuple[str, ...]:
    if cluster is None:
        return ()
    names = tuple(cluster) if isinstance(cluster, list | tuple) else (cluster,)
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError("cluster must be the name of a column, or a list of names. Add the groups to the data.")
    if len(names) > MAX_CLUSTER_COLUMNS:
        raise LimitError(f"Errors can be clustered by at most {MAX_CLUSTER_COLUMNS} columns, not {len(names):,}.")
    return names
