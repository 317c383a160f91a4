"""saves_fallback.py KIND: saves twice, spoils the second checkpoint and fails. A restart loads the newest one."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

kind = sys.argv[1]
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.Linear(1, 1)

if kind == "torch_save":

    def save(path):
        torch.save(model.state_dict(), path)

    def load(path):
        model.load_state_dict(torch.load(path))

elif kind == "ignite":
    from ignite.handlers import Checkpoint, DiskSaver

    def save(path):
        DiskSaver(path.parent)(model.state_dict(), path.name)

    def load(path):
        Checkpoint.load_objects({"model": model}, path)

elif kind == "accelerate":
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    accelerator.prepare(model)
    save, load = accelerator.save_state, accelerator.load_state

else:
    import torch.distributed.checkpoint as dcp

    def save(path):
        dcp.save({"model": model}, checkpoint_id=path)

    def load(path):
        dcp.load({"model": model}, checkpoint_id=path)


folder = Path("out")
folder.mkdir(exist_ok=True)
saved = sorted(folder.iterdir())
dist.barrier()
if saved:
    load(saved[-1])
    print("loaded", model.bias.item(), flush=True)
    dist.barrier()
    dist.destroy_process_group()
    sys.exit()

for step in (1, 2):
    model.bias.data.fill_(step)
    save(folder / f"step-{step}")
dist.barrier()
if rank == 0:
    for path in [folder / "step-2", *folder.glob("step-2/*")]:
        if path.is_file():
            os.truncate(path, 10)
dist.barrier()
os._exit(1)
