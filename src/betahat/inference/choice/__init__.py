"""Choosing a model: cross-validation, and the search among subsets of the terms."""
