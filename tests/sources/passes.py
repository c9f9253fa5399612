"""Reading a source's columns back as lists, the way a fit asks for them."""

import math
from fractions import Fraction

import numpy as np

from betahat.sources.base import Request, Retyped
from betahat.sources.dispatch import source_of


def numbers(data, name):
    """Return a column's exact values, with None for a gap."""

    def exact(batch):
        column = batch.numbers[name]
        if isinstance(column, np.ndarray):
            return [None if math.isnan(value) else value for value in column.tolist()]
        pairs = zip(column.high.tolist(), column.low.tolist(), strict=True)
        return [None if math.isnan(high) else Fraction(high) + Fraction(low) for high, low in pairs]

    source = source_of(data)
    return _retrying(lambda: source.open(Request(((name, source.kind(name)),))).reduce(exact))


def labels(data, name):
    def spelled(batch):
        column = batch.labels[name]
        levels = [*column.levels.columns()[0], None]
        return [levels[code] for code in column.codes]

    source = source_of(data)
    return _retrying(lambda: source.open(Request(labels=(name,))).reduce(spelled))


def levels(data, name):
    """Return a column's distinct labels in the order that a factor gives them."""
    found = source_of(data).open(Request(labels=(name,))).reduce(lambda batch: batch.labels[name]).levels
    return found.shown()[0].gather(found.order()).to_list()


def _retrying(read):
    try:
        return read()
    except Retyped:
        return read()
