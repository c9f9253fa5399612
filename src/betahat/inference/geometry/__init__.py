"""Least squares as projection: the operators, partial regression and shrinkage."""
