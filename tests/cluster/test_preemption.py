"""SIGUSR1 and SIGUSR2 under Slurm, which here signals every process of a step (proctrack/linuxproc)."""

import signal

import pytest

from support.control import COUNT_SIGNALS, COUNTING_JOB, expect_one_usr1, submit_line
from support.processes import wait_until
from support.remote import guard_and_agent


@pytest.mark.parametrize(
    ("how", "flags"), [("exec", []), ("exec", ["--batch"]), ("trap : USR1;", ["--full"]), ("srun", [])]
)
def test_scancel_reaches_each_rank_once(slurm_cluster, how, flags):
    job = submit_line(slurm_cluster, "", *COUNTING_JOB, how=how)
    job.wait_for(" up$", count=4)
    slurm_cluster.run("scancel", "--signal=USR1", *flags, job.id)
    expect_one_usr1(slurm_cluster, job)


def test_scancel_with_the_whole_job_inside_one_task(slurm_cluster):
    job = submit_line(slurm_cluster, "", "dlrun", "--via=local", "-n4", *COUNT_SIGNALS, how="srun -N1 -n1")
    job.wait_for(" up$", count=4)
    slurm_cluster.run("scancel", "--signal=USR1", job.id)
    expect_one_usr1(slurm_cluster, job)


@pytest.mark.parametrize("hosts", [["n2"], ["n1", "n2"]], ids=["one", "all"])
def test_signals_to_slurms_tasks_alone(slurm_cluster, hosts):
    """That is what proctrack/cgroup sends."""
    job = slurm_cluster.start("dlrun", "-N2", "--slurm-arg=--nodelist=n[1-2]", *COUNTING_JOB[1:], "with a loader")
    job.wait_for(" up$", count=8)
    (job.id,) = slurm_cluster.jobs()
    for guard, _ in [guard_and_agent(slurm_cluster, host) for host in hosts]:
        guard.send_signal(signal.SIGUSR1)
    expect_one_usr1(slurm_cluster, job)


def test_a_signal_that_no_rank_catches_is_held_back(slurm_cluster):
    job = submit_line(
        slurm_cluster, "", "dlrun", "sh", "-c", "echo up; until [ -e end ]; do sleep 0.05; done; echo done"
    )
    job.wait_for("^up$", count=2)
    slurm_cluster.run("scancel", "--signal=USR1", "--batch", job.id)
    wait_until(lambda: job.stderr, "the warning")
    slurm_cluster.write("end", "")
    job.wait_for("^done$", count=2)
    assert job.stderr.count("SIGUSR1 was not passed") == 1
