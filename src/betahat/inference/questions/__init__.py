"""Questions put to the coefficients: tests, functions of them, marginal effects and ANOVA."""
