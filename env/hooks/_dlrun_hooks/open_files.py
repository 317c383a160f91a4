"""Follows the checkpoints that the script opens itself, since open() empties the old one before torch.save is called.

They are ordinary files. Each has a backup from when it is opened until it is whole.
"""

from __future__ import annotations

import abc
import atexit
import builtins
import contextlib
import errno
import io
import os
import pathlib
import re
import stat
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from io import FileIO
from typing import Any

from . import renames
from .agent import not_covered, tell
from .backups import Backup
from .budget import Budget
from .patching import wrap
from .saves import tell_saved
from .stage import is_hidden, is_same_file, opened_as, path_of
from .stand_in import StandIn

_CHECKPOINT = re.compile(r"(\.(pt|pth|ckpt)|(checkpoint|ckpt|snapshot)[^.]*(\.bin|\.pkl)?)(\.(tar|gz|bz2|xz))?$")
_BEGINNING = re.compile(rb"PK\x03\x04.{26,400}/data\.pkl|\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)  # Or legacy.
_LOCK = re.compile("(?<![a-z])lock")  # Another job may be holding it.
_LONGEST_HEADER = 512  # That a script or gzip writes before the save.

_budget, _budget_for_other_names = Budget(), Budget()
_expected: set[str] = set()
_watches: dict[int, _Watch] = {}  # By descriptor.
_os_open, _os_close = os.open, os.close


def install() -> None:
    original, stand_in = io.open, _Open(io, "open")
    if builtins.open is original:
        builtins.open = stand_in
    if getattr(sys.modules.get("bz2"), "_builtin_open", None) is original:
        vars(sys.modules["bz2"])["_builtin_open"] = stand_in
    if sys.version_info < (3, 11):
        # It has stored the original.
        wrap(pathlib.Path, "open")(lambda _, *arguments, **named: stand_in(*arguments, **named))
    vars(io)["FileIO"] = _FileIO
    os.supports_dir_fd.add(_OpenDescriptor(os, "open"))
    _Close(os, "close")
    os.register_at_fork(after_in_child=_forget_all)
    atexit.register(_end_all)


class _Open(StandIn):
    def call(self, file: Any, mode: str = "r", *rest: Any, **named: Any) -> Any:
        if "b" not in mode and type(file) is not int and not named.get("opener"):
            return self.__wrapped__(file, mode, *rest, **named)
        if "w" in mode and "b" in mode and (*rest, *named.items()) in ((0,), (("buffering", 0),)):
            return _FileIO(os.fspath(file) if isinstance(file, os.PathLike) else file, mode)
        if "w" in mode and len(rest) < 6 and not named.get("opener"):  # The script's own will call os.open.
            named["opener"] = _open_descriptor
        opened = self.__wrapped__(file, mode, *rest, **named)
        if _was_torn(file, opened.fileno()):
            opened.close()
            opened = self.__wrapped__(file, mode, *rest, **named)
        _note_open(opened)
        return opened


class _FileIO(FileIO, metaclass=abc.ABCMeta):
    """Also for open() without a buffer. A method that was put on the file itself would keep it from being dropped."""

    watch: _Watch | None = None

    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        for _ in range(2):
            super().__init__(file, mode, closefd, opener or _open_descriptor)
            if not _was_torn(file, self.fileno()):
                break
        _note_open(self)

    def close(self) -> None:
        self.watch.close(super().close) if self.watch else super().close()

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """What open() gives is still an instance."""
        return issubclass(other, FileIO) if cls is _FileIO else NotImplemented


_FileIO.__module__, _FileIO.__name__, _FileIO.__qualname__ = "io", "FileIO", "FileIO"


class _OpenDescriptor(StandIn):
    def call(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        return _open_descriptor(path, flags, mode, dir_fd=dir_fd)


class _Close(StandIn):
    watches = _watches  # Finalizers call this when the module's own names may be gone.

    def call(self, fd: int) -> None:
        watch = self.watches.get(fd)
        watch.close(lambda: self.__wrapped__(fd)) if watch else self.__wrapped__(fd)


def _open_descriptor(path: Any, flags: int, mode: int = 0o666, *, dir_fd: int | None = None) -> int:
    if flags & os.O_TRUNC and flags & os.O_ACCMODE and (real := _checkpoint_at(path, dir_fd)):
        descriptor = _os_open(path, flags & ~os.O_TRUNC, mode, dir_fd=dir_fd)
        backup = Backup(real, flushes=_is_expected(real) or _budget.take())
        try:
            backup.truncate(descriptor)
        except OSError as error:
            _os_close(descriptor)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # Writing in place would cost the older save.
                raise
            if not isinstance(error, FileNotFoundError):
                not_covered(f"saves to {real}", error.strerror)
        else:
            _watches[descriptor] = _Watch(descriptor, real, backup)
            return descriptor
    return _os_open(path, flags, mode, dir_fd=dir_fd)


def _checkpoint_at(path: Any, dir_fd: int | None) -> str | None:
    """Its real path, if there is one."""
    try:
        status = os.stat(path, dir_fd=dir_fd)
        if not stat.S_ISREG(status.st_mode):
            return None
        name = os.fsdecode(path)
        real = os.path.realpath(name if dir_fd is None else os.path.join(f"/proc/self/fd/{dir_fd}", name))
        if is_hidden(real) or real.startswith(("/proc/", "/sys/")):
            return None
        if status.st_nlink > 1:
            Backup(real).repair()
        with FileIO(real) as file:
            beginning = file.read(2 * _LONGEST_HEADER)
    except OSError:
        return None
    if beginning and (_is_named_so(name) or _is_expected(real)):
        return real
    with contextlib.suppress(zlib.error):
        beginning = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(beginning, _LONGEST_HEADER)
    return real if _BEGINNING.search(beginning) and not renames.is_temporary(os.path.basename(name)) else None


def _was_torn(name: Any, descriptor: int) -> bool:
    """Its backup has then been put back. A file without hard links has none, which spares a data set the look-up."""
    status = os.fstat(descriptor)
    if status.st_nlink < 2 or hasattr(name, "__index__") or descriptor in _watches or not stat.S_ISREG(status.st_mode):
        return False
    Backup(os.path.realpath(os.fsdecode(name))).repair()
    with contextlib.suppress(OSError):
        return not os.path.samestat(status, os.stat(name))  # Another rank may have done it.
    return False


def expect_more_like(path: str) -> None:
    """Paths that differ from this real one only in numbers are checkpoints too."""
    _expected.update([_pattern(path), _pattern(os.path.basename(path))])  # The second is quicker to check.


def _pattern(path: str) -> str:
    return re.sub("[0-9]+", "0", path)


def _is_expected(name: str) -> bool:
    return _pattern(os.path.basename(name)) in _expected and _pattern(os.path.realpath(name)) in _expected


def _is_named_so(name: str) -> bool:
    return bool(_CHECKPOINT.search(os.path.basename(name)))


def _note_open(file: Any) -> None:
    if file.writable() and (watch := _watch_of(file.fileno()) or _watch_if_new(file.fileno(), file.name)):
        watch.follow(file)


def _watch_if_new(descriptor: int, given: Any, is_for_save: bool = False) -> _Watch | None:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or (status.st_size > 0 and not _is_unfinished(descriptor, status)):
        return None
    name = os.fsdecode(given) if isinstance(given, (str, bytes, os.PathLike)) else path_of(descriptor)
    if not name or renames.is_temporary(last := os.path.basename(name)) or _LOCK.search(last):
        return None
    is_checkpoint = is_for_save or status.st_nlink > 1 or _is_expected(name) or (_is_named_so(name) and _budget.take())
    if not ((is_checkpoint or _budget_for_other_names.take()) and (path := path_of(descriptor))):
        return None
    watch = _watches[descriptor] = _Watch(descriptor, path, None)
    if is_checkpoint:
        watch.back_up()
    if not watch.backup:
        tell("opened", path, watch.id)
    return watch


def _is_unfinished(descriptor: int, status: os.stat_result) -> bool:
    """A script that adds to such a file takes it over, or it would stay hidden."""
    return bool(status.st_nlink > 1 and (path := path_of(descriptor)) and Backup(path).hides_file())


def _watch_of(descriptor: int) -> _Watch | None:
    """Its own, or that of another descriptor of its file."""
    watches = [_watches.get(descriptor), *_watches.values()]
    return next((it for it in watches if it and os.path.samestat(it.status, os.fstat(descriptor))), None)


def _forget_all() -> None:
    for watch in _watches.values():
        watch.is_over = True
    _watches.clear()


def _end_all() -> None:
    """Python would close them only when the modules that this needs may be gone."""
    for watch in list(_watches.values()):
        watch.end(is_open=True)


@contextlib.contextmanager
def saving(file: Any, *, is_state: bool, is_packed: bool = False) -> Iterator[None]:
    """For torch.save to Python's own file. One that is packed, as by gzip, is whole only when it is closed."""
    watch = _watch_of(file.fileno())
    if is_packed and is_state and not (watch and watch.backup):
        watch = _watch_if_new(file.fileno(), file.fileno(), is_for_save=True) or watch
        if watch:
            watch.follow(file)
    if watch:
        watch.is_torn = True
    yield
    if watch and watch.backup:
        file.flush()
        watch.note_save(is_state, is_packed)
    elif is_state and (path := path_of(file.fileno())):
        _tell_saved(path)
    if watch:
        watch.is_torn = False


def _tell_saved(path: str) -> None:
    tell_saved(path)
    expect_more_like(path)
    if renames.is_temporary(path):
        renames.follow(path)


def _failure() -> BaseException | None:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    return None if isinstance(error, GeneratorExit) else error


class _Watch:
    """Decides when an open file is whole. One without a backup is only removed if a failure leaves it empty."""

    def __init__(self, descriptor: int, path: str, backup: Backup | None) -> None:
        self.status = os.fstat(descriptor)
        self.backup = backup
        self.id = os.urandom(6).hex()
        self.is_torn = False  # torch.save has begun and not ended.
        self._descriptor, self._path = descriptor, path
        self._holds_state = self._holds_packed_save = self.is_over = False
        self._earlier_failure = _failure()
        self._file: Callable[[], Any] = lambda: None

    def back_up(self) -> None:
        with contextlib.suppress(OSError):
            backup = Backup(self._path)
            backup.keep_start(0)
            self.backup = backup

    def follow(self, file: Any) -> None:
        """Hears when it is closed. Python's buffers close their raw file by its method."""
        if file.fileno() != self._descriptor:
            return
        self._file = weakref.ref(file)
        buffer = getattr(file, "buffer", file)
        raw = getattr(buffer, "raw", buffer)

        def close() -> None:
            del raw.close
            self.close(raw.close)

        if hasattr(raw, "watch"):
            raw.watch = self
        else:
            raw.close = close

    def close(self, close: Callable[[], object]) -> None:
        if self.is_over:
            close()
            return
        self._follow_folder()
        try:
            close()
        finally:
            self.end()

    def _follow_folder(self) -> None:
        """The script may rename it while the file is open."""
        with contextlib.suppress(OSError):
            if self.backup and not self.backup.exists():
                folder = os.path.dirname(opened_as(f"/proc/self/fd/{self._descriptor}"))
                self._path = self.backup.path = os.path.join(folder, os.path.basename(self._path))

    def note_save(self, is_state: bool, is_packed: bool) -> None:
        assert self.backup
        self._follow_folder()
        self._holds_state |= is_state
        self._holds_packed_save |= is_packed
        # In the old format, a file may hold several saves, and the script may never close it.
        if not is_packed and (self.backup.ends_an_archive() or not self.backup.has_shrunk()):
            self._release()

    def end(self, is_open: bool = False) -> None:
        self.is_over = True
        if _watches.get(self._descriptor) is self:
            del _watches[self._descriptor]
        if is_open and (file := self._file()):
            with contextlib.suppress(ValueError, OSError):
                file.flush()
        has_failed = _failure() not in (None, self._earlier_failure)
        backup, self._earlier_failure = self.backup, None
        if not backup:
            if not has_failed:
                tell("unstage", self.id)
            Backup(self._path).drop_if_empty()
        elif backup.is_of(self.status) and backup.old and is_same_file(backup.old, self._path):
            pass  # Another rank is in the middle of its save.
        elif not has_failed or not backup.is_of(self.status) or (self._holds_packed_save and not self.is_torn):
            self._release()
        elif backup.old and (self.is_torn or backup.has_shrunk()):
            with contextlib.suppress(OSError):  # The script's own exception matters more, and the agent will try.
                backup.undo()
        elif backup.old or (backup.size() >= _LONGEST_HEADER and not self.is_torn):
            self._release()
        elif self.is_torn:  # A new file is left to the agent, since the script may be about to remove it.
            with contextlib.suppress(OSError):
                os.truncate(backup.new, 0)

    def _release(self) -> None:
        backup, self.backup = self.backup, None
        assert backup
        if backup.is_of(self.status):
            backup.release()
        if self._holds_state and os.path.exists(self._path):
            _tell_saved(self._path)
