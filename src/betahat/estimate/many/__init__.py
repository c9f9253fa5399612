"""Estimating many regressions together: by group, in windows, and for many outcomes."""
