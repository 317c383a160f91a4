"""Tells the node's agent what happens in this process. src/protocol/hooks.hpp lists what can be said."""

from __future__ import annotations

import _socket
import os
import struct

_NUMBER = struct.Struct("<I")


class Connection:
    """One conversation. Each save and each training has its own, so threads and signal handlers cannot mix them up.

    Where there is no agent to reach, as in a container with its own network, every answer is empty.
    """

    def __init__(self) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self._socket.settimeout(None)  # The script may have set a default.
        self._socket.connect_ex("\0" + os.environ.get("DLRUN_HOOKS", "dlrun-hooks"))
        greeting = self.ask("hello")
        self.is_open = bool(greeting)
        # dlrun's own, whatever the script has done to its variables.
        self.rank, self.world_size, self.attempt, writer = map(int, greeting or (0, 1, 0, -1))
        self.has_writer_only = writer >= 0
        self.is_diverted = self.has_writer_only and self.rank != writer

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def finish(self) -> None:
        """Like `close`, for a connection that another thread may be waiting on."""
        self._socket.shutdown(_socket.SHUT_WR)

    def fileno(self) -> int:
        return self._socket.fileno()

    def tell(self, *fields: object) -> bool:
        texts = [os.fsencode(str(field)) for field in fields]
        frame = _NUMBER.pack(len(texts)) + b"".join(_NUMBER.pack(len(text)) + text for text in texts)
        try:
            self._socket.sendall(frame, _socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True

    def ask(self, *fields: object) -> list[str]:
        return self.receive() if self.tell(*fields) else []

    def first_host(self) -> str:
        """An address of rank 0's node, whatever the script has done to its variables."""
        return "".join(self.ask("store")[3:4]) or os.environ.get("MASTER_ADDR", "")

    def has_news(self) -> bool:
        try:
            return bool(self._socket.recv(1, _socket.MSG_PEEK | _socket.MSG_DONTWAIT))
        except OSError:
            return False

    def receive(self) -> list[str]:
        try:
            return [os.fsdecode(self._take(self._take_number())) for _ in range(self._take_number())]
        except (ConnectionError, EOFError):
            return []

    def receive_descriptor(self) -> int:
        _, rights, _, _ = self._socket.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
        return int(struct.unpack("i", rights[0][2])[0])

    def _take_number(self) -> int:
        return int.from_bytes(self._take(_NUMBER.size), "little")

    def _take(self, size: int) -> bytes:
        taken = b""
        while len(taken) < size:
            piece = self._socket.recv(size - len(taken))
            if not piece:
                raise EOFError
            taken += piece
        return taken


def tell(*fields: object) -> None:
    with Connection() as agent:
        agent.tell(*fields)


def warn(text: str) -> None:
    """dlrun shows it once, however many ranks say it."""
    tell("warn", text)


def not_covered(what: str, why: object) -> None:
    reason = f"{type(why).__name__}: {why}" if isinstance(why, BaseException) else str(why)
    warn(f"dlrun's hooks do not cover {what} ({reason}); that part runs as it would without dlrun")
