"""Keeps a DataLoader's workers alive for as long as their rank needs them, whoever sends them SIGTERM.

Python does not tell a handler who has sent the signal. So a worker ignores SIGTERM, and its parent's is turned into
another signal, which gets the handler that PyTorch had set. The kernel kills the worker once its parent has gone.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import multiprocessing
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .patching import replaced, wrap

_END = signal.SIGRTMAX - 1
_MARK = "_dlrun_is_loader"

_workers: weakref.WeakSet[Any] = weakref.WeakSet()


def install(module: Any) -> None:
    if module.__name__ == "multiprocessing.spawn":
        wrap(module, "prepare")(_prepare)
    elif module.__name__ == "multiprocessing.forkserver":
        wrap(module, "main")(_serve)
    else:
        wrap(module, "_set_worker_signal_handlers")(_set_handlers)
        wrap(multiprocessing.process.BaseProcess, "start")(_start)


def _start(start: Callable[[Any], None], process: Any) -> None:
    target = getattr(process, "_target", None)
    if getattr(target, "__name__", "") != "_worker_loop" or not target.__module__.startswith("torch"):
        return start(process)
    setattr(process, _MARK, True)
    _workers.add(process)
    _translate_signals()
    with contextlib.ExitStack() as stack:
        if (process._start_method or multiprocessing.get_start_method()) == "fork":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        else:
            from multiprocessing import spawn

            describe = spawn.get_preparation_data
            stack.enter_context(
                replaced(spawn, "get_preparation_data", lambda it: {**describe(it), _MARK: os.getpid()})
            )
        start(process)


@functools.lru_cache(maxsize=None)
def _translate_signals() -> None:
    wrap(os, "kill")(_send)


def _send(kill: Callable[[int, int], None], pid: int, number: int) -> None:
    is_for_worker = number == signal.SIGTERM and any(
        getattr(it._popen, "pid", None) == pid and it._popen.returncode is None for it in list(_workers)
    )
    kill(pid, _END if is_for_worker else number)


def _prepare(prepare: Callable[[Any], None], data: dict[str, Any]) -> None:
    """A spawned worker imports the script and PyTorch first, which takes seconds."""

    def end_with_parent() -> None:
        while os.path.exists(f"/proc/{data[_MARK]}/cwd"):  # A zombie has none.
            time.sleep(0.02)
        os._exit(1)

    if _MARK in data:
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=end_with_parent, daemon=True).start())
    prepare(data)


def _serve(serve: Callable[..., None], *arguments: Any, **named: Any) -> None:
    """Workers leave when their fork server does. It ends by itself after the last process that uses it."""
    server = os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.register_at_fork(
        after_in_child=lambda: os.getppid() == server and signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    )
    serve(*arguments, **named)


def _set_handlers(set_handlers: Callable[[], None]) -> None:
    import ctypes

    parent = multiprocessing.parent_process()
    if parent is None or not hasattr(multiprocessing.current_process(), _MARK):
        return set_handlers()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    set_handlers()
    action, sigaction = ctypes.create_string_buffer(256), ctypes.CDLL(None).sigaction
    sigaction(signal.SIGTERM, None, action)
    sigaction(_END, action, None)
    signal.signal(signal.SIGTERM, lambda *_: None)  # Programs that it starts would inherit SIG_IGN.
    signal.siginterrupt(signal.SIGTERM, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    # The parent holds the other end of this pipe. A thread could not act while native code has the interpreter.
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)
    if not parent.is_alive():
        os._exit(1)
