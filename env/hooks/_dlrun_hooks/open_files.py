"""Stages a checkpoint that the script opens itself, since open() would empty the old one before torch.save is called.

The file gets its name as soon as anything but torch.save writes to it, asks for its descriptor, flushes it or
closes it. From then on it is an ordinary file.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import fcntl
import io
import os
import pathlib
import re
import stat
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import intent
from .agent import tell
from .budget import Budget
from .patching import wrap
from .renames import is_temporary
from .saves import staged
from .stage import (
    Stage,
    is_hidden,
    is_link_to_stage,
    is_open_for_writing,
    path_of,
    remove_link_to_stage,
    target_of,
    version_of,
)
from .stand_in import StandIn

_MODES = ("wb", "bw", "w+b", "wb+")
_CHECKPOINT = re.compile(r"(\.(pt|pth|ckpt)|(checkpoint|ckpt|snapshot)[^.]*(\.bin|\.pkl)?)(\.(tar|gz|bz2|xz))?$")
_BEGINNING = re.compile(
    rb"PK\x03\x04.*/data\.pkl|\x80.{1,10}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL
)  # Or legacy.
_LONGEST_HEADER = 512  # That gzip and its like write before they are given anything.

_budget = Budget()
_expected: set[str] = set()
_untruncated: dict[int, str] = {}  # Descriptors that are about to become files, with their paths.
_files: weakref.WeakSet[StagedFile] = weakref.WeakSet()


def install() -> None:
    original, stand_in = io.open, _Open(io, "open")
    if builtins.open is original:
        builtins.open = stand_in
    if getattr(sys.modules.get("bz2"), "_builtin_open", None) is original:
        vars(sys.modules["bz2"])["_builtin_open"] = stand_in
    if sys.version_info < (3, 11):
        # It has stored the original, or passes an opener that ignores the path.
        wrap(pathlib.Path, "open")(lambda _, *arguments, **named: stand_in(*arguments, **named))
    os.supports_dir_fd.add(_OpenDescriptor(os, "open"))
    atexit.register(_flush_all)


def _flush_all() -> None:
    """Python would close them only when the modules that their methods need may be gone."""
    for file in list(_files):
        with contextlib.suppress(ValueError):  # It is closed.
            file.flush()


class _Open(StandIn):
    def call(self, file: Any, mode: str = "r", *rest: Any, **named: Any) -> Any:
        if named.get("opener") and mode in _MODES and type(file) is not int and intent.of_caller().saves:
            flags = os.O_CREAT | os.O_CLOEXEC | (os.O_RDWR if "+" in mode else os.O_WRONLY)
            opened = self._truncate(named.pop("opener")(os.fspath(file), flags), mode, *rest, **named)
            getattr(opened, "raw", opened).name = os.fspath(file)
            return opened
        if type(file) is int and (place := _untruncated.pop(file, None)) and place == path_of(file):
            return self._truncate(file, mode, *rest, **named)
        if mode in _MODES and (opened := _open_staged(file, None, mode, *rest, **named)):
            return opened
        return self._open_plainly(file, mode, *rest, **named)

    def _truncate(self, descriptor: int, mode: str, *rest: Any, **named: Any) -> Any:
        """For a descriptor that was opened without O_TRUNC, in case its file can be staged."""
        if mode in _MODES and (opened := _open_staged(path_of(descriptor), descriptor, mode, *rest, **named)):
            return opened
        if os.fstat(descriptor).st_size > 0:
            os.ftruncate(descriptor, 0)
        return self._open_plainly(descriptor, mode, *rest, **named)

    def _open_plainly(self, file: Any, mode: str, *rest: Any, **named: Any) -> Any:
        plain = self.__wrapped__(file, mode, *rest, **named)
        is_for_save = "b" in mode and plain.writable() and intent.of_caller().saves
        if is_for_save and _budget.take() and (path := path_of(plain.fileno())):
            tell("opened", path)
        return plain


class _OpenDescriptor(StandIn):
    def call(self, path: Any, flags: int, *rest: Any, **named: Any) -> int:
        """Leaves it to open() to empty a checkpoint, or to stage it."""
        waits = flags & os.O_TRUNC and intent.of_caller().wraps and named.get("dir_fd") is None
        place = os.path.realpath(os.fsdecode(path)) if waits else ""
        if not waits or is_hidden(place) or not _holds_checkpoint(place):
            return self.__wrapped__(path, flags, *rest, **named)  # type: ignore[no-any-return]
        descriptor: int = self.__wrapped__(path, flags & ~os.O_TRUNC, *rest, **named)
        _untruncated[descriptor] = place
        return descriptor


def expect_more_like(path: str) -> None:
    """Paths that differ from this real one only in numbers will be staged."""
    _expected.update([_pattern(path), _pattern(os.path.basename(path))])  # The second is quicker to check.


def _pattern(path: str) -> str:
    return re.sub("[0-9]+", "0", path)


def _holds_checkpoint(name: str) -> bool:
    try:
        if not os.path.isfile(name):
            return False
        with io.FileIO(name) as file:
            beginning = file.read(512)
    except OSError:
        return False
    return bool(beginning and (_BEGINNING.match(beginning) or _CHECKPOINT.search(os.path.basename(name))))


def _is_meant_for_save(name: str, is_named_so: bool) -> bool:
    """A download that has failed is the script's to tidy up.

    Any other new file can wait for torch.save (in_place.py), but a packed one is whole only when it is closed.
    """
    caller = intent.of_caller()
    return caller.may_save if is_named_so else caller.saves and (os.path.isfile(name) or intent.is_packed())


def _open_staged(
    file: Any, descriptor: int | None, mode: str, buffering: int = -1, *rest: Any, **named: Any
) -> StagedFile | None:
    """If the script has a `descriptor` of that file, it will be the staged one's."""
    name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else None
    if not isinstance(name, str) or any(it not in (None, True) for it in (*rest, *named.values())):
        return None
    last = os.path.basename(name)
    is_named_so = bool(_CHECKPOINT.search(last))
    is_expected = _pattern(last) in _expected and _pattern(target_of(name)) in _expected
    if os.path.lexists(name) and (_holds_checkpoint(name) or is_link_to_stage(name)):
        # The script may rename a temporary file before it closes it.
        if (is_temporary(last) and not is_named_so) or is_open_for_writing(name, descriptor):
            return None
        flushes = is_expected or _budget.take()
    elif is_expected or (_is_meant_for_save(name, is_named_so) and _budget.take()):
        if is_temporary(last) or is_open_for_writing(name):
            return None
        flushes = True
    else:
        return None

    with contextlib.ExitStack() as stack:
        path = stack.enter_context(staged(name, is_folder=False, is_checkpoint=False, flushes=flushes))
        if path == name:
            return None
        if descriptor is not None:
            with io.FileIO(path, mode) as new:
                os.dup2(new.fileno(), descriptor, inheritable=False)
        raw = (io.FileIO if buffering else _Unbuffered)(path if descriptor is None else descriptor, mode)
        opened: Any = raw
        if buffering:
            size = buffering if buffering > 1 else max(os.stat(path).st_blksize, io.DEFAULT_BUFFER_SIZE)
            opened = (_Random if "+" in mode else _Writer)(raw, size)
        raw.name = name if descriptor is None else descriptor
        stage = Stage(target_of(name), path)
        stack.enter_context(stage.linked())  # The script may look at a new name, or change its mode.
        opened.begin(stage, stack.pop_all())
    return opened  # type: ignore[no-any-return]


def _failure() -> BaseException | None:
    return sys.exc_info()[1] or getattr(sys, "last_value", None)


class StagedFile:
    """To be mixed with one of Python's own classes, which call `flush` when they close."""

    is_writing = False  # torch.save has begun and not ended.
    has_save = False
    on_named: Callable[[], None] | None = None
    _save: contextlib.ExitStack | None = None
    _old_version: list[int] | None = None

    def begin(self, stage: Stage, save: contextlib.ExitStack) -> None:
        self.stage, self._save = stage, save
        self._pid, self._mode, self._earlier_failure = os.getpid(), os.stat(stage.path).st_mode, _failure()
        with contextlib.suppress(OSError):
            self._old_version = version_of(os.lstat(stage.target))
        _files.add(self)

    def is_staged(self) -> bool:
        return self._save is not None and self._pid == os.getpid()

    def write(self, data: Any) -> int:
        self._note_use()
        return super().write(data)  # type: ignore[misc, no-any-return]

    def fileno(self) -> int:
        self._note_use()
        return super().fileno()  # type: ignore[misc, no-any-return]

    def _note_use(self) -> None:
        if self.is_staged() and not self.is_writing and not intent.is_opener(sys._getframe(2)):
            self.publish()

    def flush(self) -> None:
        super().flush()  # type: ignore[misc]
        if self.is_staged() and not self.is_writing and not self._is_cut_short():
            self.publish()

    def _is_cut_short(self) -> bool:
        """An exception has come before anything was saved."""
        has_failed = _failure() not in (None, self._earlier_failure)
        return has_failed and not self.has_save and os.fstat(self.fileno()).st_size < _LONGEST_HEADER

    def close(self) -> None:
        try:
            super().close()  # type: ignore[misc]
        finally:
            if self.is_staged():
                self._abandon()

    def publish(self) -> None:
        super().flush()  # type: ignore[misc]
        status, target = os.fstat(self.fileno()), self.stage.target
        mode = status.st_mode
        if status.st_size == 0:
            return self._open_target(mode)
        if mode != self._mode and os.path.isfile(target):  # The new file will get the old one's.
            os.chmod(target, stat.S_IMODE(mode))
        self._take_save().close()
        with contextlib.suppress(OSError):
            if not os.path.samestat(os.fstat(self.fileno()), os.stat(target)):  # It has been copied.
                with io.FileIO(target, "r+") as named:
                    named.seek(os.lseek(self.fileno(), 0, os.SEEK_CUR))
                    os.dup2(named.fileno(), self.fileno(), inheritable=False)
        if self.on_named:
            self.on_named()

    def _open_target(self, mode: int) -> None:
        """Does what open() would have done, except to a save that has taken the name since."""
        self._abandon()
        tell("unstage", self.stage.path)
        remove_link_to_stage(self.stage.target)
        access = fcntl.fcntl(self.fileno(), fcntl.F_GETFL) & os.O_ACCMODE
        descriptor = os.open(self.stage.target, os.O_CREAT | access, 0o666)
        if version_of(os.fstat(descriptor)) == self._old_version:
            os.ftruncate(descriptor, 0)
        if mode != self._mode:
            os.fchmod(descriptor, stat.S_IMODE(mode))
        os.lseek(descriptor, os.lseek(self.fileno(), 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(descriptor, self.fileno(), inheritable=False)
        os.close(descriptor)

    def _abandon(self) -> None:
        self.stage.unlink()
        with contextlib.suppress(OSError):
            if os.path.getsize(self.stage.path) == 0:
                os.unlink(self.stage.path)
        self._take_save().__exit__(InterruptedError, InterruptedError(), None)

    def _take_save(self) -> contextlib.ExitStack:
        save, self._save, self._earlier_failure = self._save, None, None
        assert save is not None
        return save


class _Writer(StagedFile, io.BufferedWriter):
    pass


class _Random(StagedFile, io.BufferedRandom):
    pass


class _Unbuffered(StagedFile, io.FileIO):
    pass
