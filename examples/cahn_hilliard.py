"""A mixture separates into two phases. The Cahn-Hilliard equation, periodic, with RK4."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

N, STEPS = 128, 5000
DT, KAPPA = 0.04, 0.5


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def change(c):
    return laplacian(c**3 - c - KAPPA * laplacian(c))


@ha.program
def cahn_hilliard(c, free_energy, *, step):
    k1 = change(c)
    k2 = change(c + DT / 2 * k1)
    k3 = change(c + DT / 2 * k2)
    k4 = change(c + DT * k3)
    c += DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    slope = (np.roll(c, -1, 0) - c) ** 2 + (np.roll(c, -1, 1) - c) ** 2
    free_energy[step] = np.mean((c**2 - 1) ** 2 / 4 + KAPPA / 2 * slope)


def start():
    return np.random.default_rng(0).uniform(-0.1, 0.1, (N, N)), np.zeros(STEPS)


if __name__ == "__main__":
    result = ha.Simulation(cahn_hilliard, *start()).run_to(STEPS)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    left.imshow(result["c"], cmap="RdBu", vmin=-1, vmax=1)
    left.set(title=f"The mixture at t = {STEPS * DT:g}")
    right.plot(DT * np.arange(1, STEPS + 1), result["free_energy"])
    right.set(title="Free energy of a cell", xlabel="t")
    figure.savefig("cahn_hilliard.png")
