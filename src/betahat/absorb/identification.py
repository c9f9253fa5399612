"""The effects are determined only through their sums in the cells. Which sums, and one choice of the effects."""

from collections.abc import Sequence

import numpy as np

from betahat.absorb.absorber import Absorber
from betahat.absorb.basis import LevelBasis, Variables
from betahat.absorb.dummies import CellBatch, Dummies, DummySums
from betahat.absorb.graph import components, separations
from betahat.linalg.arrays import Codes, Mask, Matrix
from betahat.linalg.doubledouble import DoubleDouble, rounded

_TOLERANCE = 1e-8
_DRAWS = 2


def components_of(absorber: Absorber) -> list[Codes]:
    """Return for each effect the connected component of each level. Intercepts in different ones cannot be compared.

    Of three or more factors, levels share a component only if every other factor connects them: a year
    that all firms have in common says nothing of how their effects differ.
    """
    found, factors = [np.zeros(size, dtype=np.int32) for size in absorber.sizes], _with_intercepts(absorber)
    if len(factors) > 1:
        codes, sizes = _cells(absorber).dummies.codes, absorber.sizes
        own = (components if len(factors) == 2 else separations)(
            [codes[f] for f in factors], [sizes[f] for f in factors]
        )
        for f, each in zip(factors, own, strict=True):
            found[f] = each
    return found


def null_vectors(absorber: Absorber) -> list[Matrix]:
    """Return solutions of DA = 0 so general that only a row which the data identify is orthogonal to them all."""
    bases, generator = absorber.bases, np.random.default_rng(0)
    if len(bases) <= 2 and not any(each.variables.slopes for each in bases):
        if len(bases) == 1:
            return [np.zeros((bases[0].size, 0))]
        first, second = components_of(absorber)
        return [first[:, None].astype(np.float64), -second[:, None].astype(np.float64)]
    # Where a variable is constant in a level, a row must have that value, to within ten times its rounding.
    found = [
        table for basis in bases for table in _drawn(basis, _TOLERANCE / 10 / _rounding(basis) * ~basis.kept, generator)
    ]
    if len(bases) > 1:
        cells, variables = _cells(absorber), [each.variables for each in bases]
        plain = Absorber.of(CellBatch(cells.dummies), absorber.sizes, variables)
        rows = [np.bincount(codes) for codes in cells.dummies.codes]
        sizes = [np.sqrt(basis.inverses.high * count) for basis, count in zip(plain.bases, rows, strict=True)]
        drawn = [
            table for basis, size in zip(plain.bases, sizes, strict=True) for table in _drawn(basis, size, generator)
        ]
        null = [a - b for a, b in zip(drawn, _refit(plain, cells.dummies.dot(drawn)), strict=True)]
        # A redundancy that holds only to within rounding must still let the fitted rows pass.
        excess = max(1.0, np.abs(cells.dummies.dot(null).high).max() / (_TOLERANCE / 10))
        found = [DoubleDouble.concatenate([a, b / excess], axis=1) for a, b in zip(found, null, strict=True)]
    used = np.any([each.high.any(axis=0) for each in found], axis=0)
    return [each.high[:, used] for each in found]


def identified(vectors: Sequence[Matrix], rows: Dummies) -> Mask:
    """Say for each row, whose levels are all known, whether it is orthogonal to these null vectors."""
    terms = [
        each[codes] if x is None else each[codes] * rounded(x)[:, None]
        for each, (codes, x) in zip(vectors, rows.sets, strict=True)
    ]
    return np.asarray((np.abs(sum(terms)) <= _TOLERANCE + 1e-14 * sum(map(np.abs, terms))).all(axis=1))


def normalised(absorber: Absorber, effects: Sequence[DoubleDouble]) -> list[DoubleDouble]:
    """Return effects with the same sum in every cell, in which each factor's intercepts after the first's have
    weighted mean zero within each connected component that it forms with the first.

    Three or more factors can leave more freedom. Without slopes, each one's redundant levels are first made equal.
    """
    factors, sizes = _with_intercepts(absorber), absorber.sizes
    if len(factors) < 2:
        return list(effects)
    first, codes = factors[0], _cells(absorber).dummies.codes
    pairs = {f: components([codes[first], codes[f]], [sizes[first], sizes[f]]) for f in factors[1:]}
    settled = sum(int(own.max()) + 1 for own, _ in pairs.values())
    if not any(each.variables.slopes for each in absorber.bases) and sum(sizes) - absorber.rank > settled:
        effects = _tied(absorber, effects)
    found = [list(own) for own in absorber.by_effect(effects)]
    for f, (theirs, own) in pairs.items():
        totals = absorber.bases[f].totals.high[0]
        means = np.bincount(own, totals * found[f][0].high) / np.bincount(own, totals)
        found[first][0], found[f][0] = found[first][0] + means[theirs], found[f][0] - means[own]
    return [table for own in found for table in own]


def _with_intercepts(absorber: Absorber) -> list[int]:
    return [f for f, basis in enumerate(absorber.bases) if basis.variables.intercept]


def _cells(absorber: Absorber) -> CellBatch:
    return CellBatch.concatenate(absorber.batches)


def _rounding(basis: LevelBasis) -> Matrix:
    """Return about the rounding of one value of each variable in each level; where it is all zeros, in any level."""
    each = basis.noise / np.sqrt(basis.totals.high[0] if basis.variables.intercept else 1.0)
    largest = each.max(axis=1, keepdims=True)
    return np.where(each > 0, each, np.where(largest > 0, largest, _TOLERANCE))


def _drawn(basis: LevelBasis, sizes: Matrix, generator: np.random.Generator) -> list[DoubleDouble]:
    """Return effects whose coefficients on the orthogonal variables are random, and of about these sizes."""
    signs = generator.choice([-1.0, 1.0], size=(*sizes.shape, _DRAWS))
    return basis.effects(list(map(DoubleDouble.of, sizes[:, :, None] * signs * generator.uniform(0.5, 1, signs.shape))))


def _refit(absorber: Absorber, values: DoubleDouble) -> list[DoubleDouble]:
    """Return effects whose sums in the cells are these columns of values."""
    cells, columns = _cells(absorber), values.T.each(np.ascontiguousarray)
    sums = DummySums([basis.size for basis in absorber.bases for _ in basis.kept], len(columns))
    return absorber.solve(sums.add(cells.dummies, [columns[j] for j in range(len(columns))], cells.weights).total())


def _tied(absorber: Absorber, effects: Sequence[DoubleDouble]) -> list[DoubleDouble]:
    """Return effects with the same sums, in which a factor's redundant levels are equal."""
    cells, (largest, *others), sizes = _cells(absorber), absorber.spanning, absorber.sizes
    redundant = [np.full(size, f != largest) for f, size in enumerate(sizes)]
    for f, own in zip(
        others, np.split(absorber.redundancy.levels, np.cumsum([sizes[f] for f in others])), strict=False
    ):
        redundant[f] = own
    merged = [np.cumsum(~each) * ~each if each.any() else np.arange(len(each)) for each in redundant]
    dummies = Dummies.plain([new[old].astype(np.int32) for new, old in zip(merged, cells.dummies.codes, strict=True)])
    tied = Absorber.of(cells._replace(dummies=dummies), [each.max() + 1 for each in merged], [Variables()] * len(sizes))
    found = _refit(tied, cells.dummies.dot([each[:, None] for each in effects]))
    return [each[new, 0] for each, new in zip(found, merged, strict=True)]
