"""The fork server: it imports the modules once, then forks workers on request."""

from __future__ import annotations

import os
import signal
import site
import time

from .agent import Connection, native, split
from .hazards import Hazards
from .heap import Heap
from .preamble import Preamble
from .program import Program
from .rank import Basis
from .reads import Watch
from .seeds import Seeds


def serve(own_folder: str) -> None:
    """Returns in each rank, and in a Python that is not the agent's child, such as one that a wrapper has started."""
    agent_id, _, address = os.environ.pop("DLRUN_PRELOAD", "0").partition(":")
    _remove_entry("PYTHONPATH", own_folder)
    _remove_entry("LD_PRELOAD", "/libdlrun-preload.so")
    if os.getppid() != int(agent_id):
        return _customise()
    native.dlrun_watch_variables(-1, None)  # It fails before the agent is called if the library is not there.

    agent = Connection(address)
    modules, forbidden, *started_with = agent.receive()
    basis, hazards, seeds, heap = Basis(*started_with), Hazards(), Seeds(), Heap()
    watch = Watch(agent.fileno(), split(forbidden))
    _customise()
    program = Program()
    for module in map(os.fsdecode, split(modules)):
        agent.send("importing", module)
        problem = _import(module)
        watch.note_kept_values()
        if problem := problem or hazards.find():
            agent.send("unfit", problem)
            agent.receive()
    watch.end()
    seeds.end()
    heap.freeze()

    # Slurm signals every process of the job.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    agent.send("ready")
    while not _fork_workers(int(agent.receive()[0]), int(agent_id)):
        pass
    agent.close()
    rank = basis.become_rank(Connection(address))
    hazards.enter_rank()
    seeds.renew()
    Preamble(rank, hazards.find_lasting)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return program.hand_back()


def _remove_entry(name: str, ending: str) -> None:
    entries = [entry for entry in os.environ.pop(name, ending).split(":") if not entry.endswith(ending)]
    if entries:
        os.environ[name] = ":".join(entries)


def _customise() -> None:
    """What Python would have run here."""
    site.execsitecustomize()
    if site.ENABLE_USER_SITE:
        site.execusercustomize()


def _import(module: str) -> str | None:
    try:
        __import__(module)
    except BaseException as error:
        first_line = str(error).strip().partition("\n")[0]
        return f"fails ({type(error).__name__}: {first_line})"
    return None


def _fork_workers(count: int, agent_id: int) -> bool:
    """True in each new process. The server forks twice, so that the agent becomes their parent."""
    ended, alive = os.pipe()
    go_between = os.fork()
    if go_between != 0:
        os.close(ended)
        os.close(alive)
        native.waitpid(go_between, None, 0)
        return False

    go_between = os.getpid()
    if all(os.fork() for _ in range(count)):
        os._exit(0)
    os.close(alive)
    os.setsid()
    os.read(ended, 1)
    os.close(ended)
    while os.getppid() == go_between:
        time.sleep(0.0002)
    native.dlrun_die_with_parent()
    if os.getppid() != agent_id:
        os._exit(0)
    return True
