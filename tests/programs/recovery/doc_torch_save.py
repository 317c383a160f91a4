"""doc_torch_save.py DIR STEPS: DistributedDataParallel, with one snapshot file that rank 0 writes again and again."""

import os
import sys

import torch
import torch.distributed as dist
from small_model import digest, loss_at, make_model

folder, steps = sys.argv[1], int(sys.argv[2])
snapshot_path = os.path.join(folder, "snapshot.pt")
dist.init_process_group("gloo")
rank = dist.get_rank()
os.makedirs(folder, exist_ok=True)

model = make_model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
done = 0
if os.path.exists(snapshot_path):
    snapshot = torch.load(snapshot_path)
    model.load_state_dict(snapshot["model"])
    optimizer.load_state_dict(snapshot["optimizer"])
    done = snapshot["step"]
parallel = torch.nn.parallel.DistributedDataParallel(model)

for step in range(done + 1, steps + 1):
    optimizer.zero_grad()
    loss_at(parallel, step, rank).backward()
    optimizer.step()
    if rank == 0:
        print("step", step, flush=True)
        if step % 3 == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, snapshot_path)

if rank == 0:
    print("weights", digest(model), flush=True)
dist.destroy_process_group()
