"""Keeps what a file held before the script began to write to it, until the new content is whole.

The file keeps its name meanwhile, so the script can use it in any way. After a failure the agent puts the backup in
its place (launcher/features/hooks/open_saves.cpp). If no agent was left, the next attempt or run does, when it opens
the file. So a backup is a folder beside the file, and is named after it. It holds:

    new         A hard link to the file, where the file system has those. No other file is ever replaced.
    writer      The attempt, host and process id of the last to open the file.
    old         What the file held. In its place, old-SIZE says that this is the start of the file, and absent that
                there was nothing.

Nobody can tell whether a writer of another job is alive. If it is, it finds `old` gone, and takes the name again.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Callable
from io import FileIO

from . import overwrite
from .agent import Connection, tell, warn
from .listings import BACKUP_MARK, find_all, this_attempt
from .stage import LONGEST_NAME, is_open_for_writing, is_same_file, set_aside

_END_OF_ZIP, _END_OF_ZIP_SIZE = b"PK\x05\x06", 22


class Backup:
    """That of the file with this real path. Ranks that write to one file share it."""

    def __init__(self, path: str, flushes: bool = True) -> None:
        self.path = path
        self._flushes = flushes
        self._id = os.urandom(6).hex()
        self._earlier = ""

    def _part(self, name: str = "") -> str:
        return os.path.join(os.path.dirname(self.path), BACKUP_MARK + os.path.basename(self.path), name)

    @property
    def new(self) -> str:
        return self._part("new")

    @property
    def old(self) -> str | None:
        """If it is a whole file, which may have the name for a while."""
        return self._part("old") if self._earlier == "old" else None

    def find(self) -> bool:
        """Whether there is one, for the file that has the name now."""
        names = [os.path.basename(it) for it in find_all(self._part(), "")]
        self._earlier = next((it for it in names if it.startswith(("old", "absent"))), "")
        with contextlib.suppress(OSError):
            named = os.stat(self.path)  # Only once, since another rank may be moving the name between the two.
            files = (os.stat(self._part(it)) for it in ("new", "old"))
            is_named = "new" not in names or any(os.path.samestat(it, named) for it in files)
            return bool(self._earlier) and "writer" in names and is_named
        return False

    def exists(self) -> bool:
        return os.path.exists(self._part())

    def _written(self) -> str:
        return self.new if os.path.exists(self.new) else self.path

    def is_of(self, status: os.stat_result) -> bool:
        """False once the file has been replaced, as by another rank's next save."""
        with contextlib.suppress(OSError):
            return os.path.samestat(status, os.stat(self._written()))
        return False

    def has_shrunk(self) -> bool:
        with contextlib.suppress(OSError):
            return bool(self.old and self.size() < os.path.getsize(self.old))
        return False

    def size(self) -> int:
        with contextlib.suppress(OSError):
            return os.path.getsize(self._written())
        return 0

    def ends_an_archive(self) -> bool:
        """Then it is whole, although it may still be open. Only torch.save's old format has no such end."""
        with contextlib.suppress(OSError), FileIO(self._written()) as file:
            file.seek(-_END_OF_ZIP_SIZE, os.SEEK_END)
            return file.read(len(_END_OF_ZIP)) == _END_OF_ZIP
        return False

    def truncate(self, descriptor: int) -> None:
        """Does what O_TRUNC would have done. The descriptor then leads to a new file, which has the name."""
        self._begin(lambda folder: self._keep_old(descriptor, folder))
        if not os.path.exists(self.new) and os.path.samestat(os.fstat(descriptor), os.stat(self.path)):
            return os.ftruncate(descriptor, 0)
        with FileIO(os.open(self.new, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_TRUNC)) as new:
            os.dup2(new.fileno(), descriptor, inheritable=False)
        os.link(self.new, self._part(self._id))
        overwrite.rename(self._part(self._id), self.path)

    def _keep_old(self, descriptor: int, folder: str) -> None:
        old, new, status = os.path.join(folder, "old"), os.path.join(folder, "new"), os.fstat(descriptor)
        if status.st_size == 0:
            raise FileNotFoundError  # Another rank has been faster.
        try:
            if status.st_nlink > 1 or is_open_for_writing(self.path, descriptor):
                raise OSError("they would not see a new file")
            FileIO(new, "x").close()
            overwrite.inherit(self.path, new)
            os.link(self.path, old)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(new)
            shutil.copy2(self.path, old)
            with contextlib.suppress(OSError):
                os.link(self.path, new)
        if not os.path.samestat(status, os.stat(self.path)):
            raise FileNotFoundError
        if self._flushes:
            overwrite.flush(old)

    def keep_start(self, size: int) -> None:
        """For a file that only grows from this size, and so needs no copy."""

        def fill(folder: str) -> None:
            os.link(self.path, os.path.join(folder, "new"))
            FileIO(os.path.join(folder, f"old-{size}" if size else "absent"), "x").close()

        self._begin(fill)

    def _begin(self, fill: Callable[[str], None]) -> None:
        if len(os.fsencode(os.path.basename(self.path))) > LONGEST_NAME - len(BACKUP_MARK):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        with Connection() as agent:
            if agent.is_diverted:
                raise FileNotFoundError  # Nobody else will see this rank's file.
            agent.ask("backup", self.path, self._id)
        is_taken = self.exists()  # First, or this could clear what another rank has just made.
        if self.find():
            return _note_writer(self._part())
        if is_taken:
            self._clear()
        folder = os.path.join(os.path.dirname(self.path), f".dlrun-save-{self._id}")
        os.mkdir(folder)
        try:
            fill(folder)
            _note_writer(folder)
            self._flush(folder)
            os.rename(folder, self._part())
        except OSError as error:
            shutil.rmtree(folder)
            if error.errno != errno.ENOTEMPTY and not self.find():
                raise
        if not self.find():
            raise FileNotFoundError  # Another rank has been faster, and has finished too.
        self._flush(os.path.dirname(self.path))

    def _flush(self, path: str) -> None:
        if self._flushes and os.access(path, os.R_OK):
            overwrite.flush(path)

    def _clear(self) -> None:
        """What has been written, and has no other name, is kept."""
        with contextlib.suppress(FileNotFoundError):
            if (status := os.stat(self.new)).st_size > 0 and status.st_nlink == 1:
                folder = os.path.dirname(set_aside(self.new, "save", beside=self.path))
                warn(f"the save of '{self.path}' was cut short; what had been written is in '{folder}'")
        shutil.rmtree(self._part(), ignore_errors=True)

    def release(self) -> None:
        """The file is whole."""
        with contextlib.suppress(FileNotFoundError):  # Another rank has been faster.
            self._flush(self._written())
            try:
                os.unlink(self._part(self._earlier))
            except FileNotFoundError:
                os.rename(self.new, self.path)
        shutil.rmtree(self._part(), ignore_errors=True)
        tell("unstage", self._id)
        self._flush(os.path.dirname(self.path))

    def drop_if_empty(self) -> None:
        """NFS keeps the folder for as long as the file is open."""
        with contextlib.suppress(OSError):
            os.rmdir(self._part())

    def undo(self) -> None:
        """The file is not whole, and this process has closed it."""
        if self.find():
            self._put_back()
        self._clear()
        tell("unstage", self._id)

    def _put_back(self) -> None:
        earlier = self._part(self._earlier)
        if not self.old:
            with FileIO(self.new) as file, FileIO(earlier, "r+") as start:
                size = int(self._earlier[len("old-") :])
                while os.sendfile(start.fileno(), file.fileno(), None, size - file.tell()):
                    pass
            with contextlib.suppress(PermissionError):
                overwrite.inherit(self.new, earlier)
            overwrite.flush(earlier)
        os.rename(earlier, self.path)
        self._flush(os.path.dirname(self.path))

    def _is_left_over(self) -> bool:
        with contextlib.suppress(OSError), FileIO(self._part("writer")) as writer:
            attempt, host, pid = (writer.read() + b"\n\n").split(b"\n")[:3]  # A power loss may have emptied it.
            is_gone = host == os.fsencode(os.uname().nodename) and not os.path.exists(b"/proc/" + pid)
            return (attempt != this_attempt() or is_gone) and self.find()
        return False

    def hides_file(self) -> bool:
        """Whether an earlier writer has created the file, and not finished it."""
        return self._is_left_over() and self._earlier == "absent" and not self.ends_an_archive()

    def repair(self) -> None:
        """Undoes what an earlier writer has not finished."""
        if not self._is_left_over():
            return
        with contextlib.suppress(OSError):  # Another rank has been faster, or this user may only read.
            if self.old and is_same_file(self.old, self.path):
                os.unlink(self.old)
            elif self.ends_an_archive():  # The user may have saved over it since.
                self.release()
            elif self._earlier != "absent":
                self._put_back()
                warn(f"the last save of '{self.path}' is not whole, so the one before it has been put back")


def _note_writer(folder: str) -> None:
    with FileIO(os.open(os.path.join(folder, "writer"), os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
        text = b"%b\n%b\n%d" % (this_attempt(), os.fsencode(os.uname().nodename), os.getpid())
        file.truncate(file.write(text))  # Other ranks are reading it.
