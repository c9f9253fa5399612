"""From a batch to the used rows' numeric products and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial, reduce

import numpy as np

from betahat.caching import cached_property
from betahat.design.evaluation import stateful_calls
from betahat.design.picked import Picked
from betahat.design.sample import Named, SampleCounts, blame, check_weights, refuse_infinities
from betahat.design.scaling import UNSCALED, Scaling
from betahat.design.specification import Specification
from betahat.design.transforms import State, expand
from betahat.formula import Call, spell
from betahat.frozen import frozen
from betahat.linalg.arrays import Indices, Mask, Vector
from betahat.linalg.columns import Column, times
from betahat.linalg.doubledouble import DoubleDouble, rounded
from betahat.linalg.numbering import translated_together
from betahat.linalg.scan import INFINITE, MISSING, Scan, scan
from betahat.sources.base import Batch
from betahat.sources.labels import Labels, Levels

_Evaluated = tuple[Mapping[str, Sequence[Column]], Mapping[str, Labels], Vector | None, Indices | None, SampleCounts]

_NONE = np.zeros(0, dtype=np.int64)


@frozen
class Rows:
    """The used rows of one batch. `index` gives their positions in it, and is None if all are used."""

    batch: Batch
    sample: SampleCounts
    index: Indices | None
    size: int
    plain: Mapping[str, str]
    """The batch's column for each numeric factor that is one."""
    derived: Mapping[str, Sequence[Column]]
    """The other numeric factors' columns, in all rows of the batch."""
    coded: Mapping[str, Labels]
    """The categorical factors, in all rows of the batch."""
    effects: Sequence[Labels]
    weights: Vector | None
    lost: Indices
    """The positions of the rows that were dropped for their effects' levels."""

    @cached_property
    def numbers(self) -> Mapping[str, Sequence[Column]]:
        """Each numeric factor's columns. The first pass of a plain model never asks, and is spared the copy."""
        return self.evaluated if self.index is None else _compacted(self.evaluated, self.index)

    @cached_property
    def factors(self) -> Mapping[str, Labels]:
        """Each categorical factor's labels."""
        return self.coded if self.index is None else {name: each[self.index] for name, each in self.coded.items()}

    @property
    def evaluated(self) -> Mapping[str, Sequence[Column]]:
        """The numeric factors, in all rows of the batch."""
        return {**{name: (self.batch.numbers[column],) for name, column in self.plain.items()}, **self.derived}

    def labels(self, name: str, span: slice = slice(None)) -> Labels:
        """Return any requested column of labels."""
        return self.batch.labels[name][span if self.index is None else self.index[span]]

    def column(self, name: str) -> Column:
        """Return any requested column of numbers."""
        return self.batch.numbers[name] if self.index is None else self.batch.numbers[name][self.index]

    def spread(self, values: Vector) -> Vector:
        """Place values of the used rows, along the last axis, among all rows of the batch; the rest are NaN."""
        if self.index is None:
            return values
        placed = np.full((*values.shape[:-1], self.batch.rows), np.nan)
        placed[..., self.index] = values
        return placed


def _scan_of(named: Named, rows: int) -> Scan:
    numbers = [values for _, values in named if not isinstance(values, Labels)]
    coded = [(values.codes, values.levels.hashes) for _, values in named if isinstance(values, Labels)]
    return scan(rows, numbers, coded)


def _compacted(numbers: Mapping[str, Sequence[Column]], index: Indices) -> dict[str, Sequence[Column]]:
    rooms = iter(np.empty((sum(map(len, numbers.values())), len(index))))  # one block, which the allocator reuses
    return {
        name: [x[index] if isinstance(x, DoubleDouble) else x.take(index, out=next(rooms), mode="clip") for x in values]
        for name, values in numbers.items()
    }


@frozen
class Design:
    """A specification with what has been learned of the data."""

    specification: Specification
    states: Mapping[Call, State] = field(default_factory=dict)
    effects: Sequence[Levels] | None = None
    """Each fixed effect's levels, less the singletons. Rows in other levels are not used."""
    singletons: Sequence[Levels] = ()
    """The levels that singletons took with them."""
    scaling: Scaling = UNSCALED
    """Of the specification's products."""

    def rows(self, batch: Batch, learning: Sequence[Call] = (), known: Scan | None = None) -> Rows:
        """Evaluate the factors and take the sample.

        While transforms are `learning`, their arguments stand in for the factors that wait for them.
        The requested numbers are not scanned if a kernel has made them `known`.
        """
        specification, find = self.specification, partial(self._evaluated, batch, learning, known)
        if specification.derived:  # a term may take longer to evaluate than to sum
            key, columns = (specification, tuple(self.states.items()), *learning), 2 * len(specification.products)
            find = partial(batch.remembered, "terms", key, find, columns)
        numbers, factors, weights, index, sample = find()
        effects: Sequence[Labels] = ()
        lost = _NONE
        if specification.formula.effects:
            index, effects, lost = batch.remembered("effects", (self, *learning), partial(self._absorbed, batch, index))
            sample = replace(sample, singletons=len(lost)) if len(lost) else sample
        if index is not None and weights is not None:
            weights = weights[index]
        size = batch.rows if index is None else len(index)
        return Rows(batch, sample, index, size, specification.plain, numbers, factors, effects, weights, lost)

    def _evaluated(self, batch: Batch, learning: Sequence[Call], known: Scan | None) -> _Evaluated:
        """Return the derived numbers and factors and the weights in all rows, and the sample before any effects."""
        specification, chosen = self.specification, self.selected(batch)
        key = specification.required, specification.where
        seen = batch.remembered("scan", key, lambda: known or self._scan(batch, chosen))
        numbers: dict[str, Sequence[Column]] = {}
        factors: dict[str, Labels] = {}
        terms = self._derive(batch, learning, numbers, factors) if specification.derived else []
        weights = rounded(batch.numbers[specification.weights]) if specification.weights else None
        return numbers, factors, weights, *self._sample(batch, seen, chosen, weights, terms)

    def _required(self, batch: Batch) -> Named:
        """Return the columns in which a used row has no missing value."""
        numbers, labels = self.specification.required
        return [*((name, batch.numbers[name]) for name, _ in numbers), *((name, batch.labels[name]) for name in labels)]

    def _scan(self, batch: Batch, chosen: Mask | None) -> Scan:
        # As one more column, missing where it fails, the condition drops its rows and enters the fingerprint.
        condition: Named = [] if chosen is None else [("", np.where(chosen, 1.0, np.nan))]
        return _scan_of(self._required(batch) + condition, batch.rows)

    def selected(self, batch: Batch) -> Mask | None:
        """Return the rows that meet the specification's condition, if it has one."""
        if (condition := self.specification.condition) is None:
            return None
        with np.errstate(all="ignore"):
            return self.specification.evaluator(batch, {}).holds(condition)

    def _derive(
        self, batch: Batch, learning: Sequence[Call], numbers: dict[str, Sequence[Column]], factors: dict[str, Labels]
    ) -> Named:
        """Add the derived factors to `numbers` and `factors`, and return those that may hold new missing values."""
        evaluator = self.specification.evaluator(batch, self.states)
        terms: Named = []
        with np.errstate(all="ignore"):
            for call in learning:
                argument = evaluator.column(call.argument)
                numbers[spell(call)] = expand(call, self.states[call], argument) if call in self.states else [argument]
                terms.append((spell(call.argument), argument))
            for factor in self.specification.derived:
                needs = stateful_calls(factor.expression) if learning else ()
                if any(call in learning or call not in self.states for call in needs):
                    continue
                if factor.name in self.specification.categorical:
                    factors[factor.name] = labels = evaluator.labels(factor.expression)
                    terms += [] if labels in batch.labels.values() else [(factor.name, labels)]
                else:
                    numbers[factor.name] = evaluator.columns(factor.expression)
                    terms += [(factor.name, column) for column in numbers[factor.name]]
        return terms

    def _sample(
        self, batch: Batch, seen: Scan, chosen: Mask | None, weights: Vector | None, terms: Named
    ) -> tuple[Indices | None, SampleCounts]:
        """Drop rows not chosen, then those without their lags, with missing values, and of zero weight.

        Only then is an infinity an error.
        """
        flags, used, missing, zero_weight, lagged = seen.flags, None, 0, 0, 0
        excluded = 0 if chosen is None else batch.rows - int(np.count_nonzero(chosen))
        if reach := self.specification.reach:
            reached = reduce(np.logical_and, (rounded(batch.numbers[name]) != 0 for name in reach))
            chosen = reached if chosen is None else chosen & reached
            lagged = batch.rows - excluded - int(np.count_nonzero(chosen))
        columns = [] if flags is None else self._required(batch)
        if flags is None:
            missing_in = {}
        elif chosen is None:
            missing_in = {name: count for (name, _), count in zip(columns, seen.missing.tolist(), strict=True) if count}
        else:
            missing_in = blame(chosen & (flags & MISSING != 0), columns)
        if terms and (undefined := _scan_of(terms, batch.rows).flags) is not None:
            # A term is blamed only where its columns are whole.
            missing_in |= blame((undefined if flags is None else undefined & ~flags) & MISSING != 0, terms)
            flags = undefined if flags is None else flags | undefined
        if flags is not None:
            used = flags & MISSING == 0
            missing = len(used) - int(np.count_nonzero(used)) - excluded - lagged
        if weights is not None:
            present = weights if used is None else weights[used]
            check_weights(self.specification.weights or "", present, self.specification.frequency)
            if zero_weight := int(np.count_nonzero(present == 0)):
                used = weights != 0 if used is None else used & (weights != 0)
        if flags is not None and used is not None:
            refuse_infinities(used & (flags == INFINITE), columns + terms)
        sample = SampleCounts(seen.fingerprint, missing, zero_weight, 0, missing_in, excluded, lagged)
        return None if used is None else np.flatnonzero(used), sample

    def _absorbed(self, batch: Batch, index: Indices | None) -> tuple[Indices | None, list[Labels], Indices]:
        """Label the rows by each fixed effect, and drop those outside its known levels, which are returned last."""
        effects = [batch.combined(effect.columns, index) for effect in self.specification.formula.effects]
        if self.effects is None:
            return index, effects, _NONE
        pairs = list(zip(effects, self.effects, strict=True))
        if all(each.levels is known for each, known in pairs):
            return index, effects, _NONE
        tables = [known.locate(each.levels) for each, known in pairs]
        codes, kept, lost = translated_together([each.codes for each in effects], tables)
        effects = list(map(Labels, codes, self.effects))
        if index is None:
            return kept if len(lost) else None, effects, lost
        return index[kept] if len(lost) else index, effects, index[lost]

    def singletons_of(self, rows: Rows) -> Rows:
        """Return the rows that were `lost`, with only their own levels."""
        specification, batch, lost = self.specification, rows.batch, rows.lost
        effects = [batch.combined(effect.columns, lost).used() for effect in specification.formula.effects]
        weights = rounded(batch.numbers[specification.weights])[lost] if specification.weights else None
        return replace(rows, index=lost, size=len(lost), effects=effects, weights=weights)

    def products(self, rows: Rows) -> Picked:
        """Return the working value of every product. The constant is None, as is one not evaluated."""
        # Where most rows are used, it is quicker to multiply them all than to copy those.
        in_place = 2 * rows.size > rows.batch.rows and not self.scaling
        numbers = rows.evaluated if in_place else rows.numbers
        found: list[Column | None] = []
        for product in self.specification.products:
            value: Column | None = None
            for name, which in product:
                if name not in numbers:
                    value = None
                    break
                value = times(value, numbers[name][which])
            found.append(value if value is None or not self.scaling else self.scaling.working(len(found), value))
        return Picked(found, rows.index if in_place else None)
