"""Columns of labels and their levels, and matching those of one batch to those of another."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from betahat.caching import cached_property
from betahat.frozen import frozen
from betahat.linalg.arrays import Codes, Indices
from betahat.linalg.numbering import number_codes, number_pairs, translated
from betahat.linalg.threads import together
from betahat.sources.forks import require_polars
from betahat.sources.label_codes import coded, gathered, keys_of, unnamed
from betahat.sources.spelling import all_numbers, as_text, comparable, infinite_times
from betahat.sources.value_labels import ValueLabels, decoded, displayed, merged_labels

_MIXER = np.int64(0x2545F4914F6CDD1D)  # odd, so that (1, 2) and (2, 1) hash apart
_MANY_LEVELS = 1 << 13
_Series: TypeAlias = tuple[pl.Series, pl.Series | None]


class Levels(ABC):
    """Distinct labels, in the order of their codes. Some may belong to no row."""

    _located: tuple["Levels", Codes] | None = None
    _origin: tuple["Levels", Indices] | None = None
    """The levels that these were taken from, and their indices there. Kin are matched without reading a label."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _at(self, indices: Indices) -> Self: ...

    @abstractmethod
    def columns(self) -> list[pl.Series]:
        """Return the labels: one series, or one for each of the columns combined."""

    @abstractmethod
    def shown(self) -> list[pl.Series]:
        """As `columns`, for people to read: a code that has a value label is shown by it."""

    @abstractmethod
    def order(self) -> Indices:
        """Return the levels' indices in the order in which they are listed."""

    @abstractmethod
    def _joined(self, other: Any) -> "Labels":
        """Return these levels and then the other's, as one column of labels."""

    def take(self, indices: Indices) -> Self:
        """Return some of the levels, none of them twice."""
        taken = self._at(indices)
        taken._origin = (self._origin[0], self._origin[1][indices]) if self._origin else (self, indices)
        return taken

    def as_labels(self) -> "Labels":
        """Return a column that has each level once, in the order of the codes."""
        return Labels(np.arange(len(self), dtype=np.int32), self)

    def by_column(self) -> Sequence["Labels"]:
        """Return, for each of the columns that the levels combine, its label in each level."""
        return [self.as_labels()]

    def _lineage(self) -> tuple["Levels", Indices | slice]:
        return self._origin or (self, slice(None))

    @cached_property
    def hashes(self) -> Indices:
        """An integer for each level, the same in every batch whose labels have the same type."""
        keys = (keys_of(column, seed)[0] for seed, column in enumerate(self.columns()))
        return reduce(lambda earlier, own: earlier * _MIXER + own, keys)

    def locate(self, other: "Levels") -> Codes:
        """Return the index here of each of the other's levels, or -1."""
        located = self._located  # the batches of a frame all ask the same
        if located is None or located[0] is not other:
            few = self._candidates(other)
            both, mine, theirs = self._together(other) if few is None else self._at(few).union(other)
            indices = np.full(len(both), -1, dtype=np.int32)
            indices[mine] = np.arange(len(self)) if few is None else few
            self._located = located = other, indices[theirs]
        return located[1]

    def _together(self, other: "Levels") -> tuple["Levels", Any, Any]:
        (root, mine), (others_root, theirs) = self._lineage(), other._lineage()
        return (root, mine, theirs) if root is others_root else self.union(other)

    def _candidates(self, other: "Levels") -> Indices | None:
        """Return the few of these levels that could be the other's, where hashes can tell.

        Each of many files is looked up among the levels of all, and must not pay for their number.
        """
        if 8 * len(other) >= len(self) or self._lineage()[0] is other._lineage()[0]:
            return None
        if any(each is None for each in self._types()) or self._types() != other._types() or self._by_hash is None:
            return None
        order, hashes = self._by_hash
        return np.unique(order[np.searchsorted(hashes[:-1], np.sort(other.hashes))])

    @cached_property
    def _by_hash(self) -> tuple[Indices, Indices] | None:
        """The order of the hashes, and the hashes in it, unless two are the same."""
        hashes = self.hashes[order := np.argsort(self.hashes)]
        return (order, hashes) if (hashes[1:] != hashes[:-1]).all() else None

    @abstractmethod
    def _types(self) -> list[pl.DataType | None]:
        """Return each column's type, or None if its labels can match others of that type that are spelled otherwise."""

    def union(self, other: "Levels") -> tuple["Levels", Codes, Codes]:
        """Return the levels of both, and the indices there of these and of the other's."""
        if self._origin and other._origin and (root := self._origin[0]) is other._origin[0]:
            joined = Labels(np.concatenate([self._origin[1], other._origin[1]]).astype(np.int32), root).used()
        else:
            joined = self._joined(other)
        return joined.levels, joined.codes[: len(self)], joined.codes[len(self) :]

    def __getstate__(self) -> dict[str, Any]:
        derived = "_located", "_origin", "hashes", "_by_hash"
        return {name: value for name, value in vars(self).items() if name not in derived}


@frozen
class Labels:
    """A column of labels: row i has `levels[codes[i]]`, or none if its code is -1."""

    codes: Codes
    levels: Levels

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def among(self, levels: Levels) -> Codes:
        """Return each row's index among other levels, or -1."""
        if levels is self.levels:
            return self.codes
        return _recoded(self.codes, levels.locate(self.levels))

    def seems_sorted(self) -> bool:
        """Guess from a few rows that many levels come in order."""
        return len(self.levels) >= _MANY_LEVELS and bool((np.diff(self.codes[:: 1 + len(self.codes) // 64]) >= 0).all())

    def stretch(self) -> tuple[Codes, range]:
        """Return the codes counted from the first of a range that holds them all. No label may be missing.

        A batch of sorted ids has few of the levels, and so needs only a short table.
        """
        codes, size = self.codes, len(self.levels)
        if not len(codes) or not self.seems_sorted() or codes[-1] - codes[0] > 0.75 * size:
            return codes, range(size)
        least = codes.min()
        return codes - least, range(least, codes.max() + 1)

    def used(self) -> "Labels":
        """Return the same column with only the levels that occur in it. No label may be missing."""
        codes, present = number_codes(self.codes, len(self.levels))
        return self if len(present) == len(self.levels) else Labels(codes, self.levels.take(present))

    def __add__(self, later: "Labels") -> "Labels":
        """Return one column after the other."""
        if later.levels is self.levels:
            return Labels(np.concatenate([self.codes, later.codes]), self.levels)
        levels, first, second = self.levels.union(later.levels)
        return Labels(np.concatenate([_recoded(self.codes, first), _recoded(later.codes, second)]), levels)


def _recoded(codes: Codes, indices: Codes) -> Codes:
    """Return the index of each code. Missing labels stay so."""
    if np.array_equal(indices, np.arange(len(indices))):
        return codes
    return translated(codes, indices)


class Values(Levels):
    """The levels of one column."""

    def __init__(
        self, values: pl.Series, declared: pl.Series | None = None, value_labels: ValueLabels | None = None
    ) -> None:
        self._series: _Series | Callable[[], _Series] | bytes = values, declared
        self._count, self.value_labels = len(values), value_labels or {}

    @classmethod
    def deferred(cls, count: int, find: Callable[[], _Series], value_labels: ValueLabels | None = None) -> Self:
        """Return levels whose `values` and `declared` are found at first use. A fit seldom reads an effect's."""
        levels = cls.__new__(cls)
        levels._series, levels._count, levels.value_labels = find, count, value_labels or {}
        return levels

    @property
    def values(self) -> pl.Series:
        """The labels, in the order of their codes."""
        return self._loaded()[0]

    @property
    def declared(self) -> pl.Series | None:
        """Text labels in the order that the data give them, if they do."""
        return self._loaded()[1]

    @property
    def is_plain(self) -> bool:
        """Whether the labels have neither a declared order nor value labels."""
        return self.declared is None and not self.value_labels

    def _loaded(self) -> _Series:
        """All work on labels starts here, so here a forked process is refused rather than left to hang."""
        require_polars()
        if not isinstance(series := self._series, tuple):
            series = self._series = pickle.loads(series) if isinstance(series, bytes) else series()
        return series

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled at first use: a hang or an error while a pool's worker takes its task would hang the parent.
        series = self._loaded() if callable(self._series) else self._series
        return super().__getstate__() | {"_series": series if isinstance(series, bytes) else pickle.dumps(series)}

    def __len__(self) -> int:
        return self._count

    def _at(self, indices: Indices) -> Self:
        return self.deferred(len(indices), lambda: (gathered(self.values, indices), self.declared), self.value_labels)

    def columns(self) -> list[pl.Series]:
        return [self.values]

    def shown(self) -> list[pl.Series]:
        if self.values.dtype in (pl.Date, pl.Datetime) and infinite_times(self.values).any():
            return [as_text(self.values)]
        return [displayed(self.values, self.value_labels) if self.value_labels else self.values]

    def _types(self) -> list[pl.DataType | None]:
        is_respelled = self.values.dtype == pl.String and not self.is_plain
        return [None if is_respelled else self.values.dtype]

    def order(self) -> Indices:
        """Return the levels' indices in declared order, or else sorted, with numbers as numbers."""
        if self.declared is not None:
            return np.argsort(Values(self.declared).locate(self))
        order = unnamed(self.values).arg_sort().to_numpy().astype(np.int64)
        if self.values.dtype == pl.String and (numbers := all_numbers(self.values)) is not None:
            return order[np.argsort(numbers.to_numpy()[order], kind="stable")]
        return order

    def _joined(self, other: "Values") -> Labels:
        value_labels = merged_labels(self.value_labels, other.value_labels)
        orders = [] if value_labels else [each.declared for each in (self, other) if each.declared is not None]
        categories = bool(orders) and not (len(orders) == 2 and orders[0].equals(orders[1]))
        both = comparable(self._beside(other), other._beside(self), categories)
        joined = encode(pl.concat(both, rechunk=True), value_labels)
        values = joined.levels.columns()[0]
        if not orders or values.dtype != pl.String:
            return joined
        return Labels(joined.codes, Values(values, pl.concat([*orders, values]).unique(maintain_order=True)))

    def _beside(self, other: "Values") -> pl.Series:
        """Return the labels, as the other's codes if they are its value labels."""
        if other.value_labels and not self.value_labels and self.values.dtype == pl.String:
            return decoded(self.values, other.values, other.value_labels)
        return self.values


class Combinations(Levels):
    """The levels of several columns together: `parts` has one row for each combination."""

    def __init__(self, parts: Sequence[Labels]) -> None:
        self.parts = tuple(parts)

    def __len__(self) -> int:
        return len(self.parts[0].codes)

    def _at(self, indices: Indices) -> Self:
        return type(self)([part[indices] for part in self.parts])

    def by_column(self) -> Sequence[Labels]:
        return self.parts

    def columns(self) -> list[pl.Series]:
        return [gathered(column, part.codes) for part in self.parts for column in part.levels.columns()]

    def shown(self) -> list[pl.Series]:
        return [gathered(column, part.codes) for part in self.parts for column in part.levels.shown()]

    def _types(self) -> list[pl.DataType | None]:
        return [dtype for part in self.parts for dtype in part.levels._types()]

    def order(self) -> Indices:
        return np.lexsort([np.argsort(part.levels.order())[part.codes] for part in reversed(self.parts)])

    def _joined(self, other: "Combinations") -> Labels:
        return combine([mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)])


def combine(parts: Sequence[Labels]) -> Labels:
    """Label each row by its combination of the parts' labels. No label may be missing."""
    if len(parts) == 1:
        return parts[0]
    codes, size = parts[0].codes, len(parts[0].levels)
    members: list[Any] = [np.arange(size)]
    for part in parts[1:]:
        codes, keys = number_pairs(codes, len(members[0]), part.codes, len(part.levels))
        earlier, own = np.divmod(keys, max(1, len(part.levels)))
        members = [member[earlier] for member in members] + [own]
    levels = [Labels(member.astype(np.int32), part.levels) for member, part in zip(members, parts, strict=True)]
    return Labels(codes, Combinations(levels))


def combine_incomplete(parts: Sequence[Labels]) -> Labels:
    """As `combine`, where a row that lacks one of the labels gets none."""
    if len(parts) == 1 or all(part.codes.min(initial=0) >= 0 for part in parts):
        return combine(parts)
    whole = np.logical_and.reduce([part.codes >= 0 for part in parts])
    found, codes = combine([part[whole] for part in parts]), np.full(len(whole), -1, dtype=np.int32)
    codes[whole] = found.codes
    return Labels(codes, found.levels)


def are_alike(parts: Sequence[Labels]) -> bool:
    """Tell plain labels of one type, which are joined without respelling any, and so keep their hashes."""
    plain = [part.levels for part in parts if isinstance(part.levels, Values) and part.levels.is_plain]
    return len(plain) == len(parts) and len({each.values.dtype for each in plain}) == 1


def stacked(parts: Sequence[Labels]) -> Labels:
    """Return columns one after another."""
    if all(part.levels is parts[0].levels for part in parts):
        return Labels(np.concatenate([part.codes for part in parts]), parts[0].levels)
    if not are_alike(parts):
        return stacked(parts[: len(parts) // 2]) + stacked(parts[len(parts) // 2 :])
    plain = [part.levels.columns()[0] for part in parts]
    every = encode(pl.concat(plain, rechunk=True))  # each label is matched only once
    indices = np.split(every.codes, np.cumsum([len(each) for each in plain[:-1]]))
    return Labels(
        np.concatenate([_recoded(part.codes, own) for part, own in zip(parts, indices, strict=True)]), every.levels
    )


def encode(series: pl.Series, value_labels: ValueLabels | None = None) -> Labels:
    """Return a column as labels. An enum declares their order, unless they have value labels."""
    codes, size, distinct, hashes = coded(series)
    declared = distinct() if isinstance(series.dtype, pl.Enum) and not value_labels else None
    levels = Values.deferred(size, lambda: (distinct(), declared), value_labels)
    if hashes is not None:
        levels.hashes = hashes
    return Labels(codes, levels)


def encode_in_parts(series: pl.Series, parts: int) -> Labels:
    """As `encode`, on this many threads if that pays: for a long column of text."""
    if parts < 2 or series.dtype != pl.String or len(series) < 1 << 19 or series.has_nulls():
        return encode(series)
    pieces = (series[k * len(series) // parts : (k + 1) * len(series) // parts] for k in range(parts))
    return stacked(together(encode, pieces))
