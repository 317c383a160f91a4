"""What a Job needs from the agent, or from its stand-in in a world of one. Arguments arrive checked."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Protocol

from ._values import Payload


class Place(NamedTuple):
    """Where a rank stands in its job."""

    job_id: str
    host: str
    output_dir: Path | None
    attempt: int = 0
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    node_rank: int = 0
    device: int | None = None
    writer_rank: int = 0
    is_node_leader: bool = True
    output_per_node: bool = False


class Handle(Protocol):
    """Something begun. It is over after one commit or abort, whatever comes of that."""

    def abort(self, reason: str) -> None:
        """Raises no Error, since it runs while another exception is on its way."""


class Publication(Handle, Protocol):
    def commit_publication(self) -> None: ...


class OnceRun(Handle, Protocol):
    """The duty to run a `once`."""

    def commit_result(self, result: Payload) -> None: ...


class Save(Handle, Protocol):
    def commit_save(self, metrics: dict[str, float], timeout: float | None) -> None: ...


class Backend(Protocol):
    place: Place

    def rank_dir(self) -> Path | None: ...
    def scratch(self) -> Path: ...
    def resume_from(self) -> Path | None: ...
    def is_stopping(self) -> bool: ...
    def heartbeat(self) -> None: ...
    def barrier(self, name: str, timeout: float | None) -> None: ...
    def broadcast(self, name: str, payload: Payload, root: int, timeout: float | None) -> Payload: ...
    def remove(self, name: Path) -> None: ...
    def publish(self, name: Path) -> tuple[Path, Publication]: ...
    def once(self, name: str, per_node: bool, key: str | None, timeout: float | None) -> Payload | OnceRun: ...
    def checkpoint(self, step: int, timeout: float | None) -> tuple[Path, Save]: ...
