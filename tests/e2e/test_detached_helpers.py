"""What a rank starts in a session of its own outlives it, long enough to tidy up."""

import signal
from pathlib import Path

import pytest

from support.layouts import printed_pids
from support.processes import wait_until

# As wandb's service does, the helper serves its rank to the last, and finishes once the rank has gone.
WITH_SERVICE = """
import os, signal, subprocess, sys

SERVICE = '''
import sys, time
for line in sys.stdin:
    print(line, end="", flush=True)
time.sleep(1)  # The upload.
open("finished", "w").close()
'''
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
unblock = lambda: signal.pthread_sigmask(signal.SIG_SETMASK, [])
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
service = subprocess.Popen([sys.executable, "-ISc", SERVICE], start_new_session=True, preexec_fn=unblock, **pipes)
service.stdin.write(f"rank {os.getpid()}\\n")
print(service.stdout.readline(), end="")
signal.sigwait([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
service.stdin.write("last metrics\\n")
print(service.stdout.readline(), end="")
while sys.argv[1:]:
    signal.pause()
"""

WITH_SHARED_MEMORY = """
import os, signal, sys, torch
from multiprocessing import shared_memory

torch.multiprocessing.set_sharing_strategy("file_system")
tensor = torch.zeros(1000).share_memory_()
block = shared_memory.SharedMemory(create=True, size=1000)
if sys.argv[1] == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    block.unlink()  # Its tracker is in the rank's group, and would be killed with it under torchrun too.
print("rank", os.getpid())
print(*(line.split()[-1] for line in open("/proc/self/maps") if "/dev/shm/" in line and "deleted" not in line))
signal.pause()
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_service_lives_through_a_stop_and_finishes_after_its_rank(dlrun, name):
    job = dlrun.start("-n1", dlrun.write("train.py", WITH_SERVICE))
    printed_pids(job, "rank", 1)
    job.send_signal(signal.Signals[name])
    assert "last metrics" in job.wait(-signal.Signals[name]).lines
    assert (dlrun.directory / "finished").exists()


def test_a_service_finishes_after_a_success(dlrun):
    job = dlrun.start("-n1", dlrun.write("train.py", WITH_SERVICE))
    printed_pids(job, "rank", 1)
    job.send_signal(signal.SIGUSR1)
    assert job.wait().stderr == ""
    assert (dlrun.directory / "finished").exists()


def test_a_service_finishes_after_a_rank_that_had_to_be_killed(dlrun):
    job = dlrun.start("-n1", "--grace=500ms", dlrun.write("train.py", WITH_SERVICE), "for ever")
    printed_pids(job, "rank", 1)
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)
    assert (dlrun.directory / "finished").exists()


@pytest.mark.parametrize("end", ["stopped", "killed", "deaf"])
def test_nothing_stays_in_shared_memory(dlrun, torch_env, end):
    job = dlrun.start("-n1", "--grace=1s", dlrun.write("train.py", WITH_SHARED_MEMORY), end, env=torch_env)
    files = [Path(name) for name in job.wait_for("^/dev/shm/.*\n")[0].split()]
    assert any(file.name.startswith("torch_") for file in files)
    (rank,) = [process for process in job.descendants() if process.pid in printed_pids(job, "rank", 1)]
    rank.kill() if end == "killed" else job.send_signal(signal.SIGTERM)
    wait_until(lambda: job.status is not None, "the job's end")
    left = [file for file in files if file.exists()]
    for file in left:
        file.unlink()
    assert left == []
