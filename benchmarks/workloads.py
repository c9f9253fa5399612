"""What is raced: the main workloads and those with fixed effects, each with its target, and variants of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from benchmarks import data


@dataclass(frozen=True)
class Workload:
    """A model and its data. `target` is the wanted ratio of the fastest peer's time to betahat's."""

    rows: int
    width: int
    target: float | None = None
    contenders: tuple[str, ...] = ("polars-ds",)  # the peers that can plausibly be fastest
    make: data.Maker = data.numeric
    change: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    given_as: str = "polars"  # one of inputs.INPUTS
    factors: tuple[str, ...] = ()
    absorbed: tuple[str, ...] = ()
    hc3: bool = False
    instrumented: bool = False  # `d` by `z`
    event: bool = False  # with a dummy for each value of `rel` but -1
    cluster: tuple[str, ...] = ()
    weights: str | None = None
    by: str | None = None
    window: int | None = None
    tidy: bool = False  # timed up to the whole table of coefficients

    @property
    def regressors(self) -> list[str]:
        return [f"x{j}" for j in range(self.width)]

    @property
    def formula(self) -> str:
        effects = f" | {' + '.join(self.absorbed)}" if self.absorbed else ""
        terms = [*self.regressors, *self.factors, *["i(rel, ref=-1)"] * self.event]
        return f"y ~ {' + '.join(terms)}{effects}{' | d ~ z' * self.instrumented}"

    @property
    def options(self) -> dict[str, Any]:
        """What betahat is given beside the formula and the data."""
        given = {"vcov": "HC3" if self.hc3 else None, "cluster": list(self.cluster), "weights": self.weights}
        return {name: value for name, value in given.items() if value}

    def frame(self, scale: float = 1) -> pl.DataFrame:
        """Generate the data, with `scale` times the rows, but enough of them to fit the model."""
        fewest = min(self.rows, max(2_000, 2 * self.width))
        frame = self.make(max(fewest, round(self.rows * scale)), self.width)
        return self.change(frame) if self.change else frame


def groups_of(rows: int) -> data.Maker:
    return partial(data.grouped, rows_per_group=rows)


def _panel(rows: int, width: int, firms: Callable) -> Workload:
    return Workload(rows, width, 2, _FEREG, partial(data.panel, firms=firms), absorbed=("worker", "firm", "year"))


M = 1_000_000
_FEREG = ("fereg",)

MAIN = {
    "small": Workload(200, 4, 1, tidy=True),
    "tall": Workload(5 * M, 10, 4),
    "tall-pandas": Workload(5 * M, 10, 4, given_as="pandas"),
    "medium": Workload(M, 50, 4),
    "wide": Workload(100_000, 400, 1.5),
    "factors": Workload(M, 5, 20, ("polars-ds", "fereg"), data.factors, factors=("a", "b")),
    "hc3": Workload(2 * M, 10, 3, ("polars-ds", "fereg"), hc3=True),
    "cluster": Workload(2 * M, 10, 4, _FEREG, groups_of(400), cluster=("g",)),
    "fe1": Workload(5 * M, 5, 4, _FEREG, groups_of(50), absorbed=("g",), cluster=("g",)),
    "fe3-random": _panel(2 * M, 5, data.random_firms),
    "fe3-ring": _panel(M, 2, data.ring_firms),
    "fe3-sticky": _panel(M, 2, data.sticky_firms),
    "groups": Workload(2 * M, 4, 6, make=groups_of(100), by="g"),
    "rolling": Workload(M, 4, 3, window=250),
    "csv": Workload(3 * M, 10, 1, given_as="csv"),
    "parquet": Workload(10 * M, 10, 2, given_as="parquet"),
}


def _vary(name: str, **changes: object) -> Workload:
    return replace(MAIN[name], target=None, **changes)


_TWFE = Workload(M, 2, 2, _FEREG, data.policy, absorbed=("unit", "year"), cluster=("state",))

EFFECTS = {
    "twfe": _TWFE,
    "twoway": replace(_TWFE, cluster=("unit", "year")),
    "weighted": replace(_TWFE, absorbed=("unit", "industry^year"), weights="w"),
    "iv": replace(_TWFE, instrumented=True),
    "event": replace(_TWFE, target=3, event=True),
    "trends": replace(_TWFE, absorbed=("unit[year]", "year")),
    "gravity": Workload(472_500, 2, 2, _FEREG, data.gravity, absorbed=("a^t", "b^t", "a^b"), cluster=("a", "b", "t")),
    "market": Workload(M, 2, 2, _FEREG, data.market, absorbed=("buyer", "seller", "day", "place"), cluster=("buyer",)),
    **{name: MAIN[name] for name in ("fe3-random", "fe3-ring", "fe3-sticky")},
    "fe3-cluster": replace(MAIN["fe3-random"], cluster=("firm",)),
    "sticky-cluster": replace(MAIN["fe3-sticky"], cluster=("firm",)),
    "sticky-trends": replace(MAIN["fe3-sticky"], target=3, absorbed=("worker[year]", "firm")),
    **{name: MAIN[name] for name in ("fe1", "cluster")},
}
SHUFFLED = {f"{name}-shuffled": replace(work, target=1.5, change=data.shuffled) for name, work in EFFECTS.items()}
TEXT = {f"{name}-text": replace(work, target=1.5, change=data.text_ids) for name, work in EFFECTS.items()}

_SURVEY = replace(_TWFE, target=None, make=data.survey)
_ACCOUNTS = replace(_SURVEY, width=9, make=data.accounts, cluster=("unit",))
_REGIONS = replace(_panel(M, 2, data.regional_firms), target=None, cluster=("worker",))

UNEVEN = {
    "unbalanced": _SURVEY,
    "unbalanced-wide": replace(_SURVEY, width=30),
    "accounts": _ACCOUNTS,
    "accounts-100000": replace(_ACCOUNTS, rows=100_000),
    "accounts-10000": replace(_ACCOUNTS, rows=10_000),
    "state-year": replace(_SURVEY, absorbed=("state", "year")),
    "state-trends": replace(_SURVEY, absorbed=("unit", "state[year]", "year")),
    "regions": _REGIONS,
    "populations": replace(_REGIONS, change=data.with_populations, weights="w"),
    "firm-year": replace(EFFECTS["sticky-cluster"], target=None, absorbed=("worker", "firm^year")),
}

VARIANTS = {
    "row-major": _vary("tall", given_as="arrays"),
    "float32": _vary("tall", change=data.as_float32),
    "integers": _vary("tall", change=data.as_integers),
    "missing": _vary("tall", change=data.with_gaps),
    "weights": _vary("tall", change=data.with_weights, weights="w"),
    "chunks": _vary("tall", given_as="chunks"),
    "ill-conditioned": _vary("tall", change=data.ill_conditioned, contenders=("polars-ds", "statsmodels")),
    "rows-1000": _vary("tall", rows=1_000),
    "rows-50000": _vary("tall", rows=50_000),
    "regressors-1": _vary("tall", width=1),
    "regressors-2000": _vary("wide", rows=20_000, width=2_000),
    "flights": Workload(336_776, 2, None, _FEREG, data.flights, absorbed=("aircraft", "destination", "day")),
    "groups-tiny": _vary("groups", rows=4 * M, make=groups_of(8)),
    "groups-huge": _vary("groups", make=groups_of(100_000)),
    "groups-20-regressors": _vary("groups", width=20),
    "rolling-20-regressors": _vary("rolling", rows=200_000, width=20),
}

WORKLOADS = MAIN | EFFECTS | SHUFFLED | TEXT | UNEVEN | VARIANTS
