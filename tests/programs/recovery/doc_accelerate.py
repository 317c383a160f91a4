"""doc_accelerate.py DIR STEPS: Accelerate's save_state, with automatic names and a limit of one checkpoint."""

import os
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from small_model import digest, loss_at, make_model

folder, steps = sys.argv[1], int(sys.argv[2])
project = ProjectConfiguration(folder, automatic_checkpoint_naming=True, total_limit=1)
accelerator = Accelerator(cpu=True, project_config=project)
model = make_model()
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))

checkpoints = os.path.join(folder, "checkpoints")
if os.path.isdir(checkpoints) and os.listdir(checkpoints):
    project.iteration = 1 + max(int(name.split("_")[1]) for name in os.listdir(checkpoints))
    accelerator.load_state()

for step in range(3 * project.iteration + 1, steps + 1):
    optimizer.zero_grad()
    accelerator.backward(loss_at(model, step, accelerator.process_index))
    optimizer.step()
    accelerator.print("step", step, flush=True)
    if step % 3 == 0:
        accelerator.save_state()

accelerator.print("weights", digest(model), flush=True)
accelerator.end_training()
