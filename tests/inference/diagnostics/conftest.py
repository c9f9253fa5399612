import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def sample():
    """Return a maker of frames with regressors, factors, weights, an instrument and unequal, skewed errors."""

    def make(rows=60, seed=0):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({name: rng.normal(3, 1, rows) for name in ("x", "z", "v")})
        frame["z"] += 0.5 * frame.x + frame.v
        frame["g"], frame["h"] = rng.choice(list("abcd"), rows), rng.choice(list("pqr"), rows)
        frame["w"], frame["count"] = rng.uniform(0.2, 3, rows), rng.integers(1, 4, rows)
        noise = rng.gamma(9, 0.3, rows) * (1 + frame.x / rows**0.5)
        frame["y"] = 1 + frame.x - 0.5 * frame.z + (frame.g == "b") + noise
        return frame

    return make


@pytest.fixture
def small_batches(monkeypatch):
    """Cut frames into batches of a few rows, down to one, so that every merge is used."""
    from betahat.sources import memory

    def parts(self):
        cuts = np.unique(np.minimum(np.cumsum([0, 1, 1, 2, 3, 17, 1, self.rows // 3, self.rows]), self.rows)).tolist()
        return (lambda rows=rows: memory.Slice(self, rows) for rows in map(slice, cuts, cuts[1:]))

    return lambda: monkeypatch.setattr(memory._Slices, "parts", parts)
