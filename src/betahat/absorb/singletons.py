"""Dropping rows that are alone in a level, until none is."""

from collections.abc import Sequence

import numpy as np

from betahat.absorb.graph import peel, tally
from betahat.linalg.arrays import Codes, Mask, Vector
from betahat.linalg.threads import in_parallel


def kept_cells(codes: Sequence[Codes], sizes: Sequence[int], counts: Vector | None = None) -> Mask | None:
    """Return which cells are left, or None if all are. `counts` gives the rows in each cell."""
    cells = list(in_parallel(lambda f: tally(codes[f], sizes[f]), range(len(codes))))
    if not any((each == 1).any() for each in cells):
        return None
    single = np.ones(len(codes[0]), dtype=np.bool_) if counts is None else np.asarray(counts) <= 1
    if len(codes) == 1:
        kept: Mask = (cells[0] != 1)[codes[0]] | ~single
    else:
        offsets = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        kept = np.ones(len(single), dtype=np.bool_)
        kept[peel(np.stack(codes) + offsets[:, None], np.concatenate(cells), single)[1]] = False
    return None if kept.all() else kept
