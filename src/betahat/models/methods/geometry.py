"""A fit as a projection: its operators, partial regressions and ridge path."""

from typing import TYPE_CHECKING, Any

from betahat.models.methods.view import View
from betahat.models.partial import Partial
from betahat.models.ridge import RidgePath

if TYPE_CHECKING:
    from betahat.inference.geometry.operators import Hat, Pseudoinverse, ResidualMaker


class GeometryMethods(View):
    """The fit as matrices and projections."""

    @property
    def pinv(self) -> "Pseudoinverse":
        """X⁺, which turns the used rows' responses into coefficients, as a scipy `LinearOperator`."""
        from betahat.inference.geometry.operators import Pseudoinverse  # scipy.sparse is slow to import

        return Pseudoinverse(self._solution, self._regression.passes)

    @property
    def hat(self) -> "Hat":
        """P, which turns the used rows' responses into fitted values, likewise."""
        from betahat.inference.geometry.operators import Hat

        return Hat(self._solution, self._regression.passes)

    @property
    def residual_maker(self) -> "ResidualMaker":
        """I - P, which turns the used rows' responses into residuals, likewise."""
        from betahat.inference.geometry.operators import ResidualMaker

        return ResidualMaker(self._solution, self._regression.passes)

    def partial(self, term: str) -> Partial:
        """Return one coefficient as a simple regression of residuals, and what the other terms did to it."""
        return Partial.of(self._regression, term)

    def ridge(self, alphas: Any = None, standardize: bool = False) -> RidgePath:
        """Minimise RSS + α Σ b² over the slopes for each α (by default, a wide range), without reading the data.

        With `standardize`, the penalty is on the slopes of columns scaled to standard deviation 1.
        """
        return RidgePath.of(self._regression, alphas, standardize, self._new_rows)
