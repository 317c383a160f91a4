"""Under --sync, on nodes that share no disk, gives every node the newest checkpoints before the script looks for them.

Otherwise rank 0 would resume while the others began at step 0. It happens within init_process_group, where one
rank of each node tells the others through PyTorch's store what it has.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import socket
from collections.abc import Callable
from typing import Any

from . import mirror_keeper, mirrors, node_saves, replicas
from .agent import Connection
from .choice import Report, Run, choose
from .file_server import Address, FileServer, stamp_of
from .manifests import Manifest, Save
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
    if not _has_run:
        with Connection() as agent:
            if agent.is_open and agent.world_size == 1:
                _has_run, _may_have_brought = True, _exchange_alone()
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
            result = _exchange_alone() if self._node == 0 else self._await(f"{self._prefix}/done/0")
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
        nodes, first = [ids.index(owner) for owner in dict.fromkeys(ids)], ids.index(ids[self._node])
        if first != self._node:
            self._await(f"{self._prefix}/done/{first}")
            return

        server = mirror_keeper.serve(self._own_address())
        chosen, addresses = _exchange(server, lambda phase, value: self._gather(phase, value, nodes))
        if self._node in nodes[: mirror_keeper.KEEPERS]:
            mirror_keeper.start(addresses, chosen)


def _exchange_alone() -> bool:
    """False where the last run had no other store either."""
    if node_saves.last_run().owners == (node_saves.own_id(),):
        return False
    with contextlib.closing(FileServer("127.0.0.1")) as server:
        _exchange(server, lambda _, value: [json.loads(json.dumps(value))])
    return True


def _exchange(
    server: FileServer, gather: Callable[[str, object], list[Any]]
) -> tuple[list[Manifest], dict[str, Address]]:
    """Returns what every node then has, and each store's address. `gather` gives each store's value for a phase."""
    kept = mirrors.take_over()
    noted = node_saves.list_newest()
    news = gather("saves", [server.address, os.urandom(8).hex(), noted, [*node_saves.read_chosen(), *kept]])
    known = list(dict.fromkeys(Manifest.from_fields(it) for *_, each in news for it in each))
    saves = [Save(*it) for _, _, each, _ in news for it in each] + [manifest.save for manifest in known]
    jobs = {save.name: save.job for save in sorted(saves, key=lambda it: it.time)}
    alike = {name: it.save.job for it in known if it.is_folder for name in node_saves.find_alike(it.save.name)}

    in_mirrors = mirrors.list_files(kept)
    own = node_saves.report({**alike, **jobs}, {name: stamp_of(path) for name, path in in_mirrors.items()})
    server.paths.update({name: node_saves.path_of(name) for name in own.in_copy})
    server.paths.update({replicas.MIRROR_KEY + name: path for name, path in in_mirrors.items()})
    reports = [Report.from_fields(it) for it in gather("reports", own)]
    addresses = {report.owner: Address(*address) for report, (address, *_) in zip(reports, news)}
    choice = choose(known, reports)
    with node_saves.locked():
        replicas.apply(choice, list(zip(reports, addresses.values())), is_first=own.owner == reports[0].owner)
    gather("brought", "")

    with node_saves.locked():
        node_saves.note_run(Run(news[0][1], node_saves.this_attempt()[0], tuple(addresses)), choice.chosen)
    for manifest in kept:
        mirrors.remove(manifest.save.name)
    return choice.chosen, addresses
