"""The public models: fitting, the results, saving."""
