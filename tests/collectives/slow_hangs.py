"""More hangs in real PyTorch jobs, under the default timeouts."""

import re

TIMEOUT = 200
PRELUDE = """import threading, time, torch, torch.distributed as dist
def log():
    while True: print(time.sleep(0.5) or "memory: fine", flush=True)
threading.Thread(target=log, daemon=True).start()
dist.init_process_group("gloo")
rank, total = dist.get_rank(), torch.ones(1)
for _ in range(3): dist.all_reduce(total)
"""


def test_ranks_that_all_wait_for_a_message_are_named_although_a_thread_prints(dlrun, torch_env):
    dlrun.write("train.py", PRELUDE + "if rank == 0: dist.recv(total, 1)\nelse: dist.irecv(total, 0).wait()\n")
    job = dlrun.start("-n2", "train.py", env=torch_env)
    job.wait_for("ranks 0, 1 seem to wait for other ranks", stream="stderr", timeout=TIMEOUT)
    job.wait_for(r"rank 0 is at \S*train.py:8 in <module>; rank 1 is at \S*train.py:9 in", stream="stderr")
    job.send_signal(15)
    job.wait(-15)


def test_a_deadlock_is_restarted_even_if_it_looks_like_the_last(dlrun, torch_env):
    """The script may have got on, with saves that dlrun does not see."""
    dlrun.write("train.py", PRELUDE + "dist.barrier() if rank else dist.all_reduce(total)\n")
    done = dlrun.run("-n2", "--max-restarts=2", "train.py", env=torch_env, status=124, timeout=TIMEOUT)
    assert re.findall(r"restart (\d) of", done.stderr) == ["1", "2"]
