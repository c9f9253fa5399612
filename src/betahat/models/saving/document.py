"""A solution as a JSON value: the moments it came from and the design that gives them meaning.

Solving again is exact and gives the same bits on any machine, so the factorisation is not stored.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.estimate.absorption import system_of
from betahat.estimate.assembly import assemble
from betahat.estimate.gathering import layout_of
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve_for
from betahat.models.saving.designs import read_design, read_specification, write_design, write_specification
from betahat.models.saving.saved_effects import read_absorbed, write_absorbed
from betahat.models.saving.saved_sums import read_moments, write_moments
from betahat.models.saving.values import LevelReader, LevelWriter, read_pair, read_plain, write_pair
from betahat.sources.labels import Combinations, Levels, Values


class _UsedLevelWriter(LevelWriter):
    """Leaves out the labels that no fitted row has, which a combination's parts and a declared order may hold."""

    def __init__(self) -> None:
        super().__init__()
        self._pruned: dict[Levels, Levels] = {}

    def levels(self, levels: Levels) -> int:
        """Return the place of some levels in the list."""
        if levels not in self._pruned:
            self._pruned[levels] = _pruned(levels)
        return super().levels(self._pruned[levels])


def _pruned(levels: Levels) -> Levels:
    if isinstance(levels, Combinations):
        return Combinations([part.used() for part in levels.parts])
    assert isinstance(levels, Values)
    if levels.declared is None:
        return levels
    return Values(levels.values, levels.take(levels.order()).values, levels.value_labels)


def write_solution(solution: Solution, sums: bool) -> dict[str, Any]:
    """Without `sums`, nothing of the absorbed levels is written but their labels and effects."""
    system, levels = solution.system, LevelWriter() if sums else _UsedLevelWriter()
    design, none = system.design, np.zeros(0, dtype=np.int64)
    if not sums:
        design = replace(design, singletons=[each.take(none) for each in design.singletons])
    return {
        "specification": write_specification(design.specification),
        "design": write_design(design, levels),
        "moments": write_moments(system.moments, levels, sums),
        "levels": levels.stored,
        "absorbed": write_absorbed(solution, sums) if system.absorbed.levels else None,
        "response": solution.roles.response,
        "refinement": None if solution.refinement is None else write_pair(solution.refinement),
    }


def read_solution(stored: Any) -> Solution:
    """Read what `write_solution` wrote, in any format."""
    levels = LevelReader(stored["levels"])
    specification = read_specification(stored["specification"])
    design = read_design(stored["design"], specification, levels)
    moments = read_moments(stored["moments"], specification, levels)
    layout = layout_of(moments)
    products = assemble(layout, moments)
    if design.effects:
        system = System(
            design, layout, moments, products, *read_absorbed(stored["absorbed"], design, moments, len(products))
        )
    else:
        system = system_of(design, layout, moments, products)
    solution = solve_for(system, read_plain(int, stored["response"]))
    if stored["refinement"] is None:
        return solution
    return solution.refined(read_pair(stored["refinement"], (len(solution.kept) + 1,) * 2))
