"""Random schemes, in tiles, threads and blocks, against NumPy on whole arrays."""

from types import SimpleNamespace

import numpy as np
import pytest
from devices import open_or_skip
from seeds import seeds

import hpcarrays as ha
from hpcarrays.backends.staged import cpu, tiles
from hpcarrays.graph.workers import Workers
from hpcarrays.layout.box import Box
from hpcarrays.layout.partition import Partition
from hpcarrays.resident.records import Record
from hpcarrays.resident.staging import StagedBlock
from hpcarrays.resident.teams.team import Job, Result
from hpcarrays.resident.teams.threads import ThreadTeam
from hpcarrays.stencils.schemes import Deposit, Field, Points, Sampling, Scheme, Stage

SEEDS = seeds(24, quick=8)
STEPS, MARGIN = 11, 24
# Few, so that few kernels are built. They reach unevenly, and past a whole vector.
OFFSETS = [
    [(0, 0, -1), (2, 0, 0), (0, -1, 1)],
    [(-3, 0, 0), (1, 2, 0), (0, 0, 17)],
]


def mixing(offsets):
    def mix(first, second, other, gain, share):
        here = (0,) * len(offsets[0])
        around = sum(other[offset] for offset in offsets)
        return share * first[here] + gain[here] * around, 0.5 * (second[here] - first[here])

    return mix


class Case:
    def __init__(self, seed, taller=0):
        self.rng = rng = np.random.default_rng(seed)
        planes, *rows = rng.integers(9, 30, 1 + seed % 2).tolist()
        self.shape = (planes + taller, *rows, int(rng.integers(40, 120)))
        self.grid, ndim = Box.of_shape(self.shape), len(self.shape)
        self.dtype = ("float32", "float64")[seed % 4 // 3]
        self.fields = {name: Field(self.grid) for name in "abc"}
        self.fields |= {name: Field(self.box_in(self.grid)) for name in "de"}
        for axis in (0, ndim - 1):
            size = [n if i == axis else 1 for i, n in enumerate(self.shape)]
            self.fields[f"gain{axis}"] = Field(self.grid, rng.uniform(-0.3, 0.3, size))
        self.start = {n: rng.normal(size=self.fields[n].box.shape) for n in "abcde"}
        self.sources, self.receivers = self.points(3), self.points(9)
        self.emitted = rng.normal(size=(STEPS, 3))
        self.stencils = {}
        self.cycle = tuple(self.step() for _ in range(rng.integers(1, 3)))
        self.scheme = Scheme(self.shape, self.dtype, self.fields, self.cycle)

    def box_in(self, box):
        ends = (sorted(self.rng.integers(low - 6, high + 6, 2).tolist()) for low, high in box.spans)
        chosen = Box.of_spans(ends) & box
        return chosen if chosen.size else box

    def points(self, count):
        cells = self.rng.integers(0, self.shape, (count, len(self.shape)))
        taps = cells[..., None] + np.arange(-3, 5)
        inside = (taps >= 0) & (taps < np.array(self.shape)[:, None])
        return Points(cells, self.rng.uniform(-0.4, 0.4, taps.shape) * inside)

    def step(self):
        rng, ndim = self.rng, len(self.shape)
        operations = [
            Sampling("a", "heard", self.receivers),
            Deposit("b", "c", "said", self.sources),
        ]
        while len(operations) < 6:
            first, second, other = rng.permutation(list("abcde"))[:3].tolist()
            if (both := self.fields[first].box & self.fields[second].box).size:
                mix = mixing([o[:: 4 - ndim] for o in OFFSETS[rng.integers(2)]])
                names = {"first": first, "second": second, "other": other, "share": 0.75}
                names["gain"] = f"gain{rng.choice([0, ndim - 1])}"
                region = both if rng.integers(2) else self.box_in(both)
                operations.append(Stage.of(ha.stencil(mix), names, region, self.dtype))
                self.stencils[operations[-1]] = mix
        return tuple(operations[i] for i in rng.permutation(6))

    def in_numpy(self):
        room = self.grid.grow(((MARGIN, MARGIN),) * len(self.shape))
        arrays, heard = {name: np.zeros(room.shape) for name in self.fields}, []
        for name, (box, values, _) in self.fields.items():
            arrays[name][box.within(room)] = self.start.get(name, values)

        class Cells:
            def __init__(self, name, box):
                self.array, self.box = arrays[name].copy(), box

            def __getitem__(self, offset):
                return self.array[self.box.shift(offset).within(room)]

        def spread(points):
            for cell, (weights, *others) in zip(*points, strict=True):
                for along in others:
                    weights = np.multiply.outer(weights, along)
                yield tuple(slice(i + MARGIN - 3, i + MARGIN + 5) for i in cell), weights

        for step in range(STEPS):
            for each in self.cycle[step % len(self.cycle)]:
                if isinstance(each, Stage):
                    results = self.stencils[each](
                        *(Cells(n, each.region) for n in each.fields), 0.75
                    )
                    for name, result in zip(each.fields, results, strict=False):
                        arrays[name][each.region.within(room)] = result
                elif isinstance(each, Sampling):
                    heard.append([(arrays["a"][at] * w).sum() for at, w in spread(each.points)])
                else:
                    for (at, w), value in zip(spread(each.points), self.emitted[step], strict=True):
                        arrays["b"][at] += arrays["c"][at] * w * value
        return [*(arrays[name][self.grid.within(room)] for name in "abcde"), np.array(heard)]

    def run(self, backend, counts, depth, threads):
        partition = Partition.even(self.shape, counts)
        whole = {name: np.zeros(self.shape, self.dtype) for name in "abcde"}

        def program(seat, _):
            seat = seat._replace(threads=threads)
            block = StagedBlock(seat, self.scheme, backend, partition, depth)
            record = Record(seat, partition, self.receivers, STEPS, self.dtype)
            for name, values in self.start.items():
                box = block.own(name).box
                block.write(name, box, values[box.within(self.fields[name].box)])
            block.share(*self.start.keys() - self.scheme.state())
            for step in range(0, STEPS, block.depth):
                emitted = self.emitted[step : step + block.depth]
                for rows in block.advance(step, len(emitted), {"said": emitted}).values():
                    record.own[step : step + len(rows)] = rows
            for name, array in whole.items():
                if (own := block.own(name)).box.size:
                    array[own.box.within(self.grid)] = block.space.to_host(own.data)
            return Result([], record.gather())

        _, heard = ThreadTeam(Workers.current()).run(Job(program, partition, backend), [])
        return [*whole.values(), heard]


@pytest.mark.parametrize("backend", ["cpu", "numpy", "opencl", "cuda"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_schemes(monkeypatch, seed, backend):
    open_or_skip(backend)
    case = Case(seed)
    rng, ndim = case.rng, len(case.shape)
    plain = case.run(backend, [1] * ndim, 1, 1)
    for found, wanted in zip(plain, case.in_numpy(), strict=True):
        scale = 300 * np.finfo(case.dtype).eps * abs(wanted).max()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=scale)

    monkeypatch.setattr(cpu, "_WORK_PER_THREAD", 1)
    for counts in ([1] * ndim, rng.integers(1, 4, ndim).tolist()):
        tile = (*rng.integers(1, 9, ndim - 1).tolist(), int(rng.choice([16, 48, 999])))
        monkeypatch.setattr(tiles, "tile_shape_for", lambda *_, tile=tile: tile)
        cut = case.run(backend, counts, int(rng.integers(1, 7)), 3)
        for found, wanted in zip(cut, plain, strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", SEEDS)
def test_bands_and_wedges_in_any_order_give_the_same_bits(monkeypatch, seed):
    """With no least height, some rounds have bands and others find that their wedges would meet."""
    case, counts = Case(2 * seed, taller=150), []
    rng, whole = case.rng, [1, 1]
    plain = case.run("cpu", whole, 1, 1)

    def backwards(jobs, _):
        counts.append(len(set(jobs)))
        for job in reversed(jobs):
            job()

    monkeypatch.setattr(cpu, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(tiles, "_LEANS_IN_A_BAND", 0)
    for cores in (cpu.CORES, SimpleNamespace(run=backwards)):
        monkeypatch.setattr(cpu, "CORES", cores)
        for depth, threads in ((1, 2), (2, 4), (4, 3), (6, 16)):
            tile = int(rng.integers(1, 9)), int(rng.choice([16, 48, 999]))
            monkeypatch.setattr(tiles, "tile_shape_for", lambda *_, tile=tile: tile)
            for found, wanted in zip(case.run("cpu", whole, depth, threads), plain, strict=True):
                np.testing.assert_array_equal(found, wanted)
    assert 4 in counts
