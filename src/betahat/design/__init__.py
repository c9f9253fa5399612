"""The estimation sample, factor levels and the state of transforms: from a batch to a model's columns."""
