"""A vertical force sends P waves down and S waves sideways. Virieux's staggered grid."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

N, STEPS = 451, 520
H, DT = 10.0, 1.5e-3  # m, s
VP, VS, DENSITY = 3000.0, 1730.0, 2200.0
MU, LAMBDA = DENSITY * VS**2, DENSITY * (VP**2 - 2 * VS**2)
MIDDLE = N // 2
# Two below the source and two beside it, at 500 m and 1000 m.
RECEIVERS = MIDDLE + np.array([50, 100, 0, 0]), MIDDLE + np.array([0, 0, 50, 100])


def dz(a):
    return (a[1:] - a[:-1]) / H


def dx(a):
    return (a[:, 1:] - a[:, :-1]) / H


@ha.program
def elastic(vx, vz, sxx, szz, sxz, wavelet, traces, *, step):
    vx[1:-1, 1:-1] += DT / DENSITY * (dx(sxx[1:-1]) + dz(sxz))
    vz[1:-1, 1:-1] += DT / DENSITY * (dx(sxz) + dz(szz[:, 1:-1]))
    vz[MIDDLE, MIDDLE] += wavelet[step]
    sxx += DT * ((LAMBDA + 2 * MU) * dx(vx) + LAMBDA * dz(vz))
    szz += DT * (LAMBDA * dx(vx) + (LAMBDA + 2 * MU) * dz(vz))
    sxz += DT * MU * (dz(vx[:, 1:-1]) + dx(vz[1:-1]))
    traces[step] = vz[RECEIVERS]


def start():
    shapes = (N, N + 1), (N + 1, N), (N, N), (N, N), (N - 1, N - 1)
    phase = (np.pi * 10 * (DT * np.arange(STEPS) - 0.12)) ** 2
    return *map(np.zeros, shapes), (1 - 2 * phase) * np.exp(-phase), np.zeros((STEPS, 4))


if __name__ == "__main__":
    result = ha.Simulation(elastic, *start()).run_to(STEPS)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    most = np.abs(result["vz"].values).max() / 2
    left.imshow(result["vz"], cmap="RdBu", vmin=-most, vmax=most)
    left.plot(*RECEIVERS[::-1], "kv")
    left.set(title=f"Vertical velocity at {STEPS * DT:g} s")
    right.plot(DT * np.arange(STEPS), result["traces"])
    right.legend(["500 m below", "1000 m below", "500 m beside", "1000 m beside"])
    right.set(title="The receivers", xlabel="s")
    figure.savefig("elastic.png")
