"""doc_dcp.py DIR STEPS [async|process]: torch.distributed.checkpoint, with a folder for each save.

With "async" a thread writes the save, and with "process" another process does.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from small_model import digest, loss_at, make_model
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.checkpoint.stateful import Stateful


class AppState(Stateful):
    def __init__(self, model, optimizer):
        self.model, self.optimizer = model, optimizer

    def state_dict(self):
        model_state, optimizer_state = get_state_dict(self.model, self.optimizer)
        return {"model": model_state, "optimizer": optimizer_state}

    def load_state_dict(self, state):
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])


def main(folder, steps, kind=None):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    savers = dist.new_group(backend="gloo")  # Or a thread's collectives would mix with those of the gradients.
    model = torch.nn.parallel.DistributedDataParallel(make_model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    state = {"app": AppState(model, optimizer)}

    os.makedirs(folder, exist_ok=True)
    done = max((int(name.split("_")[1]) for name in os.listdir(folder)), default=0)
    if done:
        dcp.load(state, checkpoint_id=f"{folder}/step_{done}")

    saving = None
    for step in range(done + 1, int(steps) + 1):
        optimizer.zero_grad()
        loss_at(model, step, rank).backward()
        optimizer.step()
        if rank == 0:
            print("step", step, flush=True)
        if step % 3 == 0 and kind:
            if saving:
                saving.result()
            saving = dcp.async_save(
                state,
                checkpoint_id=f"{folder}/step_{step}",
                process_group=savers,
                async_checkpointer_type=AsyncCheckpointerType("thread" if kind == "async" else kind),
            )
        elif step % 3 == 0:
            dcp.save(state, checkpoint_id=f"{folder}/step_{step}")

    if saving:
        saving.result()
    if rank == 0:
        print("weights", digest(model), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
