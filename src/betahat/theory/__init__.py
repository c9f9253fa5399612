"""The classical results about least squares as tools, for the model y = Xb + e with E[e|X] = 0.

- Best linear unbiased estimator: `risk`, `gauss_markov`, `simulate`.
- Maximum likelihood: `Likelihood`, `mle`.
- Best predictor: `Gaussian`.
"""

from betahat.theory.ascent import Maximum, mle
from betahat.theory.gaussian import Gaussian
from betahat.theory.likelihood import Likelihood
from betahat.theory.linear_estimators import GaussMarkov, Risk, gauss_markov, risk
from betahat.theory.simulation import Simulation, one_at_a_time, simulate

__all__ = [
    "GaussMarkov",
    "Gaussian",
    "Likelihood",
    "Maximum",
    "Risk",
    "Simulation",
    "gauss_markov",
    "mle",
    "one_at_a_time",
    "risk",
    "simulate",
]
