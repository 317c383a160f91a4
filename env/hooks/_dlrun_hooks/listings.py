"""Keeps saves that are not whole out of the script's listings, where it may parse every name.

They cannot always lie elsewhere: no rename leads out of a mount point. Each worker pays for this file.
"""

import os

from .stand_in import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LINK_MARK = ".dlrun-link-"  # Before the name of a link to a stage, so that a listing need not look at every entry.
BACKUP_MARK = ".dlrun-save-open-"  # Before the name of a file that is being written (backups.py).
_HIDDEN = (".dlrun-save-", ".dlrun-pruned-", ".dlrun-unloadable-", LINK_MARK)
PROVISIONAL_MARK = ".provisional-"  # In a stage's folder, between a checkpoint's name and its inode (additions.py).
_CHECKPOINT = "checkpoint-"
_READ_AHEAD = 4096  # Entries, among which a backup is found even if it comes after its file.


def _is_filtered(path: "Any") -> bool:
    """shutil.rmtree lists by descriptor, and must find everything."""
    return path is None or (not isinstance(path, int) and isinstance(os.fspath(path), str))


class _ListDir(StandIn):
    def call(self, path: "Any" = None) -> "Any":
        names = self.__wrapped__(path)
        if not _is_filtered(path):
            return names
        joined = "/" + "/".join(names)
        if "/" + _CHECKPOINT in joined:
            unfinished = _unfinished_in(path or ".")
            names = [name for name in names if name not in unfinished]
        if "/.dlrun-" not in joined:
            return names
        marked = [name[len(LINK_MARK) :] for name in names if name.startswith(LINK_MARK)]
        links = [name for name in marked if os.path.islink(os.path.join(path or "", name))]
        hidden = links + _unsaved_among(path or ".", names)
        return [name for name in names if not name.startswith(_HIDDEN) and name not in hidden]


class _Entries:
    def __init__(self, entries: "Any") -> None:
        self._entries = entries
        self._ahead: Any = None
        self._unsaved: list[str] = []
        self._marks: list[str] | None = None
        self._unfinished: list[str] | None = None
        self.close = entries.close

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> "Any":
        if self._ahead is None:
            first = [entry for _, entry in zip(range(_READ_AHEAD), self._entries)]
            self._ahead = iter(first)
            if first:
                self._unsaved = _unsaved_among(os.path.dirname(first[0].path), [entry.name for entry in first])
        for entries in self._ahead, self._entries:
            for entry in entries:
                if entry.name not in self._unsaved and not self._is_hidden(entry):
                    return entry
        raise StopIteration

    def _is_hidden(self, entry: "Any") -> bool:
        if entry.name.startswith(_CHECKPOINT):
            if self._unfinished is None:
                self._unfinished = _unfinished_in(os.path.dirname(entry.path))
            if entry.name in self._unfinished:
                return True
        return bool(entry.name.startswith(_HIDDEN) or (entry.is_symlink() and self._is_marked(entry)))

    def _is_marked(self, link: "Any") -> bool:
        if self._marks is None:  # One more listing costs less than a look at each link of a data set.
            self._marks = [os.path.basename(mark) for mark in find_all(os.path.dirname(link.path), LINK_MARK)]
        return LINK_MARK + link.name in self._marks


class _ScanDir(StandIn):
    def call(self, path: "Any" = None) -> "Any":
        entries = self.__wrapped__(path)
        return _Entries(entries) if _is_filtered(path) else entries


def find_all(folder: str, prefix: str) -> "list[str]":
    """The paths in it whose names begin so, hidden or not."""
    try:
        return [os.path.join(folder, name) for name in _listdir.__wrapped__(folder) if name.startswith(prefix)]
    except OSError:
        return []


def _unsaved_among(folder: "Any", names: "list[str]") -> "list[str]":
    """New files that were open when their node was lost."""
    marked = [name[len(BACKUP_MARK) :] for name in names if name.startswith(BACKUP_MARK)]
    if not marked:
        return []
    from .backups import Backup

    return [name for name in marked if Backup(os.path.join(folder, name)).hides_file()]


def this_attempt() -> bytes:
    return b" ".join(os.environb.get(it, b"") for it in (b"DLRUN_JOB_ID", b"DLRUN_ATTEMPT"))


def find_provisional(folder: str) -> "dict[str, str]":
    """The names of its checkpoints whose callbacks have not all returned, each with its mark."""
    folder = os.path.realpath(folder)
    found = {}
    for stage in (*find_all(folder, ".dlrun-save-"), *find_all(os.path.dirname(folder), ".dlrun-save-")):
        for mark in find_all(stage, _CHECKPOINT):
            name, _, inode = os.path.basename(mark).partition(PROVISIONAL_MARK)
            try:
                if inode and inode == str(os.stat(os.path.join(folder, name)).st_ino):
                    found[name] = mark
            except OSError:
                continue
    return found


def _unfinished_in(folder: str) -> "list[str]":
    """Only the attempt that is saving a provisional checkpoint sees it. No agent may be left to take it back."""
    names = []
    for name, mark in find_provisional(folder).items():
        try:
            with open(mark, "rb") as file:
                if file.read() != this_attempt():
                    names.append(name)
        except OSError:  # It has just become whole.
            continue
    return names


_listdir = _ListDir(os, "listdir")
os.supports_fd.update([_listdir, _ScanDir(os, "scandir")])
