"""TLS that checks every peer's key, and then encrypts only what leaves the machine.

Python moves encrypted data 16 KiB at a time, which makes large transfers several times slower.
A connection within one machine can be read or changed only by root, who can read the key too.

So after the handshake, and still under its protection, each end tells the other the two addresses
of its socket. If they describe one connection from a host to itself, nothing stands between them,
and both go on in the clear. Through a relay or a tunnel they differ, and all stays encrypted.
"""

from __future__ import annotations

import socket
import ssl
from typing import TYPE_CHECKING, Any

from distributed import Security

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# Both ends must offer it in the handshake. A peer that doesn't gets ordinary TLS.
_PROTOCOL = "hpcarrays/1"


class Credentials(Security):
    """Dask's `Security`, whose connections within a machine skip the encryption."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_listen_args(role))  # type: ignore[no-untyped-call]


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    context: ssl.SSLContext = arguments["ssl_context"]
    context.sslsocket_class = _Socket
    context.set_alpn_protocols([_PROTOCOL])
    return arguments


class _Socket(ssl.SSLSocket):
    """Tornado, on which Dask's comms run, moves data only by `send` and `recv_into`."""

    in_the_clear = False
    _has_told = False

    def do_handshake(self, block: bool = False) -> None:
        """While it would have to wait, it raises `SSLWantReadError`, and is called again."""
        super().do_handshake(block)
        if self.selected_alpn_protocol() != _PROTOCOL:
            return
        here, there = self.getsockname()[:2], self.getpeername()[:2]
        if not self._has_told:
            self.write(repr((here, there)).encode())
            self._has_told = True
        is_direct = self.read() == repr((there, here)).encode()
        self.in_the_clear = is_direct and here[0] == there[0]

    def send(self, data: ReadableBuffer, flags: int = 0) -> int:
        if self.in_the_clear:
            return socket.socket.send(self, data, flags)
        return super().send(data, flags)

    def recv_into(self, buffer: WriteableBuffer, nbytes: int | None = None, flags: int = 0) -> int:
        if self.in_the_clear:
            return socket.socket.recv_into(self, buffer, nbytes or 0, flags)
        return super().recv_into(buffer, nbytes, flags)
