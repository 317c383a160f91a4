"""One exception for each error code of the client protocol."""

from __future__ import annotations

import contextlib
import sys
from typing import Iterator


class Error(Exception):
    """The base of dlrun's errors. It is raised itself for one that only a later release knows."""


class UsageError(Error, ValueError):
    """A bad argument or name, a job without --output-dir, or a collective in a child process."""


class WaitTimeoutError(Error, TimeoutError):
    """The time ran out. The message names the missing ranks."""


class RankGoneError(Error):
    """The wait can no longer end: a rank has exited, or the runner of a `once` has died."""


class ConflictError(Error):
    """Two ranks publish one name, or ranks disagree about a step or a root."""


class FailedError(Error):
    """Another caller aborted the checkpoint or the `once`."""


class FileSystemError(Error, OSError):
    """The file system refused."""


class DisconnectedError(Error):
    """The job cannot be reached."""


_BY_CODE: dict[str, type[Error]] = {
    "usage": UsageError,
    "timeout": WaitTimeoutError,
    "rank-gone": RankGoneError,
    "conflict": ConflictError,
    "failed": FailedError,
    "io": FileSystemError,
}


def from_code(code: str, message: str) -> Error:
    return _BY_CODE.get(code, Error)(message)


@contextlib.contextmanager
def file_work(what: str) -> Iterator[None]:
    """Turns an OSError into "cannot WHAT: why"."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise FileSystemError(f"cannot {what}: {error}") from error


def describe(error: BaseException) -> str:
    """What other ranks are told of an exception."""
    text = str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _printable(text: str) -> str:
    """Escapes what could drive a terminal, as dlrun does in its own lines."""

    def escaped(letter: str) -> str:
        # The file system's undecodable bytes are lone surrogates of this range.
        errors = "surrogateescape" if "\udc80" <= letter <= "\udcff" else "surrogatepass"
        return "".join(f"\\x{byte:02x}" for byte in letter.encode(errors=errors))

    return "".join(letter if letter.isprintable() else escaped(letter) for letter in text)


def say(message: str) -> None:
    """For what the user must know when there is no caller to raise to."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"dlrun: {_printable(message)}\n")
            sys.stderr.flush()
