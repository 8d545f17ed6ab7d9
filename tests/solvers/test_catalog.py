import numpy as np
import pytest
from hpcarrays.solvers.catalog import STENCILS
from scipy import ndimage

import hpcarrays as ha

WIDE = [[0, 0, 1, 0, 0], [0, 0, 4, 0, 0], [1, 4, 0, 4, 1], [0, 0, 4, 0, 0], [0, 0, 1, 0, 0]]
WEIGHTS = {
    "1d2": [1, 0, 1],
    "1d4": [0.5, 1, 0, 1, 0.5],
    "2d4": [[0, 1, 0], [1, 0, 1], [0, 1, 0]],
    "2d9": [[1, 4, 1], [4, 0, 4], [1, 4, 1]],
    "2d9-wide": WIDE,
    "2d5-asym": np.pad([[0, 0, 1], [0, 0.5, 2], [1, 2, 0]], (0, 2)),
    "3d27": np.ones((3, 3, 3)),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_benchmark_stencils_match_scipy(name):
    weights = np.array(WEIGHTS[name]) / np.sum(WEIGHTS[name])
    frame = len(weights) // 2
    start = np.random.default_rng(0).random((37, 45, 29)[: weights.ndim], dtype=np.float32)
    expected, inside = start.astype(float), (slice(frame, -frame),) * weights.ndim
    for _ in range(25):
        expected[inside] = ndimage.correlate(expected, weights)[inside]
    got = ha.iterate(STENCILS[name], start, steps=25, boundary=ha.Fixed(frame), backend="cpu")
    np.testing.assert_allclose(got, expected, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32"])
def test_a_glider_goes_round_the_torus(dtype):
    board = np.zeros((16, 16), dtype)
    board[:3, :3] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    got = ha.iterate(STENCILS["life"], board, steps=4 * 19, boundary="periodic", chunks=5).compute()
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, np.roll(board, (3, 3), (0, 1)))


def test_nothing_flows_through_a_coast():
    sea = np.random.default_rng(0).random((6, 9))
    sea[:, 4], sea[:, 5:] = np.nan, sea[:, 5:] + 10
    got = ha.iterate(STENCILS["masked-diffusion"], sea, steps=2000, boundary="nearest").compute()
    assert np.isnan(got[:, 4]).all()
    for basin in (np.s_[:, :4], np.s_[:, 5:]):
        np.testing.assert_allclose(got[basin], sea[basin].mean())
