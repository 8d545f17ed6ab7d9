"""Default traces against exact ones far away, the map that corrects them, and the stated error."""

import re
import tracemalloc

import numpy as np
import pytest
import waves
from hpcarrays.solvers.acoustic import Ricker, Shot, Solver
from hpcarrays.solvers.acoustic.cli.inputs import described
from hpcarrays.solvers.acoustic.physics.medium import parse_medium
from hpcarrays.solvers.acoustic.physics.time_axis import TimeAxis
from hpcarrays.solvers.acoustic.physics.warp import Warp
from hpcarrays.solvers.acoustic.solver import settings_of
from hpcarrays.solvers.acoustic.survey.planner import make_plan

OFFSETS = np.array([480, 1920, 3840, 7680])


def errors(across, depth, offsets=OFFSETS, spacing=16.0, **settings):
    """Along x in a uniform model: each trace's error, the plan's figure, and the plan."""
    vp = waves.model((*across, round((offsets[-1] + 64) / spacing) + 1), spacing)
    line = dict.fromkeys(vp.dims[:-1], depth)
    shot = Shot(line | {"x": 32}, line | {"x": 32 + offsets})
    solver = Solver(Ricker(10), offsets[-1] / 2000 + 0.3, **settings)
    found = solver.forward(vp, shot)["pressure"][0]
    exact = (waves.line_source if vp.ndim == 2 else waves.point_source)(found.time.values, offsets)
    plan = make_plan(settings_of(solver), parse_medium(vp), shot, None)
    printed = re.search(r"^Error +([\d.]+)% from", "\n".join(described(plan, "vp")), re.MULTILINE)
    return waves.misfit(found.values, exact), float(printed[1]) / 100, plan


@pytest.mark.parametrize(("rows", "depth"), [(101, 800), (101, 20), (21, 160), (3, 0)])
def test_default_traces_in_two_dimensions_also_where_they_graze_the_layers(rows, depth):
    found, _, plan = errors((rows,), depth)
    np.testing.assert_array_less(found, [0.0015, 0.0035, 0.006, 0.011])
    assert plan.steps < 1.04 * plan.times[-1] / plan.grid.dt


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "depth"), [(41, 320), (21, 20), (5, 0)])
def test_default_traces_in_three_dimensions(rows, depth):
    assert errors((rows, rows), depth, np.array([500, 1000, 2000, 3000]))[0].max() < 0.007


@pytest.mark.parametrize("settings", [{"dt": 0.0015}, {"max_velocity": 5000, "sample": 0.004}])
def test_shorter_steps_are_as_exact(settings):
    assert errors((41,), 20, **settings)[0].max() < 0.015


def test_a_longer_model_gets_a_thicker_layer():
    found, _, plan = errors((21,), 10, np.array([6000, 12000]), 10.0)
    assert plan.grid.absorb == 18
    assert found.max() < 0.002


@pytest.mark.filterwarnings("ignore:There are 3.3 cells")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": 4},
        {"spacing": 20.0},
        {"spacing": 24.0, "order": 16},
        {"correct_dispersion": False},
    ],
)
def test_the_plan_predicts_the_error(settings):
    found, predicted, _ = errors((61,), 480, **settings)
    assert predicted == pytest.approx(found[-1], rel=0.12)


def test_without_the_correction_the_error_is_that_of_the_step():
    found = errors((101,), 800, correct_dispersion=False)[0]
    np.testing.assert_allclose(found, [0.068, 0.27, 0.50, 0.83], rtol=0.02)


@pytest.mark.parametrize("free_surface", [False, True])
def test_traces_in_a_varying_medium_owe_nothing_to_the_step(free_surface):
    vp = waves.rough((60, 120))
    shot, options = waves.scattered(vp), {"sample": 0.004, "free_surface": free_surface}
    found, bare = (
        waves.traces(vp, shot, 15, 0.7, correct_dispersion=corrects, **options)
        for corrects in (True, False)
    )
    fine = waves.traces(vp, shot, 15, 0.7, dt=1e-4, correct_dispersion=False, **options)
    assert waves.misfit(found, fine).max() < 0.001
    assert waves.misfit(bare, fine).max() > 0.02


@pytest.mark.parametrize("duration", [0.36, 0.4, 0.43])
def test_a_record_that_ends_on_an_arrival(duration):
    vp, shot = waves.model((30, 40), 16.0), Shot({"x": 50, "z": 240}, {"x": 550, "z": 240})
    short, long = (waves.traces(vp, shot, 10, seconds)[0, 0] for seconds in (duration, 1.0))
    np.testing.assert_allclose(short, long[: len(short)], rtol=0, atol=2e-5 * abs(long).max())


@pytest.mark.parametrize(("length", "period"), [(1, 7), (37, 90), (200, 301)])
def test_the_warp_and_its_transpose_are_the_sums_that_they_stand_for(length, period):
    rng = np.random.default_rng(length)
    count = (period + 1) // 2
    frequencies = np.append(0, rng.uniform(0, 2.5, count - 1))
    gains = np.append(1, rng.normal(size=count - 1) + 1j * rng.normal(size=count - 1))
    spectra = gains[:, None] * np.exp(-1j * np.outer(frequencies, np.arange(length)))
    warp = Warp(length, frequencies, gains, period, "float64")
    matrix = warp(np.eye(length))
    np.testing.assert_allclose(matrix, np.fft.irfft(spectra, period, axis=0), rtol=0, atol=1e-7)
    np.testing.assert_allclose(warp.transposed(np.eye(period)), matrix.T, rtol=0, atol=1e-14)


def test_many_long_traces_take_little_more_memory_than_they_fill():
    time_axis = TimeAxis(0.001, np.arange(5000) * 0.004, 0.004, corrects=True)
    records = np.random.default_rng(0).standard_normal((time_axis.steps, 600), np.float32)
    wanted = time_axis.traces(records, threads=2)
    tracemalloc.start()
    found = time_axis.traces(records, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - found.nbytes < records.nbytes / 4
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("sample", [0.024, 0.0317, 0.04])
def test_a_coarse_sample_is_filtered_first(sample):
    vp, shot = waves.model((30, 60)), Shot({"x": 50, "z": 150}, {"x": [350, 550], "z": 150})
    found = waves.traces(vp, shot, 10, 1.0, sample=sample)[0]
    # The exact traces, with a fade from 0.8 of the Nyquist frequency to all of it.
    fine = waves.line_source(np.arange(4096) * sample / 8, [300, 500])
    left = np.clip((1 - np.fft.rfftfreq(4096, 1 / 16)) / 0.2, 0, 1)
    wanted = np.fft.irfft(np.fft.rfft(fine) * left**2 * (3 - 2 * left))[:, : 8 * found.shape[1] : 8]
    assert waves.misfit(found, wanted).max() < 0.002
    assert waves.misfit(found, fine[:, : 8 * found.shape[1] : 8]).min() > 0.03


def test_a_sample_that_holds_the_wavelet_is_not_filtered():
    vp = waves.rough((30, 37))
    fine, coarse = (
        waves.traces(vp, waves.scattered(vp), 10, 0.6, sample=sample) for sample in (0.002, 0.02)
    )
    assert waves.misfit(coarse, fine[..., ::10]).max() < 1e-5


def test_data_at_the_longest_such_sample_are_modelled_as_they_were_made():
    vp, solver = waves.rough((21, 26)), Solver(Ricker(10), 0.6, 0.02)
    data = solver.forward(vp, waves.scattered(vp))
    rounded = data.assign_coords(time=data["time"].astype(np.float32))
    assert float(rounded["time"][-1]) > 0.6
    assert solver.gradient(vp, None, rounded)[0] < 1e-10 * (data["pressure"] ** 2).sum()


def test_data_that_were_made_otherwise_are_named():
    vp = waves.rough((21, 26))
    data = Solver(duration=0.3, correct_dispersion=False).forward(vp, waves.scattered(vp))
    older = data.copy()
    del older.attrs["correct_dispersion"]
    for gathers in (data, older):
        with pytest.warns(UserWarning, match="made with correct_dispersion=False") as caught:
            Solver().gradient(vp, None, gathers)
        assert caught[0].filename == __file__
    assert Solver(correct_dispersion=False).gradient(vp, None, older)[0] == 0
