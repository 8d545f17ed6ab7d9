"""Models and shots for the tests of waves, and the scheme on whole arrays, in plain NumPy."""

import math

import numpy as np
import xarray as xr
from hpcarrays.solvers import acoustic


def model(shape, spacing=10.0, velocity=2000.0):
    dims = "zyx" if len(shape) == 3 else "zx"
    steps = np.broadcast_to(spacing, len(shape))
    coords = {dim: np.arange(n) * h for dim, n, h in zip(dims, shape, steps, strict=True)}
    return xr.DataArray(np.broadcast_to(velocity, shape).astype(np.float32), coords)


def rough(shape, spacing=10.0, seed=0):
    return model(shape, spacing, np.random.default_rng(seed).uniform(2000, 2800, shape))


def scattered(vp, receivers=7, sources=1, seed=0, **options):
    """A shot whose points are anywhere."""
    rng = np.random.default_rng(seed)

    def points(count):
        return {d: rng.uniform(float(vp[d].min()), float(vp[d].max()), count) for d in vp.dims}

    return acoustic.Shot(points(sources), points(receivers), **options)


def traces(vp, shots, frequency=15.0, duration=0.2, chunks=None, **settings):
    solver = acoustic.Solver(acoustic.Ricker(frequency), duration, **settings)
    return solver.forward(vp, shots, chunks=chunks)["pressure"].values


def ricker(time, frequency):
    a = (np.pi * frequency * (time - 1.5 / frequency)) ** 2
    return (1 - 2 * a) * np.exp(-a)


def point_source(time, distances, frequency=10.0, velocity=2000.0):
    """The exact pressure in three dimensions, by receiver and time."""
    r = np.asarray(distances, float)[:, None]
    return ricker(time - r / velocity, frequency) / (4 * np.pi * r)


def line_source(time, distances, frequency=10.0, velocity=2000.0):
    """The exact pressure in two dimensions, by receiver and time. `time` is even, from 0."""
    from scipy.special import hankel2

    size = 16 * len(time)
    omega = 2 * np.pi * np.fft.rfftfreq(size, time[1])[1:]
    green = np.pad(-0.25j * hankel2(0, np.outer(distances, omega / velocity)), ((0, 0), (1, 0)))
    wavelet = np.fft.rfft(ricker(np.arange(size) * time[1], frequency))
    return np.fft.irfft(green * wavelet)[:, : len(time)]


def misfit(found, wanted):
    return np.linalg.norm(found - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)


def weights(order, derivative):
    """Those of a centred difference, from Taylor's series."""
    offsets = np.arange(-(order // 2), order // 2 + 1.0)
    wanted = np.eye(order + 1)[derivative] * math.factorial(derivative)
    return np.linalg.solve(np.vander(offsets, increasing=True).T, wanted)


def wavefields(vp, source, frequency, dt, steps, order, absorb, free_surface):
    """The pressure on the model at each step, for a source on a node, as the manual gives it."""
    from scipy.ndimage import correlate1d

    spacing = [float(vp[d][1] - vp[d][0]) for d in vp.dims]
    pad = [(absorb * (axis > 0 or not free_surface), absorb) for axis in range(vp.ndim)]
    v = np.pad(vp.values.astype(float), pad, "edge")
    inside = tuple(slice(low, low + n) for (low, _), n in zip(pad, vp.shape, strict=True))

    def along(field, axis, derivative, image=False):
        above = order // 2 if image and free_surface and axis == 0 else 0
        whole = np.concatenate([-field[above:0:-1], field])
        kernel = weights(order, derivative) / spacing[axis] ** derivative
        return correlate1d(whole, kernel, axis, mode="constant")[above:]

    profiles = []
    for axis, h in enumerate(spacing):
        depth = np.pad(np.zeros(vp.shape[axis]), pad[axis], "linear_ramp", end_values=1)
        depth = depth.reshape([-1 if i == axis else 1 for i in range(vp.ndim)])
        thick = max(absorb, 1)
        sigma = -3 * v.max() * np.log(10 ** -min(0.75 * thick, 12)) * depth**2 / (2 * thick * h)
        alpha = np.pi * frequency * (1 - depth)
        a = np.exp(-(sigma + alpha) * dt)
        profiles.append((a, sigma * (a - 1) / (sigma + alpha)))

    p, old = np.zeros((2, *v.shape))
    psi, zeta = np.zeros((2, vp.ndim, *v.shape))
    for step in range(steps):
        yield p[inside]
        total = np.zeros(v.shape)
        total[inside][source] = ricker(step * dt, frequency) / math.prod(spacing)
        for axis, (a, b) in enumerate(profiles):
            psi[axis] = a * psi[axis] + b * along(p, axis, 1)
            second = along(p, axis, 2, image=True) + along(psi[axis], axis, 1)
            zeta[axis] = a * zeta[axis] + b * second
            total += second + zeta[axis]
        p, old = 2 * p - old + (v * dt) ** 2 * total, p
        p[: int(free_surface)] = 0
