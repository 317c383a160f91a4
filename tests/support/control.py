"""Workers and steps for the tests of signals, requeueing and dlrun-ctl."""

import json
import shlex

from support.processes import wait_until
from support.slurm import Batch, await_job_states

# Prints "RANK NAME" for each SIGUSR1 and SIGUSR2, and ends when the file "end" exists. With an argument it first forks
# a child with the same handlers, as a data loader does. Python's own handlers would merge two signals in quick
# succession, but its wake-up pipe gets a byte for each.
_COUNT = """
import os, select, signal, sys
name = os.environ["RANK"]
for number in [signal.SIGUSR1, signal.SIGUSR2]:
    signal.signal(number, lambda *_: None)
if sys.argv[1:] and os.fork() == 0:
    name = "loader"
caught, wake = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(wake)
os.write(1, f"{name} up\\n".encode())
while not os.path.exists("end"):
    if select.select([caught], [], [], 0.05)[0]:
        os.write(1, f"{name} {signal.Signals(os.read(caught, 1)[0]).name}\\n".encode())
if sys.argv[1:] and name != "loader":
    os.wait()
"""
COUNT_SIGNALS = ["python", "-ISc", _COUNT]
COUNTING_JOB = ["dlrun", "--nproc-per-node=2", *COUNT_SIGNALS]
_EACH_ONCE = sorted(f"{rank} SIGUSR{number}" for rank in range(4) for number in [1, 2])


def signals_counted(job):
    return [line for line in job.lines if " SIGUSR" in line]


def submit_line(cluster, request, *argv, how="exec"):
    return Batch(cluster, f"-w n[1-2] {request}", "true", before=f"{how} {shlex.join(argv)} 2>err")


def expect_one_usr1(cluster, job):
    """Signals take one way through dlrun, so a second SIGUSR1 would arrive before this SIGUSR2."""
    job.wait_for("SIGUSR1", count=4)
    cluster.run("dlrun-ctl", "signal", "USR2", job.id)
    job.wait_for("SIGUSR2", count=4)
    cluster.write("end", "")
    await_job_states(cluster)
    assert signals_counted(job) == _EACH_ONCE
    assert "dlrun:" not in job.stderr


def status(cluster, *arguments, **options):
    return json.loads(cluster.run("dlrun-ctl", "status", "--json", *arguments, **options).stdout)


def await_status(cluster, condition):
    def current():
        done = cluster.run("dlrun-ctl", "status", "--json", status=None)
        found = done.status == 0 and json.loads(done.stdout)
        return found if found and condition(found) else None

    return wait_until(current, "the job's status to change")


def rank_states(found):
    return [rank["state"] for rank in found["ranks"]]
