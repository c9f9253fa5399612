"""betahat's scikit-learn estimator beside LinearRegression."""

from collections.abc import Iterator

import numpy as np

from benchmarks import data
from benchmarks.table import Row, duration
from benchmarks.timing import Settings, best_time, isolated

SHAPES = (
    (200, 4, 1),
    (5_000_000, 10, 1),
    (1_000_000, 50, 1),
    (100_000, 400, 1),
    (1_000_000, 20, 10),
    (100_000, 20, 100),
)


def _fit(ours: bool, rows: int, features: int, targets: int, repeats: int) -> tuple[float, np.ndarray]:
    from sklearn.linear_model import LinearRegression

    from betahat.sklearn import OLS

    frame = data.numeric(rows, features)
    X, y = frame.drop("y").to_numpy(order="c"), frame["y"].to_numpy()
    if targets > 1:
        y = y[:, None] + np.random.default_rng(1).standard_normal((rows, targets))
    model = OLS() if ours else LinearRegression()
    return best_time(lambda: model.fit(X, y).coef_, repeats)


def beside_linear_regression(settings: Settings) -> Iterator[Row]:
    for rows, features, targets in SHAPES:
        shape = max(min(rows, 1_000), round(rows * settings.scale)), features, targets
        (ours, coef), (theirs, wanted) = (isolated(_fit, each, *shape, settings.repeats) for each in (True, False))
        agree = np.allclose(coef, wanted, rtol=1e-6, atol=0)
        measure = f"sklearn.OLS, {shape[0]:,} x {features}" + (f", {targets} targets" if targets > 1 else "")
        result = f"{theirs / ours:.1f}x" if agree else "DIFFER"
        yield Row([measure, duration(ours), f"LinearRegression: {duration(theirs)}", result], not agree)
