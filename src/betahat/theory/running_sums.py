"""Running sums of an estimator's errors, from which come its bias, variance and MSE and their own errors."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.linalg.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class RunningSums:
    """Sums of the first four powers of each coefficient's error, and last of the total squared error.

    They are taken about the first batch's means, so that a large bias does not drown a small variance.
    """

    centres: Vector
    count: int
    sums: Matrix

    @staticmethod
    def of(errors: Matrix) -> "RunningSums":
        """Start from a batch with a column for each replication."""
        return RunningSums(_with_total(errors).mean(axis=1), 0, np.zeros((4, len(errors) + 1))).extended(errors)

    def extended(self, errors: Matrix) -> "RunningSums":
        """Return the sums with a further batch."""
        moved = _with_total(errors) - self.centres[:, None]
        squares = moved * moved
        sums = np.array([each.sum(axis=1) for each in (moved, squares, squares * moved, squares * squares)])
        return replace(self, count=self.count + errors.shape[1], sums=self.sums + sums)

    def _statistics(self) -> dict[str, Vector]:
        m, s2, s3, s4 = self.sums / self.count
        bias, variance = self.centres + m, s2 - m**2
        third, fourth = s3 - 3 * m * s2 + 2 * m**3, s4 - 4 * m * s3 + 6 * m**2 * s2 - 3 * m**4
        of_squares = fourth - variance**2

        def error(spread: Vector) -> Vector:
            return np.sqrt(np.maximum(spread, 0.0) / (self.count - 1))

        return {
            "bias": bias,
            "bias_se": error(variance),
            "variance": variance.clip(0),
            "variance_se": error(of_squares),
            "mse": bias**2 + variance.clip(0),
            "mse_se": error(of_squares + 4 * bias * third + 4 * bias**2 * variance),
        }

    def by_coefficient(self) -> dict[str, Vector]:
        """The variance has the divisor `count`, so that MSE is exactly squared bias plus variance."""
        return {name: values[:-1] for name, values in self._statistics().items()}

    def in_total(self) -> dict[str, float]:
        """Return the squared bias, variance and MSE summed over the coefficients, and that MSE's error."""
        each = self.by_coefficient()
        return {
            "squared_bias": each["bias"] @ each["bias"],
            "variance": each["variance"].sum(),
            "mse": each["mse"].sum(),
            "mse_se": self._statistics()["bias_se"][-1],
        }


def _with_total(errors: Matrix) -> Matrix:
    return np.vstack([errors, (errors * errors).sum(axis=0)])
