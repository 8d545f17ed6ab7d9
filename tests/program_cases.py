"""Small programs with every kind of argument, for the tests of running them."""

import numpy as np
from program_oracle import assert_close, loop

import hpcarrays as ha


@ha.program
def maxwell(ez, hx, hy, pulse, probe, *, step):
    hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
    hy += 0.5 * (ez[1:] - ez[:-1])
    ez[1:-1, 1:-1] += 0.5 * (hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1])
    ez[4, 3] += pulse[step]
    probe[step] = ez[7, 5]


def maxwell_args(steps=40):
    random = np.random.default_rng(1).random
    return random((12, 10)), random((12, 9)), random((11, 10)), random(steps), np.zeros(steps)


@ha.program
def mixed(t, q, flux, edge, wet, totals, gain, *, step):
    """It has components, a staggered field, a row at the edge, booleans and a CFL step."""
    dt = 0.25 / (1 + np.abs(q).max())
    flux[...] = q[0, 1:] - q[0, :-1]
    q[0, 1:-1] += dt * (flux[1:] - flux[:-1])
    q[1] = np.where(wet, gain * q[1], q[0])
    edge += dt * q[0, -1]
    q[1, -1] -= edge
    wet[...] = q[0] > q[1]
    totals[step] = q[1].sum()
    return t + dt


def mixed_args(steps=40, gain=0.75):
    q = np.random.default_rng(2).random((2, 12, 10))
    return 0.0, q, np.zeros((11, 10)), np.zeros(10), q[0] > 0.5, np.zeros(steps), gain


@ha.program
def heat(u, t, dt):
    u[1:-1] += dt * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u, t + dt


def heat_args():
    return np.random.default_rng(3).random(12), 0.0, 0.25


CASES = {"maxwell": (maxwell, maxwell_args), "mixed": (mixed, mixed_args)}


def assert_as_the_loop(dataset, program, args, steps):
    wanted = loop(program.py_func, args, steps)
    assert len(dataset)
    for name, array in dataset.items():
        assert_close(array, wanted[name], name)


def assert_same_bits(got, wanted):
    assert list(got) == list(wanted)
    for name in wanted:
        one, other = np.asarray(got[name]), np.asarray(wanted[name])
        assert (one.shape, one.dtype) == (other.shape, other.dtype), name
        assert one.tobytes() == other.tobytes(), name
