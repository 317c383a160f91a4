import socket

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([2.0**rank])).backward()
total = model.module.weight.grad.item() * size
print(f"rank {rank} of {size} on {socket.gethostname()}: sum {total:g}")
del model  # It would keep Gloo's threads alive, and they can abort Python's exit.
dist.destroy_process_group()
