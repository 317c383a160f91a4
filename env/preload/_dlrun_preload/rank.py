"""Turns a forked worker or a standby into one rank."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

from .agent import Connection, frames, native, parse_variables, read_file, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Rank:
    """How it would have started plainly, and the variables that each preloaded package has read."""

    def __init__(self, description: bytes, head: list[bytes], directory: str) -> None:
        self.listed_variables, self.arguments, self.cpus, self._memory_node, reads, *self.output = next(
            frames(description)
        )
        self.command = head + split(self.arguments)
        self.directory = directory
        self.variables = parse_variables(self.listed_variables)
        self.reads = {os.fsdecode(package): names for package, *names in map(bytes.split, split(reads))}

    def bind(self, with_cpus: bool = True) -> None:
        for thread in os.listdir("/proc/self/task") if with_cpus else ():
            with contextlib.suppress(OSError):  # As for a plain start, failure is no reason not to run.
                os.sched_setaffinity(int(thread), map(int, split(self.cpus)))
        if self._memory_node:
            native.dlrun_prefer_memory_node(int(self._memory_node))

    @staticmethod
    def show_output(*texts: bytes) -> None:
        """What the imports printed."""
        for number, text in enumerate(texts, 1):
            while text:
                text = text[os.write(number, text) :]


class Basis:
    """How this process was started. Make it before the imports."""

    def __init__(self, variables: bytes, arguments: bytes, cpus: bytes) -> None:
        self._variables = parse_variables(variables)
        self._before_imports = dict(os.environb)
        self._arguments = split(arguments)
        self._cpus = cpus
        self._directory = os.getcwd()
        command = split(read_file("/proc/self/cmdline"))
        self._head = command[: len(command) - len(self._arguments)]
        self.umask = os.umask(0)
        os.umask(self.umask)

    def receive(self, agent: Connection) -> Rank:
        """From here on, the standard streams are the rank's."""
        description, *streams = agent.receive_descriptors(4)
        rank = Rank(read_file(f"/proc/self/fd/{description}"), self._head, self._directory)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for number in (description, *streams):
            os.close(number)
        agent.close()
        return rank

    def apply(self, rank: Rank) -> None:
        self._set_variables(rank.variables)
        if hasattr(native, "dlrun_reload_guard"):
            native.dlrun_reload_guard()
        if split(rank.arguments) != self._arguments:
            self._set_arguments([os.fsdecode(word) for word in split(rank.arguments)])
        _show_as(b"".join(word + b"\0" for word in rank.command), rank.listed_variables)
        rank.bind(with_cpus=rank.cpus != self._cpus)
        _reopen_input()

    def _set_variables(self, wanted: dict[bytes, bytes]) -> None:
        for name in sorted({*wanted, *self._variables}):
            value = wanted.get(name)
            if value == self._variables.get(name) or native.getenv(name) != self._before_imports.get(name):
                continue  # What an import has set, it would have set in a fresh process too.
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value

    def _set_arguments(self, words: list[str]) -> None:
        sys.argv[1:] = words
        if original := getattr(sys, "orig_argv", None):
            original[len(original) - len(self._arguments) :] = words


def _show_as(arguments: bytes, variables: bytes) -> None:
    after_state = read_file("/proc/self/stat").rpartition(b")")[2].split()[1:]
    status = (ctypes.c_uint64 * (4 + len(after_state)))(0, 0, 0, 0, *map(int, after_state))
    text = arguments + variables
    native.dlrun_show_as(text, ctypes.c_size_t(len(arguments)), ctypes.c_size_t(len(text)), status)


def _reopen_input() -> None:
    """The old object remembers that /dev/null can seek."""
    old: Any = sys.stdin
    if sys.stdin is not sys.__stdin__ or not os.readlink("/proc/self/fd/0").startswith("pipe:"):
        return
    new: Any = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    new.reconfigure(write_through=old.write_through)
    new.buffer.raw.name = old.name
    vars(sys).update(stdin=new, __stdin__=new)


def forget_process() -> None:
    """What these modules noted of the process that imported them."""
    loaded: dict[str, Any] = sys.modules
    if "dlrun._process" in loaded:
        loaded["dlrun._process"]._LOADED_BY = os.getpid()
    if "multiprocessing.process" in loaded:
        loaded["multiprocessing.process"].current_process().authkey = os.urandom(32)
    if "threading" in loaded and hasattr(loaded["threading"].Thread, "_set_native_id"):
        loaded["threading"].main_thread()._set_native_id()
