"""The files and folders that Lightning and Fabric save. Fabric holds the code that both use."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from typing import Any

from .patching import replaced, wrap
from .saves import Together, staged
from .stage import Stage, remove_whole

_TOGETHER = Together("lightning", first_wait=60)

# What to call before the file with this path and step gets its name. Another thread may write it, and later.
before_renames: dict[tuple[str, int], Callable[[Stage], None]] = {}


def install(module: Any) -> None:
    if hasattr(module, "Fabric"):
        return wrap(module.Fabric, "save")(_save_state)
    wrap(module, "_atomic_save")(_save_file)
    wrap(module.TorchCheckpointIO, "remove_checkpoint")(_remove)


def is_temporary(path: Any) -> bool:
    """The Tuner and the spawn launcher save under hidden names."""
    return os.path.basename(str(path)).startswith(".")


def _save_file(save: Callable[..., None], checkpoint: Any, path: Any) -> None:
    if is_temporary(path):
        return save(checkpoint, path)
    step = checkpoint.get("global_step") if isinstance(checkpoint, dict) else None
    step = step if isinstance(step, int) else None
    before_rename = None if step is None else before_renames.pop((str(path), step), None)
    name = os.path.expanduser(str(path))
    with staged(name, is_folder=False, unlinks=True, step=step, before_rename=before_rename) as staged_path:
        save(checkpoint, staged_path)


def _remove(remove: Callable[..., None], self: Any, path: Any) -> None:
    with replaced(shutil, "rmtree", remove_whole):
        remove(self, path)


def saves_folders(strategy: Any) -> bool:
    return (
        getattr(strategy, "_state_dict_type", None) == "sharded"
        or getattr(strategy, "_save_distributed_checkpoint", False)
        or any(kind.__name__ == "DeepSpeedStrategy" for kind in type(strategy).__mro__)
    )


def staged_folder(strategy: Any, path: Any, **options: Any) -> contextlib.AbstractContextManager[str]:
    """The shards alone are not a checkpoint: Lightning adds a file after them. As there, rank 0's path counts."""
    return staged(strategy.broadcast(path), is_folder=True, together=_TOGETHER, **options)


def _save_state(save: Callable[..., None], self: Any, path: Any, *arguments: Any, **named: Any) -> None:
    if not saves_folders(self.strategy):
        return save(self, path, *arguments, **named)
    with staged_folder(self.strategy, path) as staged_path:
        save(self, staged_path, *arguments, **named)
