"""Puts Lightning's loop back where a checkpoint left it. Its own resume is right only at the end of an epoch.

In the middle of one it reads the epoch's first batches again, and never gets to the last ones. A script that asks for a
resume gets that behaviour, but one that dlrun has interrupted must not.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from .agent import warn

# A script's own sampler may already skip what has been read.
_PLAIN_SAMPLERS = ("SequentialSampler", "RandomSampler", "WeightedRandomSampler", "SubsetRandomSampler")
_EVEN_SAMPLERS = ("DistributedSampler", "DistributedSamplerWrapper")
_STREAM = "_InfiniteConstantSampler"  # That of an IterableDataset.


def is_at_last_batch(trainer: Any) -> bool:
    batches, limit = trainer.fit_loop.epoch_loop.batch_progress, trainer.limit_train_batches
    return bool(batches.is_last_batch or (isinstance(limit, int) and batches.current.ready == limit))


def correct_counters(trainer: Any) -> None:
    """After an epoch's last batch, Lightning would miscount the epochs, and with max_steps train on one batch more."""
    loop = trainer.fit_loop
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    is_in_batch = batches.total.completed < batches.total.processed
    ends_epoch = is_at_last_batch(trainer) and (is_in_batch or epochs.current.processed == epochs.current.started)
    if is_in_batch and (ends_epoch or not hasattr(loop, "restarted_mid_epoch")):  # Before 2.5 it repeats any batch.
        batches.increment_completed()
        loop.epoch_loop._batches_that_stepped += 1
    if ends_epoch:
        for count in (epochs.total, epochs.current):
            count.ready = count.started = count.completed = count.processed = count.processed + is_in_batch
        loop._restarting = loop.epoch_loop.restarting = False


def has_stopped_early(trainer: Any, checkpoint: dict[str, Any]) -> bool:
    """EarlyStopping restores its counters, but not its verdict."""
    return any(
        it.stopped_epoch == checkpoint.get("epoch") and (it.stopped_epoch or getattr(it, "stopping_reason_message", 0))
        for it in trainer.early_stopping_callbacks
    )


def _sampler_of(loader: Any) -> str:
    """The name of its class, if the loader does nothing but follow it."""
    batches = getattr(loader, "batch_sampler", None)
    is_plain = type(loader).__name__ == "DataLoader" and type(batches).__name__ in ("BatchSampler", "NoneType")
    return type(getattr(loader if batches is None else batches, "sampler", None)).__name__ if is_plain else ""


class _Skipping:
    """A sampler that leaves out the start of its first pass. Persistent workers keep it for later ones."""

    def __init__(self, sampler: Any, count: int) -> None:
        self._sampler = sampler
        self._count = count

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        count, self._count = self._count, 0
        yield from itertools.islice(self._sampler, count, None)


def skip_read_batches(trainer: Any, fetcher: Any, expects_resume: bool) -> None:
    """A script that `expects_resume` may have started its stream of data at the right place already."""
    combined = trainer.fit_loop._combined_loader
    count = trainer.fit_loop.epoch_loop.batch_progress.current.ready
    samplers = {_sampler_of(it) for it in combined.flattened}
    if samplers <= {*_PLAIN_SAMPLERS, *_EVEN_SAMPLERS}:
        # Workers have fetched ahead before the sampler was told the epoch.
        if count or any(it.num_workers for it in combined.flattened):
            _skip_indices(combined, fetcher, count)
    elif not count or is_at_last_batch(trainer):
        return
    elif samplers == {_STREAM} and not expects_resume and hasattr(fetcher, "prefetch_batches"):
        for _ in range(count):
            if next(fetcher, None) is None:
                break
            fetcher.fetched -= 1  # The loop is about to add them.
    else:
        warn(
            "dlrun cannot take this Lightning script's data loader back to its place in the epoch; unless the script "
            "does that, the epoch's first batches are read again"
        )


def _skip_indices(combined: Any, fetcher: Any, count: int) -> None:
    combined.reset()
    with contextlib.ExitStack() as stack:
        for loader in combined.flattened:
            name, fields = "sampler" if loader.batch_sampler is None else "batch_sampler", vars(loader)
            goes_round = combined._mode == "max_size_cycle" and len(loader) > 0
            stack.callback(fields.__setitem__, name, fields[name])
            fields[name] = _Skipping(fields[name], count % len(loader) if goes_round else count)
        iter(fetcher)


def validates_evenly(trainer: Any) -> bool:
    """Whether every rank is sure to have as many batches of validation."""
    loaders = trainer.fit_loop.epoch_loop.val_loop._combined_loader.flattened
    return trainer.world_size == 1 or all(_sampler_of(it) in _EVEN_SAMPLERS for it in loaders)


def rewind_validation(trainer: Any, reads_epoch: bool) -> None:
    """For a save in the middle of one. The resume then validates from the first batch.

    If the script's on_train_epoch_end `reads_epoch`, it would fail on what a new process lacks. Then the resume goes on
    with the next epoch.
    """
    loop = trainer.fit_loop.epoch_loop
    if reads_epoch and is_at_last_batch(trainer):
        loop.batch_progress.total.completed -= 1
        loop.batch_progress.current.completed -= 1
        return
    batches = loop.val_loop.batch_progress
    batches.reset_on_run()
    batches.total.reset_on_restart()
    batches.increment_ready()
    batches.increment_started()


def validate_again(trainer: Any) -> None:
    """After a fit that had nothing left to do, since the script may read its metrics."""
    if not trainer.enable_validation:
        return
    for callback in trainer.checkpoint_callbacks:
        callback._last_global_step_saved = trainer.global_step
    loop, epochs = trainer.fit_loop.epoch_loop.val_loop, trainer.fit_loop.epoch_progress
    counts = epochs.state_dict()
    epochs.current.processed = epochs.current.completed = epochs.current.started - 1  # As within the last epoch.
    loop.restarting = False
    trainer.validating = True
    loop.run()
    trainer.training = True
    epochs.load_state_dict(counts)


def end_again(trainer: Any) -> None:
    """After a fit that had nothing left to do. No checkpoint has what on_train_end does, such as averaging."""
    for callback in trainer.checkpoint_callbacks:
        callback._last_checkpoint_saved = getattr(callback, "_last_checkpoint_saved", "") or trainer.ckpt_path
    try:
        trainer.fit_loop.on_run_start()
        trainer.fit_loop.on_run_end()
    except Exception as error:
        warn(
            f"a fit that had finished before the restart could not run its on_train_start and on_train_end again "
            f"({type(error).__name__}: {error}); the model is as its last checkpoint has it"
        )
