"""Models in SEG-Y and SU, as programs really write them."""

import pickle

import numpy as np
import pytest
import segyio
import xarray as xr
from hpcarrays.solvers.acoustic.files.models import open_model

import hpcarrays as ha

pytestmark = pytest.mark.filterwarnings("error")

LINE = np.random.default_rng(0).integers(1500, 4000, (12, 20)).astype(np.float32)
CUBE = np.random.default_rng(1).integers(1500, 4000, (4, 6, 9)).astype(np.float32)
XS = {181: np.arange(12) * 25}
ROWS, COLUMNS = np.indices(CUBE.shape[:2])


def assert_grid(vp, values, **coords):
    assert vp.dims == tuple(coords)
    np.testing.assert_array_equal(vp, values)
    for name, (start, step) in coords.items():
        np.testing.assert_allclose(vp[name], start + step * np.arange(vp.sizes[name]), atol=1e-7)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", [1, 2, 3, 5, 6, 11])
def test_every_sample_format_in_both_byte_orders(segy, code, order):
    vp = open_model(segy(LINE, XS, order=order, code=code))
    assert vp.chunks
    assert vp.dtype == (np.float64 if code == 6 else np.float32)
    assert_grid(vp, LINE, x=(0, 25), z=(0, 10))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("samples", [20, 256, 257, 60_000])
@pytest.mark.parametrize("name", ["file.SU", "file.SEGY"])
def test_any_trace_length_with_no_flag(segy, name, samples, order):
    values = np.random.default_rng(0).uniform(1500, 4000, (3, samples)).astype(np.float32)
    vp = open_model(segy(values, {73: [0, 5, 10]}, name=name, order=order))
    assert_grid(vp, values, x=(0, 5), z=(0, 10))


def test_su_spacings(segy):
    fields = {181: 7.5, 185: 100.0, 189: 0.1, 193: -3.0}
    vp = open_model(segy(LINE, fields, name="m.su", order="<", interval=0))
    assert_grid(vp, LINE, x=(-3, 0.1), z=(100, 7.5))


def test_a_file_from_segyio(tmp_path):
    segyio.tools.from_array(str(tmp_path / "m.sgy"), CUBE, dt=5000)
    vp = open_model(tmp_path / "m.sgy", spacing={"x": 20, "y": 30})
    assert_grid(vp, CUBE, x=(0, 20), y=(0, 30), z=(0, 5))


@pytest.mark.parametrize(
    ("binary", "own", "step"), [(40_000, 40_000, 40), (0, 12_500, 12.5), (65_535, 0, 65.535)]
)
def test_the_sample_interval(segy, binary, own, step):
    assert open_model(segy(LINE, XS | {117: own}, {3217: binary})).z[1] == step


@pytest.mark.parametrize(
    ("binary", "own", "words"),
    [(0, 0, "no sample interval"), (4000, 8000, "4000.*8000"), (10, 10, "10 or 0.01")],
)
def test_a_doubtful_interval_is_asked_for(segy, binary, own, words):
    path = segy(LINE, XS | {117: own}, {3217: binary})
    with pytest.raises(ha.HpcArraysError, match=f"along z.*{words}.*spacing="):
        open_model(path)
    assert_grid(open_model(path, spacing={"z": 3}), LINE, x=(0, 25), z=(0, 3))


def test_the_second_revision(segy):
    binary = {3501: 2, 3221: 0, 3269: 20, 3273: 80_000.0, 3505: 2, "extended": 2}
    assert_grid(open_model(segy(LINE, XS, binary)), LINE, x=(0, 25), z=(0, 80))


@pytest.mark.parametrize(
    "binary", [{3505: -1, "extended": 3}, {3505: 8224}, {3221: 0}, {3221: 100}]
)
def test_a_wrong_binary_header_yields_to_the_traces(segy, binary):
    assert_grid(open_model(segy(LINE, XS, binary)), LINE, x=(0, 25), z=(0, 10))


@pytest.mark.parametrize("field", [73, 77, 81, 181, 185])
@pytest.mark.parametrize(
    ("scalar", "unit"), [(-10, 0.1), (0, 1), (1, 1), (100, 100), (-1000, 1e-3)]
)
def test_scalars_and_negative_coordinates(segy, field, scalar, unit):
    vp = open_model(segy(LINE, {field: -500 + 125 * np.arange(12), 71: scalar}))
    assert_grid(vp, LINE, x=(-500 * unit, 125 * unit), z=(0, 10))


def test_rounded_falling_and_uneven_coordinates(segy):
    assert open_model(segy(LINE, {181: (12.5 * np.arange(12)).astype(int)})).x[1] == 12.5
    assert_grid(open_model(segy(LINE, {181: 90 - 5 * np.arange(12)})), LINE, x=(90, -5), z=(0, 10))
    for fields, words in [
        ({181: np.arange(12) ** 2}, "not evenly"),
        ({}, "no coordinates"),
        (XS | {89: 2}, "angles"),
    ]:
        with pytest.raises(ValueError, match=f"along x.*{words}.*spacing="):
            open_model(segy(LINE, fields))


def test_feet(segy):
    path = segy(LINE, XS, {3255: 2})
    with pytest.raises(ValueError, match=r"feet.*units="):
        open_model(path)
    assert_grid(open_model(path, "m/s"), LINE, x=(0, 7.62), z=(0, 3.048))
    assert open_model(path, headers={"MeasurementSystem": 1}).x[1] == 25


def test_values_in_feet_put_lengths_in_doubt(segy):
    path = segy(LINE, XS)
    with pytest.raises(ValueError, match="whether x is in feet or metres"):
        open_model(path, "ft/s")
    assert open_model(path, "ft/s", headers={"MeasurementSystem": 2}).x[1] == 7.62
    assert open_model(path, "ft/s", spacing=7).x[1] == 7


def test_dead_traces_are_nan(segy):
    dead = np.arange(12) == 4
    vp = open_model(segy(LINE, XS | {29: 1 + dead}))
    assert_grid(vp, np.where(dead[:, None], np.nan, LINE), x=(0, 25), z=(0, 10))


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("sorting", ["inline", "crossline", "none"])
def test_a_volume_in_any_trace_order(segy, sorting, numbered):
    numbers = np.arange(24).reshape(4, 6)
    picks = {"inline": numbers, "crossline": numbers.T}.get(sorting)
    picks = np.random.default_rng(0).permutation(24) if picks is None else picks.ravel()
    fields = {181: 6201972 + 125 * COLUMNS, 185: 60742329 + 250 * ROWS}
    fields |= {189: 100 + 2 * ROWS, 193: 7 + COLUMNS} if numbered else {}
    fields = {at: column.ravel()[picks] for at, column in fields.items()}
    vp = open_model(segy(CUBE.reshape(24, -1)[picks], fields | {71: -10}))
    assert_grid(vp.transpose(*"yxz"), CUBE, y=(6074232.9, 25), x=(620197.2, 12.5), z=(0, 10))


@pytest.mark.parametrize("numbered", [True, False])
def test_a_turned_volume(segy, numbered):
    places = (20 * COLUMNS + 30j * ROWS) * np.exp(1j * np.radians(30)) * 100
    fields = {181: places.real.round().astype(int), 185: places.imag.round().astype(int), 71: -100}
    path = segy(CUBE, fields | ({189: ROWS, 193: COLUMNS} if numbered else {}))
    with pytest.warns(UserWarning, match="turned 30°"):
        assert_grid(open_model(path), CUBE, y=(0, 30), x=(0, 20), z=(0, 10))
    assert open_model(path, origin=0).attrs["rotation"] == pytest.approx(30, abs=0.02)


def test_missing_traces_and_lines_are_nan(segy):
    there = (ROWS != 2) & (ROWS + COLUMNS > 0)
    fields = {189: ROWS[there], 193: COLUMNS[there], 181: 5 * ROWS[there], 185: 8 * COLUMNS[there]}
    vp = open_model(segy(CUBE[there], fields))
    assert_grid(vp, np.where(there[..., None], CUBE, np.nan), x=(0, 5), y=(0, 8), z=(0, 10))


def test_several_traces_to_a_node_are_refused(segy):
    with pytest.raises(ValueError, match="24 traces for 12 pairs"):
        open_model(segy(CUBE, {189: ROWS, 193: COLUMNS // 2}))


@pytest.mark.parametrize(
    ("options", "dims"),
    [
        ({"shape": (4, 6, 9)}, "xyz"),
        ({"shape": {"y": 4, "x": 6}}, "yxz"),
        ({"shape": {"z": 9, "Y": 4, "x": 6}}, "yxz"),
        ({"shape": (4, 6, 9), "dims": "zyx"}, "zyx"),
        ({"headers": {"INLINE_3D": "fldr", 193: "cdp"}}, "xyz"),
    ],
)
def test_a_volume_without_inline_numbers(segy, options, dims):
    vp = open_model(segy(CUBE, {9: ROWS, 21: COLUMNS}), spacing=5, **options)
    assert_grid(vp, CUBE, **dict.fromkeys(dims, (0, 5)))


def test_every_header_can_be_overridden(segy):
    path = segy(LINE, XS | {115: 7, 109: 3, 71: 100}, {3221: 33, 3225: 99}, order="<")
    with pytest.raises(OSError, match=r"format code is 99.*'Format'"):
        open_model(path)
    with pytest.raises(OSError, match=r"33 samples.*'Samples'"):
        open_model(path, headers={"Format": 5})
    vp = open_model(path, headers={"format": 5, "samples": 20, "scalco": -10, "Interval": 2000})
    assert_grid(vp, LINE, x=(0, 2.5), z=(3, 2))
    assert open_model(path, shape={"z": 20}, headers={"Format": 5}).shape == (12, 20)
    vp = open_model(path, None, (1, 2), (12, 20), origin={"x": -7, "z": 0}, headers={"Format": 5})
    assert_grid(vp, LINE, x=(-7, 1), z=(0, 2))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shape": (20, 12)}, "20 × 12.*12 traces of 20 samples"),
        ({"shape": (12, 21)}, "12 traces of 20 samples"),
        ({"spacing": (1, 1, 1)}, "3 values.*shape="),
        ({"dims": "xyz"}, "shape="),
        ({"byteorder": "little"}, "Leave byteorder out"),
        ({"dtype": "float32"}, "'Format'"),
        ({"headers": {"Sampels": 3}}, "Sampels"),
        ({"headers": {"Format": "ibm"}}, "ibm"),
        ({"headers": {"CDP_X": [1, 2]}}, "12 traces"),
        ({"headers": [1], "shape": (12, 20)}, "not a dict"),
    ],
)
def test_refusals(segy, options, words):
    with pytest.raises(ha.HpcArraysError, match=words):
        open_model(segy(LINE, XS), **options)


@pytest.mark.parametrize("name", ["m.sgy", "m.su"])
@pytest.mark.parametrize("keep", [100, -10])
def test_a_file_that_was_cut_off(segy, name, keep):
    path = segy(LINE, XS, name=name)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ha.HpcArraysError, match="cut off"):
        open_model(path)


def test_another_name_needs_the_format(segy):
    path = segy(LINE, XS, name="model.dat")
    with pytest.raises(ValueError, match="format='segy'"):
        open_model(path, spacing=1, shape=(12, 20))
    np.testing.assert_array_equal(open_model(path, format="SEGY"), LINE)


def test_workers_read_it_in_chunks(segy, monkeypatch, client):
    monkeypatch.setattr("hpcarrays.io.raw.CHUNK_BYTES", 40_000)
    values = np.random.default_rng(0).integers(1500, 4000, (3, 4, 5000)).astype(np.float32)
    path = segy(values, code=1)
    monkeypatch.chdir(path.parent)
    vp = open_model(path.name, spacing=1, shape=values.shape)
    assert vp.data.numblocks == (3, 2, 1)
    assert len(pickle.dumps(vp.data)) < values.nbytes / 10
    np.testing.assert_array_equal(vp, values)


def test_avenir(real_file):
    assert open_model(real_file("avenir.segy")).z[1] == 30
    vp = open_model(real_file("avenir.segy"), spacing={"x": 30, "z": 10})
    with segyio.open(real_file("avenir.segy"), ignore_geometry=True) as file:
        assert_grid(vp, file.trace.raw[:], x=(0, 30), z=(0, 10))
    assert vp.min() == 0


@pytest.mark.parametrize("name", ["small-lsb.sgy", "small.su"])
def test_real_twins(real_file, name):
    vp, twin = (open_model(real_file(f"segy/{n}"), "km/s", 10) for n in ("small.sgy", name))
    xr.testing.assert_identical(vp, twin)
    assert vp.shape == (5, 5, 50)
    assert float(vp.sum()) == pytest.approx(4025305.85)


@pytest.mark.parametrize("name", ["f3.sgy", "f3-lsb.sgy"])
def test_f3(real_file, name):
    with pytest.warns(UserWarning, match="turned"):
        vp = open_model(real_file(f"segy/{name}"), "m/s")
    assert (vp.shape, vp.sum()) == ((23, 18, 75), 780251)
    assert (vp.x[0], vp.y[0], vp.x[1] - vp.x[0]) == (620197.2, 6074232.9, 25)


def test_real_files_without_a_grid(real_file):
    assert open_model(real_file("segy/shot-gather.sgy"), "m/s", 1).shape == (61, 25)
    with pytest.warns(UserWarning, match="junk"):
        vp = open_model(real_file("segy/long.sgy"), "m/s", 1)
    assert (vp.shape, vp.max()) == ((3, 60_000), np.float32(0.75049895))
