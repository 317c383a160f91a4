"""Ranks that wait for a file system which has stopped answering."""

import json

# FUSE's wait is uninterruptible by the kernel's own account only once a signal has come, as it does for rank 4.
SCRIPT = """import os, signal, sys, time
def load(): os.stat(sys.argv[1] + os.environ["RANK"])
signal.signal(signal.SIGALRM, lambda *_: None)
print("up")
if os.environ["RANK"] == "4": signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
if os.environ["RANK"] in "34": load()
time.sleep(600)
"""


def test_ranks_that_are_stuck_in_the_kernel_are_named_with_their_line(faulty_fs):
    cluster = faulty_fs.cluster
    faulty_fs.truth.mkdir()
    faulty_fs.stall(path="/data*", host="n2", killable=False)
    flags = ["-H", "n1:3,n2:2", "--stall-warning=1", "--hang-timeout=3", "--report=report.json"]
    job = cluster.start("dlrun", *flags, cluster.write("train.py", SCRIPT), faulty_fs.out / "data")
    job.wait_for("ranks 3, 4 are in uninterruptible sleep", stream="stderr")
    job.wait_for("rank 3 on n2 is stuck in the kernel", stream="stderr")
    faulty_fs.heal()
    job.wait(124)
    cause = json.loads((cluster.directory / "report.json").read_text())["cause"]
    assert [(group["ranks"], group["frames"][0]["line"]) for group in cause["stacks"]] == [([3, 4], 2), ([0, 1, 2], 7)]
