"""Which processes train together. They need not be dlrun's ranks: a rank may start a group of its own."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from .agent import Connection


class Group(NamedTuple):
    name: str
    size: int
    member: int


def alone() -> Group:
    return Group(os.urandom(8).hex(), 1, 0)


def default_group(agent: Connection) -> Group:
    """That of PyTorch's default process group, if there is one."""
    distributed: Any = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return alone()
    size, member = distributed.get_world_size(), distributed.get_rank()
    if size == 1:
        return alone()
    if (size, member) == (agent.world_size, agent.rank):
        return Group("job", size, member)
    store = distributed.distributed_c10d._get_default_store()
    return Group(store.compare_set("dlrun/group", "", alone().name).decode(), size, member)
