"""The textbook formulas, on dense matrices with every dummy written out."""

import numpy as np
import pandas as pd
from formulaic import model_matrix


def panel(seed=0, n=240):
    """An unbalanced panel with unequal variances and errors shared within firms."""
    rng = np.random.default_rng(seed)
    cells = rng.choice(24 * 14, n, replace=False)
    data = pd.DataFrame({"firm": cells // 14, "year": 2000 + cells % 14})
    data["state"], data["site"] = data.firm % 9, rng.integers(0, 11, n)
    data["g"], data["h"] = rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]), rng.choice(list("uv"), n, p=[0.6, 0.4])
    for name in ("z", "z1", "z2", "z3", "u"):
        data[name] = rng.normal(size=n)
    data["x"] = rng.uniform(1, 4, n) + rng.uniform(size=24)[data.firm]
    data["w"], data["count"] = rng.uniform(0.2, 3, n), rng.integers(1, 4, n)
    data["d1"] = data.z1 + data.z2 + data.u + rng.normal(size=n)
    data["d2"] = data.z2 - data.z3 + data.x + rng.normal(size=n)
    data["y"] = data.x - data.z + (data.g == "b") + data.d1 + rng.normal(size=24)[data.firm] + data.u * data.x
    return data


def matrix(terms, data):
    return np.asarray(model_matrix(terms, data), dtype=float)


def together(column):
    values = np.asarray(column)
    return values[:, None] == values


class Dense:
    """Weighted least squares on the regressors and dummies. `pinv` gives the regressors' coefficients only."""

    def __init__(self, data, terms, effects=(), weights=None, instruments=None):
        roots = np.sqrt(data[weights].to_numpy(float))[:, None] if weights else np.ones((len(data), 1))
        dummies = [pd.get_dummies(data[name]).to_numpy(float) for name in effects]
        own = matrix(terms, data)[:, bool(effects) :]
        actual = design = np.hstack([own, *dummies]) * roots
        if instruments:
            basis = np.hstack([matrix(instruments, data), *dummies]) * roots
            design = basis @ np.linalg.pinv(basis, rcond=1e-11) @ actual
        inverse, y = np.linalg.pinv(design, rcond=1e-11), data.y.to_numpy() * roots[:, 0]
        self.data, self.n, self.k = data, len(data), own.shape[1]
        self.hat, self.pinv, self.e = design @ inverse, inverse[: self.k], y - actual @ inverse @ y
        self.rank, self.b = round(self.hat.trace()), self.pinv @ y

    def sandwich(self, kernel, e=None):
        scores = self.pinv * (self.e if e is None else e)
        return scores @ kernel @ scores.T

    def hc(self, number):
        room = 1 - self.hat.diagonal()
        factor = self.n / (self.n - self.rank) if number == 1 else room ** -max(0, number - 1)
        return self.sandwich(np.eye(self.n) * factor)

    def cr1(self, names, parameters=None):
        count = min(self.data[name].nunique() for name in names)
        shared = np.any([together(self.data[name]) for name in names], axis=0)
        return self.sandwich(shared) * count / (count - 1) * (self.n - 1) / (self.n - (parameters or self.rank))

    def adjustment(self, name, power):
        values, vectors = np.linalg.eigh((np.eye(self.n) - self.hat) * together(self.data[name]))
        return vectors * np.where(values > 1e-9, np.abs(values) + 1e-300, np.inf) ** -power @ vectors.T

    def adjusted(self, name, power):
        return self.sandwich(together(self.data[name]), self.adjustment(name, power) @ self.e)

    def loadings(self, name, contrasts):
        """For each contrast, a column for each cluster: the weights of the errors in its adjusted score."""
        members = pd.get_dummies(self.data[name]).to_numpy(float)
        moved = contrasts @ self.pinv @ self.adjustment(name, 0.5)
        return (np.eye(self.n) - self.hat) @ (moved[:, :, None] * members)

    def satterthwaite(self, name, contrasts):
        u = self.loadings(name, contrasts)
        products = u.transpose(0, 2, 1) @ u
        return np.einsum("cgg->c", products) ** 2 / np.square(products).sum(axis=(1, 2))

    def wishart(self, name, rows):
        """The degrees of freedom of a joint test, by matching the total variance of the standardised covariance."""
        u = self.loadings(name, rows)
        u = np.einsum("ts,sig->tig", np.linalg.inv(np.linalg.cholesky(np.einsum("sig,tig->st", u, u))), u)
        products = np.einsum("sig,tih->stgh", u, u, optimize=True)
        variance = np.einsum("stgh,tsgh", products, products) + np.einsum("ssgh,ttgh", products, products)
        return len(rows) * (len(rows) + 1) / variance

    def bartlett(self, time, lags, unit=None):
        places = np.unique(self.data[time], return_inverse=True)[1]
        kernel = np.maximum(0, 1 - np.abs(places[:, None] - places) / (lags + 1))
        return self.sandwich(kernel * together(self.data[unit]) if unit else kernel)


def wald(b, vcov, rows, values=0.0):
    gaps = rows @ b - values
    return gaps @ np.linalg.solve(rows @ vcov @ rows.T, gaps) / len(gaps)
