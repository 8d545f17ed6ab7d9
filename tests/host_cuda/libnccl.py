"""NCCL's sends and receives between processes, with its rules of order.

- Making a communicator waits for all ranks, and each needs a GPU of its own.
- A group of sends and receives is one piece of work on its stream, and holds back what follows.
- A send ends only when its receive has started, so two ranks that both send first hang.
- Between two ranks, sends meet receives in the order of the calls, and their sizes must agree.
- A communicator's groups run in the order of the calls, on whatever streams.

The ranks meet in a folder, which the unique id names. A message is a file there.
"""

import collections
import contextlib
import ctypes
import functools
import os
import tempfile
import threading
import time
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import psutil

from host_cuda import bridge, devices, memory, streams
from host_cuda.bridge import Int, Pointer, Size, UniqueId, store
from host_cuda.faults import report, require

_INVALID_USAGE, _REMOTE_ERROR = 5, 6
_ITEM_BYTES = (1, 1, 4, 4, 8, 8, 2, 4, 8)
_MESSAGE = c_char_p(b"an error of the stand-in for NCCL")
_NAP = 0.002


class _Calls(threading.local):
    """A thread's open group, and the ids that it has made and not yet used."""

    def __init__(self):
        self.depth, self.transfers, self.ids = 0, [], set()


_calls = _Calls()


class _Transfer(NamedTuple):
    """`name` is the same on both sides: the sender, the receiver, and its number between them."""

    communicator: "_Communicator"
    stream: streams.Stream
    sends: bool
    name: str
    address: int
    size: int


class _Communicator:
    def __init__(self, folder, size, rank):
        self.folder, self.size, self.rank, self.device = folder, size, rank, devices.use()
        self.closed = False
        self._counts, self._unfinished = collections.Counter(), collections.deque()
        self._post(f"rank-{rank}", f"{os.getpid()} {devices.visible()[self.device]}".encode())
        ranks = [folder / f"rank-{other}" for other in range(size)]
        while not all(map(Path.exists, ranks)):
            time.sleep(_NAP)
        self.processes, self.gpus = zip(
            *(map(int, r.read_text().split()) for r in ranks), strict=True
        )

    def transfer(self, sends, peer, stream, address, size):
        require(0 <= peer < self.size, f"NCCL is given the peer {peer} of {self.size}.")
        require(stream.device == self.device, "NCCL is given a stream of another GPU.")
        pair = (self.rank, peer) if sends else (peer, self.rank)
        self._counts[sends, peer] += 1
        name = "{}-{}-{}".format(*pair, self._counts[sends, peer])
        return _Transfer(self, stream, sends, name, address, size)

    def queue(self, stream, transfers):
        buffers = tuple(
            memory.buffer_at(each.address, each.size) for each in transfers if each.size
        )
        require(all(buffers), "NCCL is given the host's ordinary memory.")
        group = self._run(transfers)
        with streams.locked():
            if self._unfinished:
                stream.wait_for(self._unfinished[-1][0], {})
            stream.submit(streams.Work(lambda: self.closed or next(group), buffers))
            self._unfinished.append((stream.end, transfers))

    def answer_peers(self):
        """Work is put off, but not while another rank waits for it: a GPU would have got to it."""
        while not self.closed:
            with streams.locked():
                while self._unfinished and self._unfinished[0][0].reached:
                    self._unfinished.popleft()
                for mark, transfers in self._unfinished:
                    if any(map(self._is_met, transfers)):
                        mark.advance()
            time.sleep(_NAP)

    def close(self, aborted):
        with streams.locked():
            marks = [mark for mark, _ in self._unfinished]
            self.closed = aborted
        for mark in marks:
            mark.wait()
        self.closed = True

    def _run(self, transfers):
        """Yields whether the group has ended."""
        for each in transfers:
            if each.sends:
                self._post(f"{each.name}.sent", ctypes.string_at(each.address, each.size))
            else:
                self._post(f"{each.name}.wanted", b"")
        while not all(map(self._is_met, transfers)):
            yield False
        for each in transfers:
            data = self._answer_to(each).read_bytes()
            self._answer_to(each).unlink()
            if not each.sends and len(data) != each.size:
                report(f"NCCL sends {len(data)} bytes to a receive of {each.size}.")
            elif not each.sends:
                ctypes.memmove(each.address, data, each.size)
        yield True

    def _answer_to(self, transfer):
        return self.folder / f"{transfer.name}.{'wanted' if transfer.sends else 'sent'}"

    def _is_met(self, transfer):
        return self._answer_to(transfer).exists()

    def _post(self, name, data):
        (partial := self.folder / f"partial-{self.rank}").write_bytes(data)
        partial.rename(self.folder / name)


@functools.cache
def install():
    return bridge.load_with_statuses("libnccl.so.2", globals(), "nccl")


def ncclGetVersion(version: Pointer):
    store(version, c_int, 22800)


def ncclGetErrorString():
    return ctypes.cast(_MESSAGE, c_void_p).value


def ncclGetUniqueId(unique_id: Pointer):
    name = Path(tempfile.mkdtemp(prefix="nccl-", dir=_meeting_place())).name.encode()
    ctypes.memmove(unique_id, name.ljust(128, b"\0"), 128)
    _calls.ids.add(name)


def ncclCommInitRankConfig(handle: Pointer, size: Int, unique_id: UniqueId, rank: Int):
    name = unique_id.rstrip(b"\0")
    if _calls.ids - {name}:
        report("An id of NCCL's is never used. Each keeps a thread and a port for ever.")
    _calls.ids.clear()
    communicator = _Communicator(_meeting_place() / name.decode(), size, rank)
    if len(set(communicator.gpus)) < size:
        return _INVALID_USAGE
    threading.Thread(target=communicator.answer_peers, daemon=True).start()
    store(handle, c_size_t, streams.register(communicator))


def ncclCommDestroy(handle: Pointer):
    streams.look_up(handle).close(aborted=False)
    streams.forget(handle)


def ncclCommAbort(handle: Pointer):
    streams.look_up(handle).close(aborted=True)
    streams.forget(handle)


def ncclCommGetAsyncError(handle: Pointer, status: Pointer):
    alive = all(map(_is_alive, streams.look_up(handle).processes))
    store(status, c_int, 0 if alive else _REMOTE_ERROR)


def ncclGroupStart():
    _calls.depth += 1


def ncclGroupEnd():
    require(_calls.depth, "NCCL ends a group that has not started.")
    _calls.depth -= 1
    if not _calls.depth:
        groups = collections.defaultdict(list)
        for transfer in _calls.transfers:
            groups[transfer.communicator, transfer.stream].append(transfer)
        _calls.transfers = []
        for (communicator, stream), transfers in groups.items():
            communicator.queue(stream, transfers)


def ncclSend(address: Pointer, count: Size, kind: Int, peer: Int, handle: Pointer, stream: Pointer):
    _add(True, address, count * _ITEM_BYTES[kind], peer, handle, stream)


def ncclRecv(address: Pointer, count: Size, kind: Int, peer: Int, handle: Pointer, stream: Pointer):
    _add(False, address, count * _ITEM_BYTES[kind], peer, handle, stream)


def _lacking():
    raise report("The stand-in for NCCL has only sends and receives. Add to libnccl.py.")


# CuPy's module does not load unless these exist.
ncclAllGather = ncclAllReduce = ncclBcast = ncclBroadcast = ncclReduce = _lacking
ncclReduceScatter = ncclCommCount = ncclCommCuDevice = ncclCommInitAll = _lacking
ncclCommSplit = ncclCommUserRank = _lacking


def _add(sends, address, size, peer, handle, stream):
    transfer = streams.look_up(handle).transfer(
        sends, peer, streams.stream_of(stream), address, size
    )
    ncclGroupStart()
    _calls.transfers.append(transfer)
    ncclGroupEnd()


def _meeting_place():
    return Path(os.environ["HOST_CUDA_FAULTS"]).parent


def _is_alive(process):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    return False
