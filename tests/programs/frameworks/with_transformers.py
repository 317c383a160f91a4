import socket

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def forward(self, inputs):
        return {"loss": self.layer(inputs).sum()}


class Report(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        if state.global_step == 1:
            total = model.layer.weight.grad.item() * args.world_size
            print(f"rank {args.process_index} of {args.world_size} on {socket.gethostname()}: sum {total:g}")


def train(steps, checkpoint=None):
    quiet = {"report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments("run", max_steps=steps, per_device_train_batch_size=1, max_grad_norm=0, **quiet)
    data = [{"inputs": torch.tensor([2.0**rank])} for rank in range(4)]
    trainer = Trainer(Model(), arguments, train_dataset=data, callbacks=[Report()])
    trainer.train(checkpoint)
    trainer.accelerator.wait_for_everyone()


train(1)
train(2, "run/checkpoint-1")
torch.distributed.destroy_process_group()
