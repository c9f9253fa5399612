"""Errors that R's sandwich, fixest and estimatr gave: see from_r/errors.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import betahat as bh

STORED = pd.read_csv(Path(__file__).parent / "from_r" / "errors.csv", index_col="case")
PLAIN, EFFECTS, INSTRUMENTED = "y ~ x + d", "y ~ x + d | firm + year", "y ~ x | d ~ z1 + z2"
CASES = {
    **{f"sandwich HC{k}": (PLAIN, {"vcov": f"HC{k}", "weights": "w"}) for k in range(4)},
    **{f"sandwich CR{k}": (PLAIN, {"vcov": f"CR{k}", "cluster": "site"}) for k in (1, 2, 3)},
    "sandwich NW": (PLAIN, {"vcov": "NW", "lags": 4}),
    **{f"fixest {kind}": (EFFECTS, {"vcov": kind, "weights": "w"}) for kind in ("HC1", "HC3")},
    "fixest CR1": (EFFECTS, {"cluster": "site", "weights": "w"}),
    "fixest NW": (EFFECTS, {"vcov": "NW", "lags": 3, "time": "year", "panel": "firm", "weights": "w"}),
    "fixest DK": (EFFECTS, {"vcov": "DK", "lags": 3, "time": "year", "weights": "w"}),
    "fixest two-way": (PLAIN, {"cluster": ["firm", "site"]}),
    "fixest Conley": (PLAIN, {"vcov": bh.Conley("lat", "lon", cutoff_km=100)}),
    "estimatr CR2": ("y ~ x + d | year", {"vcov": "CR2", "cluster": "site"}),
    **{f"estimatr instruments {kind}": (INSTRUMENTED, {"vcov": kind, "weights": "w"}) for kind in ("HC2", "HC3")},
    "estimatr instruments CR2": (INSTRUMENTED, {"vcov": "CR2", "cluster": "site"}),
}


def made():
    i = np.arange(1, 241)
    wave = np.sin(np.arange(9)[:, None] * i**2)
    data = pd.DataFrame({"firm": (i - 1) // 12, "year": (i - 1) % 12, "site": i**2 % 23, "z1": wave[1], "z2": wave[2]})
    data = data.assign(x=wave[3] + np.sin(data.firm), w=1.5 + wave[4], d=wave[1] + wave[2] / 2 + wave[5])
    data["y"] = data.x + data.d + wave[5] + wave[6] * (1 + data.x.abs()) + np.cos(data.firm**2)
    return data.assign(lat=40 + 5 * (i % 6) + wave[7] / 10, lon=5 * (i % 7) + wave[8] / 10)


@pytest.mark.parametrize("case", STORED.index)
def test_the_error_is_that_of_r(case):
    formula, options = CASES[case]
    row = bh.ols(formula, made(), **options).tidy().set_index("term").loc["d" if formula == INSTRUMENTED else "x"]
    assert row.std_error == pytest.approx(STORED.error[case], rel=1e-8)
    assert np.isnan(STORED.df[case]) or row.df == pytest.approx(STORED.df[case], rel=1e-8)
