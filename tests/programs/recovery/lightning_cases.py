"""lightning_cases.py PACKAGE CASE...: several fits for each import, as that takes most of the time.

In the first attempt, each case runs unbroken in unbroken/CASE, and then into its fault in broken/CASE. In the second
it runs in broken/CASE again. Rank 0 prints a line of JSON for each.
"""

import argparse
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from small_model import digest, make_model

pl = importlib.import_module(sys.argv[1])
Checkpoint = pl.callbacks.ModelCheckpoint
ATTEMPT, RANK, SIZE = (int(os.environ[name]) for name in ("TORCHELASTIC_RESTART_COUNT", "RANK", "WORLD_SIZE"))
TUNING = ("tuner", "finder")
SCORES = [3.0, 1.0, 2.0, 4.0]  # By epoch. One has 4 batches.


class Model(pl.LightningModule):
    shown_step = None

    def __init__(self, fault, options):
        super().__init__()
        self.save_hyperparameters("options", logger=False)  # An object that weights_only refuses.
        self.layers = make_model()
        self.fault, self.steps, self.lr = fault, [], 0.01

    def meet(self, moment):
        if self.fault == f"crash at {moment}":
            raise InterruptedError
        if self.fault == f"stop at {moment}" and RANK == SIZE - 1:
            signal.raise_signal(signal.SIGTERM)

    def on_train_epoch_start(self):
        self.scale = 1 + self.current_epoch

    def training_step(self, batch):
        self.steps.append(self.global_step + 1)
        if self.fault == "crash at step 6":
            status = subprocess.check_output(["dlrun-ctl", "status", "--json", os.environ["DLRUN_JOB_ID"]])
            self.shown_step = json.loads(status)["ranks"][RANK]["step"]
        self.meet(f"step {self.global_step + 1}")
        return self.scale * (self.layers(batch) - batch.sum(1, keepdim=True)).square().mean()

    def validation_step(self, batch, index):
        self.meet(f"validation {self.global_step}.{index}")
        self.log("score", SCORES[self.current_epoch] + index / 100, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=self.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class ReadsEpoch(Model):
    def on_train_epoch_end(self):
        assert self.steps


class Sharded(Model):
    def configure_model(self):
        torch.distributed.fsdp.fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows[RANK::SIZE])


class SlowFiles(pl.plugins.io.TorchCheckpointIO):
    def save_checkpoint(self, *arguments, **named):
        time.sleep(0.2)
        super().save_checkpoint(*arguments, **named)


class OwnFiles(pl.plugins.io.TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            torch.save(checkpoint, file)


class Requeued(Model):
    def on_train_batch_end(self, *_):
        if self.global_step == 2:
            self.trainer.save_checkpoint(f"{self.trainer.default_root_dir}/hpc_ckpt_1.ckpt")


def cases(folder):
    """The fault, and what differs from a plain Trainer."""

    def saving(**options):
        return {"callbacks": [Checkpoint(folder, **options)]}

    best = {"monitor": "score"}
    early = pl.callbacks.EarlyStopping("score", patience=1)
    return {
        "default": ("crash at step 10", {"logger": True}),
        "best": ("crash at step 10", {"logger": True, "callbacks": [Checkpoint(**best)]}),
        "link": ("crash at step 6", saving(save_last="link")),
        "last": ("crash at step 8", saving(save_last=True, every_n_train_steps=3) | {"ckpt_path": "last"}),
        "workers": ("crash at step 11", saving(every_n_train_steps=5) | {"workers": 1}),
        "last_batch": ("crash at step 10", saving(every_n_train_steps=4)),
        "max_steps": ("crash at step 10", {"max_steps": 15, "limit_val_batches": 0}),
        "weights_only": ("crash at step 10", saving(save_weights_only=True)),
        "hpc": ("crash at step 10", {"model": Requeued}),
        "finished": (None, {}),
        "averaged": (None, {"callbacks": [pl.callbacks.StochasticWeightAveraging(0.05, 1, 1, device=None)]}),
        "early": (None, {"callbacks": [early]}),
        "async": ("crash at step 10", {"plugins": [pl.plugins.io.AsyncCheckpointIO(SlowFiles())]}),
        "own_files": ("crash at step 10", {"plugins": [OwnFiles()]}),
        "tuner": ("crash at step 10", {"tunes": True}),
        "finder": ("crash at step 10", {"callbacks": [pl.callbacks.LearningRateFinder(num_training_steps=3)]}),
        "sharded": ("crash at step 10", {"model": Sharded, "strategy": pl.strategies.ModelParallelStrategy(SIZE, 1)}),
        "stop": ("stop at step 5", {}),
        "stop_stream": ("stop at step 5", {}),
        "stop_link": ("stop at step 9", saving(save_last="link", **best) | {"ckpt_path": "last"}),
        "stop_best": ("stop at step 5", saving(**best)),
        "stop_unsaved": ("stop at step 5", {"enable_checkpointing": False}),
        "stop_accumulating": ("stop at step 3", {"accumulate_grad_batches": 2}),
        "stop_validating": ("stop at validation 8.0", saving(**best)),
        "stop_reading": ("stop at validation 8.0", {"model": ReadsEpoch}),
    }


def check_removal(event, arguments):
    """A kill just after it must leave a checkpoint, and a last.ckpt that leads to one."""
    if event == "os.remove" and (path := Path(os.fsdecode(arguments[0]))).match("[!.]*.ckpt"):
        last = path.with_name("last.ckpt")
        if list(path.parent.glob("*.ckpt")) == [path] or (last.is_symlink() and last.resolve() == path.resolve()):
            print("removed too early:", path, flush=True)


def run(case, top, has_fault):
    folder = Path(top, case)
    fault, options = cases(folder)[case]
    model = options.pop("model", Model)(fault if has_fault else None, None if case in TUNING else argparse.Namespace())
    ckpt_path, workers, tunes = options.pop("ckpt_path", None), options.pop("workers", 0), options.pop("tunes", False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(accelerator="cpu", devices=SIZE, max_epochs=4, default_root_dir=folder, **quiet | options)
    rows = torch.randn(8 * SIZE, 16)
    data = torch.utils.data.DataLoader(rows, 2, shuffle=SIZE > 1, num_workers=workers, persistent_workers=workers > 0)
    validation = torch.utils.data.DataLoader(rows, 2)
    if case == "stop_stream":
        data = validation = torch.utils.data.DataLoader(Stream(rows), 2)
    if case == "hpc":  # Lightning then looks for such files by itself.
        os.environ |= {"SLURM_NTASKS": str(SIZE), "SLURM_JOB_NAME": "train"}
    try:
        if tunes:
            pl.tuner.Tuner(trainer).lr_find(model, data, num_training=3, update_attr=False)
        trainer.fit(model, data, validation, ckpt_path=ckpt_path)
        end = "finished"
    except InterruptedError:
        end = "crashed"
    except SystemExit as error:
        end = f"exit {error.code}"
    if isinstance(model, Sharded):
        model.layers.unshard()
    files = [path for path in sorted(folder.rglob("*.ckpt")) if not path.name.startswith(".")]
    result = {
        "end": end,
        "steps": model.steps,
        "shown_step": model.shown_step,
        "weights": digest(model),
        "score": float(trainer.callback_metrics.get("score", 0)),
        "best": os.path.basename(getattr(trainer.checkpoint_callback, "best_model_path", "")),
        "files": {str(it.relative_to(folder)): it.is_symlink() and os.readlink(it) for it in files},
    }
    if RANK == 0:
        print(json.dumps({f"{case} {'resumed' if ATTEMPT else top}": result}), flush=True)


sys.addaudithook(check_removal)
for top in ["broken"] if ATTEMPT else ["unbroken", "broken"]:
    for case in sys.argv[2:]:
        run(case, top, has_fault=top == "broken" and not ATTEMPT)
if SIZE > 1:
    torch.distributed.barrier()
os._exit(0 if ATTEMPT else 1)
