"""The Job: the public calls, on top of a Backend."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Any, Callable, Iterator, SupportsIndex

from ._backend import Backend, Handle
from ._checkpoint import Checkpoint
from ._errors import Error, UsageError, describe, file_work
from ._process import refuse_child
from ._values import (
    Metrics,
    Name,
    Payload,
    check_integer,
    check_metrics,
    check_text,
    check_timeout,
    decode,
    encode,
    normalise_name,
)

_current: list[Job] = []


def current() -> Job:
    """This process's job, or a world of one outside dlrun. It waits for nothing and creates nothing."""
    if not _current:
        backend: Backend
        if os.environ.get("DLRUN_SOCKET"):
            from ._agent import Agent

            backend = Agent()
        else:
            from ._standalone import Standalone

            backend = Standalone()
        _current.append(Job(backend))  # If threads race, all get the first.
    return _current[0]


@contextlib.contextmanager
def _aborting_on_error(handle: Handle, what: str) -> Iterator[None]:
    """A child that is forked in the block leaves it too, and must neither abort nor go on to the commit."""
    pid = os.getpid()
    try:
        yield
    except BaseException as error:
        if pid == os.getpid():
            handle.abort(describe(error))
        raise
    if pid != os.getpid():
        raise UsageError(f"a child process cannot finish {what} for its parent")


class Job:
    """A job as one rank sees it. Get it from dlrun.current().

    Only barrier, broadcast and checkpoints involve every rank. Timeouts are in seconds, and None waits for as long
    as the wait can still end.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._place = backend.place
        self._running: set[tuple[int, int, str, bool]] = set()  # Process, thread, name and scope of each `once`.

    @property
    def id(self) -> str:
        return self._place.job_id

    @property
    def attempt(self) -> int:
        """0 until the job is restarted."""
        return self._place.attempt

    @property
    def host(self) -> str:
        """This node's name in the plan."""
        return self._place.host

    @property
    def rank(self) -> int:
        return self._place.rank

    @property
    def world_size(self) -> int:
        return self._place.world_size

    @property
    def local_rank(self) -> int:
        return self._place.local_rank

    @property
    def local_world_size(self) -> int:
        return self._place.local_world_size

    @property
    def node_rank(self) -> int:
        return self._place.node_rank

    @property
    def device(self) -> int | None:
        """The ordinal for torch.cuda.set_device, or None when dlrun gave this rank no GPU."""
        return self._place.device

    @property
    def writer_rank(self) -> int:
        return self._place.writer_rank

    @property
    def is_writer(self) -> bool:
        """True on exactly one rank of the job."""
        return self._place.rank == self._place.writer_rank

    @property
    def is_node_leader(self) -> bool:
        """True on exactly one rank of each node."""
        return self._place.is_node_leader

    @property
    def output_dir(self) -> Path | None:
        """None in a job without --output-dir."""
        return self._place.output_dir

    @property
    def rank_dir(self) -> Path | None:
        """This rank's own folder in output_dir, made when it is asked for."""
        path = self._backend.rank_dir()
        if path is not None:
            with file_work(f"make {path}"):
                path.mkdir(parents=True, exist_ok=True)
        return path

    @property
    def scratch(self) -> Path:
        """A folder on this node for this rank alone, removed after the attempt."""
        return self._backend.scratch()

    @property
    def resume_from(self) -> Path | None:
        """The checkpoint to load, the same on every rank. Later commits do not change it."""
        return self._backend.resume_from()

    @property
    def stop_requested(self) -> bool:
        """Whether dlrun has begun to stop the job. Ranks learn of it at different moments."""
        return self._backend.is_stopping()

    def heartbeat(self) -> None:
        """Tells dlrun that this rank is making progress."""
        self._backend.heartbeat()

    def write_text(self, name: Name, text: str, encoding: str = "utf-8") -> None:
        """Like write_bytes."""
        if not isinstance(text, str):
            raise UsageError(f"write_text takes a string, not {type(text).__name__}")
        self.write_bytes(name, text.encode(encoding))

    def write_bytes(self, name: Name, data: bytes | bytearray | memoryview) -> None:
        """Publishes a file on the writer. On other ranks it checks the arguments and does not wait."""
        self._file_name(name)
        try:
            memoryview(data)
        except TypeError:
            raise UsageError(f"write_bytes takes bytes, not {type(data).__name__}") from None
        if self.is_node_leader if self._place.output_per_node else self.is_writer:
            with self.publish(name) as path, file_work(f'write "{os.fspath(name)}"'):
                path.write_bytes(data)

    @contextlib.contextmanager
    def publish(self, name: Name) -> Iterator[Path]:
        """Gives a private path at which to make a file or a directory, and then puts that at `name` in one step.

        It acts on whichever rank calls it. If the block raises, `name` stays as it was.
        """
        relative = self._file_name(name)
        path, publication = self._backend.publish(relative)
        with _aborting_on_error(publication, f'publishing "{relative}"'):
            yield path
        publication.commit_publication()

    def remove(self, name: Name) -> None:
        """Removes a file or a tree from output_dir. It may be gone already."""
        self._backend.remove(self._file_name(name))

    def once(
        self,
        name: str,
        fn: Callable[[], object],
        *,
        per_node: bool = False,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """The first caller in the job, or on each node, runs `fn`. Every caller gets its result by way of JSON.

        If `fn` raises, the runner gets that exception and the others FailedError. With a `key`, a result is
        remembered in output_dir until the key changes. `timeout` limits the wait for another caller.
        """
        check_text(name, "the name of a once")
        if key is not None:
            check_text(key, "the key of a once")
        if not callable(fn):
            raise UsageError(f'once("{name}") needs a function to call, not {type(fn).__name__}')
        entry = (os.getpid(), threading.get_ident(), name, bool(per_node))
        if entry in self._running:
            raise UsageError(f'once("{name}") is called by its own function, and would wait for itself')

        turn = self._backend.once(name, bool(per_node), key, check_timeout(timeout))
        if isinstance(turn, Payload):
            return decode(turn)
        with _aborting_on_error(turn, f'once("{name}")'):
            try:
                self._running.add(entry)
                result = encode(fn(), f'the result of once("{name}")')
            finally:
                self._running.discard(entry)
        turn.commit_result(result)
        return decode(result)

    def barrier(self, name: str, timeout: float | None = None) -> None:
        """Waits until every rank has called it with this name. A name may be used again."""
        refuse_child("barrier")
        self._backend.barrier(check_text(name, "the name of a barrier"), check_timeout(timeout))

    def broadcast(
        self, name: str, data: object = None, *, root: int | None = None, timeout: float | None = None
    ) -> Any:
        """Returns the `data` of `root`, by default the writer, on every rank: bytes as they are, the rest as JSON."""
        refuse_child("broadcast")
        check_text(name, "the name of a broadcast")
        root = self.writer_rank if root is None else check_integer(root, "root", self.world_size)
        payload = encode(data if root == self.rank else b"", f'the data of broadcast("{name}")')
        return decode(self._backend.broadcast(name, payload, root, check_timeout(timeout)))

    @contextlib.contextmanager
    def checkpoint(
        self, step: SupportsIndex, metrics: Metrics | None = None, *, timeout: float | None = None
    ) -> Iterator[Path]:
        """Gives every rank the same new directory, and commits it when all have left the block without an exception."""
        save = self.begin_checkpoint(step, metrics, timeout=timeout)
        with _aborting_on_error(save, f"the checkpoint of step {save.step}"):
            yield save.directory
        save.commit()

    def begin_checkpoint(
        self, step: SupportsIndex, metrics: Metrics | None = None, *, timeout: float | None = None
    ) -> Checkpoint:
        """Begins a checkpoint that is committed later, without waiting for another rank. Several may be open.

        It raises FailedError if another rank has aborted this checkpoint already.
        """
        refuse_child("checkpoint")
        number = check_integer(step, "step", 1 << 63)
        seconds = None
        try:
            seconds = check_timeout(timeout)
            numbers = check_metrics(metrics)
        except Exception as error:
            # The others count this call. Without it, this rank's next save of the step would be taken for this one.
            if self.world_size > 1:
                with contextlib.suppress(Error):
                    self._backend.checkpoint(number, seconds)[1].abort(describe(error))
            raise
        directory, save = self._backend.checkpoint(number, seconds)
        return Checkpoint(number, directory, save, numbers, seconds)

    def __repr__(self) -> str:
        return f"<dlrun.Job {self.id}: rank {self.rank} of {self.world_size} on {self.host}>"

    def __reduce__(self) -> tuple[Callable[[], Job], tuple[()]]:
        """An object that keeps the job can be copied, or sent to a data loader's child."""
        return current, ()

    def _file_name(self, name: Name) -> Path:
        if self.output_dir is None:
            raise UsageError("this job has no output directory; start it with dlrun --output-dir DIR")
        return normalise_name(self.output_dir, name)
