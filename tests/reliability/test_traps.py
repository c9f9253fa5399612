"""Inputs that lead regression software astray. Each function draws new ones of its kind, with the exact design."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from inference.textbook import Dense, panel
from reliability.oracle import decimals, solve

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
N = 36
ONES = np.ones(N)


@dataclass
class Case:
    formula: str
    data: dict
    design: dict  # the columns that should be kept, for all rows
    effects: tuple = ()
    options: dict = field(default_factory=dict)
    used: np.ndarray = field(default_factory=lambda: np.arange(N))
    dropped: tuple = ()
    y: object = None


def line(random, x, signal=None, term="x", exact=None, **data):
    """Return the case of one regressor, whose exact values may be given apart."""
    y = random.normal(size=N) + (0 if signal is None else signal / np.std(signal))
    return Case(f"y ~ {term}", {"y": y, "x": x, **data}, {"Intercept": ONES, term: x if exact is None else exact})


def groups(random, count):
    return random.permutation(np.arange(N) % count)


def absorbed(random, ids, codes, x=None, **options):
    x = random.normal(size=N) if x is None else x
    data = {"y": random.normal(size=N) + codes, "x": x, "g": ids, "w": 10 ** random.uniform(-3, 3, N)}
    return Case("y ~ x | g", data, {"x": x}, (codes,), options)


def factor(random, labels, codes, names, term="g"):
    design = {"Intercept": ONES} | {f"{term}[T.{name}]": (codes == k) * 1 for k, name in enumerate(names) if k}
    return Case(f"y ~ {term}", {"y": random.normal(size=N), "g": labels}, design)


def spoiled(values, rows, by):
    return pl.Series([by if row in rows else value for row, value in enumerate(values.tolist())])


def boolean_response_and_regressor(random):
    y, x = groups(random, 2) > 0, groups(random, 3) > 0
    return Case("y ~ x", {"y": y, "x": spoiled(x, [3], None)}, {"Intercept": ONES, "x": x}, used=np.r_[:3, 4:N])


def caret_power(random):
    x, power = random.integers(-9, 99, N), random.integers(2, 6)
    case = line(random, x, term=f"I(x ** {power})", exact=x**power)
    case.formula = f"y ~ I(x ^ {power})"
    return case


def total_that_is_exact_only_in_decimals(random):
    a, b = (random.integers(1, 10 ** random.integers(2, 12), N) for _ in "ab")
    data = {"y": random.normal(size=N), "a": a / 100, "b": b / 100, "total": (a + b) / 100}
    return Case("y ~ a + b + total", data, {"Intercept": ONES, "a": a / 100, "b": b / 100}, dropped=("total",))


def duration_between_timestamps(random):
    start, length = 10 ** random.integers(9, 13) + random.integers(0, 10**6, N), random.integers(1, 900, N)
    data = {"y": random.normal(size=N), "start": start, "end": start + length, "length": length}
    design = {"Intercept": ONES, "start": start, "end": start + length}
    return Case("y ~ start + end + length", data, design, dropped=("length",))


def constant_column(random):
    case = line(random, random.normal(size=N), k=ONES * random.random() * 10.0 ** random.integers(-200, 200))
    case.formula, case.dropped = "y ~ k + x", ("k",)
    return case


def dates(random):
    days = random.integers(-60_000, 60_000) + random.integers(0, 30, N)
    return line(random, pl.Series(days).cast(pl.Date), days, exact=days)


def datetimes_within_a_second(random):
    ticks = random.integers(10**15, 2 * 10**15) + random.integers(0, 10**6, N)
    return line(random, pl.Series(ticks).cast(pl.Datetime("us")), ticks, exact=decimals(ticks) / 10**6)


def decimal_prices(random):
    cents = random.integers(-(10**6), 10**6, N)
    return line(random, pl.Series(list(decimals(cents) / 100), dtype=pl.Decimal(18, 2)), cents, exact=cents / 100)


def long_whole_decimals(random):
    steps = random.integers(0, 10**9, N)
    x = decimals(steps) + 1_800_000_000 * 10**9
    return line(random, pl.Series(list(x), dtype=pl.Decimal(38, 0)), steps, exact=x)


def islands(random):
    island = np.arange(N) // 12
    worker, firm = np.arange(N) // 3, 3 * island + np.concatenate([random.permutation(12) % 3 for _ in range(3)])
    x = random.normal(size=N)
    data = {"y": random.normal(size=N) * 10.0 ** random.integers(-30, 30), "x": x, "a": worker, "b": firm}
    return Case("y ~ x | a + b", data, {"x": x}, (worker, firm))


def empty_cell(random):
    g, h = np.divmod(groups(random, 5), 2)
    design = {"Intercept": ONES, "g[T.b]": g == 1, "g[T.c]": g == 2, "h[T.v]": h, "g[T.b]:h[T.v]": (g == 1) * h}
    data = {"y": random.normal(size=N), "g": np.array(list("abc"))[g], "h": np.array(list("uv"))[h]}
    return Case("y ~ g * h", data, design, dropped=("g[T.c]:h[T.v]",))


def regressor_that_three_effects_absorb(random):
    codes, x = [groups(random, count) for count in (5, 4, 3)], random.normal(size=N)
    fee = sum(random.random(5)[each] * 10.0 ** random.integers(-3, 12) for each in codes)
    data = {"y": random.normal(size=N), "x": x, "fee": fee, **dict(zip("abc", codes, strict=True))}
    return Case("y ~ fee + x | a + b + c", data, {"x": x}, codes, dropped=("fee",))


def long_ids(random):
    codes = groups(random, 6)
    return absorbed(random, random.choice([-1, 1]) * random.integers(2**58, 2**62) + codes, codes)


def unsigned_ids(random):
    codes = groups(random, 6)
    return absorbed(random, np.uint64(2**64 - 1) - codes.astype(np.uint64), codes)


def decimal_ids(random):
    codes = groups(random, 6)
    ids = pl.Series(list(decimals(codes) + 10 ** int(random.integers(17, 27))), dtype=pl.Decimal(38, 0))
    return absorbed(random, ids, codes)


def ids_that_are_one_number(random):
    codes = groups(random, 5)
    return absorbed(random, np.array(["7", "07", "007", "7e0", "0007"])[codes], codes)


def namibia(random):
    codes = groups(random, 4)
    return absorbed(random, np.array(["NA", *random.choice(["DE", "FR", "ZA", "US", "NO"], 3, False)])[codes], codes)


def integers_with_negative_ids(random):
    codes = groups(random, 6)
    case = absorbed(random, codes - 4, codes, random.integers(-9, 9, N))
    case.data["y"] = random.integers(-99, 99, N)
    return case


def clock_within_devices(random):
    codes = groups(random, 4)
    return absorbed(random, codes, codes, 17 * 10**11 + codes * 10**9 + random.integers(0, 3000, N))


def hc3_with_effects_and_weights(random):
    codes = groups(random, 12)
    return absorbed(random, codes, codes, vcov="HC3", weights="w")


def chain_of_singletons(random):
    links = random.integers(3, 12)
    worker, firm = groups(random, 4), np.arange(N) % 3
    worker[:links], firm[:links] = 10 + (np.arange(links) + 1) // 2, 10 + np.arange(links) // 2
    x = random.normal(size=N)
    data = {"y": random.normal(size=N), "x": x, "a": worker, "b": firm}
    return Case("y ~ x | a + b", data, {"x": x}, (worker, firm), used=np.arange(links, N))


def firms_linked_in_a_chain_by_single_movers(random):
    worker = np.arange(N) // 3
    firm = worker + (np.arange(N) % 3 == 2) * (worker < worker.max())
    x = firm * 10.0 ** random.integers(0, 6) + random.normal(size=N)
    data = {"y": x + random.normal(size=N), "x": x, "a": random.permutation(N)[worker], "b": firm}
    return Case("y ~ x | a + b", data, {"x": x}, (worker, firm))


def small_response_in_an_unbalanced_panel(random):
    unit, period, x = groups(random, 9), groups(random, 5), random.normal(size=N)
    data = {"y": (x + unit + random.normal(size=N)) * 10.0 ** -random.integers(8, 99), "x": x, "a": unit, "b": period}
    return Case("y ~ x | a + b", data, {"x": x}, (unit, period))


def hc3_with_uneven_weights(random):
    case = line(random, random.normal(size=N), w=10 ** random.uniform(-2, 2, N))
    case.options = {"weights": "w", "vcov": "HC3"}
    return case


def single_precision(random):
    x = (48 + random.integers(0, 64, N) / 32).astype(np.float32)  # short in decimals too, for the file's sake
    return line(random, x, term="I(x ** 3)", exact=decimals(x) ** 3)


def squares_that_overflow(random):
    dtype = random.choice([np.int8, np.int16, np.int32, np.int64, np.uint64])
    x = random.integers(np.iinfo(dtype).max // 2, np.iinfo(dtype).max, N, dtype)
    return line(random, x, term="I(x * x)", exact=x.astype(object) ** 2)


def unsigned_difference(random):
    dtype = random.choice([np.uint8, np.uint32, np.uint64])
    x, z = np.iinfo(dtype).max - random.integers(0, 99, (2, N), dtype)
    return line(random, x, term="I(x - z)", exact=x.astype(object) - z.astype(object), z=z)


def gaps_everywhere(random):
    x, w, rows = random.normal(size=N), random.uniform(1, 9, N), random.permutation(N)
    case = line(random, spoiled(x, rows[:3], np.nan), exact=x, w=spoiled(w, rows[2:5], None), unused=ONES * np.inf)
    case.y, case.options, case.used = case.data["y"], {"weights": "w"}, np.sort(rows[7:])
    case.data["y"] = spoiled(case.y, rows[5:7], None)
    return case


def gap_in_a_centred_column(random):
    x, gap = random.normal(50, size=N), random.integers(N)
    used = np.delete(np.arange(N), gap)
    case = line(random, spoiled(x, [gap], None), term="center(x)", exact=decimals(x) - decimals(x[used]).mean())
    case.used = used
    return case


def odd_names(random):
    y, x, g = random.choice(["net sales", "tax (%)", "a|b", "x~1", "^a.*$", "*", "größe", "1st", 'a,"b"'], 3, False)
    codes, values = groups(random, 4), random.normal(size=(2, N))
    data = {str(y): values[0], str(x): values[1], str(g): codes}
    return Case(f"`{y}` ~ `{x}` | `{g}`", data, {str(x): values[1]}, (codes,), y=values[0])


def nearly_collinear(random):
    x, gap = random.normal(size=(2, N))
    z = x + gap * 10.0 ** -random.integers(6, 11)
    return Case("y ~ x + z", {"y": gap + random.normal(size=N), "x": x, "z": z}, {"Intercept": ONES, "x": x, "z": z})


def numbers_as_levels(random):
    codes, levels = groups(random, 4), np.sort(random.choice([-20, -3, 2, 9, 10, 100, 2**53 + 1, 2**53 + 2], 4, False))
    return factor(random, levels[codes], codes, levels, "C(g)")


def first_level_unused(random):
    codes = groups(random, 4)
    case = factor(random, pl.Series(np.array(list("abcd"))[codes], dtype=pl.Enum(list("abcd"))), codes - 1, "bcd")
    case.y, case.used = case.data["y"], np.flatnonzero(codes)
    case.data["y"] = np.where(codes, case.y, np.nan)
    return case


def quartic_in_the_year(random):
    year = random.integers(1900, 1990) + random.integers(0, 60, N)
    design = {"Intercept": ONES, "t": year} | {f"I(t ** {k})": year**k for k in (2, 3, 4)}
    return Case("y ~ " + " + ".join(list(design)[1:]), {"y": random.normal(size=N), "t": year}, design)


def response_with_an_offset(random):
    case = line(random, random.normal(size=N))
    case.data["y"] += 10.0 ** random.integers(6, 13)
    return case


def timestamps(random):
    steps = random.integers(0, 180, N)
    return line(random, (1_800_000_000 + steps) * 1000 ** random.integers(0, 4), steps)


def any_units_and_scale_of_weights(random):
    x_unit, w_unit = 10.0 ** random.integers(-140, 140, 2)
    case = line(random, random.normal(size=N) * x_unit, w=random.uniform(1, 99, N) * w_unit)
    case.options = {"weights": "w", "vcov": random.choice(["iid", "HC3"])}
    return case


def placeholders_under_zero_weights(random):
    w = groups(random, 3) * random.uniform(1, 2, N)
    case = line(random, np.where(w, random.normal(size=N), 10.0 ** random.integers(9, 300)), w=w)
    case.options, case.used = {"weights": "w", "vcov": "HC1"}, np.flatnonzero(w)
    return case


KINDS = [
    boolean_response_and_regressor, caret_power, total_that_is_exact_only_in_decimals, duration_between_timestamps,
    constant_column, dates, datetimes_within_a_second, decimal_prices, long_whole_decimals, islands, empty_cell,
    regressor_that_three_effects_absorb, long_ids, unsigned_ids, decimal_ids, ids_that_are_one_number, namibia,
    integers_with_negative_ids, clock_within_devices, hc3_with_effects_and_weights, chain_of_singletons,
    single_precision, squares_that_overflow, unsigned_difference, gaps_everywhere, gap_in_a_centred_column, odd_names,
    nearly_collinear, numbers_as_levels, first_level_unused, quartic_in_the_year, response_with_an_offset, timestamps,
    any_units_and_scale_of_weights, placeholders_under_zero_weights, firms_linked_in_a_chain_by_single_movers,
    small_response_in_an_unbalanced_panel, hc3_with_uneven_weights,
]  # fmt: skip
seeded = pytest.mark.parametrize("random", range(3), indirect=True)


@pytest.fixture
def random(request):
    return np.random.default_rng(request.param)


@seeded
@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_exact(kind, random, door):
    case = kind(random)

    def used(values):
        return np.asarray(values)[case.used]

    want = solve(
        {name: used(column) for name, column in case.design.items()},
        used(case.data["y"] if case.y is None else case.y),
        used(case.data["w"]) if "weights" in case.options else None,
        [used(codes) for codes in case.effects],
        case.options.get("vcov", "iid"),
    )
    fit = bh.ols(case.formula, door(case.data), **case.options)
    assert (list(fit.coef), tuple(fit.dropped)) == (list(case.design), case.dropped)
    assert (fit.nobs, fit.df_resid) == (len(case.used), want.df_resid)
    assert dict(fit.coef) == pytest.approx(want.coef, rel=1e-9, abs=0)
    assert dict(fit.se) == pytest.approx(want.se, rel=1e-9, abs=0)
    residuals = np.full(N, np.nan)
    residuals[case.used] = want.residuals
    np.testing.assert_allclose(fit.residuals, residuals, rtol=0, atol=1e-9 * np.abs(want.residuals).max())


@seeded
def test_data_with_no_answer_are_refused_by_name(random, door):
    y, x = random.normal(size=(2, N))
    row, stray = [random.integers(N)], random.choice(["?", "n.d.", "<0.1", "12..5"])
    for formula, column, options, named in [
        ("y ~ x + odd", pl.Series([None] * N, dtype=pl.Float64), {}, "odd"),
        ("y ~ x | odd", random.permutation(N), {}, "singleton"),
        ("odd ~ x", spoiled(y, row, random.choice([np.inf, -np.inf])), {}, "odd"),
        ("y ~ log(odd)", spoiled(ONES + x**2, row, 0.0), {}, "odd"),
        ("y ~ x", spoiled(ONES, row, -(10.0 ** random.integers(-300, 9))), {"weights": "odd"}, "odd"),
        ("y ~ x", spoiled(np.full(N, "a"), row, None), {"cluster": "odd"}, "odd"),
        ("y ~ odd", spoiled(x.round(2).astype(str), row, str(stray)), {}, stray),
    ]:
        with pytest.raises(bh.BetahatError) as caught:
            bh.ols(formula, door({"y": y, "x": x, "odd": column}), **options)
        assert named in str(caught.value)


@seeded
def test_degenerate_fits(random, door):
    x, z = random.integers(-999, 999, (2, N))
    level = random.random() * 10.0 ** random.integers(-99, 99)
    flat = bh.ols("y ~ x", door({"y": ONES * level, "x": x, "w": 1 + random.random(N)}), weights="w")
    assert np.isnan(flat.r2)
    assert dict(flat.coef) == pytest.approx({"Intercept": level, "x": 0}, rel=1e-15, abs=1e-25 * level)
    for rows in (3, N):
        exact = bh.ols("y ~ x + z", door({"y": (5 + 3 * x - 7 * z)[:rows], "x": x[:rows], "z": z[:rows]}))
        np.testing.assert_allclose(exact.coef, [5, 3, -7], rtol=1e-15)
        assert np.isnan(exact.se).all() if rows == 3 else exact.sigma < 1e-20


@seeded
def test_r2_without_an_intercept_is_about_zero(random, door):
    y, x, w = random.uniform(5, 6, (3, N))
    residuals = solve({"x": x}, y, w).residuals
    fit = bh.ols("y ~ 0 + x", door({"y": y, "x": x, "w": w}), weights="w")
    assert fit.r2 == pytest.approx(1 - w @ residuals**2 / (w @ y**2), rel=1e-13)


@seeded
def test_decimals_that_start_late(random, door):
    x, y = random.integers(0, 99, 30_000).astype(float), random.normal(size=30_000)
    x[random.integers(200, len(x)) :] += 0.5
    column = [f"{value:g}" for value in x] if door.name == "csv" else x
    assert bh.ols("y ~ x", door({"y": y, "x": column})).coef["x"] == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-9)


@seeded
def test_clusters_lose_the_rows_that_other_columns_lose(random, door):
    y, x, rows = *random.normal(size=(2, N)), random.choice(N, 6, False)
    data = pl.DataFrame({"y": y, "x": spoiled(x, rows[:3], None), "g": spoiled(groups(random, 7), rows[3:], None)})
    whole, clean = (bh.ols("y ~ x", each, cluster="g") for each in (door(data), data.drop_nulls()))
    np.testing.assert_allclose(whole.vcov, clean.vcov, rtol=1e-12)


@seeded
def test_only_effects_outside_the_clusters_enter_the_small_sample_factor(random, door):
    data = panel(random.integers(10**6))
    want = Dense(data, "x + z", ["firm", "year"]).cr1(["state"], 2 + data.year.nunique())
    fit = bh.ols("y ~ x + z | firm + year", door(data.to_dict("list")), cluster="state")
    np.testing.assert_allclose(fit.vcov, want, rtol=1e-9)


@seeded
def test_a_negative_two_way_variance_is_repaired_whatever_the_units(random, door):
    while True:
        data = panel(random.integers(10**6), N)
        if (raw := Dense(data, "x + z").cr1(["g", "site"])).diagonal().min() < 0:
            break
    unit = 10.0 ** random.integers(-9, 9)
    fit, scaled = (
        bh.ols("y ~ x + z", door(each.to_dict("list")), cluster=["g", "site"])
        for each in (data, data.assign(z=data.z * unit))
    )
    assert "negative eigenvalue" in str(fit.notes) and (fit.vcov.diagonal() > np.maximum(raw.diagonal(), 0)).all()
    np.testing.assert_allclose(np.asarray(scaled.se) * [1, 1, unit], fit.se, rtol=1e-9)


@seeded
def test_groups_too_small_or_flat_get_no_invented_slope(random, door):
    y, x, codes = *random.normal(size=(2, N)), random.permutation(np.repeat(range(4), [N - 11, 8, 2, 1]))
    x[codes == 1] = random.random()
    fits = bh.ols_by("y ~ x", door({"y": y, "x": x, "g": codes}), by="g")
    full, pair = solve({"1": ONES[codes == 0], "x": x[codes == 0]}, y[codes == 0]), codes == 2
    slopes = [full.coef["x"], np.nan, np.diff(y[pair])[0] / np.diff(x[pair])[0], np.nan]
    np.testing.assert_allclose(fits.coef["x"], slopes, rtol=1e-10)
    np.testing.assert_allclose(fits.se["x"], [full.se["x"], np.nan, np.nan, np.nan], rtol=1e-10)


@seeded
@pytest.mark.parametrize("kind", [timestamps, datetimes_within_a_second, quartic_in_the_year])
def test_predictions_far_from_the_origin(kind, random, door):
    case = kind(random)
    want = case.data["y"] - solve(case.design, case.data["y"]).residuals
    np.testing.assert_allclose(bh.ols(case.formula, door(case.data)).predict(door(case.data)), want, rtol=1e-10)


@seeded
def test_a_row_of_leverage_one_leaves_the_other_errors(random, door):
    y, x, row = *random.normal(size=(2, N)), random.integers(N)
    fit = bh.ols("y ~ x + g", door({"y": y, "x": x, "g": spoiled(np.full(N, "a"), [row], "b")}), vcov="HC3")
    want = solve({"Intercept": ONES[1:], "x": np.delete(x, row)}, np.delete(y, row), vcov="HC3")
    assert dict(fit.se) == pytest.approx(want.se | {"g[T.b]": np.nan}, rel=1e-10, nan_ok=True)


@seeded
def test_predictions_keep_their_coding_and_their_places(random, door):
    y, x, codes = *random.normal(size=(2, N)), groups(random, 4)
    fit = bh.ols("y ~ x + g", door({"y": y, "x": x, "g": np.array(list("abcd"))[codes]}))
    rows = np.flatnonzero(codes > 1)
    new = {"x": spoiled(x[rows], [2], None), "g": np.array(list("abcd"))[codes[rows]]}
    np.testing.assert_allclose(fit.predict(door(new)), spoiled(np.asarray(fit.fitted)[rows], [2], np.nan), rtol=1e-12)
    with pytest.raises(bh.BetahatError, match="mauve"):
        fit.predict(door(new | {"g": spoiled(new["g"], [random.integers(3, len(rows))], "mauve")}))


@seeded
@pytest.mark.parametrize("kind", [long_ids, unsigned_ids, decimal_ids, integers_with_negative_ids, namibia])
def test_ids_meet_again_in_another_kind_of_table(kind, random, door):
    case = kind(random)
    fit = bh.ols(case.formula, door(case.data))
    np.testing.assert_allclose(fit.predict(pl.DataFrame(case.data)), fit.fitted, rtol=1e-10)


@seeded
def test_no_prediction_across_islands(random, door):
    case = islands(random)
    fit = bh.ols(case.formula, door(case.data))
    assert np.isnan(fit.predict(door(case.data | {"b": np.roll(case.data["b"], 12)}))).all()


@seeded
@pytest.mark.parametrize("kind", ["flat", "outlier", "timestamp"])
def test_each_window_and_group_stands_alone(kind, random, door):
    y, x, start = *random.normal(size=(2, N)), random.integers(8, 16)
    if kind == "flat":
        x[start : start + 12] = random.random()
    elif kind == "outlier":
        x[start] = 10.0 ** random.integers(9, 99)
    else:
        x = 1_800_000_000.0 + np.cumsum(random.integers(1, 3, N))
    data = door({"y": y, "x": x, "g": np.arange(N) // 6})
    slopes = [solve({"1": ONES[:6], "x": x[k : k + 6]}, y[k : k + 6]).coef.get("x", np.nan) for k in range(N - 5)]
    np.testing.assert_allclose(bh.rolling("y ~ x", data, window=6).coef["x"], [np.nan] * 5 + slopes, rtol=1e-9)
    np.testing.assert_allclose(bh.ols_by("y ~ x", data, by="g").coef["x"], slopes[::6], rtol=1e-9)
