"""Accelerate's save_state and load_state. With automatic names, old checkpoints go after the save instead of before."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from . import seed
from .listings import find_all
from .loads import loading
from .patching import wrap
from .saves import Together, staged
from .stage import Stage, remove_whole

_FIRST_WAIT = 3  # Many scripts save in the main process only.
_MOST_FRAMES = 4

_staged = functools.partial(staged, is_folder=True)


def install(module: Any) -> None:
    accelerator = module.Accelerator
    for name in ("save_iteration", "project_dir"):
        getattr(accelerator, name)
    wrap(accelerator, "save_state")(functools.partial(_save, module.logger))
    wrap(accelerator, "load_state")(_load)


def _site() -> str:
    """The script's calls that have led here. A function of its own may be called by all ranks, and also by one."""
    places = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__package__") != __package__:
            places.append(f"{os.path.basename(frame.f_code.co_filename)}:{line}")
        if len(places) == _MOST_FRAMES or frame.f_code.co_name == "<module>":
            break
    return " ".join(places)


def _listed(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if not name.startswith(".dlrun-")]


def _number_of(checkpoint: str) -> int:
    return int(re.findall("[0-9]+", os.path.basename(checkpoint))[0])


def _save(logger: Any, save: Callable[..., Any], self: Any, output_dir: Any = None, *rest: Any, **named: Any) -> Any:
    with contextlib.ExitStack() as stack:
        if self.project_configuration.automatic_checkpoint_naming:
            waits = "wait_for_everyone" in inspect.unwrap(save).__code__.co_names
            output_dir = stack.enter_context(_automatic_name(logger, self, waits))
        if not isinstance(output_dir, (str, os.PathLike)):
            return save(self, output_dir, *rest, **named)
        together = Together(_site(), _FIRST_WAIT) if self.num_processes > 1 else None
        has_hooks = bool(getattr(self, "_save_model_state_pre_hook", None))
        with (_staged_for_hooks if has_hooks else _staged)(os.fspath(output_dir), together=together) as path:
            if path == os.fspath(output_dir):
                return save(self, output_dir, *rest, **named)
            result = save(self, type(output_dir)(path), *rest, **named)  # type: ignore[call-arg]
        return result and type(result)(os.fspath(output_dir))


@contextlib.contextmanager
def _staged_for_hooks(name: str, together: Together | None) -> Iterator[str]:
    """The script's pre-save hooks may store the path, and use what the folder holds."""
    removed: list[str] = []

    def before_rename(stage: Stage) -> None:
        removed.extend(seed.unseed(stage))
        _publish_neighbours(stage)

    with _staged(name, together=together, keeps_name=True, after_making=seed.seed, before_rename=before_rename) as path:
        yield path
    seed.remove(removed)
    if path != name:
        _keep_alive(path, os.path.realpath(name))


def _publish_neighbours(stage: Stage) -> None:
    """Those that a hook has named after the path that it got, such as f"{folder}.json"."""
    for path in set(find_all(stage.folder, "")) - {stage.path}:
        neighbour = Stage(os.path.join(os.path.dirname(stage.target), os.path.basename(path)), path)
        neighbour.flush()
        neighbour.publish()


def _keep_alive(stage: str, target: str) -> None:
    """An existing folder's name cannot lead to its stage. So the stage's path, which the hooks got, now leads to it."""
    folder = os.path.dirname(stage)
    with contextlib.suppress(OSError):  # Another rank has been faster.
        os.makedirs(folder, 0o700, exist_ok=True)
        os.symlink(target, stage)
        for other in find_all(os.path.dirname(folder), ".dlrun-save-"):
            for link in filter(os.path.islink, find_all(other, "")):
                if link != stage and (os.readlink(link) == target or not os.path.exists(link)):
                    os.unlink(link)
                    os.rmdir(other)


@contextlib.contextmanager
def _automatic_name(logger: Any, accelerator: Any, waits: bool) -> Iterator[str]:
    """Does what save_state does under that option, but prunes last."""
    project = accelerator.project_configuration
    folder = os.path.join(accelerator.project_dir, "checkpoints")
    os.makedirs(folder, exist_ok=True)
    name, present = os.path.join(folder, f"checkpoint_{accelerator.save_iteration}"), _listed(folder)
    surplus = 0 if project.total_limit is None else len(present) + 1 - project.total_limit
    outdated = sorted(present, key=_number_of)[:surplus] if surplus > 0 else []
    if outdated:
        logger.warning(f"Deleting {surplus} checkpoints to make room for new checkpoint.")
    if name in present and name not in outdated:
        raise ValueError(
            f"Checkpoint directory {name} ({accelerator.save_iteration}) already exists. "
            "Please manually override `self.save_iteration` with what iteration to start with."
        )
    if waits:
        accelerator.wait_for_everyone()
    project.automatic_checkpoint_naming = False
    try:
        yield name
    finally:
        project.automatic_checkpoint_naming = True
    for checkpoint in outdated:
        if accelerator.is_main_process and checkpoint != name:
            remove_whole(checkpoint)


def _load(load: Callable[..., Any], self: Any, input_dir: Any = None, *rest: Any, **named: Any) -> Any:
    if input_dir is None and self.project_configuration.automatic_checkpoint_naming:
        with contextlib.suppress(OSError, IndexError):  # Accelerate will raise the same.
            input_dir = sorted(_listed(os.path.join(self.project_dir, "checkpoints")), key=_number_of)[-1]
    if not isinstance(input_dir, (str, os.PathLike)):
        return load(self, input_dir, *rest, **named)
    with loading(os.path.expanduser(input_dir)):
        return load(self, input_dir, *rest, **named)
