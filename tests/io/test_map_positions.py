"""Models and gathers whose SEG-Y headers hold places on the map."""

import numpy as np
import pytest
import xarray as xr
from hpcarrays.solvers.acoustic import Ricker, Shot, Solver, open_gathers, open_model, write_gathers
from hpcarrays.solvers.acoustic.files.positions import on_model_axes

import hpcarrays as ha

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

UTM = 620_197.2 + 6_074_232.9j
NODES = np.arange(60) * 10.0
SOURCES, RECEIVERS = np.array([130.0, 420.0]), np.arange(100, 600, 10.0)
SHOT = np.repeat([0, 1], len(RECEIVERS))


def stored(places, degrees, fields, start=UTM):
    """Centimetres on the map, of places that are along a line and, if complex, to its left."""
    mapped = 100 * (start + places * np.exp(1j * np.radians(degrees)))
    east, north = (np.rint(part).astype(int) for part in (mapped.real, mapped.imag))
    return {fields: east, fields + 4: north, 71: -100}


@pytest.fixture
def model(segy):
    def write(degrees, places=NODES, start=UTM):
        values = np.broadcast_to(2000.0 + 5 * np.arange(20), (*places.shape, 20))
        return segy(values, stored(places, degrees, 181, start), name="vp.sgy")

    return write


@pytest.fixture
def survey(segy):
    def write(degrees, receivers=RECEIVERS, sources=SOURCES, start=UTM, name="g.sgy", fields=()):
        headers = {9: SHOT + 1, 49: 20, 41: -30} | stored(sources[SHOT], degrees, 73, start)
        headers |= stored(np.tile(receivers, 2), degrees, 81, start) | dict(fields)
        traces = np.random.default_rng(0).normal(size=(len(SHOT), 60))
        return segy(traces, headers, name=name, interval=4000)

    return write


def assert_on_line(ds, vp):
    assert "source_y" not in ds.coords
    first, sign = float(vp.x[0]), np.sign(float(vp.x[1] - vp.x[0]))
    np.testing.assert_allclose(sign * (ds.source_x - first), SOURCES, atol=0.02)
    np.testing.assert_allclose(sign * (ds.receiver_x - first), [RECEIVERS] * 2, atol=0.02)


@pytest.mark.parametrize("degrees", [30, 0, 45, 60, 90, 135, 210, 270, 315, -12.5])
@pytest.mark.parametrize("start", [0, UTM])
def test_x_is_the_distance_along_the_line(model, survey, degrees, start):
    vp, path = open_model(model(degrees, start=start)), survey(degrees, start=start)
    np.testing.assert_allclose(np.abs(np.diff(vp.x)), 10)
    assert_on_line(open_gathers(path, dims="xz"), vp)
    assert_on_line(open_gathers(path, model=vp), vp)


@pytest.mark.parametrize("degrees", [31.41592, 0.03, 134.9993, 250.123456])
@pytest.mark.parametrize("origin", [None, {"x": 0}])
def test_the_model_gives_its_own_line(model, survey, tmp_path, degrees, origin):
    vp, path = open_model(model(degrees), origin=origin), survey(degrees)
    vp.to_netcdf(tmp_path / "vp.nc")
    write_gathers(open_gathers(path), tmp_path / "g.nc")
    assert_on_line(open_gathers(tmp_path / "g.nc", model=open_model(tmp_path / "vp.nc")), vp)
    assert_on_line(open_gathers(path, model=vp.isel(x=slice(5, None)).sortby("x")), vp)
    if degrees > 1:
        assert_on_line(on_model_axes(open_gathers(path, dims="xz"), vp), vp)
        write_gathers(ds := open_gathers(path, dims="xz"), tmp_path / "again.sgy")
        assert_on_line(open_gathers(tmp_path / "again.sgy", model=vp), vp)
        moved = ds.assign_coords(source_x=ds.source_x + 5)
        np.testing.assert_array_equal(on_model_axes(moved, vp).source_x, moved.source_x)


def test_a_crooked_line_is_refused(model, survey):
    bend = 0.2j * np.maximum(RECEIVERS - 300, 0)
    path, vp = survey(30, RECEIVERS + bend), open_model(model(30))
    assert "source_y" in open_gathers(path).coords
    for options in ({"dims": "xz"}, {"model": vp}):
        with pytest.raises(ha.HpcArraysError, match="crooked"):
            open_gathers(path, **options)
    with pytest.raises(ha.HpcArraysError, match=r"80 m from the model's line"):
        open_gathers(survey(30, RECEIVERS + 80j, SOURCES + 80j), model=vp)
    with pytest.raises(ha.HpcArraysError, match="crooked"):
        open_model(model(30, RECEIVERS + bend))


@pytest.mark.parametrize("degrees", [0, 30])
def test_stations_may_be_a_little_off_the_line(model, survey, degrees):
    vp, aside = open_model(model(degrees)), np.random.default_rng(0).uniform(-2, 2, len(RECEIVERS))
    assert_on_line(open_gathers(survey(degrees, RECEIVERS + 1j * aside), model=vp), vp)


def test_dead_traces_may_be_anywhere(model, survey):
    dead = np.tile(RECEIVERS == 300, 2)
    path = survey(30, RECEIVERS + 500j * (RECEIVERS == 300), fields={29: 1 + dead})
    assert_on_line(open_gathers(path, model=(vp := open_model(model(30)))), vp)


def test_offsets_alone_follow_the_sources(model, survey):
    offsets = (np.tile(RECEIVERS, 2) - SOURCES[SHOT]).astype(int)
    vp = open_model(model(30))
    assert_on_line(open_gathers(survey(30, fields={81: 0, 85: 0, 37: offsets}), model=vp), vp)


def test_a_model_in_eastings_is_refused(model, survey):
    eastings = open_model(model(0))
    with pytest.raises(ha.HpcArraysError, match="seems to be a map coordinate"):
        open_gathers(survey(30), model=eastings)


def test_map_coordinates_that_no_longer_fit_are_refused(model, survey):
    vp = open_model(model(30))
    with pytest.raises(ha.HpcArraysError, match="map_x and map_y do not follow"):
        open_gathers(survey(30), model=vp.assign_coords(x=vp.x * 2))


@pytest.mark.parametrize("origin", [0, {"x": UTM.real, "y": UTM.imag}])
def test_a_turned_volume(model, survey, tmp_path, origin):
    vp = open_model(model(30, NODES + 1j * NODES[:, None]), origin=origin)
    places = 200 + RECEIVERS / 5 + 1j * (100 + RECEIVERS % 70), SOURCES / 2 + 100 + 150j
    ds = open_gathers(survey(30, *places), model=vp)
    for role, true in zip(("receiver", "source"), places, strict=True):
        found = ds[f"{role}_x"] - float(vp.x[0]) + 1j * (ds[f"{role}_y"] - float(vp.y[0]))
        np.testing.assert_allclose(found, np.broadcast_to(true, found.shape), atol=0.02)
    write_gathers(ds, tmp_path / "again.sgy")
    again = open_gathers(tmp_path / "again.sgy", model=vp)
    np.testing.assert_allclose(again.receiver_x, ds.receiver_x, atol=0.01, rtol=0)
    if origin:
        with pytest.raises(ha.HpcArraysError, match="fit both"):
            open_gathers(survey(30, *places, name="g.su"), model=vp)


@pytest.mark.slow
def test_a_turned_line_gives_the_image_of_one_along_x(model, survey, command, tmp_path):
    solver = Solver(Ricker(15))
    flat = solver.migrate(open_model(model(0, start=0)), None, survey(0, start=0))
    vp, path = open_model(model(31.41592)), survey(31.41592)
    first = float(vp.x[0])
    shots = [Shot({"x": first + x, "z": 20}, {"x": first + RECEIVERS, "z": 30}) for x in SOURCES]
    command("migrate", "vp.sgy", "g.sgy", "--frequency", 15, "-o", "image.nc")
    images = [solver.migrate(vp, given, path) for given in (None, shots)]
    for image in images:
        np.testing.assert_allclose(image, flat, atol=2e-3 * np.abs(flat).max().item())
    written = xr.load_dataarray(tmp_path / "image.nc").transpose(*vp.dims)
    assert (
        np.corrcoef(written[2:-2, 2:-2].values.ravel(), flat[2:-2, 2:-2].values.ravel())[0, 1]
        > 0.999
    )
    np.testing.assert_array_equal(written.map_y, vp.map_y)


@pytest.mark.slow
def test_imaging_asks_which_way_elevations_count(model, survey, command):
    vp, path = open_model(model(0)), survey(0, fields={49: 0, 45: 110, 41: 110})
    with pytest.raises(ha.HpcArraysError, match=r"\+110 m.*elevations="):
        Solver(Ricker(15)).gradient(vp, None, path)
    words = "migrate", "vp.sgy", "g.sgy", "--frequency", 15, "--dry-run"
    assert "--elevations" in command(*words, ok=False).stderr
    assert "z = -110, outside" in command(*words, "--elevations", "up", ok=False).stderr
    command(*words, "--elevations", "up", "--origin", "z=-120")


def test_positions_that_segy_would_round_are_refused_before_the_run(model, command):
    model(0, start=0)
    words = "wave", "vp.sgy", "--receivers", "x=0:0.01:0.00025,z=0", "--sample", 0.002
    assert "would round" in command(*words, "-o", "g.sgy", "--dry-run", ok=False).stderr
