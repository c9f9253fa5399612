"""Conley's covariance against its dense formula, anywhere on the globe."""

import dask.dataframe as dd
import numpy as np
import pytest
from inference.textbook import Dense, panel
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.sandwich import conley, sphere

REGIONS = {
    "plains": (35, 45, -105, -90),
    "date line": (-6, 6, 174, 186),
    "meridian": (48, 58, 352, 368),
    "north pole": (84, 90, -180, 180),
    "south pole": (-90, -84, 0, 360),
    "globe": (-90, 90, -180, 180),
}


def placed(region, seed=0):
    rng, data = np.random.default_rng(seed), panel(seed)
    south, north, west, east = REGIONS[region]
    places = rng.integers(0, 180, len(data))
    lat, lon = np.append([south, north], rng.uniform(south, north, 178)), rng.uniform(west, east, 180)
    return data.assign(lat=lat[places], lon=(lon % 360 if region == "meridian" else (lon + 180) % 360 - 180)[places])


def angles(lat, lon):
    """By the haversine formula."""
    lat, lon = np.radians(np.asarray(lat)), np.radians(np.asarray(lon))
    across = np.cos(lat[:, None]) * np.cos(lat) * np.sin((lon[:, None] - lon) / 2) ** 2
    return 2 * np.arcsin(np.sqrt(np.minimum(1, np.sin((lat[:, None] - lat) / 2) ** 2 + across)))


def weights(distances, cutoff, kernel):
    return (distances <= cutoff) * (1 - distances / cutoff if kernel == "bartlett" else 1.0)


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("kernel", ["uniform", "bartlett"])
def test_every_pair_is_found_once_at_any_cutoff(region, kernel, monkeypatch):
    monkeypatch.setattr(sphere, "_POINTS", 50)
    monkeypatch.setattr(sphere, "_RUN", 17)
    data, values = placed(region, len(region)), np.random.default_rng(0).normal(size=(3, 240))
    for angle in [*np.geomspace(1e-4, 3, 25), np.pi / 2, np.pi + 1e-6, 7.0]:
        pairs = sphere.NearbyPairs.within(angle, data.lat.to_numpy(), data.lon.to_numpy())
        want = values @ weights(angles(data.lat, data.lon), angle, kernel) @ values.T
        assert_allclose(pairs.products(values, kernel == "bartlett"), want, atol=1e-6)


def test_a_pair_at_the_cutoff_counts_and_one_place_may_have_several_spellings():
    def pairs(angle, lat, lon):
        found = sphere.NearbyPairs.within(angle, np.array(lat, float), np.array(lon, float))
        return (found.products(np.ones((1, len(lat))), False).item() - len(lat)) / 2

    assert pairs(np.radians(1), range(-90, 91), [7] * 181) == 180
    assert pairs(np.radians(1), [0] * 360, range(360)) == 360
    assert pairs(1e-10, [90, 90, 10, 10, 20, 20], [0, 77, 180, -180, -10, 350]) == 3


@pytest.mark.parametrize("kernel", ["uniform", "bartlett"])
@pytest.mark.parametrize(("effects", "weighted"), [((), None), (("site",), "w"), (("firm", "year"), "w")], ids=str)
def test_the_dense_formula_with_effects_weights_and_instruments(kernel, effects, weighted):
    data, after = placed("date line"), " | " * bool(effects) + " + ".join(effects)
    kernels = weights(angles(data.lat, data.lon) * 6371.0088, 120, kernel)
    for formula, instruments in (f"y ~ x + d1{after}", None), (f"y ~ x{after} | d1 ~ z1 + z2", "x + z1 + z2"):
        fit = bh.ols(formula, data, weights=weighted, vcov=bh.Conley("lat", "lon", cutoff_km=120, kernel=kernel))
        dense = Dense(data, "x + d1", effects, weighted, instruments)
        assert_allclose(fit.vcov, dense.sandwich(kernels) * dense.n / (dense.n - dense.rank), rtol=1e-9)


def test_files_partitions_repeated_rows_and_saved_models_agree(tmp_path):
    data, vcov = placed("north pole"), bh.Conley("lat", "lon", cutoff_km=80, kernel="bartlett")
    data["lat"] = data.lat.mask(data.index % 31 == 0)
    want = bh.ols("y ~ x | site", data, weights="count", weight_kind="frequency", vcov=vcov)
    repeated = data.loc[data.index.repeat(data["count"])].reset_index()
    for k in range(3):
        repeated[k::3].to_csv(tmp_path / f"{k}.csv", index=False)
    for source in repeated, str(tmp_path / "*.csv"), dd.from_pandas(repeated, npartitions=5):
        assert_allclose(bh.ols("y ~ x | site", source, vcov=vcov).vcov, want.vcov, rtol=1e-10)
    want.save(tmp_path / "model.json")
    assert str(bh.load(tmp_path / "model.json")) == str(want)


def test_negative_eigenvalues_go():
    fit = bh.ols("y ~ x + z + z1 + z2 + g", placed("plains"), vcov=bh.Conley("lat", "lon", cutoff_km=500))
    assert "negative eigenvalue" in str(fit.notes) and np.linalg.eigvalsh(np.asarray(fit.vcov))[0] > -1e-15


@pytest.mark.parametrize(
    ("lat", "lon", "options", "message"),
    [
        ("lon", "lat", {}, "latitude first, but 'lon' is named like a longitude"),
        ("across", "lat", {}, "latitude 'across' holds .* latitude first"),
        ("lat", "year", {}, "longitude 'year' holds"),
        ("lat", "g", {}, "'g' holds .* not a number"),
        ("lat", "lat", {}, "twice"),
        ("lat", "long", {}, "Did you mean 'lon'"),
        ([1.0], "lon", {}, "names of two columns"),
        ("lat", "lon", {"cutoff_km": 0}, "positive number"),
        ("lat", "lon", {"cutoff_km": "100"}, "positive number"),
        ("lat", "lon", {"cutoff_km": 100_000}, "no variance is left"),
        ("lat", "lon", {"kernel": "normal"}, "'uniform' or 'bartlett'"),
    ],
)
def test_refusals(lat, lon, options, message):
    data = placed("plains").assign(across=lambda rows: rows.lon)
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", data, vcov=bh.Conley(lat, lon, **{"cutoff_km": 100} | options))


def test_the_limit(monkeypatch):
    monkeypatch.setattr(conley, "MAX_PAIR_WORK", 100)
    with pytest.raises(bh.BetahatError, match=r"limit.*Round the coordinates"):
        bh.ols("y ~ x", placed("plains"), vcov=bh.Conley("lat", "lon", cutoff_km=100))


def test_a_treatment_in_one_area_has_no_error_and_one_in_few_gets_a_note():
    data, vcov = placed("globe"), bh.Conley("lat", "lon", cutoff_km=100)
    for city in range(3):
        rows = data.index[6 * city : 6 * city + 6]
        data.loc[rows, "lat"], data.loc[rows, "lon"] = 20.0 * city + data.z[rows] / 20, data.z1[rows] / 20
    data["one"], data["three"] = data.index < 6, data.index < 18
    fit = bh.ols("y ~ x + one", data, vcov=vcov)
    assert np.isnan(fit.se["one"]) and np.isfinite(fit.se["x"]) and "One area" in str(fit.notes)
    assert np.isfinite(fit.with_vcov(vcov, textbook=True).se["one"])
    fit = bh.ols("y ~ x + three", data, vcov=vcov)
    assert np.isfinite(fit.se["three"]) and [note.names for note in fit.notes] == [("three",)]


@pytest.mark.parametrize(("kernel", "rows", "spread"), [("uniform", 80, 0.05), ("bartlett", 20, 0.25)])
def test_one_treated_city_has_no_error_even_if_it_is_large_or_wide(kernel, rows, spread):
    """The textbook 5% test rejects over a third of the time in both."""
    rng = np.random.default_rng(rows)
    city, (lat, lon) = np.arange(400) < rows, rng.uniform(-1, 1, (2, 400))
    data = {"y": rng.normal(size=400), "city": city * 1.0, "lat": lat * np.where(city, spread, 60)}
    data["lon"] = lon * np.where(city, spread, 170)
    assert np.isnan(bh.ols("y ~ city", data, vcov=bh.Conley("lat", "lon", cutoff_km=100, kernel=kernel)).se["city"])


@pytest.mark.parametrize("names", [("lon", "lat"), ("site_lng", "site_lat"), ("decimalLongitude", "LATITUDE")])
def test_coordinates_named_in_the_wrong_order_are_refused(names):
    with pytest.raises(bh.BetahatError, match="latitude first"):
        bh.Conley(*names, cutoff_km=100)
    assert bh.Conley(*names[::-1], cutoff_km=100).lon == names[0]
    assert bh.Conley("along", "plateau", cutoff_km=100).lat == "along"
