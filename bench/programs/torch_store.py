"""Rank 0 runs PyTorch's own TCPStore server, and rank 1 the program that calls it."""

import os
import resource
import sys

if os.environ["RANK"] == "1":
    os.execv(sys.argv[1], sys.argv[1:])

import torch.distributed as dist

_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=True).wait(["done"])
