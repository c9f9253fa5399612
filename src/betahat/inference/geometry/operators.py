"""X⁺, P and Q as scipy operators over the used rows. Each product reads the data again."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from betahat.errors import DataError, LimitError, OptionError
from betahat.estimate.passes import Passes
from betahat.estimate.solution import Solution
from betahat.inference.geometry.frisch_waugh import index_of_term
from betahat.inference.geometry.projections import Position, Projector
from betahat.linalg.arrays import Matrix, Vector
from betahat.sources.floats import floats

MAX_DENSE = 50_000_000
"""Entries in an operator's dense form: 400 MB, or a hat matrix of 7,071 rows."""

_PANEL = 256  # vectors that share a pass

if TYPE_CHECKING:
    _Base = LinearOperator[np.float64]
else:
    _Base = LinearOperator


def _is_array(operand: Any) -> bool:
    return not (isinstance(operand, LinearOperator) or np.isscalar(operand))


class _Algebra(_Base):
    """An operator that numpy can read as its matrix, as it can any sum, product or power of such operators."""

    name = "The operator"

    def toarray(self) -> Matrix:
        """Return the dense matrix, unless it has more than `MAX_DENSE` entries."""
        height, width = self.shape
        if height * width > MAX_DENSE:
            raise LimitError(
                f"{self.name} as a dense matrix would be {height:,} by {width:,} and take "
                f"{8e-9 * height * width:,.1f} GB; the limit is {MAX_DENSE:,} entries. Multiply vectors by it with @."
            )
        return self._dense()

    def _dense(self) -> Matrix:
        height, width = self.shape
        return np.asarray(self.T.matmat(np.eye(height)).T if height < width else self.matmat(np.eye(width)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Matrix:
        return np.asarray(self.toarray(), dtype=dtype)

    def diagonal(self) -> Vector:
        """Return the diagonal of the dense matrix."""
        return self.toarray().diagonal()

    def trace(self) -> float:
        """Return the sum of the diagonal."""
        return float(self.diagonal().sum())

    def dot(self, x: Any) -> Any:
        """Return the product with an array, a number or an operator."""
        return _composed(super().dot(x))

    def __matmul__(self, x: Any) -> Any:
        return _composed(super().__matmul__(x))

    def __mul__(self, x: Any) -> Any:
        return _composed(super().__mul__(x))

    def __rmul__(self, x: Any) -> Any:
        return _composed(super().__rmul__(x))

    def __truediv__(self, x: Any) -> Any:
        return _composed(super().__truediv__(x))

    def __pow__(self, p: Any) -> Any:
        return _composed(super().__pow__(p))

    def __neg__(self) -> Any:
        return _composed(super().__neg__())

    def __add__(self, x: Any) -> Any:
        return _composed(super().__add__(x)) if isinstance(x, LinearOperator) else self.toarray() + x

    def __radd__(self, x: Any) -> Any:
        return x + self.toarray()

    def __rsub__(self, x: Any) -> Any:
        return x - self.toarray()


class _Composite(_Algebra):
    """What scipy makes of a sum, product or power."""

    def __init__(self, inner: _Base) -> None:
        self._inner = inner
        super().__init__(np.dtype(np.float64), inner.shape)  # type: ignore[call-arg]

    def _matmat(self, X: Any) -> Any:
        return self._inner.matmat(X)

    def _adjoint(self) -> "_Composite":
        return _Composite(self._inner.T)

    _transpose = _adjoint

    def __repr__(self) -> str:
        return f"<A {self.shape[0]:,} by {self.shape[1]:,} operator made of others, not stored>"


def _composed(result: Any) -> Any:
    return _Composite(result) if isinstance(result, LinearOperator) and not isinstance(result, _Algebra) else result


class Operator(_Algebra):
    """A linear map that is defined by a fit. `@`, `.T`, sums, products and scipy's solvers all work on it."""

    def __init__(self, solution: Solution, passes: Callable[[str], Passes], transposed: bool = False) -> None:
        self._solution, self._passes, self._transposed = solution, passes, transposed
        self._rows = solution.system.moments.sample.used
        shape = (self._rows, self._height()) if transposed else (self._height(), self._rows)
        super().__init__(np.dtype(np.float64), shape)  # type: ignore[call-arg]

    def _height(self) -> int:
        return self._rows

    def _apply(self, projector: Projector, vectors: Matrix) -> Matrix:
        """Return a row for each row of `vectors`."""
        raise NotImplementedError

    def _projector(self) -> Projector:
        return Projector(self._solution, self._passes(self.name))

    def matvec(self, x: Any) -> Any:
        """Multiply one vector."""
        return super().matvec(self._checked(x))

    def matmat(self, X: Any) -> Any:
        """Multiply the columns of a matrix."""
        return super().matmat(self._checked(X))

    def dot(self, x: Any) -> Any:
        """Return the product with an array, a number or an operator."""
        return super().dot(self._checked(x) if _is_array(x) else x)  # newer scipy would refuse a shape before matvec

    def __rmul__(self, x: Any) -> Any:
        if _is_array(x):
            self._adjoint()._checked(np.transpose(x))
        return super().__rmul__(x)

    def _checked(self, given: Any) -> Matrix:
        values = floats(given.toarray() if hasattr(given, "toarray") else given, "What an operator multiplies")
        if values.shape[:1] != (self.shape[1],):
            hint = f"Give it {self.shape[1]:,} rows."
            if values.shape[:1] == (self._solution.system.moments.sample.rows,):
                hint = "It covers only the rows used in the fit. Select them with ~np.isnan(fit.fitted)."
            raise DataError(f"{self.name} has shape {self.shape}, and cannot multiply shape {values.shape}. {hint}")
        return values

    def _matmat(self, X: Any) -> Matrix:
        vectors, projector = self._checked(X).T, self._projector()
        if 0 < len(vectors) <= _PANEL:
            return self._in_range(projector, vectors).T
        found = np.empty((len(vectors), self.shape[0]))
        for start in range(0, len(found), _PANEL):
            found[start : start + _PANEL] = self._in_range(projector, vectors[start : start + _PANEL])
        return found.T

    def _in_range(self, projector: Projector, vectors: Matrix) -> Matrix:
        """`_apply`, scaling the vectors by powers of two if their sums could leave float64's range."""
        squares = np.einsum("ji,ji->j", vectors, vectors)
        if squares.min() > 2.0**-200 and squares.max() < 2.0**200:
            return self._apply(projector, vectors)
        if not np.isfinite(sizes := np.abs(vectors).max(axis=1, initial=0.0)).all():
            raise DataError(f"{self.name} was given missing or infinite values, which would spread to every row.")
        exponents = np.frexp(sizes)[1][:, None]
        return np.ldexp(self._apply(projector, np.ldexp(vectors, -exponents)), exponents)  # type: ignore[no-any-return]

    def _adjoint(self) -> Self:
        return type(self)(self._solution, self._passes, not self._transposed)

    _transpose = _adjoint

    def __repr__(self) -> str:
        flipped = ", transposed" if self._transposed else ""
        return f"<{self.name}{flipped}: a {self.shape[0]:,} by {self.shape[1]:,} operator, not stored>"


class Pseudoinverse(Operator):
    """X⁺ = (X'WX)⁻¹X'W, which turns a response into its coefficients. Its rows are in the order of `coef`.

    X has had any fixed effects removed, and with instruments it holds the first stages' fitted values.
    """

    name = "The pseudoinverse"

    def _height(self) -> int:
        return len(self._solution.kept)

    def _apply(self, projector: Projector, vectors: Matrix) -> Matrix:
        if self._transposed:
            return projector.evaluate(Position((vectors @ self._solution.directions).T), weighted=True)
        return (self._solution.directions @ projector.measure(vectors, weighted=True, effects=False).coordinates).high.T

    def row(self, term: str) -> Vector:
        """Return the weight that each used row's response gets in one coefficient."""
        direction = self._solution.directions[index_of_term(self._solution, term)]
        return self._projector().evaluate(Position(direction[:, None]), weighted=True)[0]  # type: ignore[no-any-return]

    def diagonal(self) -> Vector:
        """Refuse, as it is not square."""
        raise OptionError("The pseudoinverse maps rows to terms, so it has no diagonal. Use .row(term), or fit.hat.")


class Hat(Operator):
    """P = XX⁺, with the fixed effects' dummies in X, which turns a response into its fitted values."""

    name = "The hat matrix"
    _complement = False

    def __init__(self, solution: Solution, passes: Callable[[str], Passes], transposed: bool = False) -> None:
        if solution.instruments is not None:
            raise OptionError(
                f"{self.name} is an orthogonal projection, which two-stage least squares is not. Use fit.pinv, "
                "which still turns a response into coefficients, or the hat matrix of a first stage."
            )
        super().__init__(solution, passes, transposed)

    def _apply(self, projector: Projector, vectors: Matrix) -> Matrix:
        position = projector.measure(vectors, weighted=not self._transposed, effects=True)
        return projector.evaluate(position, self._transposed, vectors if self._complement else None)

    def _dense(self) -> Matrix:
        try:
            found = self._projector().matrix()
        except LimitError:  # too many absorbed levels to factorise
            return super()._dense()
        if self._complement:
            np.subtract(0.0, found, out=found)
            found.flat[:: len(found) + 1] += 1
        return found.T if self._transposed else found

    def diagonal(self) -> Vector:
        """Return the diagonal, in one pass. That of P is the used rows' leverage."""
        leverage = self._projector().diagonal()
        return 1 - leverage if self._complement else leverage

    def trace(self) -> float:
        """Return the sum of the diagonal. That of P is the rank, which needs no pass."""
        return float(self._rows - self._solution.rank if self._complement else self._solution.rank)


class ResidualMaker(Hat):
    """Q = I - P, which turns a response into its residuals."""

    name = "The residual maker"
    _complement = True
