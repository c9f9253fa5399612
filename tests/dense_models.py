"""Models of every kind, each beside its dense matrices as formulaic and pandas build them."""

import warnings
from types import SimpleNamespace

import formulaic
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import betahat as bh

# The regressors, the fixed effects and the options.
MODELS = {
    "plain": ("x + z", [], {}),
    "origin": ("0 + x + z", [], {}),
    "cells": ("0 + g + x", [], {}),
    "factors": ("x * g + z + g:h", [], {}),
    "dropped": ("x + z + twice + g", [], {}),
    "precision": ("x + z + g", [], {"weights": "w"}),
    "frequency": ("x + z + g", [], {"weights": "count", "weight_kind": "frequency"}),
    "one effect": ("x + z + g", ["firm"], {}),
    "two effects": ("x + z", ["firm", "worker"], {"weights": "w"}),
    "three effects": ("x + z:g", ["firm", "worker", "h"], {"weights": "count", "weight_kind": "frequency"}),
}


@pytest.fixture(scope="session")
def data():
    """An unbalanced panel in two unconnected halves, with gaps, zero weights and a singleton."""
    rng, n = np.random.default_rng(1), 160
    half = np.arange(n) % 2
    frame = pd.DataFrame(
        {
            "z": rng.normal(3, 2, n),
            "g": rng.choice(list("abc"), n),
            "h": rng.choice(list("uv"), n),
            "firm": rng.integers(0, 4, n) + 10 * half,
            "worker": rng.integers(0, 9, n) + 100 * half,
            "w": rng.uniform(0.2, 3, n),
            "count": rng.integers(0, 4, n),
            "instrument": rng.normal(size=n),
        },
        index=np.arange(n)[::-1] * 3,
    )
    frame["x"] = 0.4 * frame.z + (frame.g == "b") + 0.1 * frame.firm + frame.instrument + rng.normal(size=n)
    frame["twice"] = 2 * frame.z
    frame["y"] = 1 + 2 * frame.x - frame.z + (frame.g == "c") + np.sin(frame.firm) + rng.normal(size=n)
    frame.iloc[[4, 50], frame.columns.get_loc("x")] = np.nan
    frame.iloc[7, frame.columns.get_loc("worker")] = 999
    return frame


@pytest.fixture(scope="session", params=MODELS)
def model(request, data):
    terms, effects, options = MODELS[request.param]
    formula = f"y ~ {terms}" + (f" | {' + '.join(effects)}" if effects else "")
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = bh.ols(formula, data, **options)
    used = fit.fitted.notna().to_numpy()
    rows = data[used]
    X = formulaic.model_matrix(terms, rows)[list(fit.coef)].to_numpy(float)
    D = np.hstack([np.empty((len(rows), 0)), *(pd.get_dummies(rows[name]).to_numpy(float) for name in effects)])
    w = rows[options["weights"]].to_numpy(float) if options else np.ones(len(rows))

    def pinv(columns):
        return np.linalg.pinv(columns * np.sqrt(w)[:, None], rcond=1e-11) * np.sqrt(w)

    return SimpleNamespace(
        fit=fit, used=used, rows=rows, X=X, D=D, y=rows.y.to_numpy(), w=w, pinv=pinv, effects=effects, options=options
    )


@pytest.fixture
def drawing():
    matplotlib.use("Agg")
    yield
    plt.close("all")
