"""TLS that checks every peer's key, and then encrypts only what leaves the machine.

Python moves encrypted data 16 KiB at a time, which makes large transfers several times slower.
A connection within one machine can be read or changed only by root, who can read the key too.

So after the handshake, and still under its protection, each end tells the other its machine and
the two addresses of its socket. If they describe one connection from a machine to itself, nothing
stands between them, and both go on in the clear. Through a relay or a tunnel they differ, and all
stays encrypted.
"""

from __future__ import annotations

import os
import socket
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from distributed import Security

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# Both ends must offer it in the handshake. A peer that doesn't gets ordinary TLS.
_PROTOCOL = "hpcarrays/1"


class Credentials(Security):
    """Dask's `Security`, whose connections within a machine skip the encryption."""

    def get_connection_args(self, role: str) -> dict[str, object]:
        return _with_own_sockets(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    def get_listen_args(self, role: str) -> dict[str, object]:
        return _with_own_sockets(super().get_listen_args(role))  # type: ignore[no-untyped-call]


def _with_own_sockets(arguments: dict[str, object]) -> dict[str, object]:
    context = arguments["ssl_context"]
    assert isinstance(context, ssl.SSLContext)
    context.sslsocket_class = _Socket
    context.set_alpn_protocols([_PROTOCOL])
    return arguments


def _this_machine() -> str:
    """A name for the network stack that this process uses.

    Addresses alone don't show it: every machine has 127.0.0.1, so a relay between two machines can
    give both ends the same pair.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return socket.gethostname()


class _Socket(ssl.SSLSocket):
    """A TLS socket that goes on in the clear once it knows that its peer is on this machine.

    Tornado, on which Dask's comms run, moves data only by `send` and `recv_into`.
    """

    in_the_clear = False
    _expected = b""  # What a peer that is reached directly will say, once this end has spoken.

    def do_handshake(self, block: bool = False) -> None:
        """Shake hands, and then compare the two ends' views of the connection.

        While it would have to wait, it raises `SSLWantReadError`, and is called again.
        """
        super().do_handshake(block)
        if self.selected_alpn_protocol() != _PROTOCOL:
            return
        here, there = self.getsockname()[:2], self.getpeername()[:2]
        if not self._expected:
            machine = _this_machine()
            self.write(repr((machine, here, there)).encode())
            self._expected = repr((machine, there, here)).encode()
        self.in_the_clear = self.read() == self._expected and here[0] == there[0]

    def send(self, data: ReadableBuffer, flags: int = 0) -> int:
        if self.in_the_clear:
            return socket.socket.send(self, data, flags)
        return super().send(data, flags)

    def recv_into(self, buffer: WriteableBuffer, nbytes: int | None = None, flags: int = 0) -> int:
        if self.in_the_clear:
            return socket.socket.recv_into(self, buffer, nbytes or 0, flags)
        return super().recv_into(buffer, nbytes, flags)
