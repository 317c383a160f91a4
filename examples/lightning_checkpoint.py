#!/usr/bin/env python3
"""A Lightning callback that saves through dlrun, and a small run that resumes with it.

    dlrun --simulate -N2 -g1 --output-dir run-pl --keep-last 1 --keep-best 2:loss:min lightning_checkpoint.py

Add --epochs 200, kill it at any moment and run it again. It goes on from the last epoch that was committed.
"""

import argparse
import hashlib
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import dlrun

FEATURES = 16


class DlrunCheckpoint(Checkpoint):
    """Takes the place of ModelCheckpoint. dlrun's --keep-last and --keep-best do the pruning, in one place.

    It is a callback because a commit needs every rank, and DDP calls a CheckpointIO on rank 0 alone.
    """

    FILE = "trainer.ckpt"

    @classmethod
    def resume_path(cls) -> Path | None:
        """For Trainer.fit's ckpt_path."""
        directory = dlrun.current().resume_from
        return None if directory is None else directory / cls.FILE

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with dlrun.current().checkpoint(trainer.global_step, metrics=trainer.callback_metrics) as directory:
            trainer.save_checkpoint(directory / self.FILE)


class Regression(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.network(inputs), targets)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)

    def on_train_epoch_start(self) -> None:
        self.print(f"epoch {self.current_epoch}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train with Lightning, save checkpoints, and resume from the newest.")
    parser.add_argument("--epochs", type=int, default=10, help="epochs in all (default: %(default)s)")
    epochs = parser.parse_args().epochs

    job = dlrun.current()
    torch.manual_seed(0)
    inputs = torch.randn(512, FEATURES)
    batches = DataLoader(TensorDataset(inputs, inputs.mean(dim=1, keepdim=True)), batch_size=32)
    model = Regression()
    trainer = Trainer(
        num_nodes=job.world_size // job.local_world_size,
        devices=job.local_world_size,
        strategy="ddp" if job.world_size > 1 else "auto",
        max_epochs=epochs,
        callbacks=[DlrunCheckpoint()],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, batches, ckpt_path=DlrunCheckpoint.resume_path())

    weights = repr(nn.utils.parameters_to_vector(model.parameters()).tolist())
    digest = hashlib.sha256(weights.encode()).hexdigest()[:12]
    print(f"rank {job.rank} on {job.host}: weights {digest} after step {trainer.global_step}")


if __name__ == "__main__":
    main()
