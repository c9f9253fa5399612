"""Checks on a fit: influence, collinearity, and tests of its assumptions."""
