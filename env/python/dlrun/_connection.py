"""Frames over the agent's socket, as docs/client-protocol.md has them."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import weakref
from typing import Sequence, Union

from ._errors import DisconnectedError, UsageError, from_code

_LENGTH = struct.Struct("<I")
_CREDENTIALS = struct.Struct("iII")  # struct ucred.
_MAX_STRINGS = 4096
_MAX_FRAME = 17 << 20

Field = Union[str, bytes, int]

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _pack(fields: Sequence[Field]) -> bytes:
    pieces = [_LENGTH.pack(len(fields))]
    for field in fields:
        data = field if isinstance(field, bytes) else str(field).encode(errors="backslashreplace")
        pieces += [_LENGTH.pack(len(data)), data]
    frame = b"".join(pieces)
    if len(fields) > _MAX_STRINGS or len(frame) > _MAX_FRAME:
        raise UsageError(f"the arguments of {fields[0]!r} are too large to send to dlrun's agent")
    return frame


class Connection:
    """Serves one thread at a time. Closing it withdraws its wait and aborts what it holds."""

    def __init__(self, address: str) -> None:
        self._pid = os.getpid()
        self._unread = bytearray()
        self._socket: socket.socket | None = None
        _connections.add(self)
        try:
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            self._socket.settimeout(None)  # Whatever socket.setdefaulttimeout says.
            self._socket.connect("\0" + address[1:] if address.startswith("@") else address)
            credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        except OSError as error:
            self.close()
            raise DisconnectedError(
                f"cannot reach dlrun's agent at {address}: {error}. If the job is over, unset DLRUN_SOCKET"
            ) from None
        _, user, _ = _CREDENTIALS.unpack(credentials)
        if user not in (0, os.geteuid()):
            self.close()
            raise DisconnectedError(f"the socket {address} in DLRUN_SOCKET belongs to another user, {user}")

    @property
    def is_open(self) -> bool:
        return self._socket is not None and self._pid == os.getpid()

    def request(self, fields: Sequence[Field], expected: int = 0) -> list[bytes]:
        """Returns the fields after "ok", `expected` or more. If no answer comes, the connection is closed."""
        stream = self._socket
        if stream is None:
            raise DisconnectedError("the connection to dlrun's agent is closed")
        try:
            stream.sendall(_pack(fields), socket.MSG_NOSIGNAL)
            verdict, *reply = self._read_frame(stream)
        except BaseException as error:
            self.close()
            # An OSError without a number comes from a signal handler of the program's, such as an alarm's.
            if isinstance(error, OSError) and error.errno is not None:
                raise DisconnectedError(f"lost the connection to dlrun's agent: {error}") from None
            raise
        if verdict == b"ok" and len(reply) >= expected:
            return reply
        if verdict == b"error" and len(reply) >= 2:
            raise from_code(reply[0].decode(errors="replace"), reply[1].decode(errors="backslashreplace"))
        self.close()
        raise DisconnectedError(f"dlrun's agent gave a malformed answer to {fields[0]!r}")

    def close(self) -> None:
        stream, self._socket = self._socket, None
        if stream is None:
            return
        if self._pid == os.getpid():
            # This also ends the copy in a child that C code forked, where Python's fork hooks do not run.
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
        stream.close()

    def __del__(self) -> None:
        if self._socket is not None:
            self._socket.close()

    def _read_frame(self, stream: socket.socket) -> list[bytes]:
        (count,) = _LENGTH.unpack(self._read(stream, _LENGTH.size))
        if not 0 < count <= _MAX_STRINGS:
            raise DisconnectedError("what answers at DLRUN_SOCKET is not dlrun's agent")
        strings, room = [], _MAX_FRAME
        for _ in range(count):
            (size,) = _LENGTH.unpack(self._read(stream, _LENGTH.size))
            room -= size
            if room < 0:
                raise DisconnectedError("dlrun's agent sent a frame that is too large")
            strings.append(self._read(stream, size))
        return strings

    def _read(self, stream: socket.socket, size: int) -> bytes:
        while len(self._unread) < size:
            chunk = stream.recv(1 << 16)
            if not chunk:
                raise DisconnectedError("dlrun's agent closed the connection; this attempt of the job is over")
            self._unread += chunk
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data


def _close_inherited() -> None:
    for connection in list(_connections):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)
