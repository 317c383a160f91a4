"""dlrun on a login node, where it asks for the allocation itself."""

import signal

import pytest

from support.layouts import outlast
from support.remote import the_error
from support.slurm import PRINT_GRANT, await_job_states, salloc


@pytest.fixture
def blocker(slurm_cluster):
    """A job that holds every node until its stdin is closed."""
    job = slurm_cluster.start(*salloc("-N4 --exclusive"), "sh", "-c", "echo holding; exec cat")
    job.wait_for("holding")
    return job


def queue(cluster, *flags, **options):
    job = cluster.start("dlrun", "-N2", *flags, "echo", "ran", **options)
    job.wait_for("queued and waiting", stream="stdout" if options.get("terminal") else "stderr")
    return job


def release(blocker):
    blocker.close_stdin()
    blocker.wait()


def test_asks_for_gpus_and_a_cpu_for_each_worker(slurm_cluster):
    done = slurm_cluster.run("dlrun", "-N2", "-g3", *PRINT_GRANT)
    assert done.lines == ["n1 3 0,1,2"] * 3 + ["n2 3 0,1,2"] * 3


def test_slurm_arguments_reach_the_request(slurm_cluster):
    flags = [f"--slurm-arg={word}" for word in ["--nodelist=n[3-4]", "--cpus-per-gpu=4", "--job-name=a b"]]
    script = "echo $SLURMD_NODENAME $SLURM_CPUS_ON_NODE $SLURM_JOB_NAME"
    done = slurm_cluster.run("dlrun", "-N2", "-g2", *flags, "sh", "-c", script)
    assert done.lines == ["n3 8 a b"] * 2 + ["n4 8 a b"] * 2


def test_time_in_the_queue_is_not_start_time(slurm_cluster, blocker):
    job = queue(slurm_cluster, "--start-timeout=3s")
    outlast(2)
    release(blocker)
    assert job.wait().lines == ["ran", "ran"]


def test_ctrl_c_withdraws_the_request(slurm_cluster, blocker):
    job = queue(slurm_cluster, terminal=True)
    job.write("\x03")
    job.wait(-signal.SIGINT)
    await_job_states(slurm_cluster, "RUNNING")
    release(blocker)


@pytest.mark.parametrize("victims", [[0], [1], [1, 0]], ids=["front", "launcher", "both"])
def test_sigkill_withdraws_the_request(slurm_cluster, blocker, victims):
    job = queue(slurm_cluster)
    processes = slurm_cluster.processes("head", "dlrun")
    for victim in victims:
        processes[victim].kill()
    assert job.wait(None).status != 0
    await_job_states(slurm_cluster, "RUNNING")
    release(blocker)


def test_scancel_of_the_request(slurm_cluster, blocker):
    job = queue(slurm_cluster)
    slurm_cluster.run("scancel", "--me", "--state=PENDING")
    assert "cancelled while it waited in Slurm's queue" in job.wait(125).stderr
    release(blocker)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-N2 -g5", "Requested node configuration is not available"),
        ("-N2 --slurm-arg=--partition=absent", "Invalid partition name"),
        ("-N2 --slurm-arg=--no-such-option", "unrecognized option"),
        ("-N2 --slurm-arg=--ntasks=3", "cannot be passed to srun"),
    ],
    ids=["gpus", "partition", "unknown_option", "refused_option"],
)
def test_impossible_request(slurm_cluster, flags, reason):
    done = slurm_cluster.run("dlrun", *flags.split(), "echo", "ran", status=125)
    assert reason in the_error(done)
    assert done.stdout == ""


def test_request_that_slurm_can_never_meet_says_why(slurm_cluster):
    job = slurm_cluster.start("dlrun", "-N5", "true")
    # Slurm 22.05 queues it for ever, and 24.11 refuses it.
    if job.wait_for("queued and waiting|Unable to allocate", stream="stderr") == ["queued and waiting"]:
        job.send_signal(signal.SIGTERM)
        assert "Requested partition configuration not available" in job.wait(-signal.SIGTERM).stderr
    else:
        assert "Requested node configuration is not available" in job.wait(125).stderr
