"""The kernels against exact rational arithmetic."""

import numpy as np
import pytest
from exact import fractions, inverse

from betahat.linalg.cholesky import cholesky
from betahat.linalg.columns import BLOCK
from betahat.linalg.combine import Lookup, combine, combine_roughly
from betahat.linalg.doubledouble import DoubleDouble, elementwise
from betahat.linalg.gram import cross_products
from betahat.linalg.group_sums import group_sums
from betahat.linalg.numbering import number
from betahat.linalg.scan import INFINITE, MISSING, Scanner, scan

BITS = 2.0**-96


def draw(rng, rows, size):
    """Columns of any scale and offset, the first constant and some with low parts."""
    columns = [None]
    for _ in range(size - 1):
        x = (rng.normal(size=rows) + rng.choice([0, 1e6])) * 10.0 ** rng.integers(-30, 30)
        columns.append(elementwise("/", x, 3.0) if rng.random() < 0.3 else x)
    return columns, np.array([fractions(np.ones(rows) if each is None else each) for each in columns])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("rows", "size"), [(0, 2), (1, 1), (3, 2), (37, 9), (BLOCK, 3), (2 * BLOCK + 5, 4)])
def test_cross_products_hold_about_100_bits(rows, size, weighted):
    rng = np.random.default_rng([rows, size])
    columns, exact = draw(rng, rows, size)
    weights = np.exp(rng.normal(size=rows)) if weighted else None

    got = cross_products(columns, rows, weights)

    error = (fractions(got) - (exact * fractions(weights) if weighted else exact) @ exact.T).astype(float)
    lengths = np.sqrt(got.high.diagonal())
    assert (np.abs(error) <= BITS * np.outer(lengths, lengths)).all()


@pytest.mark.parametrize("corner", [(1, 1), (4, 4), (5, 0), (7, 50), (50, 50), (59, 59)])
def test_a_corner_of_the_cross_products_is_that_of_the_whole(corner):
    columns, (i, j) = draw(np.random.default_rng(0), 40, 60)[0], corner
    whole, some = (cross_products(columns, 40, np.arange(40.0), corner=each) for each in (None, corner))

    for wanted in (np.s_[:i, j:], np.s_[j:, :i], (np.arange(j, 60),) * 2):
        assert np.array_equal(some.high[wanted], whole.high[wanted])
        assert np.array_equal(some.low[wanted], whole.low[wanted])


def test_sums_keep_their_bits_over_100_million_rows():
    x = np.full(1_000_000, 0.1)
    total = DoubleDouble.zeros((2, 2))
    for _ in range(100):
        total = total + cross_products([None, x], len(x))

    assert abs(float(fractions(total)[1, 1] / (10**8 * fractions(0.1) ** 2) - 1)) < 2.0**-92
    assert cholesky(total).kept.tolist() == [True, False]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("size", [1, 4, 7])
def test_group_sums_hold_about_100_bits(size, weighted):
    rng = np.random.default_rng(size)
    columns, exact = draw(rng, 700, size)
    codes, weights = rng.integers(0, 5, 700).astype(np.int32), rng.random(700) if weighted else None
    exact = exact * fractions(weights) if weighted else exact

    got = fractions(group_sums(codes, 6, columns, weights))

    for group in range(6):
        error = got[group] - exact[:, codes == group].sum(axis=1)
        assert (np.abs(error) <= BITS * np.abs(exact).sum(axis=1)).all()


def test_combinations_add_columns_and_lookups():
    rng = np.random.default_rng(0)
    columns, exact = draw(rng, 601, 4)
    weights, table = (DoubleDouble.of(rng.normal(size=shape)) / 7.0 for shape in ((3, 4), (5, 3)))
    codes = rng.integers(0, 5, 601).astype(np.int32)
    lookups = [Lookup(codes, table), Lookup(codes, table, columns[1])]
    want = fractions(weights) @ exact + fractions(table)[codes].T * (1 + exact[1])
    sizes = 10 * np.abs(exact).sum(axis=0)

    assert (np.abs(fractions(combine(columns, 601, weights, lookups)) - want) <= BITS * sizes).all()
    assert (np.abs(fractions(combine_roughly(columns, 601, weights, lookups)) - want) <= 1e-15 * sizes).all()


@pytest.mark.parametrize("operator", "+-*/")
def test_arithmetic_holds_about_100_bits(operator):
    rng = np.random.default_rng(1)
    a, b = (DoubleDouble.of(rng.normal(size=shape)) / 3.0 for shape in ((4, 5), (5,)))
    x, y = fractions(a), fractions(b)
    want = {"+": x + y, "-": x - y, "*": x * y, "/": x / y}[operator]

    assert (np.abs(fractions(elementwise(operator, a, b)) - want) <= BITS * (np.abs(want) + 1)).all()


def test_infinities_stay_infinite():
    assert elementwise("/", np.array([1.0, -1.0]), 0.0).high.tolist() == [np.inf, -np.inf]
    assert elementwise("*", 1e200, 1e200).high == np.inf


def test_cholesky_inverts_and_finds_the_identity_of_a_dropped_column():
    rng = np.random.default_rng(2)
    X = rng.integers(-9, 9, size=(20, 40)).astype(float)  # more columns than one panel
    X[18] = 2 * X[1] - X[17]
    products = cross_products(list(X), 40)

    factorised = cholesky(products)

    assert np.flatnonzero(~factorised.kept).tolist() == [18]
    assert factorised.combinations.high[18] == pytest.approx(np.eye(20)[18] - 2 * np.eye(20)[1] + np.eye(20)[17])
    kept = np.ix_(factorised.kept, factorised.kept)
    root = factorised.combinations[kept]
    assert np.abs(fractions(root.T @ root) - inverse(fractions(products[kept]))).max() < BITS


@pytest.mark.parametrize("spread", [50, 2**62])
def test_numbering_gives_each_distinct_key_one_code(spread):
    rng = np.random.default_rng(3)
    keys = rng.integers(-spread, spread, 9000)[rng.integers(0, 9000, 30_000)]

    codes, distinct = number(keys)

    assert (distinct[codes] == keys).all()
    assert len(distinct) == len(set(keys))


def test_a_fingerprint_sees_content_and_order_but_not_batches():
    x, y = np.random.default_rng(4).normal(size=(2, 3000))
    whole = scan(3000, [x, y]).fingerprint
    swapped = np.arange(3000)
    swapped[[5, 6]] = 6, 5
    reordered = scan(3000, [x[swapped], y[swapped]]).fingerprint

    assert scan(1100, [x[:1100], y[:1100]]).fingerprint + scan(1900, [x[1100:], y[1100:]]).fingerprint == whole
    assert reordered.content == whole.content
    assert reordered.order != whole.order
    for changed in ([x[swapped], y], [y, x], [-x, -y], [np.nextafter(x, 9), y]):
        assert scan(3000, changed).fingerprint.content != whole.content


def test_scanning_marks_each_row_that_is_not_finite_or_lacks_a_label():
    x, codes = np.ones(2000), np.zeros(2000, dtype=np.int32)
    x[[3, 1500]], codes[1999] = (np.nan, -np.inf), -1

    flags, gaps, _ = scan(2000, [x], [(codes, np.array([7]))])

    assert {row: flags[row] for row in np.flatnonzero(flags)} == {3: MISSING, 1500: INFINITE, 1999: MISSING}
    assert gaps.tolist() == [1, 1]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [5, 576, 2000])
def test_scanning_cross_products_leave_out_the_rows_that_a_scan_flags(rows, weighted):
    rng = np.random.default_rng(rows)
    x, y, z = rng.normal(size=(3, rows))
    w = rng.uniform(1, 2, rows)
    for column, value in ((x, np.nan), (y, np.inf), (z, np.nan), (w, np.nan), (w, -np.inf)):
        column[rng.integers(1, rows, size=1 + rows // 100)] = value
    y[np.isnan(x)] = 1e100  # a row that is left out must not set the size of the accumulators
    columns, weights = [x, y, DoubleDouble(z, z * 1e-17)], [w] * weighted
    labels = [(rng.integers(-1, 30, rows, dtype=np.int32), rng.integers(2**62, size=30))]
    scanner, expected = Scanner.blank(rows, 3 + weighted, labels), scan(rows, columns + weights, labels)

    found = cross_products([None, *columns], rows, *weights, scanner=scanner)

    used = expected.flags == 0
    wanted = cross_products([None, *(each[used] for each in columns)], used.sum(), *(each[used] for each in weights))
    assert np.abs((found - wanted).high).max() < 1e-27 * rows
    scanned = scanner.found()
    assert (scanned.flags == expected.flags).all() and (scanned.missing == expected.missing).all()
    assert scanned.fingerprint == expected.fingerprint


@pytest.mark.parametrize("step", [1, 2, 10**12])
def test_numbering_a_column_long_enough_for_threads(step):
    keys = np.random.default_rng(3).integers(-5000, 5000, 1_200_000) * step

    codes, distinct = number(keys)

    assert (distinct[codes] == keys).all()
    assert len(distinct) == 10_000


def test_cholesky_of_many_columns_is_shared_among_threads():
    X = np.random.default_rng(5).normal(size=(210, 300))
    X[150] = X[3] - X[100]
    products = cross_products(list(X), 300)

    factorised = cholesky(products)

    assert np.flatnonzero(~factorised.kept).tolist() == [150]
    root = factorised.combinations[factorised.kept]
    assert np.abs((root @ products @ root.T - np.eye(209)).high).max() < 1e-26


@pytest.mark.parametrize(
    "column", [np.ones(8)[::2], np.ones(4, np.float32), np.ones(4, int), np.ones(3), np.ones((4, 1))]
)
def test_a_kernel_is_never_given_the_address_of_an_unfit_column(column):
    cross_products([np.ones(4)], 4)

    with pytest.raises(TypeError):
        cross_products([column], 4)


def test_arithmetic_on_arrays_long_enough_for_threads():
    x = np.random.default_rng(0).normal(size=(100_001, 3))

    for by in (3.0, x[:, :1], x[::-1]):
        quotient = DoubleDouble.of(x) / by
        assert np.abs((quotient * by - x).high / x).max() < 1e-30
