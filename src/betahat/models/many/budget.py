"""The limit on the regressions that the single solver fits in one call, each of which keeps its own matrices."""

from dataclasses import dataclass

from betahat.errors import LimitError
from betahat.estimate.solution import Solution
from betahat.messages import option

MAX_KEPT = 200_000_000
"""Columns² and `_APART` for each regression, at about 80 bytes each."""

_APART = 100  # what a regression keeps apart from its matrices
_TYPICAL = 100  # regressions that are taken to show what the rest will keep


@dataclass
class Budget:
    """A regression's columns are known only once its levels are, so the total is judged from those fitted so far."""

    planned: int
    _fitted: int = 0
    _kept: int = 0
    _last: object = None

    def add(self, solution: Solution | None) -> None:
        """Count a regression, or a failure, and refuse to go on if all of them would pass the limit."""
        if self.planned == 1:  # the limit on its columns is the lower
            return
        self._fitted += 1
        self._kept += _APART
        if solution and solution.basis is not self._last:  # outcomes share theirs
            self._last = solution.basis
            self._kept += len(solution.roles.regressors) ** 2
        if self._kept * self.planned > MAX_KEPT * max(self._fitted, min(self.planned, _TYPICAL)):
            raise LimitError(
                f"These {self.planned:,} regressions are fitted one at a time, and their matrices would pass the limit "
                f"of {MAX_KEPT:,} entries. Use fewer terms or models, or fit some groups or units at a time with ",
                option("where"),
                ".",
            )
