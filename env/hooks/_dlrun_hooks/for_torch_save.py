"""torch.save and torch.load. They also serve for data, which must stay cheap and is no checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from io import BufferedRandom, BufferedReader, BufferedWriter, FileIO
from typing import Any

from . import open_files, renames
from .budget import Budget
from .in_place import kept_whole
from .loads import loading
from .patching import wrap
from .saves import staged
from .stage import is_hidden, is_open_for_writing, path_of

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
    is_held = exists and (_is_empty(name) or is_open_for_writing(name))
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
    if is_state and not is_held and path != name and renames.is_temporary(real := os.path.realpath(name)):
        renames.follow(real)
    return result


@contextlib.contextmanager
def _held(name: str) -> Iterator[str]:
    real = os.path.realpath(name)
    if is_hidden(real) or not os.access(real, os.R_OK | os.W_OK):
        yield name
        return
    with FileIO(real, "r+") as file, open_files.saving(file, is_state=True), kept_whole(file, real) as path:
        yield name if path == real else path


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
    return file if isinstance(file, (BufferedReader, BufferedWriter, BufferedRandom, FileIO)) else None


def _path_of(opened: Any) -> str | None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed, or a member of an archive.
        return path_of(opened.fileno())
    return None


def _is_writable(opened: Any) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return bool(opened.fileno() >= 0 and opened.writable())
    return False


def _save_to_open_file(save: Callable[[], Any], value: object, file: object) -> Any:
    opened = _underlying(file)
    if not _is_writable(opened):
        return save()
    is_state = _is_training_state(value)
    is_packed = any(getattr(getattr(file, "f", file), name, None) for name in ("fileobj", "_fp"))
    with open_files.saving(opened, is_state=is_state, is_packed=is_packed):
        path = _path_of(opened) if is_state else None
        with kept_whole(opened, path) if path else contextlib.nullcontext():
            return save()


def _load(load: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    file = arguments[0] if arguments else named.get("f")
    name = _name_of(file) or _path_of(_underlying(file))
    if name is None:
        return load(*arguments, **named)
    with loading(name, only_if_saved_here=True, is_checkpoint=lambda: _is_training_state(result)):
        result = load(*arguments, **named)
    if _name_of(file) is None and _is_training_state(result):  # Its first bytes may not show what it is.
        open_files.expect_more_like(name)
    return result
