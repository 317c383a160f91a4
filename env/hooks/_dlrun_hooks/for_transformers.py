"""Transformers' Trainer: whole saves, resuming after a restart, and a save when the job is stopped."""

from __future__ import annotations

import contextlib
import functools
import glob
import inspect
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from .agent import not_covered
from .loads import earlier_than
from .patching import postponed, replaced, wrap
from .saves import Together, staged
from .stage import is_link_to_stage, remove_whole
from .training import Training, stamp_of

_STATE = "trainer_state.json"
_SAVERS = ("save_model", "_save", "_save_optimizer_and_scheduler", "_save_scaler", "_save_rng_state")
_TOGETHER = Together("transformers", first_wait=60)

# By the id of the trainer, which must stay fit for pickle and deepcopy.
_trainings: dict[int, Training] = {}
_spared: dict[int, str] = {}


def install(module: Any) -> None:
    trainer = module.Trainer
    # Version 5 has moved it.
    rotation = "rotate_checkpoints" if hasattr(module, "rotate_checkpoints") else trainer._rotate_checkpoints.__name__
    for name in ("_get_output_dir", "_push_from_checkpoint"):
        getattr(trainer, name)
    if list(inspect.signature(trainer._save_checkpoint).parameters)[:3] != ["self", "model", "trial"]:
        raise TypeError("Trainer._save_checkpoint has other parameters")
    wrap(trainer, "_save_checkpoint")(functools.partial(_save, module, rotation))
    wrap(trainer, "train")(functools.partial(_train, module))


def _save(module: Any, rotation: str, save: Callable[..., Any], self: Any, model: Any, trial: Any, **named: Any) -> Any:
    run_folder, step = self._get_output_dir(trial=trial), self.state.global_step
    training = _trainings.get(id(self))
    is_resumable = training and not self.args.save_only_model
    name = f"{module.PREFIX_CHECKPOINT_DIR}-{step}"
    stage = run_folder

    def unstaged(value: Any) -> Any:
        return run_folder if value == stage else os.path.join(run_folder, name) if value == path else value

    def save_state(*arguments: Any) -> None:
        """The trainer has looked for its best checkpoint in the stage."""
        state = self.state
        state.best_model_checkpoint = unstaged(state.best_model_checkpoint)
        best = os.path.join(run_folder, f"{module.PREFIX_CHECKPOINT_DIR}-{getattr(state, 'best_global_step', None)}")
        if os.path.exists(best):
            state.best_model_checkpoint = best
        type(state).save_to_json(state, *arguments)

    def prune(checkpoint: str, *arguments: Any, **options: Any) -> None:
        """Beside an earlier training's higher numbers, it would remove this one's only checkpoint at once."""
        if training and os.path.abspath(checkpoint) == os.path.abspath(os.path.join(run_folder, name)):
            _spared[id(self)] = checkpoint
        else:
            remove_whole(checkpoint, *arguments, **options)

    _spared.pop(id(self), None)
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(shutil, "rmtree", prune))
        stack.enter_context(postponed(module if hasattr(module, rotation) else self, rotation, unstaged))
        stack.enter_context(postponed(self, "_push_from_checkpoint", unstaged))
        path = stack.enter_context(
            staged(
                os.path.join(run_folder, name),
                is_folder=True,
                together=_TOGETHER if self.args.world_size > 1 else None,
                step=step,
                keeps_name=any(
                    getattr(type(self), it, None) is not getattr(module.Trainer, it, None) for it in _SAVERS
                ),
                before_rename=(lambda it: training.note_save(it, step)) if training and is_resumable else None,
            )
        )
        stage = os.path.dirname(path)
        stack.enter_context(replaced(self.state, "save_to_json", save_state))
        with replaced(self, "_get_output_dir", lambda *_, **__: stage):
            result = save(self, model, trial, **named)
        self.state.best_model_checkpoint = unstaged(self.state.best_model_checkpoint)
    return result


def _train(module: Any, train: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    try:
        call = inspect.signature(train).bind(self, *arguments, **named)
        training = None if call.arguments.get("trial") else _begin(module, self, call.arguments)
    except Exception as error:
        not_covered("resuming this Trainer", error)
        training = None
    if training is None:
        return train(self, *arguments, **named)

    if training.resume_from or is_link_to_stage(_given(module, self, call.arguments) or ""):
        call.arguments["resume_from_checkpoint"] = training.resume_from
    with training, _watched(module, self, training), contextlib.ExitStack() as stack:
        if training.resume_from and training.is_repeated:
            _correct_resume(module, self, training, stack)
        output = train(*call.args, **call.kwargs)
        if spared := _spared.pop(id(self), None):
            remove_whole(spared, ignore_errors=True)
        earlier = training.earlier_result
        if training.had_finished and earlier:
            return type(output)(earlier["step"], earlier["loss"], earlier["metrics"])
        if isinstance(output, module.TrainOutput):
            metrics = {name: it for name, it in output.metrics.items() if type(it) in (int, float)}
            training.note_result(step=output.global_step, loss=float(output.training_loss), metrics=metrics)
        return output


def _stamp(checkpoint: str) -> str:
    """A node with a disk of its own may have the state without any weights."""
    stamp = stamp_of(os.path.join(checkpoint, _STATE))
    others = re.compile(r"rng_state.*|training_args.bin|optimizer.*|scheduler.pt|scaler.pt|.*\.(json|txt|jinja|model)")
    return stamp if stamp and not all(map(others.fullmatch, os.listdir(checkpoint))) else ""


def _given(module: Any, trainer: Any, arguments: dict[str, Any]) -> str | None:
    folder, given = trainer.args.output_dir, arguments.get("resume_from_checkpoint")
    if given is True:
        given = module.get_last_checkpoint(folder) if os.path.isdir(folder) else None
    return os.fspath(given) if given else None


def _begin(module: Any, trainer: Any, arguments: dict[str, Any]) -> Training:
    options, given = trainer.args, _given(module, trainer, arguments)
    if given and is_link_to_stage(given):  # A save that was cut short when no agent was left to tidy up.
        given = next(iter(earlier_than(given)), None)
    shapes = [(name, tuple(it.shape), it.requires_grad) for name, it in trainer.model.named_parameters()]
    data = trainer.train_dataset
    return Training(
        directory=options.output_dir,
        settings=["transformers", type(trainer).__name__, shapes, options.learning_rate],
        hints=[options.seed, options.max_steps, options.num_train_epochs, getattr(data, "num_rows", None)],
        given=given,
        stamp=_stamp,
        is_alone=options.world_size == 1,
    )


@functools.lru_cache(maxsize=None)
def _allow_numbered_cpu(torch: Any) -> None:
    """Version 4 loads the optimizer onto "cpu:0", which torch.load refuses. No two packages may have one priority."""
    torch.serialization.register_package(9731, lambda _: None, lambda data, where: data if where == "cpu:0" else None)


def _correct_resume(module: Any, trainer: Any, training: Training, stack: contextlib.ExitStack) -> None:
    """Faults of the Trainer's resume that a script would not have met without the restart."""
    if trainer.args.device.type == "cpu":
        _allow_numbered_cpu(module.torch)
    plan = getattr(trainer, "set_initial_training_values", None)
    if plan is None:
        return

    def load_plan(*arguments: Any, **named: Any) -> Any:
        """From the checkpoint of its last step, it would take one more."""
        epochs, *rest, last_step = plan(*arguments, **named)
        state = module.TrainerState.load_from_json(os.path.join(str(training.resume_from), _STATE))
        has_stopped_early = training.is_own and _restore_early_stopping(trainer, state)
        if has_stopped_early or state.global_step >= (_last_step(training) or last_step):
            trainer._load_rng_state(training.resume_from)
            epochs = 0
        return (epochs, *rest, last_step)

    stack.enter_context(replaced(trainer, "set_initial_training_values", load_plan))


def _last_step(training: Training) -> int | None:
    """Of a call that has finished before. A callback may have ended it."""
    return training.earlier_result.get("step") if training.had_finished else None


def _restore_early_stopping(trainer: Any, state: Any) -> bool:
    """True if its patience had run out."""
    saved = (getattr(state, "stateful_callbacks", None) or {}).get("EarlyStoppingCallback")
    for callback in trainer.callback_handler.callbacks:
        if type(callback).__name__ == "EarlyStoppingCallback" and isinstance(saved, dict):
            vars(callback).update(saved["attributes"])
            return bool(callback.early_stopping_patience_counter >= callback.early_stopping_patience)
    return False


def _remove_links_to_stages(folder: str) -> None:
    """They would count as checkpoints when the Trainer prunes."""
    for path in filter(is_link_to_stage, glob.glob(os.path.join(glob.escape(folder), "checkpoint-*"))):
        with contextlib.suppress(OSError):
            os.unlink(path)


@contextlib.contextmanager
def _watched(module: Any, trainer: Any, training: Training) -> Iterator[None]:
    class DlrunCallback(module.TrainerCallback):  # type: ignore[misc]
        saved_step = None

        def on_train_begin(self, options: Any, *_: Any, **__: Any) -> None:
            if options.should_save:
                _remove_links_to_stages(options.output_dir)

        def on_step_begin(self, *_: Any, **__: Any) -> None:
            training.note_loaded()

        def on_save(self, options: Any, state: Any, *_: Any, **__: Any) -> None:
            self.saved_step = state.global_step

        def on_step_end(self, options: Any, state: Any, control: Any, **__: Any) -> None:
            control.should_training_stop |= state.global_step == _last_step(training)
            training.catch_stop()
            self.on_epoch_end(options, state)

        def on_epoch_end(self, options: Any, state: Any, *_: Any, **__: Any) -> None:
            if not training.must_stop(state.global_step):
                return
            # It does not set should_save, as an evaluation could come first and outlast the grace period.
            if self.saved_step != state.global_step:
                trainer._save_checkpoint(trainer.model_wrapped, None)
                trainer.callback_handler.on_save(options, state, trainer.control)
            training.pass_signal_on()

        on_prediction_step = on_epoch_end

    callback = DlrunCallback()
    trainer.add_callback(callback)
    _trainings[id(trainer)] = training
    try:
        yield
    finally:
        _trainings.pop(id(trainer), None)
        _spared.pop(id(trainer), None)
        trainer.pop_callback(callback)
