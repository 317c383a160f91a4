"""Turns a forked worker into one rank."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

from .agent import Connection, decode, native, parse_variables, read_file, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Rank:
    """How it would have started plainly, and the variables that each preloaded package has read."""

    def __init__(self, command: list[bytes], directory: str, variables: bytes, reads: bytes) -> None:
        self.command = command
        self.directory = directory
        self.variables = parse_variables(variables)
        self.reads = {os.fsdecode(package): names for package, *names in map(bytes.split, split(reads))}


class Basis:
    """How the fork server was started. Make it before the imports."""

    def __init__(self, variables: bytes, arguments: bytes, cpus: bytes) -> None:
        self._variables = parse_variables(variables)
        self._before_imports = dict(os.environb)
        self._arguments = split(arguments)
        self._cpus = cpus
        self._directory = os.getcwd()
        command = split(read_file("/proc/self/cmdline"))
        self._head = command[: len(command) - len(self._arguments)]

    def become_rank(self, agent: Connection) -> Rank:
        description, *streams = agent.receive_descriptors(4)
        variables, arguments, cpus, memory_node, reads, output, errors = decode(
            read_file(f"/proc/self/fd/{description}")
        )
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        for number in (description, *streams):
            os.close(number)
        agent.close()

        self._set_variables(parse_variables(variables))
        if hasattr(native, "dlrun_reload_guard"):
            native.dlrun_reload_guard()
        if split(arguments) != self._arguments:
            self._set_arguments([os.fsdecode(word) for word in split(arguments)])
        _show_as(b"".join(word + b"\0" for word in self._head) + arguments, variables)
        if cpus != self._cpus:
            with contextlib.suppress(OSError):  # As for a plain start, failure is no reason not to run.
                os.sched_setaffinity(0, map(int, split(cpus)))
        if memory_node:
            native.dlrun_prefer_memory_node(int(memory_node))
        _reopen_input()
        _forget_process()
        for number, text in ((1, output), (2, errors)):  # What the imports printed.
            while text:
                text = text[os.write(number, text) :]
        return Rank(self._head + split(arguments), self._directory, variables, reads)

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


def _forget_process() -> None:
    """What these modules noted of the process that imported them."""
    loaded: dict[str, Any] = sys.modules
    if "dlrun._process" in loaded:
        loaded["dlrun._process"]._LOADED_BY = os.getpid()
    if "multiprocessing.process" in loaded:
        loaded["multiprocessing.process"].current_process().authkey = os.urandom(32)
    if "threading" in loaded and hasattr(loaded["threading"].Thread, "_set_native_id"):
        loaded["threading"].main_thread()._set_native_id()
