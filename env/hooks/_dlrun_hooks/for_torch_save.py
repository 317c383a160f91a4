"""torch.save and torch.load. They also serve for data, which must stay cheap and is no checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import open_files, overwrite, renames
from .budget import Budget
from .in_place import kept_whole
from .loads import loading
from .open_files import StagedFile
from .patching import wrap
from .saves import staged, tell_saved
from .stage import is_hidden, is_link_to_stage, is_open_for_writing, path_of

_PARAMETER = re.compile(r"\.(weight|bias|lora_)")
_MOST_ITEMS = 32  # That are looked at in each container.

_budget = Budget()  # For flushing data that replaces a file.


def install(module: Any) -> None:
    """PyTorch is still being imported, so `torch.save` and every other name for it will be the wrapper."""
    wrap(module, "save")(_uncompiled(_save))
    wrap(module, "load")(_uncompiled(_load))
    open_files.install()


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile knows to leave the originals alone, but would trace a hook."""

    def call(*arguments: Any, **named: Any) -> Any:
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        return (disable(function) if disable else function)(*arguments, **named)

    return call


def _is_training_state(value: object, depth: int = 2) -> bool:
    """A model, an optimizer or the state of either, up to `depth` levels down."""
    torch: Any = sys.modules["torch"]
    items: Any = ()
    if isinstance(value, torch.Tensor):
        return False
    if isinstance(value, (torch.nn.Module, torch.optim.Optimizer)):
        return True
    if isinstance(value, dict):
        keys = [key for key in itertools.islice(value, _MOST_ITEMS) if isinstance(key, str)]
        is_from_module = "_metadata" in getattr(value, "__dict__", ())
        if is_from_module or "param_groups" in keys or any(map(_PARAMETER.search, keys)):
            return True
        items = dict.values(value)
    elif isinstance(value, (list, tuple)):
        items = value
    elif dataclasses.is_dataclass(value):
        items = getattr(value, "__dict__", {}).values()
    return depth > 0 and any(_is_training_state(it, depth - 1) for it in list(itertools.islice(items, _MOST_ITEMS)))


def _save(save: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    given = {**dict(zip(("obj", "f"), arguments)), **named}
    value, file = given.get("obj"), given.get("f")
    name = _name_of(file)
    if name is None:
        return _save_to_open_file(lambda: save(*arguments, **named), value, file)

    is_state = _is_training_state(value)
    exists = os.path.isfile(name)
    # Whoever has made it empty, as tempfile does, may hold it open and would not see a new one.
    is_held = exists and not is_link_to_stage(name) and (_is_empty(name) or is_open_for_writing(name))
    if not is_state and (is_held or not exists):
        return save(*arguments, **named)
    flushes = is_state or _budget.take()
    with _held(name) if is_held else staged(name, is_folder=False, is_checkpoint=is_state, flushes=flushes) as path:
        # The archive inside is named after the file only if the path is in ASCII.
        if name.isascii() and not path.isascii():
            path = os.path.relpath(path)
        if "f" in named:
            result = save(*arguments, **{**named, "f": path})
        else:
            result = save(value, path, *arguments[2:], **named)
    if is_state and path != name and renames.is_temporary(real := os.path.realpath(name)):
        renames.follow(real)
    return result


@contextlib.contextmanager
def _held(name: str) -> Iterator[str]:
    real = os.path.realpath(name)
    if is_hidden(real) or not os.access(real, os.R_OK | os.W_OK):
        yield name
        return
    with io.FileIO(real, "r+") as file, kept_whole(file, real) as path:
        yield name if path == real else path
    tell_saved(real)


def _is_empty(name: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(name) == 0
    return False


def _name_of(file: object) -> str | None:
    name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else None
    return name if isinstance(name, str) else None


def _underlying(file: object) -> Any:
    """Python's own file, also within one of fsspec, tempfile, gzip, bz2 or lzma. None if there is none."""
    for name in ("f", "fileobj", "_fp", "file"):
        file = getattr(file, name, file)
    return file if isinstance(file, (io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)) else None


def _path_of(opened: Any) -> str | None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed, or a member of an archive.
        return path_of(opened.fileno())
    return None


def _save_to_open_file(save: Callable[[], Any], value: object, file: object) -> Any:
    opened = _underlying(file)
    if isinstance(opened, StagedFile) and opened.is_staged():
        opened.stage.unlink()
        opened.is_writing = True
        result = save()
        opened.is_writing, opened.has_save = False, True
        if _is_training_state(value):
            overwrite.flush(opened.stage.path)
            opened.on_named = functools.partial(_note_open_file, opened.stage.target)
        if getattr(file, "f", file) is opened:  # gzip has yet to write its end.
            opened.publish()
        return result

    if opened is None or not _is_training_state(value) or not (path := _path_of(opened)):
        return save()
    with kept_whole(opened, path):
        result = save()
    _note_open_file(path)
    return result


def _note_open_file(path: str) -> None:
    tell_saved(path)
    open_files.expect_more_like(path)
    if renames.is_temporary(path):
        renames.follow(path)


def _load(load: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    file = arguments[0] if arguments else named.get("f")
    name = _name_of(file) or _path_of(_underlying(file))
    if name is None:
        return load(*arguments, **named)
    with loading(name, only_if_saved_here=True, is_checkpoint=lambda: _is_training_state(result)):
        result = load(*arguments, **named)
    return result
