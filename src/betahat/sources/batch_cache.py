"""Reading a small streamed source only once, however many passes a call takes over it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from betahat.linalg.threads import spans
from betahat.sources.base import Batch
from betahat.sources.held import joined_batches
from betahat.sources.labels import are_alike

KEPT_VALUES = 1 << 24
"""The size up to which the batches of a first pass serve the later ones: 128 MB."""
_WORTH_A_THREAD = 1 << 15  # rows

Load = Callable[[], Batch]
Share = Callable[[int], float | None]


class Keeper:
    """It must not refer to its reader: in a cycle, the batches would outlive the call until Python collected it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Let go of the kept batches, and start as new."""
        self._kept: dict[int, Batch] | None = {}  # None once they have proved too many
        self._count: int | None = None  # the batches in a whole pass
        self._rows = 0

    def parts(self, fresh: Iterable[Load], share: Share) -> Iterator[Load]:
        """Yield the kept batches if they are a whole pass, or else fresh ones.

        `share` says how much of a pass a number of rows is, if it can: a large source is then let go at once.
        """
        if self._kept is not None and len(self._kept) == self._count:
            yield from (partial(self._kept.__getitem__, index) for index in range(len(self._kept)))
            return
        kept = self._kept = None if self._kept is None else {}
        self._count, self._rows, index = None, 0, -1
        for index, load in enumerate(fresh):
            yield load if kept is None else partial(self._keep, kept, index, load, share)
        self._count = index + 1

    @property
    def is_new(self) -> bool:
        """Whether the next pass is the first, as far as keeping goes."""
        return self._kept is not None and self._count is None

    def joined(self, first_pass: Iterator[Batch]) -> Iterator[Batch]:
        """Yield a pass's rows. If they can be kept, that is in a few batches that share their levels.

        Otherwise every pass would match each batch's labels with the others'.
        """
        held: deque[Batch] = deque()
        while self._kept is not None and (batch := next(first_pass, None)):
            held.append(batch)
        if self._kept is not None and all(are_alike([each.labels[name] for each in held]) for name in held[0].labels):
            whole = joined_batches(held)
            levels = max(len(each.levels) for each in whole.labels.values())
            held = deque(whole[span] for span in spans(whole.rows, max(_WORTH_A_THREAD, 4 * levels)))
            self._kept, self._count = dict(enumerate(held)), len(held)
        while held:
            yield held.popleft()
        yield from first_pass

    def _keep(self, kept: dict[int, Batch], index: int, load: Load, share: Share) -> Batch:
        batch = load()
        if kept is self._kept:
            kept[index] = batch
            self._rows += batch.rows
            if self._rows * (len(batch.numbers) + len(batch.labels)) > KEPT_VALUES * (share(self._rows) or 1):
                self._kept = None
                kept.clear()
        return batch
