"""The stand-in is as unkind as it claims. On a GPU these mistakes would be chance."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import host_cuda
import numpy as np
import pytest
import scripts
from host_cuda import faults

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not host_cuda.is_active(), reason="These test the stand-in itself."),
]

SOURCE = """
extern "C" __global__ __launch_bounds__(64) void fill(float *to, int start) {
    to[start + threadIdx.x] = 1;
}
extern "C" __global__ void reverse(float *cells, bool careful) {
    __shared__ float tile[8];
    tile[threadIdx.x] = cells[threadIdx.x];
    if (careful)
        __syncthreads();
    cells[threadIdx.x] = tile[7 - threadIdx.x];
}
extern "C" __global__ void copy(float4 *to, const float4 *from) { *to = *from; }
"""


@pytest.fixture
def launch(cupy):
    module = cupy.RawModule(code=SOURCE)
    return lambda name, threads, *args, blocks=1: module.get_function(name)(
        (blocks,), (threads,), args
    )


@pytest.fixture
def stream(cupy):
    cupy.cuda.Device().synchronize()
    return cupy.cuda.Stream(non_blocking=True)


def assert_fault(words):
    assert re.search(words, faults.take())


def test_work_waits_until_it_is_waited_for_and_new_memory_is_poison(cupy, launch, stream):
    cells = cupy.empty(8, "f4")
    with stream:
        launch("fill", 8, cells, np.int32(0))
    assert np.isnan(cells.get()).all()
    cupy.cuda.Stream.null.wait_event(stream.record())
    assert (cells.get() == 1).all()


def test_the_null_stream_takes_turns_with_blocking_streams(cupy, launch, stream):
    cells = cupy.empty(8, "f4")
    with cupy.cuda.Stream():
        launch("fill", 8, cells, np.int32(0))
    assert (cells.get() == 1).all()


def test_a_copy_reads_pinned_memory_late_and_freed_memory_is_poison(cupy, stream):
    memory, cells = cupy.cuda.alloc_pinned_memory(8), cupy.empty(8, "u1")
    pinned = np.frombuffer(memory, "u1", 8)
    pinned[:] = 1
    cells.data.copy_from_host_async(memory.ptr, 8)
    pinned[:] = 2
    assert (cells.get() == 2).all()
    address = memory.ptr
    del memory, pinned
    again = cupy.cuda.alloc_pinned_memory(8)
    assert (again.ptr, bytes(again)) == (address, b"\xff" * 8)


def test_a_gpu_has_only_so_much_memory(cupy):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(cupy.cuda.Device().mem_info[1] + 1, "u1")


@pytest.mark.parametrize("careful", [False, True])
def test_a_missing_barrier_shows(cupy, launch, careful):
    cells = cupy.asarray(np.arange(8, dtype="f4"))
    launch("reverse", 8, cells, np.bool_(careful))
    assert np.array_equal(cells.get(), np.arange(8)[::-1]) == careful


def test_a_pinned_buffer_that_is_freed_too_soon(cupy, stream):
    cells, pinned = cupy.empty(8, "u1"), cupy.cuda.alloc_pinned_memory(8)
    cells.data.copy_from_host_async(pinned.ptr, 8)
    del pinned
    assert_fault("pinned buffer .* is freed while work on it is queued")


def test_a_device_buffer_may_be_freed_early_only_on_its_own_stream(cupy, launch, stream):
    with stream:
        launch("fill", 8, cupy.empty(8, "f4"), np.int32(0))
    assert not faults.take()
    cells = cupy.empty(8, "f4")
    with stream:
        launch("fill", 8, cells, np.int32(0))
    del cells
    assert_fault("device buffer .* is freed while work on it is queued")
    stream.synchronize()


def test_a_pools_buffer_on_another_stream_needs_a_wait(cupy, launch, stream):
    launch("fill", 8, cupy.empty(8, "f4"), np.int32(0))
    cells = cupy.empty(8, "f4")
    with stream, pytest.raises(faults.Fault):
        launch("fill", 8, cells, np.int32(0))
    assert_fault("another stream than its pool's")


def test_a_graph_that_outlives_its_buffer(cupy, launch, stream):
    cells = cupy.empty(8, "f4")
    with stream:
        stream.begin_capture()
        launch("fill", 8, cells, np.int32(0))
        graph = stream.end_capture()
        del cells
        with pytest.raises(faults.Fault):
            graph.launch()
    assert_fault("graph is launched after")


@pytest.mark.parametrize("wait", ["stream", "device", "event"])
def test_a_wait_during_capture(cupy, stream, wait):
    outside = cupy.cuda.Stream.null.record()
    waits = {
        "stream": stream.synchronize,
        "device": cupy.cuda.Device().synchronize,
        "event": lambda: stream.wait_event(outside),
    }
    stream.begin_capture()
    with pytest.raises(faults.Fault):
        waits[wait]()
    stream.end_capture()
    assert_fault("capture")


@pytest.mark.parametrize(("blocks", "threads"), [(2**31, 8), (1, 65), (1, 1025)])
def test_an_illegal_launch(cupy, launch, blocks, threads):
    with pytest.raises(faults.Fault):
        launch("fill", threads, cupy.empty(8, "f4"), np.int32(0), blocks=blocks)
    assert_fault("illegal launch of fill")


def test_memory_of_the_host_or_of_another_gpu(cupy, launch):
    with cupy.cuda.Device(1):
        there = cupy.empty(8, "f4")
    for address in (there.data, np.uintp(np.zeros(8, "f4").ctypes.data)):
        with pytest.raises(faults.Fault):
            launch("fill", 8, address, np.int32(0))
        assert_fault("memory that is not its GPU's")


def test_a_stray_write_and_a_misaligned_access(cupy, launch):
    launch("fill", 8, cupy.empty(8, "f4"), np.int32(1))
    cupy.cuda.Device().synchronize()
    assert_fault("past the end")
    cells = cupy.empty(12, "f4")
    launch("copy", 1, cells, cells[5:])
    cupy.cuda.Device().synchronize()
    assert_fault("misaligned")


def test_what_nvrtc_refuses_does_not_run(cupy):
    source = 'extern "C" __global__ void size(int *n) { int cells[*n]; *n = sizeof cells; }'
    with pytest.raises(cupy.cuda.compiler.CompileException):
        cupy.RawKernel(source, "size").compile()


def test_a_fault_in_another_process_reaches_the_test(tmp_path):
    source = """
        import cupy
        cells, pinned = cupy.empty(8, "u1"), cupy.cuda.alloc_pinned_memory(8)
        cells.data.copy_from_host_async(pinned.ptr, 8)
        del pinned
    """
    scripts.run(tmp_path, source)
    assert_fault(rf"process (?!{os.getpid()}:)\d+: A pinned buffer")


@pytest.fixture
def ranks(cupy):
    """A communicator, a stream and a buffer on each of two GPUs."""
    from cupy.cuda import nccl

    def join(rank):
        with cupy.cuda.Device(rank):
            cells = cupy.asarray(np.full((2, 4), rank, "u1"), blocking=True)
            return nccl.NcclCommunicator(2, name, rank), cupy.cuda.Stream(non_blocking=True), cells

    with ThreadPoolExecutor(2) as pool:
        name = pool.submit(nccl.get_unique_id).result()
        joined = list(pool.map(join, range(2)))
    yield joined
    for communicator, *_ in joined:
        communicator.abort()


@pytest.mark.parametrize("grouped", [False, True])
def test_nccl_ranks_that_both_send_first_hang_unless_in_a_group(ranks, grouped):
    from cupy.cuda import nccl

    for rank, (communicator, stream, cells) in enumerate(ranks):
        if grouped:
            nccl.groupStart()
        communicator.send(cells[0].data.ptr, 4, nccl.NCCL_UINT8, 1 - rank, stream.ptr)
        communicator.recv(cells[1].data.ptr, 4, nccl.NCCL_UINT8, 1 - rank, stream.ptr)
        if grouped:
            nccl.groupEnd()
    polls = [[stream.done for _, stream, _ in ranks] for _ in range(99)]
    assert polls[-1] == [grouped] * 2
    assert [cells.get()[1, 0] for *_, cells in ranks] == ([1, 0] if grouped else [0, 1])


def test_nccl_sizes_must_agree(ranks):
    from cupy.cuda import nccl

    (sender, its_stream, its_cells), (receiver, stream, cells) = ranks
    sender.send(its_cells.data.ptr, 3, nccl.NCCL_UINT8, 1, its_stream.ptr)
    receiver.recv(cells.data.ptr, 4, nccl.NCCL_UINT8, 0, stream.ptr)
    stream.synchronize()
    assert_fault("sends 3 bytes to a receive of 4")
