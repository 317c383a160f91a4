"""Data-parallel training over Gloo in which one rank suffers a fault. The other ranks know nothing of it."""

import atexit
import datetime
import gc
import json
import os
import signal
import sys
import threading
import time
import types

# Halves the cost of the import. Only tracing and compiling need that module.
gc.disable()
sys.modules["torch._meta_registrations"] = types.ModuleType("unused")
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

gc.freeze()
gc.enable()

fault = types.SimpleNamespace(**json.loads(sys.argv[1]))
is_culprit = int(os.environ["RANK"]) == fault.rank


def strike():
    os.write(1, f"struck {fault.rank}\n".encode())
    if fault.kind == "exception":
        raise ValueError("the injected fault")
    if fault.kind == "segfault":
        import ctypes

        ctypes.string_at(0)
    os.kill(os.getpid(), getattr(signal, fault.kind))


def train():
    weights = torch.ones(fault.size, requires_grad=True)
    for step in range(10**9):
        if is_culprit and step == fault.step:
            if fault.kind == "exception":
                strike()
            threading.Timer(fault.delay, strike).start()  # Wherever the main thread then is.
        weights.square().sum().backward()
        dist.all_reduce(weights.grad)
        weights.grad = None


torch.set_num_threads(1)
dist.init_process_group("gloo")
torch.ones(1, requires_grad=True).sum().backward()  # The first call is slow.
dist.barrier()
# Ranks start seconds apart, so the short timeout begins only now.
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=fault.timeout))
if is_culprit and fault.linger == "atexit":
    atexit.register(time.sleep, fault.seconds)
try:
    train()
finally:
    if fault.destroys:
        dist.destroy_process_group()
    if is_culprit and fault.linger == "finally":
        time.sleep(fault.seconds)
