"""A row that alone links two parts has no residual, however little it weighs, or else the fit is refused."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.errors import ConvergenceError


@pytest.mark.parametrize("effects", ["worker + firm", "worker + firm + year", "worker + firm + year[z]"])
@pytest.mark.parametrize("orders", [12, 15, 18, 20, 22, 30])
def test_a_light_bridge_is_fitted_exactly_or_refused(effects, orders):
    rng, (part, worker, _) = np.random.default_rng(orders), np.indices((3, 60, 8)).reshape(3, -1)
    part, worker, firm = np.append([0, 1], part), np.append([0, 0], worker), 5 * np.append([1, 2], part)
    data = pl.DataFrame(dict(zip("xyz", rng.normal(size=(3, len(part))), strict=True))).with_columns(
        worker=60 * part + worker,
        firm=firm + rng.integers(5, size=len(part)),
        year=rng.integers(4, size=len(part)),
        w=np.append([10.0**-orders] * 2, rng.uniform(1, 2, len(part) - 2)),
    )
    try:
        residuals = bh.ols(f"y ~ x | {effects}", data, weights="w").residuals
    except ConvergenceError as error:
        assert orders > 15 and "weights are negligible" in str(error)
        assert bh.ols(f"y ~ x | {effects}", data, weights="w", where="w > 1e-10").nobs == len(data) - 2
    else:
        assert np.abs(residuals[:2]).max() < 1e-6
