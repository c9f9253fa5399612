"""Covariances, tests, intervals, influence and projections, all from a solution."""
