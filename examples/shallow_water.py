"""Wind spins up a gyre in a closed basin on a beta plane. Shallow water on a C grid."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

N, STEPS = 100, 15_000
DX, DT = 10e3, 150.0  # m, s
GRAVITY, DEPTH, DENSITY, DRAG = 9.81, 100.0, 1025.0, 1e-6

y = (np.arange(N) + 0.5) * DX
CORIOLIS = 1e-4 + 2e-11 * y
WIND = -0.1 * np.cos(np.pi * y / (N * DX))  # Pa


def corners(a):
    return 0.25 * (a[1:, 1:] + a[1:, :-1] + a[:-1, 1:] + a[:-1, :-1])


@ha.program
def shallow_water(eta, u, v, energy, *, step):
    push = WIND / (DENSITY * DEPTH) - GRAVITY * np.diff(eta, axis=0) / DX
    u[1:-1] += DT * (push + CORIOLIS * corners(v) - DRAG * u[1:-1])
    push = -GRAVITY * np.diff(eta, axis=1) / DX
    v[:, 1:-1] += DT * (push - corners(CORIOLIS * u) - DRAG * v[:, 1:-1])

    h = np.pad(DEPTH + eta, 1, mode="edge")
    flux_x = u * 0.5 * (h[1:, 1:-1] + h[:-1, 1:-1])
    flux_y = v * 0.5 * (h[1:-1, 1:] + h[1:-1, :-1])
    eta -= DT / DX * (np.diff(flux_x, axis=0) + np.diff(flux_y, axis=1))

    twice = DEPTH * (np.sum(u**2) + np.sum(v**2)) + GRAVITY * np.sum(eta**2)
    energy[step] = 0.5 * DENSITY * DX**2 * twice


def start():
    return np.zeros((N, N)), np.zeros((N + 1, N)), np.zeros((N, N + 1)), np.zeros(STEPS)


if __name__ == "__main__":
    result = ha.Simulation(shallow_water, *start()).run_to(STEPS)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    figure.colorbar(left.contourf(y / 1e3, y / 1e3, result["eta"].T, 20), label="m")
    left.set(title="The surface", xlabel="km", ylabel="km", aspect=1)
    right.plot(np.arange(1, STEPS + 1) * DT / 86400, result["energy"])
    right.set(title="Energy", xlabel="days", ylabel="J")
    figure.savefig("shallow_water.png")
