"""Sun and Abraham's event study: one regression on cells of cohort and event time, and averages of those."""
