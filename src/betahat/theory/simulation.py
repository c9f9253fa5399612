"""Monte Carlo: estimators applied to many samples y = Xb + e, a batch of samples at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from betahat.errors import DataError, OptionError, suggest
from betahat.linalg.arrays import Matrix, Vector
from betahat.models.output import table
from betahat.report.listing import listing
from betahat.report.plots.theory_plots import sampling
from betahat.theory.regressors import Regressors, finite
from betahat.theory.running_sums import RunningSums

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Estimator: TypeAlias = Callable[[Matrix, Matrix], Any]
Sampler: TypeAlias = Callable[[np.random.Generator, tuple[int, int]], Any]

KEPT_DRAWS = 10_000
_BATCH_VALUES = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """What each estimator did on the same samples. A column ending in `_se` is a Monte Carlo standard error."""

    terms: tuple[str, ...]
    beta: Vector
    sigma: Vector
    """The errors' standard deviation in each row, which `risk` takes too."""
    replications: int
    draws: Mapping[str, Matrix]
    """Each estimator's first `KEPT_DRAWS` estimates, a row for each replication."""
    _tallies: Mapping[str, RunningSums]
    _pandas: bool

    def tidy(self) -> Any:
        """Return `estimator, term, bias, bias_se, variance, variance_se, mse, mse_se`."""
        parts = [tally.by_coefficient() for tally in self._tallies.values()]
        names = {"estimator": [name for name in self._tallies for _ in self.terms], "term": [*self.terms] * len(parts)}
        return table(names | {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}, self._pandas)

    def _totals(self) -> dict[str, Any]:
        parts = [tally.in_total() for tally in self._tallies.values()]
        return {"estimator": list(self._tallies)} | {key: np.array([part[key] for part in parts]) for key in parts[0]}

    def glance(self) -> Any:
        """Return `estimator, squared_bias, variance, mse, mse_se`, summed over the coefficients."""
        return table(self._totals(), self._pandas)

    def plot(self, term: str | None = None, *, ax: Any = None, labels: Mapping[str, str] | None = None) -> "Figure":
        """Return the sampling distributions of one coefficient (by default the last), and each estimator's MSE."""
        term = self.terms[-1] if term is None else term
        if term not in self.terms:
            raise OptionError(f"There is no coefficient {term!r}. {suggest(str(term), self.terms)}")
        k, totals = self.terms.index(term), self._totals()
        draws = {name: each[:, k] for name, each in self.draws.items()}
        return sampling(term, self.beta[k], draws, totals["squared_bias"], totals["variance"], ax=ax, labels=labels)

    def __repr__(self) -> str:
        note = "Summed over the coefficients; tidy() has each one. mse_se is the Monte Carlo error."
        return listing(f"Simulation of {self.replications:,} samples of {len(self.sigma):,} rows", self._totals(), note)


def simulate(
    estimators: Any,
    X: Any,
    beta: Any,
    sigma: Any = 1.0,
    *,
    errors: str | Sampler = "normal",
    df: float = 5.0,
    replications: int = 10_000,
    seed: int = 0,
) -> Simulation:
    """Draw samples y = X beta + e with X fixed, and measure each estimator's bias, variance and MSE.

    Args:
        estimators: One estimator, or a dict of them by name. Each is "ols", a matrix A as `risk` takes it, or a
            function f(X, Y) from a matrix with a column for each sample to one with a column of estimates for
            each. Wrap a function of a single sample in `one_at_a_time`.
        X: The regressors, with a column of ones if there is an intercept; or a fit, for its `design_matrix()`.
        beta: The true coefficients.
        sigma: The errors' standard deviation: one number, or one for each row.
        errors: "normal"; "t", which is heavy-tailed; "heteroskedastic", which is normal with a variance in
            proportion to the row's leverage; or a function f(generator, shape) of draws, which sigma multiplies.
            The named kinds all have mean variance sigma².
        df: The degrees of freedom of "t", above 2. Only above 4 can the errors of variances and MSEs be trusted.
        replications: The number of samples. Memory does not grow with it.
        seed: The same seed gives the same samples.
    """
    for name, value, least in (("replications", replications, 2), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise OptionError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    regressors = Regressors.of(X)
    regressors.matrix.flags.writeable = False  # every estimator must see the same data
    truth, deviations, sampler = regressors.truth(beta), regressors.deviations(sigma), _sampler(errors, df)
    if errors == "heteroskedastic":
        leverage = np.einsum("ij,ji->i", regressors.matrix, regressors.pinv).clip(0)
        deviations = deviations * np.sqrt(leverage / leverage.mean())
    functions = {name: _function(name, each, regressors) for name, each in _named(estimators).items()}
    tallies: dict[str, RunningSums] = {}
    draws = {name: np.empty((min(replications, KEPT_DRAWS), len(truth))) for name in functions}
    for start, samples in _samples(regressors.matrix @ truth, deviations, sampler, replications, seed):
        for name, function in functions.items():
            estimates = function(samples)
            draws[name][start : start + samples.shape[1]] = estimates.T[: max(0, KEPT_DRAWS - start)]
            misses = estimates - truth[:, None]
            tallies[name] = tallies[name].extended(misses) if start else RunningSums.of(misses)
    return Simulation(regressors.names, truth, deviations, int(replications), draws, tallies, regressors.pandas)


def one_at_a_time(function: Callable[[Matrix, Vector], Any]) -> Estimator:
    """Return an estimator for `simulate` that calls function(X, y) on each sample in turn."""
    return lambda X, Y: np.array([np.ravel(function(X, y)) for y in Y.T]).T


def _named(estimators: Any) -> dict[str, Any]:
    if not isinstance(estimators, Mapping):
        return {estimators if isinstance(estimators, str) else "estimator": estimators}
    if not estimators:
        raise OptionError("There are no estimators to simulate. Pass a dict such as {'OLS': 'ols'}.")
    return {str(name): each for name, each in estimators.items()}


def _function(name: str, estimator: Any, regressors: Regressors) -> Callable[[Matrix], Matrix]:
    """Return the map from samples to estimates, each in columns."""
    if not callable(estimator) or hasattr(estimator, "shape"):
        return regressors.estimator(estimator, f"The estimator {name!r}").__matmul__
    size = len(regressors.names)

    def apply(samples: Matrix) -> Matrix:
        if samples.shape[1] == size > 1:  # a square result would not show that it was transposed
            return np.hstack([apply(samples[:, :1]), apply(samples[:, 1:])])
        estimates = np.atleast_2d(finite(estimator(regressors.matrix, samples), f"The result of {name!r}"))
        if estimates.shape != (size, samples.shape[1]):
            raise DataError(
                f"Given Y of shape {samples.shape}, a column for each sample, {name!r} returned shape "
                f"{estimates.shape}, not {(size, samples.shape[1])}. If it takes one sample, wrap it in one_at_a_time."
            )
        return estimates

    return apply


def _sampler(errors: str | Sampler, df: float) -> Sampler:
    if callable(errors):
        return lambda generator, shape: finite(errors(generator, shape), "The draw of errors")
    if errors not in (kinds := ("normal", "t", "heteroskedastic")):
        raise OptionError(f"There are no errors of the kind {errors!r}. {suggest(str(errors), kinds)}")
    if errors != "t":
        return lambda generator, shape: generator.standard_normal(shape)
    if not isinstance(df, int | float | np.number) or not 2 < df < np.inf:
        raise OptionError(f"df must be a number above 2, or the errors have no variance, and is {df!r}.")
    return lambda generator, shape: generator.standard_t(df, shape) * np.sqrt(1 - 2 / df)


def _samples(mean: Vector, deviations: Vector, sampler: Sampler, count: int, seed: int) -> Iterator[tuple[int, Matrix]]:
    """Yield the number of samples so far, and a batch with a column for each new one."""
    generator, step = np.random.default_rng(seed), max(1, _BATCH_VALUES // len(mean))
    for start in range(0, count, step):
        samples = sampler(generator, shape := (min(step, count - start), len(mean)))
        if samples.shape != shape:
            raise DataError(f"The function for errors was asked for shape {shape}, and returned {samples.shape}.")
        samples *= deviations
        samples += mean
        samples.flags.writeable = False
        yield start, samples.T
