"""Several sources, one after another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from betahat.sources.base import Batch, Reader, Request, Result, Source
from betahat.sources.numbers import Kind
from betahat.sources.summation import add_up


class Stacked(Source):
    """The rows of several sources, one after another."""

    def __init__(self, first: Source, second: Source) -> None:
        self.sources: tuple[Source, ...] = (*(first.sources if isinstance(first, Stacked) else [first]), second)
        self.is_pandas, self.is_remote = first.is_pandas, first.is_remote or second.is_remote

    @property
    def names(self) -> Sequence[str]:
        return self.sources[0].names

    def kind(self, name: str) -> Kind:
        return [source.kind(name) for source in self.sources][0]  # noqa: RUF015 (each must have the column)

    def time_zone(self, name: str) -> str | None:
        return self.sources[0].time_zone(name)

    def open(self, request: Request) -> Reader:
        return _InTurn(self.sources, request)

    @property
    def index(self) -> Any:
        first, *later = indexes = [source.index for source in self.sources]
        return None if any(index is None for index in indexes) else first.append(later)

    @property
    def time_index(self) -> str | None:
        return self.sources[0].time_index

    @property
    def variable_labels(self) -> Mapping[str, str]:
        return {name: text for source in reversed(self.sources) for name, text in source.variable_labels.items()}


class _InTurn(Reader):
    """Opens each source only when its rows are needed, and lets it run a pass in its own way."""

    def __init__(self, sources: Sequence[Source], request: Request) -> None:
        self.sources, self.request = sources, request

    def parts(self) -> Iterable[Callable[[], Batch]]:
        return (part for source in self.sources for part in source.open(self.request).parts())

    def map(self, function: Callable[[Batch], Result]) -> Iterator[Result]:
        return (result for source in self.sources for result in source.open(self.request).map(function))

    def reduce(self, function: Callable[[Batch], Result]) -> Result:
        return add_up(source.open(self.request).reduce(function) for source in self.sources)
