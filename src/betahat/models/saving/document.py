"""A solution as a JSON value: the moments it came from and the design that gives them meaning.

Solving again is exact and gives the same bits on any machine, so the factorisation is not stored.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.estimate.absorbed import Absorbed
from betahat.estimate.absorption import absorber_of, system_of
from betahat.estimate.assembly import assemble
from betahat.estimate.cells import codes_among
from betahat.estimate.gathering import layout_of
from betahat.estimate.solution import Solution
from betahat.estimate.system import System
from betahat.estimate.two_stage import solve_for
from betahat.models.saving.designs import read_design, read_specification, write_design, write_specification
from betahat.models.saving.sums import read_moments, write_moments
from betahat.models.saving.values import (
    LevelReader,
    LevelWriter,
    check,
    read_pair,
    read_plain,
    write_pair,
)


def write_solution(solution: Solution) -> dict[str, Any]:
    system, levels = solution.system, LevelWriter()
    absorbed = {"within": write_pair(system.within), "effects": list(map(write_pair, system.absorbed.shares))}
    return {
        "specification": write_specification(system.design.specification),
        "design": write_design(system.design, levels),
        "moments": write_moments(system.moments, levels),
        "levels": levels.stored,
        "absorbed": absorbed if system.absorbed.shares else None,
        "response": solution.roles.response,
        "refinement": None if solution.refinement is None else write_pair(solution.refinement),
    }


def read_solution(stored: Any) -> Solution:
    levels = LevelReader(stored["levels"])
    specification = read_specification(stored["specification"])
    design = read_design(stored["design"], specification, levels)
    moments = read_moments(stored["moments"], specification, levels)
    layout = layout_of(moments)
    products = assemble(layout, moments)
    system = system_of(replace(design, effects=None), layout, moments, products)
    if design.effects:
        if moments.cells and len(design.effects) > 1:
            for codes, known in zip(codes_among(moments.cells.joined(), design.effects), design.effects, strict=True):
                check(np.array_equal(np.unique(codes), np.arange(len(known))), "the cells do not match the levels")
        pairs = zip(stored["absorbed"]["effects"], design.effects, strict=True)
        effects = [read_pair(each, (len(known), len(products))) for each, known in pairs]
        within = read_pair(stored["absorbed"]["within"], products.shape)
        system = System(
            design,
            layout,
            moments,
            products,
            within,
            Absorbed(absorber_of(moments, design.effects), design.effects, effects),
        )
    solution = solve_for(system, read_plain(int, stored["response"]))
    if stored["refinement"] is None:
        return solution
    return solution.refined(read_pair(stored["refinement"], (len(solution.kept) + 1,) * 2))
