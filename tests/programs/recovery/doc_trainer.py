"""doc_trainer.py DIR STEPS [pretrained] [resume]: Transformers' Trainer, which keeps one checkpoint.

With "pretrained" it fine-tunes distilbert/distilgpt2, and otherwise it trains a tiny GPT-2 on random words.
"""

import os
import sys

import torch
from small_model import digest
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2Config,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint


class PrintSteps(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            print("step", state.global_step, flush=True)


folder, steps = sys.argv[1], int(sys.argv[2])
set_seed(0)
if "pretrained" in sys.argv:
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    words = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    sentences = [f"The job was killed at step {step}, and went on from its last checkpoint." for step in range(200)]
    rows = words(sentences, max_length=12, truncation=True, return_tensors="pt")["input_ids"]
else:
    shape = {"vocab_size": 99, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = AutoModelForCausalLM.from_config(GPT2Config(bos_token_id=0, eos_token_id=0, **shape))
    rows = torch.randint(99, (8000, 16))

arguments = TrainingArguments(
    folder,
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=steps,
    save_steps=3,
    save_total_limit=1,
    per_device_train_batch_size=2,
    report_to="none",
    disable_tqdm=True,
)
data = [{"input_ids": row, "labels": row} for row in rows]
trainer = Trainer(model, arguments, train_dataset=data, callbacks=[PrintSteps()])
if "resume" in sys.argv:
    # On several CPU ranks, Transformers 4 loads its optimizer onto "cpu:0", which torch.load does not know.
    torch.serialization.register_package(
        1, lambda _: None, lambda storage, where: storage if where == "cpu:0" else None
    )
trainer.train(get_last_checkpoint(folder) if "resume" in sys.argv and os.path.isdir(folder) else None)
if trainer.is_world_process_zero():
    print("weights", digest(model), flush=True)
