"""Many regressions at once: `ols_by`, `rolling`, `ols_many`, and the `Fits` that they return."""
