"""What only NCCL's transport does. `tests/runtime/test_transports.py` has the rest."""

import os
import signal

import dask
import everywhere
import numpy as np
import pytest
from devices import cupy_or_skip

import hpcarrays as ha

pytestmark = [pytest.mark.cuda, pytest.mark.slow]


@pytest.fixture(scope="module", autouse=True)
def workers():
    if not pytest.importorskip("cupy.cuda.nccl", exc_type=ImportError).available:
        pytest.skip("NCCL is not installed.")
    cupy_or_skip(gpus=2)
    with ha.connect(gpus=2) as client, dask.config.set({"hpcarrays.transport": "nccl"}):
        yield client


def test_a_stencil_a_solve_and_a_shot_have_the_bits_of_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    everywhere.save()
    with dask.config.set({"scheduler": "threads", "hpcarrays.transport": "auto"}):
        everywhere.assert_as_here(tmp_path, backend="cuda")


def test_two_blocks_on_one_gpu_are_refused(cupy):
    with pytest.raises(ha.HpcArraysError, match="a GPU of its own for each block"):
        ha.run_blocks(lambda block, u: u, cupy.zeros(9), chunks=3)


def test_a_peers_death_ends_the_run_and_the_next_one_works(cupy, workers, tmp_path):
    def shift(block, u):
        if block.rank and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        block.start_exchange(u)
        block.finish_exchange()
        return u[:-2].copy()

    def run():
        return ha.run_blocks(shift, cupy.asarray(np.arange(8)), boundary="periodic").compute()

    with pytest.raises(ha.HpcArraysError, match="over NCCL cannot go on"):
        run()
    workers.wait_for_workers(2)
    np.testing.assert_array_equal(run().get(), np.roll(np.arange(8), 1))
