"""PyTorch's rendezvous: each group finds a store, whatever address the script names. docs/store.md has the rules."""

from __future__ import annotations

import functools
import inspect
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .agent import Connection
from .family import count_siblings, python_parent
from .patching import replaced, wrap

_THIS_HOST = ("localhost", "127.0.0.1", "::1", "0.0.0.0")

# Seconds for which a child waits to see whether its group is one of siblings.
_WAIT_FOR_STARTS = 1.0  # They may not all have been started yet.
_WAIT_FOR_SIBLINGS = 10.0  # There are enough of them, but they may be busy with something else.


class _Job(NamedTuple):
    rank: int
    size: int
    is_first_node: bool
    port: int  # Of dlrun's store.
    hosts: list[str]  # Its address, and then its other names.


def install(module: Any) -> None:
    import torch.distributed as dist

    if list(inspect.signature(module._create_c10d_store).parameters)[:5] != list(_Call._fields):
        raise TypeError("_create_c10d_store has other parameters")
    module._torchelastic_use_agent_store  # noqa: B018
    wrap(module, "_create_c10d_store")(functools.partial(_create_store, module, dist))
    wrap(dist.TCPStore, "__init__")(_construct_store)


def _find_job() -> _Job | None:
    """None if dlrun serves no store, or if a torchrun inside the job has started this process."""
    with Connection() as agent:
        answer = agent.ask("store")
    if len(answer) < 4 or os.environ.get("TORCHELASTIC_RUN_ID") not in (None, answer[1]):
        return None
    return _Job(agent.rank, agent.world_size, answer[0] == "0", int(answer[2]), answer[3:])


def _construct_store(construct: Callable[..., None], self: Any, *arguments: Any, **named: Any) -> None:
    given = {**dict(zip(("host_name", "port", "world_size", "is_master"), arguments)), **named}
    job = _find_job() if given.get("is_master") else None
    if job and job.is_first_node and given.get("port") == job.port:  # There is such a server already.
        if "is_master" in named:
            named["is_master"] = False
        else:
            arguments = (*arguments[:3], False, *arguments[4:])
    try:
        construct(self, *arguments, **named)
    except RuntimeError as error:
        # Such a build refuses its own default, even for a client.
        if "use_libuv was requested" not in str(error):
            raise
        construct(self, *arguments, **{**named, "use_libuv": False})


class _Call(NamedTuple):
    hostname: str
    port: int
    rank: int
    world_size: int | None
    timeout: Any


def _create_store(module: Any, dist: Any, create: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    call = _Call(*list(inspect.signature(create).bind(*arguments, **named).arguments.values())[:5])
    job = _find_job()
    if job is None:
        return create(*arguments, **named)
    is_jobs_address = call.port == job.port and call.hostname in (*job.hosts, *_THIS_HOST)
    # A script that has changed the variable knows who is to serve its address.
    if is_jobs_address or module._torchelastic_use_agent_store():
        store = _choose_store(dist, job, call, is_jobs_address)
        if store is not None:
            return store
    with replaced(module, "_torchelastic_use_agent_store", lambda: False):
        return create(*arguments, **named)


def _choose_store(dist: Any, job: _Job, call: _Call, is_jobs_address: bool) -> Any:
    """None if the group may have members outside the job, so that its rank 0 must listen where the script says."""
    size, parent = call.world_size or 0, python_parent()
    if size == 1 and not (is_jobs_address and job.size == 1):
        return dist.HashStore()
    if not (is_jobs_address or size == job.size or (parent and size > 1)):
        return None

    store = dist.TCPStore(job.hosts[0], job.port, is_master=False, timeout=call.timeout)
    name = f"dlrun/{call.port}/{size}"
    family = f"{name}/children of {job.rank}.{parent}"
    if parent and size > 1 and _are_siblings(store, _next_turn(store, family, call.rank), size, parent):
        return dist.PrefixStore(_next_turn(store, f"{family}/group", call.rank), store)
    is_in_place = call.rank == job.rank and not dist.is_initialized()
    if not (is_jobs_address or (size == job.size and _are_ranks(store, name, job, is_in_place, bool(parent)))):
        return None
    turn = _next_turn(store, name, call.rank)
    # The first group at the job's address has the keys that it would have without a hook, which some ranks may lack.
    is_first = is_jobs_address and store.compare_set("dlrun/first group", "", turn) == turn.encode()
    return store if is_first else dist.PrefixStore(turn, store)


def _next_turn(store: Any, name: str, member: int) -> str:
    """Each member's nth call gives the same name, so a later group never reads an earlier one's keys."""
    return f"{name}/{store.add(f'{name}/calls of {member}', 1)}"


def _are_siblings(store: Any, name: str, size: int, parent: int) -> bool:
    """Whether all members are children of this parent. The first to decide does so for all of them."""
    began, arrived = time.monotonic(), store.add(f"{name}/arrived", 1)
    for limit in (_WAIT_FOR_STARTS, _WAIT_FOR_SIBLINGS):
        while arrived < size and time.monotonic() - began < limit:
            time.sleep(0.01)
            arrived = store.add(f"{name}/arrived", 0)
        if arrived >= size or count_siblings(parent) < size:
            break
    return bool(store.compare_set(f"{name}/verdict", "", "yes" if arrived >= size else "no") == b"yes")


def _are_ranks(store: Any, name: str, job: _Job, is_in_place: bool, is_child: bool) -> bool:
    """Whether the group is the job's own: each rank, or a child of each, is the member with that rank's number."""
    verdict = f"{name}/all ranks"
    if not is_in_place:
        store.compare_set(verdict, "", "no")
    elif store.add(f"{name}/{'children' if is_child else 'ranks'} in place", 1) == job.size:
        store.compare_set(verdict, "", "yes")
    return bool(store.get(verdict) == b"yes")
