"""A Transformers run that knows nothing of dlrun: with_trainer.py FOLDER MODE. It saves every 10 steps."""

import hashlib
import os
import sys
import time
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

folder, mode, rank = sys.argv[1], sys.argv[2], int(os.environ["RANK"])
mark = Path(f"{folder}.{mode}")
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)


def die_once():
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), 9)


class Steps(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if rank == 0:
            print("step", state.global_step)
        if (mode, rank, state.global_step) == ("die-at-step", 1, 13):
            die_once()
        if mode == "await-stop" and state.global_step >= 12:
            mark.touch()
            time.sleep(1)  # The steps that are left must outlast the signal's way here.


class Adam(torch.optim.Adam):
    def state_dict(self):  # A save asks for this after the weights are on disk.
        if mode == "die-in-save" and rank == 0 and trainer.state.global_step == 20:
            die_once()
        return super().state_dict()


class OwnTrainer(Trainer):
    def create_optimizer(self, *_, **__):
        self.optimizer = self.optimizer or Adam(self.model.parameters())
        return self.optimizer


torch.manual_seed(0)
shape = {"vocab_size": 99, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, attn_implementation="eager", **shape))
data = [{"input_ids": row, "labels": row} for row in torch.randint(99, (200, 16))]
quiet = {"report_to": "none", "disable_tqdm": True}
arguments = TrainingArguments(folder, max_steps=20, save_steps=10, per_device_train_batch_size=2, **quiet)
trainer = OwnTrainer(model, arguments, train_dataset=data, callbacks=[Steps()])
trainer.train(True if mode == "resume" else None)
weights = repr([parameter.tolist() for parameter in model.parameters()])
print(torch.distributed.get_backend(), "weights", hashlib.sha256(weights.encode()).hexdigest()[:16])
torch.distributed.barrier()
torch.distributed.destroy_process_group()
