"""Panels with staggered adoption, and Sun and Abraham's estimator on dense matrices."""

import numpy as np
import pandas as pd
from inference.textbook import Dense
from pytest import approx

import betahat as bh

MODEL = "y ~ x | unit + year"
NUMBERS = ["estimate", "std_error", "df"]


def drawn(seed=0, cohorts=(2002, 2004, 2005, np.nan), units=32, kept=0.9):
    """An unbalanced, shuffled panel of 2000 to 2006, whose effects differ by cohort and grow."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * 7), 7)
    data = pd.DataFrame({"unit": unit, "year": 2000 + year, "g": np.resize(np.array(cohorts, float), units)[unit]})
    n, since = len(data), (data.year - data.g).fillna(-1)
    data = data.assign(x=rng.normal(size=n), z=rng.normal(size=n), w=rng.uniform(0.3, 3, n), n=rng.integers(1, 4, n))
    data["d"], data["lat"], data["lon"] = data.z + rng.normal(size=n), unit // 2 * 2.0, 0.0
    data["y"] = data.x + np.sin(unit) + 0.1 * year**2 + (since >= 0) * (1 + since) * (1 + unit % 4) + rng.normal(size=n)
    return data.sample(frac=kept, random_state=seed)


def study(data, formula=MODEL, **options):
    return bh.event_study(formula, data, **{"cohort": "g", "time": "year"} | options)


def same(found, wanted):
    assert list(found.tidy()["event_time"]) == list(wanted.tidy()["event_time"])
    for ours, theirs in ((found.tidy(), wanted.tidy()), (found.att, wanted.att)):
        assert ours[NUMBERS].to_numpy() == approx(theirs[NUMBERS].to_numpy(), rel=1e-9, nan_ok=True)
    assert found.fit.nobs == wanted.fit.nobs


def note(found, topic):
    (only,) = (each for each in found.notes if getattr(each, "topic", "") == topic)
    return only


def written_out(data, weights=None, ref=(-1,), control="x", instrument=None):
    """Return the dense fit, the event times, and rows of weights on its coefficients: one for each, then the att."""
    since = data.year - data.g
    cells = sorted({(g, e) for g, e in zip(data.g, since, strict=True) if e == e and e not in ref})
    dummies = pd.DataFrame({f"c{k}": 1.0 * ((data.g == g) & (since == e)) for k, (g, e) in enumerate(cells)})
    terms = " + ".join(dummies)
    instruments = instrument and f"{terms} + {instrument}"
    dense = Dense(data.join(dummies), f"{terms} + {control}", ["unit", "year"], weights, instruments)
    totals, own = dummies.mul(data[weights] if weights else 1, axis=0).sum().to_numpy(), np.array(cells)[:, 1]
    rows = np.array([*(own == e for e in np.unique(own)), own >= 0]) * totals
    return dense, np.unique(own), np.pad(rows / rows.sum(axis=1, keepdims=True), [(0, 0), (0, 1)])
