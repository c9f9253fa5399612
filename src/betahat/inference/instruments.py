"""Whether instruments are strong, needed and consistent with one another."""

from betahat.estimate.solution import Solution
from betahat.estimate.two_stage import first_stages
from betahat.inference.covariance import Covariance
from betahat.inference.wald import WaldTest, trailing


def first_stage_tests(solution: Solution, covariance: Covariance) -> dict[str, WaldTest]:
    """Return for each endogenous column the test of the excluded instruments in its first stage."""
    if solution.instruments is None:
        return {}
    names, exogenous = solution.system.layout.names, len(solution.kept) - len(covariance.stages)
    stages = zip(first_stages(solution), covariance.stages, strict=True)
    return {names[stage.roles.response]: trailing(stage, own, exogenous, "the instruments") for stage, own in stages}
