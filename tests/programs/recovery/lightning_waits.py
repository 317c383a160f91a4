"""lightning_waits.py MODE...: trains until the file `enough` exists, one long epoch. Modes:

spawn, subprocess  Lightning starts the second process itself.
alone              Each rank trains by itself.
handler            The script has a handler for SIGTERM.
stuck              At step 3 rank 1 fails, and rank 0 blocks in native code, as it would in NCCL.
"""

import ctypes
import os
import signal
import sys
import time

import pytorch_lightning as pl
import torch
from small_model import make_model


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = make_model()

    def training_step(self, batch):
        print("step", self.global_step + 1, flush=True)
        if "stuck" in sys.argv and self.global_step == 2:
            if self.global_rank == 1:
                os._exit(7)
            mutex = ctypes.create_string_buffer(64)
            while True:
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
        time.sleep(0.01)
        return self.layers(batch).square().mean()

    def on_train_batch_end(self, *_):
        self.trainer.should_stop = self.trainer.strategy.broadcast(os.path.exists("enough"))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    options = {"devices": 1 if "alone" in sys.argv else 2}
    if "spawn" in sys.argv or "subprocess" in sys.argv:
        for name in ("RANK", "LOCAL_RANK", "MASTER_PORT") if os.environ["WORLD_SIZE"] == "1" else ():
            os.environ.pop(name, None)
        os.environ.pop("TORCHELASTIC_RUN_ID", None)
        os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
        options["strategy"] = "ddp_spawn" if "spawn" in sys.argv else "ddp"
    if "handler" in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"handled\n"))
    root = f"out{os.environ['RANK']}" if "alone" in sys.argv else "out"
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=1, default_root_dir=root, logger=False, enable_progress_bar=False, **options
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(10**5, 16), num_workers=1))
