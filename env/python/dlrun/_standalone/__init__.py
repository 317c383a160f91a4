"""The Backend without dlrun. It reads and writes the files of docs/output-format.md itself."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from .._backend import OnceRun, Place, Publication, Save
from .._errors import UsageError, file_work
from .._process import at_exit
from .._values import Payload
from . import publication
from .checkpoints import Saver, find_latest
from .files import discard
from .once import OnceTable

# Not SLURM_NTASKS, which a batch script's one process has too.
_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def _refuse_other_launchers() -> None:
    for name in _WORLD_SIZE_VARIABLES:
        value = os.environ.get(name, "")
        if value.isascii() and value.isdigit() and int(value) > 1:
            raise UsageError(
                f"{name} is {value} but dlrun did not start this process, so every rank would take itself for the "
                f"writer. Launch the job with dlrun, or unset {name} if this process really is alone"
            )


class Standalone:
    def __init__(self) -> None:
        _refuse_other_launchers()
        with file_work("find the working directory"):
            self._root = Path(os.environ.get("DLRUN_OUTPUT_DIR", "")).absolute()
        self.place = Place(job_id=os.urandom(8).hex(), host=os.uname().nodename, output_dir=self._root)
        self._saver = Saver(self._root, self.place.job_id, self.place.host)
        self._onces = OnceTable(self._root, self.place.host)
        # Lists in place of locks: if threads race, all take the first entry.
        self._scratch: list[Path] = []
        self._latest: list[Path | None] = []

    def rank_dir(self) -> Path:
        return self._root / "ranks" / "0"

    def scratch(self) -> Path:
        if not self._scratch:
            with file_work("make a scratch folder"):
                path = Path(tempfile.mkdtemp(prefix="dlrun-scratch-"))
            maker = os.getpid()
            at_exit(lambda: discard(path) if os.getpid() == maker else None)
            self._scratch.append(path)
        return self._scratch[0]

    def resume_from(self) -> Path | None:
        if not self._latest:
            self._latest.append(find_latest(self._root))
        return self._latest[0]

    def is_stopping(self) -> bool:
        return False

    def heartbeat(self) -> None:
        """Nobody watches a world of one."""

    def barrier(self, name: str, timeout: float | None) -> None:
        """Every rank is here."""

    def broadcast(self, name: str, payload: Payload, root: int, timeout: float | None) -> Payload:
        return payload

    def remove(self, name: Path) -> None:
        publication.remove(self._root, name)

    def publish(self, name: Path) -> tuple[Path, Publication]:
        staged = publication.Staged(self._root, name)
        return staged.path, staged

    def once(self, name: str, per_node: bool, key: str | None, timeout: float | None) -> Payload | OnceRun:
        return self._onces.enter(name, per_node, key, timeout)

    def checkpoint(self, step: int, timeout: float | None) -> tuple[Path, Save]:
        save = self._saver.begin(step)
        return save.directory, save
