"""torch.save and torch.load. They also serve for data, which must stay cheap and is no checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

from . import overwrite, renames
from .agent import not_covered
from .loads import loading
from .patching import wrap
from .saves import staged, tell_saved
from .stage import is_hidden

_PARAMETER = re.compile(r"\.(weight|bias|lora_)")
_MOST_ITEMS = 32  # That are looked at in each container.


def install(module: Any) -> None:
    """PyTorch is still being imported, so `torch.save` and every other name for it will be the wrapper."""
    wrap(module, "save")(_uncompiled(_save))
    wrap(module, "load")(_uncompiled(_load))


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


class _FlushBudget:
    """For data that replaces a file. A few such files are flushed, but not each of thousands."""

    _BURST = 8
    _SECONDS_EACH = 2

    def __init__(self) -> None:
        self._spent_until = float("-inf")

    def take(self) -> bool:
        now = time.monotonic()
        wanted = max(self._spent_until, now - self._BURST * self._SECONDS_EACH) + self._SECONDS_EACH
        if wanted <= now:
            self._spent_until = wanted
        return wanted <= now


_budget = _FlushBudget()


def _save(save: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    given = {**dict(zip(("obj", "f"), arguments)), **named}
    value, file = given.get("obj"), given.get("f")
    name = _name_of(file)
    if name is None:
        result = save(*arguments, **named)
        if isinstance(file, (io.BufferedWriter, io.BufferedRandom, io.FileIO)) and _is_training_state(value):
            _note_open_file(file)
        return result

    is_state, exists = _is_training_state(value), os.path.isfile(name)
    if not (_can_be_replaced(name) if exists else is_state):
        return save(*arguments, **named)
    with staged(name, is_folder=False, is_checkpoint=is_state, flushes=is_state or _budget.take()) as path:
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


def _name_of(file: object) -> str | None:
    name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else None
    return name if isinstance(name, str) else None


def _can_be_replaced(name: str) -> bool:
    """Whoever holds the file open, as tempfile does, would not see a new one. An empty file has nothing to lose."""
    path = os.path.realpath(name)
    with contextlib.suppress(OSError):
        if os.path.getsize(name) == 0:
            return False
        for number in os.listdir("/proc/self/fd"):
            link = f"/proc/self/fd/{number}"
            with contextlib.suppress(OSError):
                if os.readlink(link) == path and os.lstat(link).st_mode & stat.S_IWUSR:
                    return False
    return True


def _note_open_file(file: Any) -> None:
    """Opening it has emptied it, before any hook could know what it was for."""
    try:
        path = os.readlink(f"/proc/self/fd/{file.fileno()}")
    except OSError:
        return
    if is_hidden(path) or not os.path.isfile(path):
        return
    tell_saved(path)
    if renames.is_temporary(path):
        file.flush()
        overwrite.flush(path)
        renames.follow(path)
    else:
        not_covered(
            "torch.save to an open file",
            "a kill can leave half a checkpoint; give torch.save the path instead, and dlrun keeps it whole",
        )


def _load(load: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    name = _name_of(arguments[0] if arguments else named.get("f"))
    if name is None:
        return load(*arguments, **named)
    with loading(name, only_if_saved_here=True, is_checkpoint=lambda: _is_training_state(result)):
        result = load(*arguments, **named)
    return result
