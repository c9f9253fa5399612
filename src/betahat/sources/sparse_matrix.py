"""A scipy sparse matrix as a table. Only one batch of its rows is dense at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from betahat.linalg.columns import Column
from betahat.sources.base import Request
from betahat.sources.frames import NamedColumns
from betahat.sources.memory import InMemory, Stored
from betahat.sources.numbers import Kind


class SparseColumns(InMemory):
    """The columns of a CSR matrix of floats, and further named columns."""

    def __init__(self, matrix: Any, names: Sequence[str], others: Mapping[str, Any]) -> None:
        self.matrix, self.inside, self.others = matrix, {name: k for k, name in enumerate(names)}, NamedColumns(others)

    @property
    def names(self) -> Sequence[str]:
        """The matrix's columns, and then the others."""
        return [*self.inside, *self.others.names]

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def kind(self, name: str) -> Kind:
        """As that of `Source`, without writing a column out."""
        if name not in self.inside:
            return super().kind(name)
        return "float" if self.matrix.dtype.itemsize >= 8 else "float32"

    def column(self, name: str) -> Stored:
        """As that of `InMemory`."""
        if name in self.inside:
            return self.matrix[:, [self.inside[name]]].toarray().ravel()  # type: ignore[no-any-return]
        if name not in self.others.names:
            raise self.unknown(name)
        return self.others.column(name)

    def numbers(self, request: Request) -> Callable[[slice], dict[str, Column]]:
        """As that of `InMemory`."""
        others = super().numbers(request.without(self.inside))

        def dense(rows: slice) -> dict[str, Column]:
            block = self.matrix[rows].astype(float, copy=False).toarray(order="F").T
            return dict(zip(self.inside, block, strict=True)) | others(rows)

        return dense
