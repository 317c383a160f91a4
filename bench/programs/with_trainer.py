"""A Transformers run that knows nothing of its launcher. It looks for its own newest whole checkpoint."""

import time
from typing import Any

import torch
from steps import FOLDER, RANK, SAVE_STEPS, STEPS, end_step
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

# On several CPU ranks, the Trainer loads its optimizer onto "cpu:0", which torch.load does not know.
torch.serialization.register_package(1, lambda _: None, lambda storage, where: storage if where == "cpu:0" else None)


class Steps(TrainerCallback):  # type: ignore[misc]
    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        end_step(state.global_step)


def newest_checkpoint() -> str | None:
    last_files = ["trainer_state.json", "rng_state_0.pth", "rng_state_1.pth"]
    whole = [
        folder
        for folder in FOLDER.glob("checkpoint-*")
        if all((folder / name).exists() and (folder / name).stat().st_size for name in last_files)
    ]
    return str(max(whole, key=lambda it: int(it.name.partition("-")[2]))) if whole else None


torch.manual_seed(0)
shape = {"vocab_size": 99, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **shape))
data = [{"input_ids": row, "labels": row} for row in torch.randint(99, (8000, 16))]
arguments = TrainingArguments(
    str(FOLDER),
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=STEPS,
    save_steps=SAVE_STEPS,
    save_total_limit=2,
    per_device_train_batch_size=2,
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=data, callbacks=[Steps()])
trainer.accelerator.wait_for_everyone()
began = time.monotonic()
trainer.train(newest_checkpoint())
if RANK == 0:
    FOLDER.with_suffix(".seconds").write_text(str(time.monotonic() - began))
torch.distributed.destroy_process_group()
