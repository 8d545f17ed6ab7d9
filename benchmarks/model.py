"""The scaling model against real runs of two one-thread workers, over a link that is slowed.

python benchmarks/model.py

The model gets what a study would give it: one worker's rate, and the link as it is measured.
"""

import functools

import dask
import dask.array as da
import numpy as np
from distributed import get_worker
from hpcarrays.solvers.catalog import STENCILS
from hpcarrays.solvers.scaling.link import measure_link
from hpcarrays.solvers.scaling.model import Machine, Model
from timing import header, row, side_by_side

import hpcarrays as ha
from hpcarrays.grid.partition import Partition
from hpcarrays.runtime.simulation import last_ending

# The stencil, a worker's block, and the steps between exchanges.
RUNS = [("2d4", (4096, 4096), 16), ("3d27", (192, 192, 192), 4)]
LINKS = [(0, 1e12), (0.02, 1e12), (0.15, 1e12), (0.002, 4e7), (0.002, 8e6)]
ROUNDS = 8


def slow_down(latency, bandwidth):
    """Each block's messages queue for one wire, and then travel. It uses no core."""
    from hpcarrays.runtime.transports.comms import CommLink

    post = getattr(CommLink._post, "__wrapped__", CommLink._post)

    @functools.wraps(post)
    def late(link, peer, letter):
        size = 0 if letter[0] is None else len(letter[0])
        link.free_at = max(getattr(link, "free_at", 0), link._loop.time()) + size / bandwidth + 1e-6
        link._loop.call_at(link.free_at + latency, post, link, peer, letter)

    CommLink._post = late if latency else post


def stepping(name, shape, block, depth):
    u = da.random.default_rng(0).random(shape, np.float32, chunks=block)
    simulation = ha.Simulation(STENCILS[name], u, boundary="fixed", chunks=block)

    def run():
        with dask.config.set({"hpcarrays.steps-per-exchange": depth}):
            simulation.run_to(simulation.step + ROUNDS * depth, progress=False)
        return last_ending(simulation).seconds

    run()
    return run


def alone(name, block, depth):
    with dask.config.set(scheduler="threads", num_workers=1):
        kept = vars(get_worker())
        if name not in kept:
            kept[name] = stepping(name, block, block, depth)
        return kept[name]()


def compare(client, name, block, depth, links):
    blocks = Partition(((block[0],) * 2, *((size,) for size in block[1:])))
    client.run(slow_down, *LINKS[0])
    together, steps = stepping(name, blocks.shape, block, depth), ROUNDS * depth

    def one():
        return client.submit(
            alone, name, block, depth, workers=min(client.nthreads()), pure=False
        ).result()

    for slowed, link in links.items():
        client.run(slow_down, *slowed)
        seconds = side_by_side({"one": one, "two": together}, 3)
        machine = Machine(np.prod(block) * steps / seconds["one"], link.latency, link.bandwidth)
        model = Model(machine, STENCILS[name].reach, 4, False).seconds(blocks, steps, depth)
        figures = (1e3 * link.latency, link.bandwidth / 1e6, model, seconds["two"])
        row(f"`{name}`", *(f"{each:.3g}" for each in figures), f"{model / seconds['two'] - 1:+.0%}")


if __name__ == "__main__":
    with ha.connect(workers=2, threads=1, gpus=0) as client:
        links = {}
        for slowed in LINKS:
            client.run(slow_down, *slowed)
            links[slowed] = measure_link()
        header("stencil", "latency, ms", "MB/s", "model, s", "measured, s", "the model's error")
        for run in RUNS:
            compare(client, *run, links)
