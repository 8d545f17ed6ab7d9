"""Many threads that share one device."""

import scripts

GROWING_COPIES = """
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hpcarrays.backends.gpu.arrays import download, upload
from hpcarrays.backends.gpu.registry import open_device

device, threads = open_device(sys.argv[1]), 8
host = np.random.default_rng(0).random((800, 2048), dtype=np.float32)
array, together = upload(device, host), threading.Barrier(threads, timeout=300)

def copy(first):
    for rows in range(first + 1, len(host) + 1, threads):
        together.wait()
        with device.stream(False):
            copied = array[:rows, :].copy()
    return np.array_equal(download(copied), host[:rows])

with ThreadPoolExecutor(threads) as pool:
    print(sum(pool.map(copy, range(threads))), "agree")
"""


def test_threads_launch_one_kernel_at_growing_sizes(backend, tmp_path):
    """PoCL aborts if these overlap, in a process where the kernel has had no larger launch."""
    assert scripts.run(tmp_path, GROWING_COPIES, backend) == "8 agree\n"
