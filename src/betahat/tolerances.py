"""The thresholds of the rules that the single solver and the lanes both follow."""

CONSTANT = 1e-29
"""The share of a response's squares below which those about its mean are rounding, and R² is undefined."""

OFFSET_DOMINATED = 1e-14
"""The share of a column's squares below which those about its mean call for moving its origin."""

FAR = 2.0**20
"""The mean from which the origin of a column that has no rounding, such as a timestamp, is worth moving."""
