"""Rank 3 dies after the first all-reduce. Rank 0 prints the milliseconds from then to the next attempt's all-reduce."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

rank, attempt = int(os.environ["RANK"]), os.environ["TORCHELASTIC_RESTART_COUNT"]
store, _, size = next(dist.rendezvous("env://"))
# torchrun's store still holds the last attempt's addresses.
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == size
if attempt == "0":
    dist.barrier()
    if rank == 3:
        Path("death").write_text(str(time.monotonic()))
        os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()
if rank == 0:
    print((time.monotonic() - float(Path("death").read_text())) * 1000)
dist.barrier()
dist.destroy_process_group()
