"""The connection to the agent, and dlrun's own libraries in this process."""

from __future__ import annotations

import _socket
import ctypes
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

native = ctypes.CDLL(None)
native.getenv.restype = ctypes.c_char_p

_NUMBER = struct.Struct("<I")


def frames(data: bytes) -> Iterator[list[bytes]]:
    start = 0
    while start < len(data):
        fields = []
        count, start = _NUMBER.unpack_from(data, start)[0], start + _NUMBER.size
        for _ in range(count):
            end = start + _NUMBER.size + _NUMBER.unpack_from(data, start)[0]
            fields.append(data[start + _NUMBER.size : end])
            start = end
        yield fields


def split(field: bytes) -> list[bytes]:
    """A list whose items each end with a zero."""
    return field.split(b"\0")[:-1]


def parse_variables(field: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in split(field))}


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


class Connection:
    """The process ends when the agent hangs up."""

    def __init__(self, address: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._socket.settimeout(None)  # An import may have set a default.
        self._socket.connect("\0" + address)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, *texts: str) -> None:
        fields = [text.encode(errors="backslashreplace") for text in texts]
        self._socket.sendall(_NUMBER.pack(len(fields)) + b"".join(_NUMBER.pack(len(it)) + it for it in fields))

    def receive(self) -> list[bytes]:
        return [self._take(self._take_number()) for _ in range(self._take_number())]

    def receive_descriptors(self, count: int) -> tuple[int, ...]:
        numbers = struct.Struct(f"{count}i")
        _, attached, _, _ = self._socket.recvmsg(1, _socket.CMSG_SPACE(numbers.size))
        if not attached:
            os._exit(0)
        return numbers.unpack(attached[0][2])

    def _take_number(self) -> int:
        return int.from_bytes(self._take(_NUMBER.size), "little")

    def _take(self, size: int) -> bytes:
        taken = b""
        while len(taken) < size:
            taken += self._socket.recv(size - len(taken)) or os._exit(0)
        return taken
