"""Printing results a row at a time, as they arrive."""

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    cells: list[str]
    failed: bool = False


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def show(header: dict[str, int], rows: Iterable[Row], markdown: bool) -> bool:
    """Print a table whose header maps titles to widths. Return whether any row failed."""

    def line(cells: Iterable[str]) -> None:
        padded = [cell.ljust(width) for cell, width in zip(cells, header.values(), strict=True)]
        print(f"| {' | '.join(padded)} |" if markdown else "  ".join(padded).rstrip(), flush=True)

    line(header)
    line("-" * max(width, len(title)) for title, width in header.items())
    failed = False
    for row in rows:
        line(row.cells)
        failed |= row.failed
    print()
    return failed
