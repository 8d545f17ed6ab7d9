"""A force drives fluid past a cylinder in a periodic channel. Lattice Boltzmann, D2Q9 with BGK."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

STEPS = 6000
SPEED, VISCOSITY = 0.1, 0.015
OMEGA = 1 / (3 * VISCOSITY + 0.5)
CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def moments(f):
    rho = f.sum(axis=0)
    return rho, np.tensordot(CX, f, 1) / rho, np.tensordot(CY, f, 1) / rho


def equilibrium(rho, ux, uy):
    cu = 3 * (CX[:, None, None] * ux + CY[:, None, None] * uy)
    return WEIGHTS[:, None, None] * rho * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))


@ha.program
def lattice_boltzmann(f, solid, force):
    out = f - OMEGA * (f - equilibrium(*moments(f))) + 3 * force * (WEIGHTS * CX)[:, None, None]
    out[:, solid] = f[OPPOSITE][:, solid]
    for i in range(9):
        f[i] = np.roll(out[i], (CX[i], CY[i]), axis=(0, 1))


def start(length=320, width=80, radius=8):
    """The force is that which keeps `SPEED` in the middle of an empty channel."""
    x, y = np.mgrid[:length, : width + 2]
    solid = (y == 0) | (y == width + 1) | (np.hypot(x - length / 5, y - 0.47 * width) < radius)
    f = equilibrium(1.0, np.where(solid, 0, SPEED), 0.0)
    return f, solid, 8 * VISCOSITY * SPEED / width**2


if __name__ == "__main__":
    f, solid, force = start()
    result = ha.Simulation(lattice_boltzmann, f, solid, force).run_to(STEPS)

    _, ux, uy = moments(result["f"].values)
    vorticity = np.ma.array(np.gradient(uy, axis=0) - np.gradient(ux, axis=1), mask=solid)
    figure, axes = plt.subplots(figsize=(11, 3.4), layout="constrained")
    axes.imshow(vorticity.T, origin="lower", cmap="RdBu", vmin=-0.01, vmax=0.01)
    axes.set(title=f"Vorticity after {STEPS:,} steps", facecolor="0.3")
    figure.savefig("lattice_boltzmann.png")
