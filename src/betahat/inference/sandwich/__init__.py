"""Covariances as scores, bread and meat."""
