"""Lightning's ModelCheckpoint: what it prunes and links, what it remembers after a restart, and the save at a stop."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from collections.abc import Callable
from typing import Any

from .patching import replaced, wrap
from .saves import staged
from .stage import Stage

# A key in a checkpoint that a stop has saved. Its value says whether ModelCheckpoint will prune that one.
STOP_KEY = "dlrun_stop"

_symlink, _copy = os.symlink, shutil.copy


def install(package: Any) -> None:
    callback = package.callbacks.ModelCheckpoint
    wrap(callback, "_link_checkpoint")(_link)
    callback._link_checkpoint = staticmethod(callback._link_checkpoint)
    wrap(callback, "_remove_checkpoint")(_remove)
    wrap(package.plugins.io.AsyncCheckpointIO, "remove_checkpoint")(_remove_in_turn)


def _replace_with_link(target: str, name: str) -> None:
    stage = Stage.make(name, is_folder=False, unlinks=True)
    try:
        _symlink(target, stage.path)
        os.rename(stage.path, name)
    finally:
        stage.drop()


def _replace_with_copy(source: str, name: str) -> None:
    with staged(name, is_folder=False, unlinks=True, is_checkpoint=False) as path:
        _copy(source, path)


def _link(link: Callable[..., None], *arguments: Any, **named: Any) -> None:
    """It would remove last.ckpt first."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(os, "remove", lambda _: None))
        stack.enter_context(replaced(os, "symlink", _replace_with_link))
        stack.enter_context(replaced(shutil, "copy", _replace_with_copy))
        link(*arguments, **named)


def _remove(remove: Callable[..., None], self: Any, trainer: Any, filepath: str) -> None:
    """It prunes the file that last.ckpt leads to, and moves the link only afterwards."""
    last = self.last_model_path
    is_linked = self.save_last == "link" and os.path.islink(last)
    if trainer.is_global_zero and is_linked and os.path.realpath(last) == os.path.realpath(filepath):
        _replace_with_link(os.path.relpath(self._last_checkpoint_saved, os.path.dirname(last)), last)
    remove(self, trainer, filepath)


def _remove_in_turn(remove: Callable[..., Any], self: Any, path: Any) -> Any:
    """It would remove the old checkpoint while the new one still waits to be written."""
    if getattr(self, "_executor", None) is None:
        return remove(self, path)
    self._executor.submit(lambda: self._error or remove(self, path))


def callbacks_of(trainer: Any) -> list[Any]:
    return [it for it in trainer.checkpoint_callbacks if hasattr(it, "_save_topk_checkpoint")]


def carry_over(trainer: Any, checkpoint: dict[str, Any], path: str) -> None:
    """Changes what the callbacks are about to restore, so that they go on as in an unbroken run."""
    for callback in callbacks_of(trainer):
        state = checkpoint.get("callbacks", {}).get(callback.state_key)
        if not state:
            continue
        # In a new version_N folder it would forget its best checkpoints, and take the next one for the best.
        state["dirpath"] = callback.dirpath
        # The first checkpoint was written before last.ckpt, which it would now leave alone in favour of last-v1.ckpt.
        last = callback.format_checkpoint_name({}, callback.CHECKPOINT_NAME_LAST)
        is_linked = trainer.strategy.broadcast(os.path.realpath(last) == os.path.realpath(path))
        if callback.save_last and is_linked and not state.get("last_model_path"):
            state["last_model_path"] = last


def save_at_stop(trainer: Any) -> None:
    """A callback that ranks its checkpoints by a metric has no place for this one, except as last.ckpt."""
    callbacks = callbacks_of(trainer)
    whole = [it for it in callbacks if not it.save_weights_only]
    keeper = next((it for it in whole if it.save_last or (it.monitor is None and it.save_top_k != 0)), None)
    connector = trainer._checkpoint_connector
    dump = connector.dump_checkpoint
    mark = {STOP_KEY: "pruned" if keeper else "extra"}
    with replaced(connector, "dump_checkpoint", lambda *arguments, **named: {**dump(*arguments, **named), **mark}):
        if keeper is None:
            folder = (whole or callbacks)[0].dirpath if callbacks else trainer.default_root_dir
            trainer.save_checkpoint(trainer.strategy.broadcast(_unused_name(trainer, folder)), False)
            return
        metrics = keeper._monitor_candidates(trainer)
        keeper._last_checkpoint_saved = ""  # Or last.ckpt would become a link to an older one.
        if keeper.monitor is None:
            keeper._save_topk_checkpoint(trainer, metrics)
        keeper._save_last_checkpoint(trainer, metrics)


def _unused_name(trainer: Any, folder: str) -> str:
    """One that ckpt_path="last" finds. Ranks that each train by themselves may share the folder."""
    shares_folder = trainer.world_size == 1 and os.environ.get("WORLD_SIZE", "1") != "1"
    stem = os.path.join(folder, f"last-rank{os.environ.get('RANK')}" if shares_folder else "last")
    names = (f"{stem}-v{version}.ckpt" if version else f"{stem}.ckpt" for version in itertools.count())
    return next(name for name in names if not os.path.lexists(name))
