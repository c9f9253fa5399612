"""Inference that holds with few clusters."""

from collections.abc import Sequence

from betahat.inference.bootstrap.draws import Resampling
from betahat.models.bootstrapping import Bootstrap, bootstrap
from betahat.models.methods.view import View


class BootstrapMethods(View):
    """The wild bootstrap."""

    def bootstrap(
        self,
        hypothesis: str | Sequence[str],
        reps: int = 9999,
        *,
        draws: str | None = None,
        seed: int = 0,
        level: float = 0.95,
        draw_by: str | None = None,
    ) -> Bootstrap:
        """Test linear restrictions by the restricted wild bootstrap, and give the exact confidence set of a single one.

        It draws by the fit's clusters, or without any by observation. With instruments it draws the Anderson-Rubin
        test. Reads the data again.

        Args:
            hypothesis: As for `test`, such as "treated = 0.7".
            reps: The number of draws. If there are no more patterns than that, each is used once.
            draws: "rademacher" or "webb"; by default the second under 12 clusters.
            seed: Settles the draws, whatever the order of the rows.
            level: The confidence level of the set.
            draw_by: With several ways of clustering, the one to draw by; by default that with the fewest clusters.
        """
        return bootstrap(self._regression, hypothesis, Resampling(reps, draws, seed, level, draw_by))
