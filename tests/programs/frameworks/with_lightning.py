import socket

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def on_before_optimizer_step(self, optimizer):
        size = self.trainer.world_size
        print(
            f"rank {self.global_rank} of {size} on {socket.gethostname()}: sum {self.layer.weight.grad.item() * size:g}"
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, max_steps=1, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.tensor([[1.0], [2.0], [4.0], [8.0]])))
