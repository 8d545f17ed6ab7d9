"""A pulse rings in a metal box, and two probes hear its resonances. Yee's grid, with Ez."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

NX, NY, STEPS = 120, 80, 8000
COURANT = 0.5


@ha.program
def maxwell(ez, hx, hy, pulse, probes, *, step):
    hx -= COURANT * (ez[:, 1:] - ez[:, :-1])
    hy += COURANT * (ez[1:] - ez[:-1])
    ez[1:-1, 1:-1] += COURANT * (hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1])
    ez[37, 23] += pulse[step]
    probes[step] = ez[[70, 100], [50, 15]]


def start():
    ez, hx, hy = np.zeros((NX + 1, NY + 1)), np.zeros((NX + 1, NY)), np.zeros((NX, NY + 1))
    delay = (np.arange(STEPS) - 120) / 25
    return ez, hx, hy, -delay * np.exp(-(delay**2)), np.zeros((STEPS, 2))


if __name__ == "__main__":
    result = ha.Simulation(maxwell, *start()).run_to(STEPS)

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    left.imshow(result["ez"].T, origin="lower", cmap="RdBu")
    left.set(title=f"Ez after {STEPS:,} steps")
    spectra = np.abs(np.fft.rfft(result["probes"].values.T * np.hanning(STEPS)))
    right.plot(np.fft.rfftfreq(STEPS), spectra.T)
    for m, n in (1, 1), (2, 1), (1, 2), (3, 1), (2, 2):
        right.axvline(COURANT / 2 * np.hypot(m / NX, n / NY), color="0.6", linestyle=":")
    right.set(title="The probes, and the box's first modes", xlabel="cycles a step", xlim=(0, 0.01))
    figure.savefig("maxwell.png")
