"""doc_lightning.py DIR STEPS [resume]: Lightning's Trainer, which keeps one checkpoint and a link to it."""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from small_model import digest, make_model


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = make_model()

    def training_step(self, batch):
        return (self.layers(batch) - batch.sum(1, keepdim=True)).square().mean()

    def on_train_batch_end(self, *_):
        self.print("step", self.global_step, flush=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


folder, steps = sys.argv[1], int(sys.argv[2])
model = Regression()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=steps // 3,
    callbacks=[ModelCheckpoint(folder, save_last="link")],
    logger=False,
    enable_progress_bar=False,
)
loader = torch.utils.data.DataLoader(torch.randn(24, 16), batch_size=4, shuffle=True)
trainer.fit(model, loader, ckpt_path="last" if "resume" in sys.argv else None)
if trainer.is_global_zero:
    print("weights", digest(model), flush=True)
