from inference.diagnostics.conftest import sample, small_batches  # noqa: F401
