"""A rank of a real job. The agent does the work."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import Sequence

from ._backend import OnceRun, Place, Publication, Save
from ._connection import Connection, Field
from ._errors import DisconnectedError, Error, UsageError
from ._values import Payload

_PROTOCOL_VERSION = 1
_MAX_IDLE_CONNECTIONS = 4
_MAX_REASON = 4000


def _variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise UsageError(f"DLRUN_SOCKET is set but {name} is not; pass on all of dlrun's variables, or none")


def _number(name: str) -> int:
    value = _variable(name)
    if not (value.isascii() and value.isdigit()):
        raise UsageError(f'{name} should be a number that dlrun set, but it is "{value}"')
    return int(value)


def _path(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(value) if value else None


def _milliseconds(timeout: float | None) -> Field:
    return "" if timeout is None else math.ceil(timeout * 1000)


def _payload(fields: list[bytes]) -> Payload:
    return Payload(fields[0].decode(errors="replace"), fields[1])


class Agent:
    def __init__(self) -> None:
        self.place = Place(
            job_id=_variable("DLRUN_JOB_ID"),
            host=_variable("DLRUN_HOST"),
            output_dir=_path("DLRUN_OUTPUT_DIR"),
            attempt=_number("DLRUN_ATTEMPT"),
            rank=_number("RANK"),
            world_size=_number("WORLD_SIZE"),
            local_rank=_number("LOCAL_RANK"),
            local_world_size=_number("LOCAL_WORLD_SIZE"),
            node_rank=_number("GROUP_RANK"),
            device=_number("DLRUN_DEVICE") if os.environ.get("DLRUN_DEVICE") else None,
            writer_rank=_number("DLRUN_WRITER_RANK"),
            is_node_leader=_number("DLRUN_IS_NODE_LEADER") == 1,
            output_per_node=os.environ.get("DLRUN_OUTPUT_PER_NODE") == "1",
        )
        self._address = _variable("DLRUN_SOCKET")
        self._scratch = Path(_variable("DLRUN_SCRATCH"))
        self._rank_dir = _path("DLRUN_RANK_DIR")
        self._resume_from = _path("DLRUN_RESUME_FROM")
        # pop and append are atomic. A lock could be left held by a fork, or be met again by a signal handler.
        self._idle: list[Connection] = []

    def rank_dir(self) -> Path | None:
        return self._rank_dir

    def scratch(self) -> Path:
        return self._scratch

    def resume_from(self) -> Path | None:
        return self._resume_from

    def is_stopping(self) -> bool:
        return self.finish(self._connect(), ["status"], 1)[0] == b"1"

    def heartbeat(self) -> None:
        self.finish(self._connect(), ["heartbeat"])

    def barrier(self, name: str, timeout: float | None) -> None:
        self.finish(self._connect(), ["barrier", name, _milliseconds(timeout)])

    def broadcast(self, name: str, payload: Payload, root: int, timeout: float | None) -> Payload:
        return _payload(self.finish(self._connect(), ["broadcast", name, _milliseconds(timeout), root, *payload], 2))

    def remove(self, name: Path) -> None:
        self.finish(self._connect(), ["remove", os.fsencode(name)])

    def publish(self, name: Path) -> tuple[Path, Publication]:
        connection, reply = self._begin(["publish", os.fsencode(name)])
        return Path(os.fsdecode(reply[0])), _Handle(self, connection)

    def once(self, name: str, per_node: bool, key: str | None, timeout: float | None) -> Payload | OnceRun:
        scope = "node" if per_node else "job"
        connection, reply = self._begin(["once", name, _milliseconds(timeout), scope, key or ""])
        if reply[0] == b"run":
            return _Handle(self, connection)
        self._release(connection)
        if reply[0] != b"done" or len(reply) < 3:
            raise DisconnectedError("dlrun's agent gave a malformed answer to 'once'")
        return _payload(reply[1:])

    def checkpoint(self, step: int, timeout: float | None) -> tuple[Path, Save]:
        connection, reply = self._begin(["checkpoint", step, _milliseconds(timeout)])
        return Path(os.fsdecode(reply[0])), _Handle(self, connection)

    def finish(self, connection: Connection, fields: Sequence[Field], expected: int = 0) -> list[bytes]:
        """A request after which the connection holds nothing."""
        reply = self._request(connection, fields, expected)
        self._release(connection)
        return reply

    def _begin(self, fields: Sequence[Field]) -> tuple[Connection, list[bytes]]:
        connection = self._connect()
        return connection, self._request(connection, fields, 1)

    def _request(self, connection: Connection, fields: Sequence[Field], expected: int) -> list[bytes]:
        try:
            return connection.request(fields, expected)
        except BaseException:
            connection.close()  # The traceback would keep it open.
            raise

    def _connect(self) -> Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_open:
                pass
            return connection
        connection = Connection(self._address)
        place = self.place
        self._request(connection, ["hello", _PROTOCOL_VERSION, place.job_id, place.attempt, place.rank], 0)
        return connection

    def _release(self, connection: Connection) -> None:
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            connection.close()


class _Handle:
    """A connection with an open publication, `once` or checkpoint."""

    def __init__(self, agent: Agent, connection: Connection) -> None:
        self._agent = agent
        self._connection = connection

    def commit_publication(self) -> None:
        self._agent.finish(self._connection, ["commit"])

    def commit_result(self, result: Payload) -> None:
        self._agent.finish(self._connection, ["commit", *result])

    def commit_save(self, metrics: dict[str, float], timeout: float | None) -> None:
        pairs = [field for name, value in metrics.items() for field in (name, repr(value))]
        self._agent.finish(self._connection, ["commit", _milliseconds(timeout), len(metrics), *pairs])

    def abort(self, reason: str) -> None:
        with contextlib.suppress(Error):
            self._agent.finish(self._connection, ["abort", reason[:_MAX_REASON], 1])
