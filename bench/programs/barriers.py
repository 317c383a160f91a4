"""Prints the microseconds that one barrier takes: barriers.py dlrun|gloo."""

import functools
import sys
import time

import dlrun

ROUNDS = 1000
job = dlrun.current()
if sys.argv[1] == "gloo":
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    barrier = torch.distributed.barrier
else:
    barrier = functools.partial(job.barrier, "round")

barrier()
started = time.perf_counter()
for _ in range(ROUNDS):
    barrier()
if job.is_writer:
    print((time.perf_counter() - started) / ROUNDS * 1e6)
job.barrier("end")
