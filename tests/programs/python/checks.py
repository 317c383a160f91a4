"""Helpers for the scripts that tests run as workers. They need neither pytest nor the rest of tests/support."""

import contextlib
import os
import re
import signal
import sys
import threading
import time
import traceback
from pathlib import Path


@contextlib.contextmanager
def raises(kind, *patterns):
    try:
        yield
    except kind as error:
        for pattern in patterns:
            assert re.search(pattern, str(error)), f"no {pattern!r} in {error!r}"
    else:
        raise AssertionError(f"{kind} was not raised")


def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def touch(name):
    """With await_file, this orders ranks without the help of what is being tested."""
    Path(name).touch()


def await_file(name):
    until(Path(name).exists)


def _waits_for_an_answer(thread):
    """Whether the thread has sent a request to the agent and is reading the reply."""
    frame, frames = sys._current_frames().get(thread.ident), []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    names = [frame.f_code.co_name for frame in frames]
    return "_read_frame" in names and "_connect" not in names


def when_waiting(action):
    """Runs it in another thread, once the calling thread waits for the agent."""
    caller = threading.current_thread()
    threading.Thread(target=lambda: (until(lambda: _waits_for_an_answer(caller)), action())).start()


def signal_main(number):
    signal.pthread_kill(threading.main_thread().ident, number)


def fork(function):
    """Runs it in a forked child, which must succeed."""
    if not (child := os.fork()):
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
