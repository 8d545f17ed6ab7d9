import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hpcarrays.solvers.acoustic.physics.units import in_si

import hpcarrays as ha

pytestmark = pytest.mark.filterwarnings("error")

V = np.linspace(1500, 4400, 30).reshape(5, 6)
SPELLINGS = {
    "m/s|M/S|m s-1|m.s-1|m s^-1|m s⁻¹|ms-1|m*s**-1|m/sec|[m/s]|mps|meters per second| m / s ": V,
    "km/s|KM/S|km s-1|km.s-1|km/sec|kilometres/second|kilometer_per_second|mm/us|mm/µs|m/ms": V
    / 1e3,
    "ft/s|feet/sec|fps|FT/S": V / 0.3048,
    "s/m|s m-1": 1 / V,
    "s/km|ms/m": 1e3 / V,
    "us/ft": 304_800 / V,
    "s²/km²|s^2/km^2|s2/km2|(s/km)^2|s**2/km**2|s2 km-2|s^{2} km^{-2}": (1e3 / V) ** 2,
    "s2/m2": V**-2,
    "km2/s2": (V / 1e3) ** 2,
}


def model(values=V, **attrs):
    coords = {"z": np.arange(5) * 10.0, "x": np.arange(6) * 70.0}
    return xr.DataArray(values, coords, name="vp", attrs=attrs)


@pytest.mark.parametrize(
    ("units", "values"), [(u, v) for words, v in SPELLINGS.items() for u in words.split("|")]
)
def test_spellings(units, values):
    for vp in (in_si(model(values, units=units)), in_si(model(values, units="K"), units)):
        np.testing.assert_allclose(vp, V, rtol=1e-14)
        assert vp.attrs == {"units": "m/s"}


@pytest.mark.parametrize("units", ["K", "m", "m/s2", "kg/m3", "km/s please", "m/m", "", "m3/s3"])
def test_other_units_are_refused(units):
    with pytest.raises(ha.HpcArraysError, match=r"not those of a velocity.*'km/s'"):
        in_si(model(), units)


@pytest.mark.parametrize("attrs", [{"units": b"km/s"}, {"Units": "km/s"}, {"unit": "km/s\0"}])
def test_attributes_as_files_have_them(attrs):
    np.testing.assert_allclose(in_si(model(V / 1e3, **attrs)), V)


def test_nothing_is_copied_or_changed():
    given = model(note="mine")
    vp = in_si(given)
    assert vp.data is given.data
    assert (given.attrs, given.x.attrs) == ({"note": "mine"}, {})
    xr.testing.assert_identical(in_si(vp), vp)


def test_declared_units_read_nothing(tmp_path):
    unreadable = da.zeros(V.shape, chunks=2).map_blocks(
        lambda b: 1 / 0, meta=np.empty((0, 0), "f4")
    )
    vp = in_si(model(unreadable), "s/km")
    assert (vp.chunks, vp.dtype) == (unreadable.chunks, np.float32)
    model(V / 1e3, units="km/s").to_netcdf(tmp_path / "m.nc")
    with xr.open_dataarray(tmp_path / "m.nc") as stored:
        assert in_si(stored).chunks


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("values", [V / 1e3, 1 / V, (1e3 / V) ** 2, V / 0.3, V * 1e3])
def test_implausible_values_ask_for_units(values, lazy):
    vp = model(values, units="unknown")
    with pytest.raises(ValueError, match=r"no units.*units="):
        in_si(vp.chunk(2) if lazy else vp)


def spanning(slowest, fastest, depth):
    metres = np.linspace(0, depth, 5)
    values = np.linspace(slowest, fastest, 25).reshape(5, 5)
    return xr.DataArray(values, {"z": metres, "x": metres})


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("slowest", "fastest", "depth"),
    [(4921, 13_500, 3000), (4921, 8000, 1000), (5000, 5000, 100), (2000, 12_000, 9000)],
    ids=["marine", "shallow", "water", "land"],
)
def test_values_that_could_be_feet_ask_for_units(slowest, fastest, depth, lazy):
    vp = spanning(slowest, fastest, depth)
    with pytest.raises(ValueError, match=r"no units.*ft/s.*units="):
        in_si(vp.chunk(1) if lazy else vp)
    np.testing.assert_allclose(in_si(vp, "ft/s"), vp * 0.3048)


@pytest.mark.parametrize(
    ("slowest", "fastest", "depth"),
    [
        (343, 343, 10),  # air
        (1028, 5500, 3000),  # Marmousi
        (4500, 4500, 3000),  # salt
        (1500, 8300, 30_000),  # oceanic crust
        (5800, 8100, 60_000),  # continental crust
        (5800, 13_717, 2_891_000),  # the mantle
        (5900, 5900, 0.3),  # steel
        (1480, 12_900, 0.02),  # beryllium in water
    ],
)
def test_real_models_in_metres_need_no_units(slowest, fastest, depth):
    vp = spanning(slowest, fastest, depth)
    np.testing.assert_array_equal(in_si(vp), vp)


def test_a_slow_part_counts_wherever_it_is():
    vp = spanning(5000, 6000, 1000)
    vp[0, 1] = 1500
    np.testing.assert_array_equal(in_si(vp.chunk(1)), vp)


@pytest.mark.parametrize("bad", [0, -1500, np.nan, np.inf])
def test_bad_cells_neither_decide_nor_are_refused(bad):
    values = np.full(V.shape, float(bad))
    values[0, 1] = 1.5
    with pytest.raises(ValueError, match=r"1\.5.*km/s"):
        in_si(model(values).chunk(1))
    np.testing.assert_array_equal(in_si(model(values * 1e3).chunk(1)), values * 1e3)
    assert in_si(model(np.full(V.shape, bad))).attrs["units"] == "m/s"
    for units in ("s/km", "s2/km2"):
        assert not 0 < in_si(model(values), units)[1, 1] < np.inf


def test_axes_and_labels():
    coords = {
        "X": ("X", np.arange(6) * 0.07, {"units": "km", "long_name": "east"}),
        "Depth": ("Depth", np.arange(5), {"units": "ft"}),
        "survey": "north",
    }
    given = xr.DataArray(V.T, coords, ("X", "Depth"), "c", {"by": "me"})
    with pytest.raises(ValueError, match="lengths in feet"):
        in_si(given)
    vp = in_si(given, "m/s")
    assert (vp.dims, vp.name, vp.survey, vp.attrs["by"]) == (("x", "z"), "c", "north", "me")
    assert list(vp.x) == list(np.arange(6) * 70.0)
    assert vp.x.attrs == {"units": "m", "long_name": "east"}
    np.testing.assert_allclose(vp.z, np.arange(5) * 0.3048)
    assert not in_si(xr.DataArray(V, dims=("Z", "X"))).coords


@pytest.mark.parametrize(("start", "step"), [(0, 0.1), (620197.2, 12.3), (900, -0.0007)])
def test_float32_coordinates_lose_their_jitter(start, step):
    x = (start + step * np.arange(6)).astype(np.float32)
    vp = in_si(model().assign_coords(x=x))
    assert vp.x.dtype == np.float64
    np.testing.assert_allclose(np.diff(vp.x), np.diff(vp.x)[0], rtol=1e-6)
    uneven = np.float32([0, 1, 2, 4, 8, 16])
    np.testing.assert_array_equal(in_si(model().assign_coords(x=uneven)).x, uneven)


def test_heights_become_depths():
    vp = in_si(model().assign_coords(z=("z", -np.arange(5), {"positive": "up"})))
    assert list(in_si(vp).z) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("vp", "words"),
    [
        (V, "DataArray, not ndarray"),
        (model(V + 0j), "complex"),
        (xr.DataArray(V, dims=("z", "depth")), "'depth' means z"),
        (model().assign_coords(x=list("abcdef")), "x holds"),
        (model().assign_coords(z=("z", np.arange(5), {"units": "ms"})), "z is in 'ms'"),
    ],
)
def test_refusals(vp, words):
    with pytest.raises(ha.HpcArraysError, match=words):
        in_si(vp)
