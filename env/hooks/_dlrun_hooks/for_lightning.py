"""Lightning's Trainer, under either of its names: resuming after a restart, and a save when the job is stopped."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import for_fabric, lightning_checkpoints, lightning_loop
from .agent import Connection, not_covered, tell
from .loads import loading
from .patching import replaced, wrap
from .stage import Stage
from .training import Training, may_have_been_brought, stamp_of

_STATUS_AFTER_STOP = 128 + signal.SIGTERM  # Lightning's own is 0, which would pass for a finished job.

_fits: dict[int, _Fit] = {}  # By the id of the trainer, which must stay fit for pickle and deepcopy.
_tuned_models: weakref.WeakSet[Any] = weakref.WeakSet()


def install(package: Any) -> None:
    def find(name: str) -> Any:
        return sys.modules[f"{package.__name__}.{name}"]

    loops, call = find("loops"), find("trainer.call")
    checkpoints = find("trainer.connectors.checkpoint_connector")._CheckpointConnector
    changes: list[tuple[Any, str, Callable[..., Any]]] = [
        (package.Trainer, "_fit_impl", functools.partial(_fit, package)),
        (package.Trainer, "save_checkpoint", _save),
        (checkpoints, "_restore_modules_and_callbacks", _during_fit(_Fit.restore)),
        (loops._FitLoop, "run", _during_fit(_Fit.run)),
        (loops._TrainingEpochLoop, "on_run_start", _during_fit(_Fit.begin_epoch)),
        (call, "_call_callback_hooks", _during_fit(_Fit.call_callbacks)),
        (call, "_call_lightning_module_hook", _during_fit(_Fit.call_module)),
        (find("trainer.connectors.signal_connector")._SignalConnector, "register_signal_handlers", _register_handlers),
        (find("strategies.launchers.multiprocessing")._MultiProcessingLauncher, "launch", _launch),
    ]
    for owner, name, _ in changes:
        getattr(owner, name)
    lightning_checkpoints.install(package)
    for owner, name, replacement in changes:
        wrap(owner, name)(replacement)


def _during_fit(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose first argument is a trainer, or a part of one."""

    def choose(original: Callable[..., Any], first: Any, *arguments: Any, **named: Any) -> Any:
        fit = _fits.get(id(first)) or _fits.get(id(vars(first).get("trainer")))
        if fit is None or fit.trainer.state.fn != "fit":  # A callback may call validate or predict.
            return original(first, *arguments, **named)
        return method(fit, functools.partial(original, first), *arguments, **named)

    return choose


def _fit(package: Any, fit: Callable[..., Any], trainer: Any, *arguments: Any, **named: Any) -> Any:
    """A launcher has started its processes by now, and each of them comes here."""
    given = inspect.signature(fit).bind(trainer, *arguments, **named).arguments
    if any(getattr(it, "_early_exit", False) for it in trainer.callbacks):
        _tuned_models.add(given["model"])
    elif not trainer.fast_dev_run:
        with contextlib.ExitStack() as stack:
            _fits[id(trainer)] = _Fit(package, trainer, given["model"], given.get("ckpt_path"), stack)
            stack.callback(_fits.pop, id(trainer))
            return fit(trainer, *arguments, **named)
    return fit(trainer, *arguments, **named)


def _stamp(path: str) -> str:
    """A folder's last file is Lightning's or DeepSpeed's."""
    return stamp_of(path) or stamp_of(os.path.join(path, "meta.pt")) or stamp_of(os.path.join(path, "latest"))


def _save(save: Callable[..., None], trainer: Any, filepath: Any, *arguments: Any, **named: Any) -> None:
    weights_only = arguments[0] if arguments else named.get("weights_only")
    if for_fabric.is_temporary(filepath):
        return save(trainer, filepath, *arguments, **named)
    fit, step = _fits.get(id(trainer)), trainer.global_step
    training = fit.training if fit and not weights_only else None
    note = functools.partial(training.note_save, step=step) if training else None
    if fit and training:
        fit.note_metrics()

    if for_fabric.saves_folders(trainer.strategy):
        with for_fabric.staged_folder(trainer.strategy, filepath, step=step, before_rename=note) as path:
            save(trainer, path, *arguments, **named)
    elif note and trainer.is_global_zero:
        key, path = (str(filepath), step), os.path.realpath(str(filepath))
        for_fabric.before_renames[key], before = note, _stamp(path)
        save(trainer, filepath, *arguments, **named)
        if _stamp(path) != before and key in for_fabric.before_renames:  # By the script's own CheckpointIO.
            del for_fabric.before_renames[key]
            note(Stage(path, path))
            tell("saved", path, step, "lightning")
    else:
        save(trainer, filepath, *arguments, **named)
    if fit and training:
        fit.on_saved(str(filepath))


class _Fit:
    """One call of Trainer.fit. A method that stands in for a function of Lightning's gets that function first."""

    def __init__(self, package: Any, trainer: Any, model: Any, asked: Any, stack: contextlib.ExitStack) -> None:
        self.training: Training | None = None
        self.has_begun = False  # Everything is loaded, and the callbacks that tune have had their turn.
        self._package = package
        self.trainer = trainer
        self._asked = asked
        self._stack = stack
        self._settings = _settings_of(model)  # Before a strategy shards it.
        self._checkpoint: dict[str, Any] = {}  # One that is to be resumed exactly, until it has been loaded.
        self._must_seek = False
        self._is_placed = False
        self._depth = 0  # A callback that tunes runs the loop within the loop.
        self._extra = ""  # A stop's checkpoint that nothing else would prune.
        self._saved_step: int | None = None
        self._is_requeued = False
        self._is_stopping = False
        self._has_ended = False

    def restore(self, restore: Callable[..., None], found: Any = None, *arguments: Any, **named: Any) -> None:
        trainer, connector = self.trainer, self.trainer._checkpoint_connector
        # Lightning's own search knows less than dlrun: one folder, and one kind of name.
        is_searched = self._asked in ("last", "hpc") or (self._asked is None and _is_hpc(found))
        try:
            self.training = training = Training(
                directory=_directory_of(trainer),
                settings=self._settings,
                hints=[trainer.max_epochs, trainer.max_steps],
                given=str(found) if found and not is_searched else None,
                stamp=_stamp,
                is_alone=trainer.world_size == 1,
            )
            if self._asked == "last" and may_have_been_brought():
                found = training.agree_on(connector._select_ckpt_path(trainer.state.fn, "last", True, True))
        except Exception as error:
            not_covered("resuming this Lightning Trainer", error)
            return restore(found, *arguments, **named)
        self._stack.enter_context(training)

        path = training.resume_from or (found if is_searched else None)
        if training.is_own and "weights_only" in inspect.signature(restore).parameters:
            arguments, named = (), {"weights_only": False}  # Its hyperparameters may be any objects.
        restore_callbacks = connector.restore_callbacks

        def examine() -> None:
            self._examine(connector._loaded_checkpoint, str(path), training.is_own, training.is_own or is_searched)
            restore_callbacks()

        is_foreign = path and not training.resume_from and os.path.exists(path) and not os.path.islink(path)
        watched = loading(str(path)) if is_foreign else contextlib.nullcontext()
        with watched, replaced(connector, "restore_callbacks", examine), contextlib.ExitStack() as stack:
            if training.load_from != training.resume_from:  # The callbacks must have the same path in every rank.
                load = functools.partial(trainer.strategy.load_checkpoint, training.load_from)
                stack.enter_context(replaced(trainer.strategy, "load_checkpoint", lambda _, *a, **k: load(*a, **k)))
            restore(path, *arguments, **named)

    def _examine(self, checkpoint: dict[str, Any], path: str, is_own: bool, is_unnamed: bool) -> None:
        trainer, mark = self.trainer, checkpoint.get(lightning_checkpoints.STOP_KEY)
        if not (is_own or mark):
            return
        self._checkpoint = checkpoint
        self._extra = path if mark == "extra" and is_unnamed else ""
        lightning_checkpoints.carry_over(trainer, checkpoint, path)
        for callback in lightning_checkpoints.callbacks_of(trainer) if is_unnamed else []:
            if hasattr(callback, "_should_remove_checkpoint"):
                self._prune_as_any_other(callback)

    def _prune_as_any_other(self, callback: Any) -> None:
        """It spares the checkpoint that was resumed, so each restart would leave one behind."""
        connector, should_remove = self.trainer._checkpoint_connector, callback._should_remove_checkpoint

        def judge(*arguments: Any) -> Any:
            resumed, connector._ckpt_path = connector._ckpt_path, None
            try:
                return should_remove(*arguments)
            finally:
                connector._ckpt_path = resumed

        self._stack.enter_context(replaced(callback, "_should_remove_checkpoint", judge))

    def run(self, run: Callable[[], None]) -> None:
        trainer = self.trainer
        is_resumed = self.has_begun and bool(self._checkpoint)
        if is_resumed:
            checkpoint, self._checkpoint = self._checkpoint, {}
            trainer.should_stop |= lightning_loop.has_stopped_early(trainer, checkpoint)
            # A loader or a data module with a state finds its own place.
            keeps_place = "combined_loader" in checkpoint["loops"]["fit_loop"]["state_dict"]
            if not keeps_place:
                lightning_loop.correct_counters(trainer)
                self._must_seek = True
                self._is_placed = type(trainer.datamodule).__qualname__ in checkpoint
            del checkpoint
        self._depth += 1
        try:
            run()
        finally:
            self._depth -= 1
        if is_resumed and self._must_seek:  # No epoch has begun.
            self._recall_metrics()
            lightning_loop.validate_again(trainer)
            if not self._has_ended:
                lightning_loop.end_again(trainer)
        if self._depth == 0:
            self.note_metrics()

    def note_metrics(self) -> None:
        if self.training:
            metrics = self.trainer.callback_metrics.items()
            self.training.note_result(**{name: float(it) for name, it in metrics if _is_number(it)})

    def _recall_metrics(self) -> None:
        tensor = sys.modules["torch"].tensor
        for name, value in self.training.earlier_result.items() if self.training else ():
            self.trainer.callback_metrics.setdefault(name, tensor(value))

    def begin_epoch(self, begin: Callable[[Any], None], fetcher: Any) -> None:
        trainer = self.trainer
        if self._must_seek and self._depth == 1:
            self._must_seek = False
            # What these set up is not in the checkpoint. Before 2.5, Lightning calls them again itself.
            if getattr(trainer.fit_loop, "restarted_mid_epoch", False):
                self._package.trainer.call._call_callback_hooks(trainer, "on_train_epoch_start")
                self._package.trainer.call._call_lightning_module_hook(trainer, "on_train_epoch_start")
            if not self._is_placed:
                lightning_loop.skip_read_batches(trainer, fetcher, expects_resume=self._asked is not None)
        begin(fetcher)

    def call_callbacks(self, call: Callable[..., None], hook: str, *arguments: Any, **named: Any) -> None:
        self._has_ended |= hook == "on_train_end" and self._depth == 1
        # A last batch is followed by a better place. This comes first for a script that looks at received_sigterm.
        if hook == "on_train_batch_end" and not lightning_loop.is_at_last_batch(self.trainer):
            self._look_for_stop()
        call(hook, *arguments, **named)
        is_validating = hook == "on_validation_start" or (
            hook == "on_validation_batch_start" and lightning_loop.validates_evenly(self.trainer)
        )
        if is_validating and not self.trainer.sanity_checking and self._look_for_stop():
            is_overridden = self._package.utilities.model_helpers.is_overridden
            reads_epoch = is_overridden("on_train_epoch_end", self.trainer.lightning_module)
            lightning_loop.rewind_validation(self.trainer, reads_epoch)
            self._stop()
        if hook == "on_train_epoch_end" and named.get("monitoring_callbacks") and self._look_for_stop():
            self._stop()

    def call_module(self, call: Callable[..., Any], hook: str, *arguments: Any, **named: Any) -> Any:
        result = call(hook, *arguments, **named)
        if hook == "on_train_batch_end" and self._is_stopping:
            self._stop()
        if hook == "on_fit_start" and self._checkpoint:  # A callback that tunes has loaded its own in between.
            self.trainer._checkpoint_connector._loaded_checkpoint = self._checkpoint
        return result

    def on_saved(self, path: str) -> None:
        self._saved_step = self.trainer.global_step
        self._is_requeued |= _is_hpc(path)
        if self._extra and os.path.realpath(path) != os.path.realpath(self._extra):
            self.trainer.strategy.remove_checkpoint(self._extra)
        self._extra = ""

    def _look_for_stop(self) -> bool:
        """No checkpoint holds gradients that are still being accumulated."""
        trainer = self.trainer
        if self.training and self.has_begun and self._depth == 1 and not trainer.fit_loop._should_accumulate():
            self.training.catch_stop()
            self._is_stopping = self.training.must_stop(trainer.global_step)
            trainer._signal_connector.received_sigterm |= self._is_stopping
        return self._is_stopping

    def _stop(self) -> None:
        assert self.training
        if self._saved_step != self.trainer.global_step and not self._is_requeued:
            lightning_checkpoints.save_at_stop(self.trainer)
        self.training.drop_signal()
        raise self._package.utilities.exceptions.SIGTERMException(_STATUS_AFTER_STOP)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or (hasattr(value, "numel") and value.numel() == 1)


def _is_hpc(path: Any) -> bool:
    return os.path.basename(str(path)).startswith("hpc_ckpt_")


def _settings_of(model: Any) -> list[object]:
    """Fractions tell the runs of a sweep apart, unless the Tuner has chosen them. A whole number may be a seed."""
    shapes = [
        (name, "Uninitialized" in type(it).__name__ or tuple(it.shape), it.requires_grad)
        for name, it in model.named_parameters()
    ]
    hparams = getattr(model, "hparams", None)
    chosen = hparams if isinstance(hparams, dict) and model not in _tuned_models else {}  # OmegaConf's may raise.
    return ["lightning", type(model).__name__, shapes, [(str(k), v) for k, v in chosen.items() if type(v) is float]]


def _directory_of(trainer: Any) -> str:
    """Without the logger's version, which is new in each attempt."""
    callbacks = lightning_checkpoints.callbacks_of(trainer)
    directory = re.sub("version_[0-9]+", "", str(callbacks[0].dirpath if callbacks else trainer.default_root_dir))
    for logger in trainer.loggers if trainer.is_global_zero else []:
        if isinstance(logger.version, str):
            directory = directory.replace(logger.version, "")
    return directory


class _Relay:
    """The handler of a process that waits for those that it has spawned. If it died, they would be interrupted."""

    def __init__(self, launcher: Any) -> None:
        self._launcher = launcher
        self._pid = os.getpid()
        self.is_signalled = False

    def __call__(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # A fork, before it has begun to train.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.is_signalled = True
        self._launcher.kill(number)


def _can_set_handler() -> bool:
    with Connection() as agent:
        return agent.is_open and threading.current_thread() is threading.main_thread()


def _launch(launch: Callable[..., Any], self: Any, *arguments: Any, **named: Any) -> Any:
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL or not _can_set_handler():
        return launch(self, *arguments, **named)
    relay = _Relay(self)
    signal.signal(signal.SIGTERM, relay)
    try:
        return launch(self, *arguments, **named)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if relay.is_signalled:
            signal.raise_signal(signal.SIGTERM)


def _register_handlers(register: Callable[[Any], None], self: Any) -> None:
    """Lightning's handler saves nothing, and starts a broadcast wherever it finds the rank. It stays only beside the
    script's own. Without it, a rank that has nothing to save dies at once, also while it waits in a collective.
    """
    before = signal.getsignal(signal.SIGTERM)
    before = signal.SIG_DFL if isinstance(before, _Relay) else before
    register(self)
    is_dlruns = isinstance(getattr(before, "__self__", None), Training)  # Of a fit that this call is a part of.
    if (before is signal.SIG_DFL or is_dlruns) and _can_set_handler():
        signal.signal(signal.SIGTERM, before)
    fit = _fits.get(id(self.trainer))
    if fit and fit.training:
        fit.has_begun = True
        fit.training.note_loaded()
