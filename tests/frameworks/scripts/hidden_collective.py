import sys

import torch
import torch.distributed as dist
from ignite.handlers import DiskSaver

print("imported", file=sys.stderr)
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    saver = DiskSaver("checkpoints")
dist.all_reduce(torch.ones(1))
