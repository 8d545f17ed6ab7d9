"""Frames that follow each field's own expression, and the rules of fields that are only read."""

import dask
import numpy as np
import pytest
import xarray as xr

import hpcarrays as ha

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "numpy"])


def difference(u, v):
    return v[1] - v[0]


@BACKENDS
def test_a_yee_cavity_is_the_loop_of_slices(backend):
    def yee(e, h, t):
        def new_h(i):
            return h[i] + 0.5 * (e[i + 1] - e[i])

        return e[0] + 0.5 * (new_h(0) - new_h(-1)), new_h(0), t[0] + 1

    e, h = np.sin(np.linspace(0, np.pi, 41)), np.zeros(41)
    got = dask.compute(*ha.iterate(yee, e, h, h, steps=100, chunks=9, backend=backend))
    for _ in range(100):
        h[:-1] += 0.5 * (e[1:] - e[:-1])
        e[1:-1] += 0.5 * (h[1:-1] - h[:-2])
    np.testing.assert_allclose(got, [e, h, np.full(41, 100)], atol=1e-13)


def test_a_stated_frame_need_only_cover_the_fields_own_reach():
    rules = [ha.Fixed(2), ha.Fixed(1)]
    u, t = dask.compute(
        *ha.iterate(lambda u, t: (u[2], t[0] + 1), np.arange(6), np.zeros(6, int), boundary=rules)
    )
    assert (u.tolist(), t.tolist()) == ([0, 1, 4, 5, 4, 5], [0, 1, 1, 1, 1, 0])


@pytest.mark.parametrize("boundary", [0, {0: ("periodic", 1.5)}])
def test_a_number_does_not_say_what_another_field_holds_past_the_edge(boundary):
    for v in (np.ones(4), ha.Field(np.ones(4)), ha.Field(np.ones(4), boundary="fixed")):
        for call in (ha.iterate, ha.Simulation):
            with pytest.raises(ValueError, match=r"v past the end.*ha\.Field\(v, boundary="):
                call(difference, np.zeros(4), v, boundary=boundary)


@BACKENDS
@pytest.mark.parametrize(
    ("v", "boundary", "wanted"),
    [
        (ha.Field([1.0, 2, 4], boundary=0), 0, [1, 2, -4]),
        (ha.Field([1.0, 2, 4], boundary="nearest"), 0, [1, 2, 0]),
        (ha.Field([1.0, 2, 4], boundary="mirror"), "periodic", [1, 2, -2]),
        (ha.Field([1.0, 2, 4], boundary={0: "periodic"}), "nearest", [1, 2, -3]),
        (ha.Field(3, boundary=10), 0, [0, 0, 7]),
        # Nothing is in doubt here.
        ([1.0, 2, 4], "periodic", [1, 2, -3]),
        ([1.0, 2, 4], "fixed", [1, 2, 9]),
        ([3.0], 0, [0, 0, 0]),
        (3, 0, [0, 0, 0]),
    ],
)
def test_what_a_field_holds_past_the_edge(v, boundary, wanted, backend):
    got = ha.iterate(difference, np.full(3, 9.0), v, boundary=boundary, backend=backend)
    assert got.compute().tolist() == wanted


def test_an_updated_field_may_have_its_own_rules_by_name():
    u = xr.DataArray(np.arange(12.0).reshape(3, 4), dims=("lat", "lon"), name="t")
    field = ha.Field(u, boundary={"lon": "periodic"})
    got = ha.iterate(lambda u: u[1, 1], field, boundary=-1)
    xr.testing.assert_identical(got.compute(), u.roll(lon=-1).shift(lat=-1, fill_value=-1))


def test_a_scalar_takes_no_boundary():
    with pytest.raises(TypeError, match="never indexes it"):
        ha.iterate(lambda u, k: k * u[0], np.ones(3), ha.Field(2.0, boundary=0))
