"""Running commands with bounded waits."""

import contextlib
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import threading
from pathlib import Path

from support.forked import with_preload
from support.paths import SEARCH_PATH
from support.processes import TIMEOUT, Process, descendants, wait_until


class _Capture:
    """Reads a descriptor to its end in the background, then closes it."""

    def __init__(self, descriptor=None):
        self.data = bytearray()
        self.ended = descriptor is None
        if not self.ended:
            threading.Thread(target=self._read, args=[descriptor], daemon=True).start()

    def _read(self, descriptor):
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while chunk := os.read(descriptor, 1 << 16):
                self.data += chunk
        os.close(descriptor)
        self.ended = True


def _capture_pipe(pipe):
    if pipe is None:
        return _Capture()
    with pipe:
        return _Capture(os.dup(pipe.fileno()))


class Command:
    """A command in a session of its own, running or finished.

    `stdout` and `stderr` are the text so far, with no newline translated; the exact bytes are in `stdout_bytes` and
    `stderr_bytes`. Pass a descriptor as stdin, stdout or stderr to handle that stream yourself. With terminal=True
    all three are one controlling terminal, which is read as `stdout`.
    """

    started = []  # noqa: RUF012 - Those of the current test, for its report and its clean-up.

    def __init__(self, argv, *, cwd, env, wrapper=(), terminal=False, **streams):
        self.argv = [word if isinstance(word, bytes) else str(word) for word in argv]
        self._wrapped = bool(wrapper)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        if terminal:
            outer, inner = pty.openpty()
            streams = dict.fromkeys(streams, inner)
        # Whoever started the tests may have ignored signals, as nohup and `&` do.
        prefix = ["env", "--default-signal", *wrapper]
        # A wrapper stays off the terminal: Ctrl-C would kill it, and its death would hang the terminal up.
        prefix = [*prefix, shutil.which("setsid"), "--ctty"] if terminal else ["setsid", *prefix]
        self._child = subprocess.Popen([*prefix, *self.argv], cwd=cwd, env=env, bufsize=0, **streams)
        Command.started.append(self)
        if terminal:
            os.close(inner)
            self._stdin = os.fdopen(os.dup(outer), "wb", buffering=0)
            self._stdout, self._stderr = _Capture(outer), _Capture()
        else:
            self._stdin = self._child.stdin
            self._stdout, self._stderr = _capture_pipe(self._child.stdout), _capture_pipe(self._child.stderr)

    stdout_bytes = property(lambda self: bytes(self._stdout.data))
    stderr_bytes = property(lambda self: bytes(self._stderr.data))
    stdout = property(lambda self: os.fsdecode(self.stdout_bytes))
    stderr = property(lambda self: os.fsdecode(self.stderr_bytes))

    @property
    def lines(self):
        """The lines of stdout, sorted, since ranks print in any order."""
        return sorted(self.stdout.splitlines())

    @property
    def status(self):
        """None while it runs; -N when signal N killed it."""
        return self._child.poll()

    @property
    def pid(self):
        """The command's own process. On a cluster's host that is the child of nsenter."""
        if not self._wrapped:
            return self._child.pid

        def entered():
            wrapper = Process.find(self._child.pid)
            return wrapper and wrapper.name == "nsenter" and descendants(wrapper.pid)

        return wait_until(entered, lambda: f"the process of {self}")[0].pid

    def descendants(self):
        return descendants(self.pid)

    def send_signal(self, number):
        os.kill(self.pid, number)
        if self._wrapped and number == signal.SIGCONT:
            self._child.send_signal(number)  # nsenter stops when its child does.

    def write(self, data, timeout=TIMEOUT):
        """Sends text or bytes to stdin. On a terminal, "\\x03" is Ctrl-C."""
        rest = memoryview(os.fsencode(data))

        def send():
            nonlocal rest
            with contextlib.suppress(BrokenPipeError):
                while rest:
                    rest = rest[self._stdin.write(rest) :]

        writer = threading.Thread(target=send, daemon=True)
        writer.start()
        writer.join(timeout)
        assert not writer.is_alive(), f"waited {timeout} s to write to {self}"

    def close_stdin(self):
        if self._stdin:
            self._stdin.close()

    def wait_for(self, pattern, *, count=1, stream="stdout", timeout=TIMEOUT):
        """Waits until the regular expression has matched `count` times, and returns what re.findall does."""
        __tracebackhide__ = True

        def matches():
            ended = getattr(self, f"_{stream}").ended
            found = re.findall(pattern, getattr(self, stream), re.MULTILINE)
            if len(found) < count and ended:
                raise AssertionError(f"{stream} ended before {count} x {pattern!r}: {self}")
            return found if len(found) >= count else None

        return wait_until(matches, lambda: f"{count} x {pattern!r} on the {stream} of {self}", timeout)

    def wait(self, status=0, timeout=TIMEOUT):
        """Waits for the end of the process and of its output, and checks its status unless that is None."""
        __tracebackhide__ = True
        wait_until(lambda: self.status is not None, lambda: f"the end of {self}", timeout)
        wait_until(lambda: self._stdout.ended and self._stderr.ended, lambda: f"something to let go of {self}", timeout)
        if status is not None and self.status != status:
            raise AssertionError(f"expected status {status}: {self}")
        return self

    def kill(self):
        """Kills the command and all below it."""
        if self.status is None:
            for process in descendants(self._child.pid):
                process.kill()
            self._child.kill()
            self._child.wait(TIMEOUT)
        self.close_stdin()

    def __str__(self):
        def tail(stream, data):
            return f"\n--- {stream}\n{data[-3000:].decode(errors='backslashreplace').rstrip()}" if data else ""

        words = shlex.join(os.fsencode(word).decode(errors="backslashreplace") for word in self.argv)
        state = "running" if self.status is None else f"status {self.status}"
        return f"`{words[:500]}` ({state}){tail('stdout', self._stdout.data)}{tail('stderr', self._stderr.data)}"


class Machine:
    """Runs commands in `directory` with a small fixed environment. `program` goes in front of each."""

    def __init__(self, directory, program=()):
        self.directory = Path(directory)
        self._program = program

    @property
    def state(self):
        """Jobs' records go beside the directory, which then holds only what a job has made."""
        return self.directory.with_name(self.directory.name + "-state")

    def start(self, *argv, env=None, cwd=None, **options):
        """Starts a Command. `env` adds variables; None as a value removes one."""
        return self._start(with_preload([*self._program, *argv]), env or {}, self.directory / (cwd or ""), options)

    def run(self, *argv, input=None, status=0, timeout=TIMEOUT, **options):
        """Runs a Command to its end, and checks its status unless that is None."""
        __tracebackhide__ = True
        command = self.start(*argv, **options)
        if input:
            command.write(input, timeout)
        command.close_stdin()
        return command.wait(status, timeout)

    def write(self, name, content):
        """Makes a file in `directory`, executable if it begins with #!, and returns its path."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        path.chmod(0o755 if os.fsencode(content).startswith(b"#!") else 0o644)
        return path

    def _start(self, argv, env, cwd, options):
        variables = {"PATH": SEARCH_PATH, "HOME": self.directory, "LANG": "C.UTF-8", "TERM": "dumb"}
        variables["XDG_STATE_HOME"] = self.state
        # Keeps glibc from asking a name server, as PyTorch's store would have it do for each caller.
        variables["RES_OPTIONS"] = "attempts:0"
        return Command(argv, cwd=cwd, env=encode_variables(variables | env), **options)


def encode_variables(variables):
    # Old OpenBLAS builds need to be told about some new processors. conftest.py sets the group for each test.
    kept = ("OPENBLAS_", "DLRUN_SHARE_GROUP")
    inherited = {name: value for name, value in os.environ.items() if name.startswith(kept)}
    return {
        os.fsencode(name): value if isinstance(value, bytes) else os.fsencode(str(value))
        for name, value in (inherited | variables).items()
        if value is not None
    }
