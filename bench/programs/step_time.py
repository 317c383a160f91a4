"""step_time.py coarsely|finely|never PAIRS: prints the percentage that such sampling adds to a CPU-bound DDP step.

Two jobs differ by more than that. So one job alternates between blocks with the hook's thread running and held.
"""

import contextlib
import gc
import statistics
import sys
import time

import torch
import torch.distributed as dist

STEPS = 50  # In a block.
sampling, pairs = sys.argv[1], int(sys.argv[2])

dist.init_process_group("gloo")
torch.set_num_threads(1)
layers = [layer for _ in range(24) for layer in (torch.nn.Linear(64, 64), torch.nn.GELU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(512, 64)


def seconds_of_block(is_watched: bool) -> float:
    with contextlib.nullcontext() if is_watched and sampling != "never" else watcher._lock:
        started = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return time.perf_counter() - started


def percent_added(pair: int) -> float:
    seconds = {is_watched: seconds_of_block(is_watched) for is_watched in (pair % 2 == 0, pair % 2 == 1)}
    return 100 * (seconds[True] / seconds[False] - 1)


(watcher,) = (it for it in gc.get_objects() if type(it).__name__ == "_Watcher")
if sampling == "finely":
    watcher._interval = sys.modules[watcher.__module__]._SAMPLE_INTERVALS[sampling]
percent = statistics.median(map(percent_added, range(pairs)))
if dist.get_rank() == 0:
    print(percent)
dist.destroy_process_group()
