"""DeepSpeed's save_checkpoint and load_checkpoint.

A save writes a folder named after its tag, and beside it the file `latest`, which holds the tag. So the stage stands
for the folder around both.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .agent import not_covered
from .loads import loading, repair
from .patching import wrap
from .saves import Together, note_for_other_nodes, staged, tell_saved
from .stage import is_hidden

# Nobody is waited for: a save has barriers, so all have begun it before one can finish.
_TOGETHER = Together("deepspeed", first_wait=0)


def install(module: Any) -> None:
    wrap(module.DeepSpeedEngine, "save_checkpoint")(_save)
    wrap(module.DeepSpeedEngine, "load_checkpoint")(_load)


def _save(save: Callable[..., Any], self: Any, save_dir: Any, tag: Any = None, *rest: Any, **named: Any) -> Any:
    writer = type(getattr(self, "checkpoint_engine", None)).__name__
    if writer != "TorchCheckpointEngine":  # Others go on writing after the call.
        not_covered("DeepSpeed's saves", f"they use {writer}")
    if writer != "TorchCheckpointEngine" or not save_dir or is_hidden(os.path.abspath(save_dir)):
        return save(self, save_dir, tag, *rest, **named)
    with staged(save_dir, is_folder=True, together=_TOGETHER, is_checkpoint=False) as path:
        result = save(self, path, tag, *rest, **named)
    if self.global_rank == 0:
        folder = f"global_step{self.global_steps}" if tag is None else str(tag)
        tell_saved(os.path.realpath(os.path.join(save_dir, folder)), self.global_steps)
        note_for_other_nodes(os.path.realpath(os.path.join(save_dir, "latest")))
    return result


def _read_tag(latest: Path) -> str | None:
    with contextlib.suppress(OSError):
        return latest.read_text().strip()
    return None


def _load(load: Callable[..., Any], self: Any, load_dir: Any, tag: Any = None, *rest: Any, **named: Any) -> Any:
    if not isinstance(load_dir, (str, os.PathLike)) or (tag is None and self.load_universal_checkpoint()):
        return load(self, load_dir, tag, *rest, **named)
    repair(os.fspath(load_dir))
    latest = Path(load_dir, "latest")
    chosen = _read_tag(latest) if tag is None else str(tag)
    if not chosen:
        return load(self, load_dir, tag, *rest, **named)

    def fall_back(earlier: str) -> None:
        if _read_tag(latest) == chosen:
            with staged(latest, is_folder=False, is_checkpoint=False) as path:
                Path(path).write_text(os.path.relpath(earlier, os.path.realpath(load_dir)))

    with loading(os.path.join(load_dir, chosen), is_checkpoint=lambda: result[0] is not None, fall_back=fall_back):
        result = load(self, load_dir, tag, *rest, **named)
    return result
