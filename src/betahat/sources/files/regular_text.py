"""Whether CSV text is regular: quotes only enclose fields, lines end in a newline, and every record is as wide.

The text is read 64 bytes at a time, as one bit for each byte and each character that matters.
"""

import numpy as np
from numpy.typing import NDArray

from betahat.linalg.arrays import Indices
from betahat.linalg.bits import WORD, matches, ones
from betahat.linalg.jit import inlined, kernel

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'


def regular_records(text: bytes, separator: str, width: int) -> tuple[int, int]:
    """Return the bytes and the lines of the whole records, or zeros if the text is not regular.

    All that may follow them is the start of a record, whose open quote later text may close.
    """
    whole, found = len(text) // WORD * WORD, np.zeros(2, dtype=np.int64)
    last = np.frombuffer(text[whole:].ljust(WORD, b"\x80"), np.uint8)
    if not text.endswith(b"\n") or not _measure(
        np.frombuffer(text, np.uint8, whole), last, ord(separator), width, found
    ):
        return 0, 0
    return int(found[0]), int(found[1])


@inlined
def _after(bits: int, earlier: int) -> int:
    """Return the bits of the bytes that follow some, given those of the word before too."""
    return bits << 1 | (earlier < 0)


@kernel(writes="found")
def _measure(text: NDArray[np.uint8], last: NDArray[np.uint8], separator: int, width: int, found: Indices) -> bool:
    inside = closing = returns = separators = lines = 0
    edges = -1
    for start in range(0, len(text) + 1, WORD):
        at = np.int64(text.ctypes.data) + start if start < len(text) else np.int64(last.ctypes.data)
        quotes, newlines, marks = matches(at, _QUOTE), matches(at, _NEWLINE), matches(at, separator)
        new_returns, odd = matches(at, _RETURN), quotes
        for shift in (1, 2, 4, 8, 16, 32):  # each bit becomes the parity of the quotes up to it
            odd ^= odd << shift
        inside, new_edges = odd ^ (inside >> 63), quotes | newlines | marks | new_returns
        if (
            quotes & inside & ~_after(new_edges, edges)
            or _after(quotes & ~inside, closing) & ~new_edges
            or _after(new_returns, returns) & ~newlines
        ):
            return False
        edges, closing, returns = new_edges, quotes & ~inside, new_returns
        ends, marks = newlines & ~inside, marks & ~inside
        while ends:
            line = np.int64(np.uint64(ends) ^ (np.uint64(ends) - np.uint64(1)))  # the bits up to the first end
            if separators + ones(marks & line) != width - 1:
                return False
            found[0], found[1] = start + ones(line), lines + ones(newlines & line)
            ends, marks, separators = ends & ~line, marks & ~line, 0
        separators, lines = separators + ones(marks), lines + ones(newlines)
    return True
