"""Under --sync, on nodes that share no disk, gives every node the newest checkpoints before the script looks for them.

Otherwise rank 0 would resume while the others began at step 0. It happens within init_process_group, where one
rank of each node tells the others through PyTorch's store what it has.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import shutil
import socket
from collections.abc import Callable
from typing import Any

from . import mirror_keeper, mirrors, node_saves
from .agent import Connection, warn
from .file_server import Address, FileServer, receive
from .node_saves import STORE, TOP, File, Link, Save
from .patching import wrap

_WAIT_FOR_COPY = datetime.timedelta(days=1)  # A rank that fails meanwhile ends the attempt.

_has_run = False
_may_have_brought = False


def install(distributed: Any) -> None:
    if not distributed.is_available():
        return

    @wrap(distributed.distributed_c10d, "_update_default_pg")
    def update_default_group(update: Callable[[Any], None], group: Any) -> None:
        global _has_run, _may_have_brought
        update(group)
        if group is None or _has_run:
            return
        _has_run = True
        with Connection() as agent:
            if agent.is_open and (group.size(), group.rank()) == (agent.world_size, agent.rank):
                store = distributed.distributed_c10d._get_default_store()
                _may_have_brought = _Exchange(store, agent.rank, agent.first_host()).run()


def may_have_brought() -> bool:
    """Whether checkpoints may have come since the script began. A job of one rank may have no process group yet."""
    global _has_run, _may_have_brought
    with Connection() as agent:
        if not _has_run and agent.is_open and agent.world_size == 1:
            _has_run, _may_have_brought = True, _recover_alone()
    return _may_have_brought


class _Exchange:
    def __init__(self, store: Any, rank: int, first_host: str) -> None:
        self._store = store
        self._first_host = first_host
        self._node, self._nodes = int(os.environ.get("GROUP_RANK", 0)), int(os.environ.get("GROUP_WORLD_SIZE", 1))
        # A shell script may run several programs in one attempt.
        self._prefix = f"dlrun/replicas/{store.add(f'dlrun/replicas/rounds/{rank}', 1)}"

    def run(self) -> bool:
        """Returns the same in every rank: whether it may have brought anything."""
        done = f"{self._prefix}/done/{self._node}"
        if self._store.add(f"{self._prefix}/ranks/{self._node}", 1) > 1:
            return self._await(done)
        own_id = node_saves.own_id()
        if result := self._are_apart(own_id):
            self._exchange(self._gather("id", own_id))
        else:
            result = _recover_alone() if self._node == 0 else self._await(f"{self._prefix}/done/0")
        self._store.set(done, json.dumps(result))
        return result

    def _await(self, key: str) -> bool:
        self._store.wait([key], _WAIT_FOR_COPY)
        return bool(json.loads(self._store.get(key)))

    def _are_apart(self, own_id: str) -> bool:
        """With a few requests from each node, since a large cluster shares its home."""
        first_id = self._store.compare_set(f"{self._prefix}/first", "", own_id).decode()
        self._store.add(f"{self._prefix}/others", int(first_id != own_id))
        if self._store.add(f"{self._prefix}/counted", 1) == self._nodes:
            self._store.set(f"{self._prefix}/all", "")
        self._store.wait([f"{self._prefix}/all"], self._store.timeout)
        return bool(self._store.add(f"{self._prefix}/others", 0))

    def _gather(self, phase: str, value: object, nodes: list[int] | None = None) -> list[Any]:
        keys = [f"{self._prefix}/gather/{phase}/{node}" for node in nodes or range(self._nodes)]
        self._store.set(f"{self._prefix}/gather/{phase}/{self._node}", json.dumps(value))
        self._store.wait(keys, _WAIT_FOR_COPY)
        return [json.loads(self._store.get(key)) for key in keys]

    def _own_address(self) -> str:
        family, kind, _, _, address = socket.getaddrinfo(self._first_host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # It sends nothing.
            return self._first_host if self._node == 0 else str(probe.getsockname()[0])

    def _exchange(self, ids: list[str]) -> None:
        """Of the nodes that share a store, the first one does the work."""
        owners = list(dict.fromkeys(ids))
        nodes, first = [ids.index(owner) for owner in owners], ids.index(ids[self._node])
        if first != self._node:
            self._await(f"{self._prefix}/done/{first}")
            return

        def gather(phase: str, value: object) -> list[Any]:
            return self._gather(phase, value, nodes)

        _recover(owners, gather)
        server = mirror_keeper.serve(self._own_address())
        addresses = [Address(*it) for it in gather("address", server.address)]
        saves = node_saves.newest_of(Save(*it) for each in gather("saves", node_saves.list_newest()) for it in each)
        wanted = _find_wanted(saves, server, addresses, gather)
        links = gather("links", [link for save in saves for link in node_saves.list_links(save.name)])
        with node_saves.locked():
            # Rank 0 prunes for itself, and may hold an older checkpoint for its best.
            _bring(wanted, spared_by=saves if self._node == 0 else [])
            node_saves.make_links(Link(*it) for each in links for it in each)
            node_saves.note_run(owners)
        gather("brought", "")
        if self._node in nodes[: mirror_keeper.KEEPERS]:
            mirror_keeper.start(dict(zip(owners, addresses)), saves)


def _recover_alone() -> bool:
    """False where the last run had no other store either."""
    owners = [node_saves.own_id()]
    if set(node_saves.last_run().owners) <= set(owners):
        return False
    _recover(owners, lambda _, value: [json.loads(json.dumps(value))])
    with node_saves.locked():
        node_saves.note_run(owners)
    return True


def _recover(owners: list[str], gather: mirrors.Gather) -> None:
    """What came from a node that is no longer in the job may be all that is left of its checkpoint."""
    mirrors.restore(owners, gather)
    with node_saves.locked():
        began = node_saves.last_run().began
        for save in {file.save for file in node_saves.read_replicas().values() if file.owner not in owners}:
            if any(file.stamp[0] > began for file in node_saves.list_own_files([Save(save, 0)])):
                mirrors.set_torn_save_aside(save)  # It has been saved anew, and would be a mix of two steps.
        replicas = node_saves.read_replicas().values()
        node_saves.adopt(file for file in replicas if file.owner not in owners)
        node_saves.write_replicas(file for file in replicas if file.owner in owners)


def _find_wanted(
    saves: list[Save], server: FileServer, addresses: list[Address], gather: mirrors.Gather
) -> dict[str, tuple[File, Address]]:
    """The other nodes' files that belong on this one. It offers its own to them."""
    own = {file.name: file for file in node_saves.list_own_files(saves)}
    server.paths.update({name: f"{TOP}/{name}" for name in own})
    wanted: dict[str, tuple[File, Address]] = {}
    for address, files in zip(addresses, gather("files", list(own.values()))):
        for file in map(File._make, files):
            if file.replaces(wanted[file.name][0] if file.name in wanted else own.get(file.name)):
                wanted[file.name] = (file, address)
    return wanted


def _bring(wanted: dict[str, tuple[File, Address]], spared_by: list[Save]) -> None:
    replicas = node_saves.read_replicas()
    missing = [name for name, (file, _) in wanted.items() if file.stamp != node_saves.stamp(name)]
    for name in replicas.keys() - wanted.keys():
        earlier = Save(replicas[name].save, replicas[name].stamp[0])
        if any(save.name != earlier.name and save.follows(earlier) for save in spared_by):
            continue
        os.remove(f"{TOP}/{name}")
        if "/" in name:
            with contextlib.suppress(OSError):  # A script may take an empty folder for a checkpoint.
                os.rmdir(os.path.dirname(f"{TOP}/{name}"))
    node_saves.write_replicas([*replicas.values(), *(wanted[name][0] for name in missing)])
    for name in missing:
        warn("the nodes share no disk, so each is given the newest checkpoints of the others")
        partial, target = f"{STORE}/replica", f"{TOP}/{name}"
        receive(wanted[name][1], name, partial)
        if name not in replicas and os.path.lexists(target):
            warn(f"another node has a newer '{name}', so the older one is now in {node_saves.set_aside(name)}")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.move(partial, target)
