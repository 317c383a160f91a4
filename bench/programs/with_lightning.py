"""A Lightning run that knows nothing of its launcher. It looks for its own newest checkpoint."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from steps import FOLDER, SAVE_STEPS, STEPS, end_step


class Model(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(16, 16)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch), batch)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        end_step(self.global_step)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


torch.manual_seed(0)
data: Any = torch.randn(8000, 16)
trainer = Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=2,
    max_steps=STEPS,
    callbacks=[ModelCheckpoint(FOLDER, every_n_train_steps=SAVE_STEPS)],
    logger=False,
    enable_progress_bar=False,
)
newest = max(FOLDER.glob("*.ckpt"), key=lambda it: it.stat().st_mtime, default=None)
trainer.fit(Model(), torch.utils.data.DataLoader(data, batch_size=2), ckpt_path=newest)
