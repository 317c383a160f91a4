"""Transformers' Trainer: whole saves, resuming after a restart, and a save when the job is stopped."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import shutil
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .additions import Additions, stage_of_provisional, take_back
from .agent import not_covered
from .listings import find_all
from .loads import earlier_than
from .patching import postponed, replaced, wrap
from .saves import Together, staged
from .stage import is_hidden, is_link_to_stage, remove_link_to_stage, remove_whole
from .training import Training, stamp_of

_STATE = "trainer_state.json"
_SAVERS = ("save_model", "_save", "_save_optimizer_and_scheduler", "_save_scaler", "_save_rng_state")
_TOGETHER = Together("transformers", first_wait=60)
_CALLBACKS = Together("on_save", first_wait=3)  # The ranks have just ended the save together.

# By the id of the trainer, which must stay fit for pickle and deepcopy.
_trainings: dict[int, Training] = {}
_spared: dict[int, str] = {}
_saves: dict[int, contextlib.ExitStack] = {}  # What is left to do after on_save.
_has_additions: dict[int, bool] = {}


def install(module: Any) -> None:
    trainer = module.Trainer
    # Version 5 has moved it.
    rotation = "rotate_checkpoints" if hasattr(module, "rotate_checkpoints") else trainer._rotate_checkpoints.__name__
    for name in ("_get_output_dir", "_push_from_checkpoint", "_maybe_log_save_evaluate"):
        getattr(trainer, name)
    if list(inspect.signature(trainer._save_checkpoint).parameters)[:3] != ["self", "model", "trial"]:
        raise TypeError("Trainer._save_checkpoint has other parameters")
    wrap(trainer, "_save_checkpoint")(functools.partial(_save, module, rotation))
    wrap(trainer, "_maybe_log_save_evaluate")(_evaluate_and_save)
    wrap(trainer, "train")(functools.partial(_train, module))


def _save(module: Any, rotation: str, save: Callable[..., Any], self: Any, model: Any, trial: Any, **named: Any) -> Any:
    run_folder, step = self._get_output_dir(trial=trial), self.state.global_step
    training = _trainings.get(id(self))
    is_resumable = training and not self.args.save_only_model
    checkpoint = os.path.join(run_folder, f"{module.PREFIX_CHECKPOINT_DIR}-{step}")
    stage = run_folder
    outdated: list[str] = []

    def unstaged(value: Any) -> Any:
        return run_folder if value == stage else checkpoint if value == path else value

    def save_state(*arguments: Any) -> None:
        """The trainer has looked for its best checkpoint in the stage."""
        state = self.state
        state.best_model_checkpoint = unstaged(state.best_model_checkpoint)
        best = os.path.join(run_folder, f"{module.PREFIX_CHECKPOINT_DIR}-{getattr(state, 'best_global_step', None)}")
        if os.path.exists(best):
            state.best_model_checkpoint = best
        type(state).save_to_json(state, *arguments)

    def prune(folder: str, *arguments: Any, **options: Any) -> None:
        # Beside an earlier training's higher numbers, it would remove this one's only checkpoint at once.
        if training and os.path.abspath(folder) == os.path.abspath(checkpoint):
            _spared[id(self)] = folder
        elif additions.is_provisional and re.fullmatch(
            f"{module.PREFIX_CHECKPOINT_DIR}-[0-9]+", os.path.basename(folder)
        ):
            outdated.append(folder)
        else:
            remove_whole(folder, *arguments, **options)

    @contextlib.contextmanager
    def awaiting_callbacks() -> Iterator[None]:
        together = _CALLBACKS if self.args.world_size > 1 else None
        with additions.awaited(together, step if self.is_world_process_zero() else None):
            with replaced(shutil, "rmtree", prune):  # Now, as it would count a folder that a callback makes.
                rotate()
            yield
        if training:
            _has_additions[id(self)] = _has_additions.get(id(self), False) or additions.have_come
        for folder in outdated:
            remove_whole(folder, ignore_errors=True)

    _spared.pop(id(self), None)
    # Callbacks that only upload may take long, and a kill then must not cost the checkpoint.
    may_add = id(self) in _saves and _has_additions.get(id(self), True) and _has_own_on_save(module, self)
    additions = Additions(checkpoint, may_add)
    with contextlib.ExitStack() as stack:
        rotate = stack.enter_context(postponed(module if hasattr(module, rotation) else self, rotation, unstaged))
        push = stack.enter_context(postponed(self, "_push_from_checkpoint", unstaged))
        path = stack.enter_context(
            staged(
                checkpoint,
                is_folder=True,
                together=_TOGETHER if self.args.world_size > 1 else None,
                is_checkpoint=False,  # Not yet.
                keeps_name=_overrides(module, self, _SAVERS),
                before_rename=(lambda it: training.note_save(it, step)) if training and is_resumable else None,
            )
        )
        additions.note_stage(path)
        stage = os.path.dirname(path)
        stack.enter_context(replaced(self.state, "save_to_json", save_state))
        with replaced(self, "_get_output_dir", lambda *_, **__: stage):
            result = save(self, model, trial, **named)
        self.state.best_model_checkpoint = unstaged(self.state.best_model_checkpoint)
    push()
    with contextlib.ExitStack() as at_once:
        _saves.get(id(self), at_once).enter_context(awaiting_callbacks())
    return result


def _overrides(module: Any, trainer: Any, names: Sequence[str]) -> bool:
    return any(getattr(type(trainer), it, None) is not getattr(module.Trainer, it, None) for it in names)


def _has_own_on_save(module: Any, trainer: Any) -> bool:
    """Transformers' own callbacks add nothing to a checkpoint."""
    owners = (str(getattr(it.on_save, "__module__", "")) for it in trainer.callback_handler.callbacks)
    has_callback = any(owner.partition(".")[0] not in ("transformers", __package__) for owner in owners)
    return has_callback or _overrides(module, trainer, ["_save_checkpoint"])


@contextlib.contextmanager
def _with_callbacks(trainer: Any) -> Iterator[None]:
    """A save within this ends with the block, and so includes the calls of on_save."""
    outer = _saves.get(id(trainer))
    with contextlib.ExitStack() as stack:
        _saves[id(trainer)] = stack
        try:
            yield
        except SystemExit as error:
            # A callback may end the script after a save. A signal's handler has interrupted it.
            handler = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
            if all(frame.f_code is not handler for frame, _ in traceback.walk_tb(error.__traceback__)):
                stack.close()
            raise
        finally:
            del _saves[id(trainer)]
            if outer is not None:
                _saves[id(trainer)] = outer


def _evaluate_and_save(evaluate_and_save: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    with _with_callbacks(self):
        return evaluate_and_save(self, *arguments, **named)


def _train(module: Any, train: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    try:
        call = inspect.signature(train).bind(self, *arguments, **named)
        training = None if call.arguments.get("trial") else _begin(module, self, call.arguments)
    except Exception as error:
        not_covered("resuming this Trainer", error)
        training = None
    if training is None:
        return train(self, *arguments, **named)

    if training.resume_from or _given(module, self, call.arguments):
        call.arguments["resume_from_checkpoint"] = training.load_from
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
    if not is_hidden(checkpoint) and _is_torn(checkpoint):
        return ""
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
    if given and _is_torn(given):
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


def _correct_resume(module: Any, trainer: Any, training: Training, stack: contextlib.ExitStack) -> None:
    """Faults of the Trainer's resume that a script would not have met without the restart."""
    plan = getattr(trainer, "set_initial_training_values", None)
    if plan is None:
        return

    def load_plan(*arguments: Any, **named: Any) -> Any:
        """From the checkpoint of its last step, it would take one more."""
        epochs, *rest, last_step = plan(*arguments, **named)
        state = module.TrainerState.load_from_json(os.path.join(str(training.load_from), _STATE))
        has_stopped_early = training.is_own and _restore_early_stopping(trainer, state)
        if has_stopped_early or state.global_step >= (_last_step(training) or last_step):
            trainer._load_rng_state(training.load_from)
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


def _is_torn(checkpoint: str) -> bool:
    """Its save was cut short when no agent was left to tidy up."""
    return is_link_to_stage(checkpoint) or stage_of_provisional(checkpoint) is not None


def _remove_torn_saves(folder: str) -> None:
    for path in find_all(folder, "checkpoint-"):
        remove_link_to_stage(path)
        take_back(path)


@contextlib.contextmanager
def _watched(module: Any, trainer: Any, training: Training) -> Iterator[None]:
    class DlrunCallback(module.TrainerCallback):  # type: ignore[misc]
        saved_step = None

        def on_train_begin(self, options: Any, *_: Any, **__: Any) -> None:
            if options.should_save:
                _remove_torn_saves(options.output_dir)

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
                with _with_callbacks(trainer):
                    trainer._save_checkpoint(trainer.model_wrapped, None)
                    trainer.callback_handler.on_save(options, state, trainer.control)
            if interrupted := _saves.get(id(trainer)):  # An on_save that evaluates has just been called again.
                interrupted.close()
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
        _has_additions.pop(id(trainer), None)
        trainer.pop_callback(callback)
