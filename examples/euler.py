"""Sod's shock tube. Euler's equations with WENO5, three-stage Runge-Kutta and a CFL step."""

import matplotlib.pyplot as plt
import numpy as np

import hpcarrays as ha

N, END = 800, 0.2
GAMMA, CFL = 1.4, 0.5
x = (np.arange(N) + 0.5) / N


def primitives(q):
    u = q[1] / q[0]
    return q[0], u, (GAMMA - 1) * (q[2] - 0.5 * q[1] * u)


def weno5(a, b, c, d, e):
    """Jiang and Shu's value at the face between `c` and `d`, seen from the side of `a`."""
    w0 = 0.1 / (1e-6 + 13 / 12 * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4) ** 2
    w1 = 0.6 / (1e-6 + 13 / 12 * (b - 2 * c + d) ** 2 + (b - d) ** 2 / 4) ** 2
    w2 = 0.3 / (1e-6 + 13 / 12 * (c - 2 * d + e) ** 2 + (3 * c - 4 * d + e) ** 2 / 4) ** 2
    total = w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c + 2 * d - b) + w2 * (2 * c + 5 * d - e)
    return total / (6 * (w0 + w1 + w2))


def change(q, speed):
    """dq/dt, with the flux split into the parts that go right and left."""
    q = np.pad(q, ((0, 0), (3, 3)), mode="edge")
    _, u, p = primitives(q)
    flux = np.stack([q[1], q[1] * u + p, (q[2] + p) * u])
    right, left = (flux + speed * q) / 2, (flux - speed * q) / 2
    faces = weno5(*(right[:, i : i + N + 1] for i in (0, 1, 2, 3, 4)))
    faces += weno5(*(left[:, i : i + N + 1] for i in (5, 4, 3, 2, 1)))
    return -N * np.diff(faces, axis=1)


@ha.program
def euler(q, t):
    rho, u, p = primitives(q)
    speed = np.max(np.abs(u) + np.sqrt(GAMMA * p / rho))
    dt = min(CFL / N / speed, END - t)
    first = q + dt * change(q, speed)
    second = 3 / 4 * q + 1 / 4 * (first + dt * change(first, speed))
    return 1 / 3 * q + 2 / 3 * (second + dt * change(second, speed)), t + dt


def start():
    rho, p = np.where(x < 0.5, 1, 0.125), np.where(x < 0.5, 1, 0.1)
    return np.stack([rho, np.zeros(N), p / (GAMMA - 1)]), 0.0


if __name__ == "__main__":
    result = ha.Simulation(euler, *start()).run_to(10**6, until=lambda t: t >= END)

    figure, axes = plt.subplots(layout="constrained")
    axes.plot(x, np.transpose(primitives(result["q"].values)))
    axes.legend(["density", "velocity", "pressure"])
    axes.set(title=f"t = {float(result['t']):g}, after {result.attrs['step']} steps", xlabel="x")
    figure.savefig("euler.png")
