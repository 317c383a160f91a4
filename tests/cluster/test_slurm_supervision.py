"""However a job under Slurm ends, nothing of it is left. conftest.py checks the processes and the queue."""

import signal

import pytest

from support.layouts import outlast
from support.processes import wait_until
from support.remote import guard_and_agent, the_error
from support.slurm import Batch, await_job_states, salloc

# Leaves a daemon that only SIGKILL ends. On SIGTERM or SIGINT it cleans up for longer than dlrun would wait to send
# another, and tells what it got.
WORKER = """
import os, signal, subprocess

stops = [signal.SIGTERM, signal.SIGINT]
signal.pthread_sigmask(signal.SIG_BLOCK, [*stops, signal.SIGUSR1])
subprocess.run(["setsid", "--fork", "sleep", "600"])
print("up")
got = [signal.sigwait([*stops, signal.SIGUSR1])]
if got == [signal.SIGUSR1]:
    os._exit(7)
print("stopping")
while more := signal.sigtimedwait(stops, 1):
    got.append(more.si_signo)
print("." * int(os.environ.get("CHATTER", 0)))
with open(f"cleaned-{os.environ['RANK']}", "w") as file:
    file.write(" ".join(signal.Signals(number).name for number in got))
"""
FLAGS = ["-N2", "-g1", "--grace=3s"]
JOB = "-w n[1-2] --gres=gpu:1"

anywhere = pytest.mark.parametrize("before", [salloc(JOB), []], ids=["salloc", "login_node"])


def start(cluster, before, *flags, **options):
    cluster.write("worker.py", WORKER)
    job = cluster.start(*before, "dlrun", "-q", *FLAGS, *flags, "worker.py", **options)
    job.wait_for("^up", count=2)
    return job


def start_in_lasting_job(cluster, request, *flags):
    """The allocation lasts until stdin is closed, so Slurm's own clean-up cannot stand in for dlrun's."""
    return start(cluster, [*salloc(request), "sh", "-c", '"$@" </dev/null; echo "status $?"; cat', "sh"], *flags)


def signals_received(cluster):
    return [path.read_text() for path in sorted(cluster.directory.glob("cleaned-*"))]


def await_empty(cluster, *hosts):
    def left():
        return [str(process) for host in hosts for process in cluster.processes(host)]

    wait_until(lambda: not left(), lambda: f"these to end: {left()}")


def kill(cluster, victim):
    if victim in ("guard", "agent"):
        guard_and_agent(cluster, "n2")[victim == "agent"].kill()
    elif victim == "srun":
        cluster.processes("head", "srun")[0].kill()
    else:
        cluster.processes("head", "dlrun")[victim == "launcher"].kill()


def test_failed_rank(slurm_cluster):
    job = start_in_lasting_job(slurm_cluster, JOB)
    slurm_cluster.processes("n2", "python")[0].send_signal(signal.SIGUSR1)
    job.wait_for("status 7")
    await_empty(slurm_cluster, "n1", "n2")
    job.close_stdin()
    assert "rank 1 on n2" in the_error(job.wait())
    assert signals_received(slurm_cluster) == ["SIGTERM"]


def test_ctrl_c(slurm_cluster):
    job = start(slurm_cluster, [], terminal=True)
    job.write("\x03")
    job.wait(-signal.SIGINT)
    assert signals_received(slurm_cluster) == ["SIGINT"] * 2


@anywhere
def test_scancel(slurm_cluster, before):
    job = start(slurm_cluster, before)
    slurm_cluster.run("scancel", "--me")
    job.wait(143)
    assert signals_received(slurm_cluster) == ["SIGTERM"] * 2


def test_scancel_of_a_batch_job(slurm_cluster):
    slurm_cluster.write("worker.py", WORKER)
    job = Batch(slurm_cluster, JOB, "dlrun", *FLAGS, "worker.py")
    job.wait_for("^up", count=2)
    slurm_cluster.run("scancel", job.id)
    job.wait(143)
    assert signals_received(slurm_cluster) == ["SIGTERM"] * 2


def test_ranks_clean_up_though_the_launcher_dies_with_the_cancelled_job(slurm_cluster):
    """Under proctrack/cgroup, all that a batch script started is killed once SIGTERM has ended the script."""
    job = start(slurm_cluster, salloc(JOB), "-xCHATTER=2000000")
    front, launcher = slurm_cluster.processes("head", "dlrun")
    doomed = [launcher, front, *slurm_cluster.processes("head", "srun")]
    slurm_cluster.run("scancel", "--me")
    job.wait_for("stopping")
    for process in doomed:
        process.kill()
    await_empty(slurm_cluster, "n1", "n2")
    assert signals_received(slurm_cluster) == ["SIGTERM"] * 2


def test_a_job_that_slurm_suspends_is_not_lost_to_the_login_node(slurm_cluster):
    job = slurm_cluster.start("dlrun", "-N2", "-g1", "--node-timeout=2", "sh", "-c", "echo up; cat")
    job.wait_for("^up$", count=2)
    [number] = slurm_cluster.jobs()
    slurm_cluster.run_as_root("head", "scontrol", "suspend", number)
    wait_until(lambda: guard_and_agent(slurm_cluster, "n2")[1].state == "T")
    outlast(2)
    slurm_cluster.run_as_root("head", "scontrol", "resume", number)
    job.close_stdin()
    job.wait()


def test_frozen_agent(slurm_cluster):
    job = start_in_lasting_job(slurm_cluster, JOB, "--node-timeout=3s", "--grace=200ms")
    guard_and_agent(slurm_cluster, "n2")[1].send_signal(signal.SIGSTOP)
    job.wait_for("status 125")
    await_empty(slurm_cluster, "n1", "n2")
    job.close_stdin()
    assert "lost node n2" in the_error(job.wait())


def test_sigterm_for_slurms_task_alone_reaches_the_ranks(slurm_cluster):
    """That is what scancel does under proctrack/cgroup."""
    job = start(slurm_cluster, salloc(JOB))
    for host in ["n1", "n2"]:
        guard_and_agent(slurm_cluster, host)[0].send_signal(signal.SIGTERM)
    job.wait(143)
    assert signals_received(slurm_cluster) == ["SIGTERM"] * 2


STATUS_AFTER_SIGKILL = {"front": 137, "launcher": 125, "srun": 125, "guard": 125, "agent": 125}


@pytest.mark.parametrize("victim", STATUS_AFTER_SIGKILL)
def test_sigkill_inside_an_allocation(slurm_cluster, victim):
    job = start_in_lasting_job(slurm_cluster, JOB, "--grace=200ms")
    kill(slurm_cluster, victim)
    assert job.wait_for(r"status (\d+)") == [str(STATUS_AFTER_SIGKILL[victim])]
    await_empty(slurm_cluster, "n1", "n2")
    wait_until(lambda: not slurm_cluster.run("squeue", "--steps", "--noheader").stdout, "the step to end")
    job.close_stdin()
    job.wait()


@pytest.mark.parametrize("victim", STATUS_AFTER_SIGKILL)
def test_sigkill_gives_dlruns_own_allocation_back(slurm_cluster, victim):
    job = start(slurm_cluster, [], "--grace=200ms")
    kill(slurm_cluster, victim)
    job.wait(-signal.SIGKILL if victim == "front" else 125)
    assert ("srun was killed by SIGKILL" in job.stderr) == (victim == "srun")
    await_job_states(slurm_cluster)


def test_cut_cable(make_cluster):
    cluster = make_cluster(2, slurm=True)
    job = start(cluster, [], "--node-timeout=3s", "--grace=200ms")
    cluster.cut("n2")
    assert "lost node n2" in the_error(job.wait(125))
    await_empty(cluster, "head", "n1", "n2")
    await_job_states(cluster, "COMPLETING")  # Given back. Slurm itself waits for n2.


def test_power_loss(make_cluster):
    cluster = make_cluster(2, slurm=True)
    job = start_in_lasting_job(cluster, JOB, "--node-timeout=3s", "--grace=200ms")
    cluster.crash("n2")
    job.wait_for("status 125")
    await_empty(cluster, "n1")
    job.close_stdin()
    assert "lost node n2" in the_error(job.wait())
