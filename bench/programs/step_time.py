"""step_time.py watched|held SECONDS: prints the percentage of a CPU-bound DDP job's time that the hook's thread takes.

Two jobs differ by more than that, and so do two seconds of one job. But the thread runs at moments that the clock
decides. So the steps from each such moment on are compared with those just before it.
"""

import gc
import statistics
import sys
import time

import torch
import torch.distributed as dist

WINDOW = 3  # In steps. A delay of one rank reaches the other in the next.
WARM_UP = 100
mode, seconds = sys.argv[1], int(sys.argv[2])

dist.init_process_group("gloo")
torch.set_num_threads(1)
layers = [layer for _ in range(24) for layer in (torch.nn.Linear(64, 64), torch.nn.GELU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(512, 64)


def seconds_of_step() -> float:
    started = time.perf_counter()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    return time.perf_counter() - started


(watcher,) = (it for it in gc.get_objects() if type(it).__name__ == "_Watcher")
time_to_sample = sys.modules[watcher.__module__]._time_to_next_sample
if mode == "held":
    watcher._lock.acquire()
usual = torch.tensor(statistics.median(seconds_of_step() for _ in range(WARM_UP)))
dist.broadcast(usual, 0)
step = usual.item()

times: list[float] = []
middles: list[int] = []
for number in range(round(seconds / step)):
    times.append(seconds_of_step())
    # A long step is more likely to be the last before such a moment, so that one is on neither side.
    if time_to_sample(watcher._interval) < step and number > (middles[-1] if middles else 0) + 2 * WINDOW:
        middles.append(number)
delays = [sum(times[it + 1 : it + 1 + WINDOW]) - sum(times[it - WINDOW : it]) for it in middles[:-1]]
if dist.get_rank() == 0:
    print(100 * statistics.mean(delays) / watcher._interval)
dist.destroy_process_group()
