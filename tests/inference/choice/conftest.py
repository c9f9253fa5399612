import numpy as np
import polars as pl
import pytest


@pytest.fixture
def draw():
    def draw(seed, n=150):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(6, n)) + rng.normal(size=n)
        columns = {f"x{k}": each for k, each in enumerate(x)}
        g, h, z = rng.integers(3, size=n), rng.integers(4, size=n), rng.normal(size=n)
        return pl.DataFrame(
            columns
            | {
                "y": rng.normal(size=6) * 0.25 @ x + 0.4 * g + 0.3 * (h == 1) * x[0] + rng.normal(size=n),
                "g": np.array(list("abc"))[g],
                "h": np.array(list("pqrs"))[h],
                "unit": rng.integers(12, size=n),
                "year": rng.integers(5, size=n),
                "z": z,
                "d": z + rng.normal(size=n),
                "w": rng.uniform(0.5, 2, n),
                "count": rng.integers(1, 4, n),
                "fold": rng.permutation(n) % 4,
            }
        )

    return draw
