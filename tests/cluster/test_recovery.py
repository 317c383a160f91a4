"""Jobs that lose a rank, a host or the network, and go on."""

import json
import re
from pathlib import Path

import pytest

from support import EXAMPLES, wait_until
from support.slurm import Batch

TRAINING_TIMEOUT = 400
QUICK = ["--node-timeout=1", "--max-restarts=3"]
FIRST_WAITS = ["sh", "-c", "[ $DLRUN_ATTEMPT = 0 ] || exec echo last $RANK $DLRUN_HOST; echo up; exec sleep 600"]

# Each attempt's ranks append to one file as fast as they can, so its lines show whether two attempts overlapped.
WRITER = """echo up; while [ $DLRUN_ATTEMPT = 0 ]; do echo 0 >>log; sleep 0.01; done
for _ in $(seq 20); do echo 1 >>log; sleep 0.01; done; echo last $RANK $DLRUN_HOST"""


def last_ranks(job):
    return sorted(re.findall(r"^last (.*)$", job.wait().stdout, re.MULTILINE))


def test_training_survives_a_killed_rank_a_powered_off_host_and_a_partition(ssh_cluster, torch_env):
    # The ranks wait at each checkpoint for the test's leave to go on.
    ssh_cluster.write(
        "gated.py",
        f"""import os, runpy, time, dlrun
checkpoint = dlrun.Job.checkpoint
def gated(job, step, **options):
    while step > int(open("limit").read() or 0): time.sleep(0.02)
    return checkpoint(job, step, **options)
dlrun.Job.checkpoint = gated
runpy.run_path("{EXAMPLES / "resume.py"}", run_name="__main__")
""",
    )
    flags = ["-H", "n1,n2,n3", "--spares=1", "--max-restarts=3", "--node-timeout=3", "--report=r.json"]
    flags.append("--preload=torch,torch._dynamo")  # The run that it must equal starts plainly.
    ssh_cluster.write("limit", "5")
    job = ssh_cluster.start(
        "dlrun", *flags, "--output-dir=broken", "gated.py", "--every=5", "--steps=20", env=torch_env
    )

    def after_step(step, fault):
        job.wait_for(f"^step {step}:", timeout=TRAINING_TIMEOUT)
        fault()
        job.wait_for("^dlrun: rank 1 on n2|^dlrun: lost node", count=step // 5, stream="stderr")
        ssh_cluster.write("limit", str(step + 5))

    def kill_rank():
        pythons = ssh_cluster.processes("n2", "python")
        [rank] = [it for it in pythons if b"DLRUN_PRELOAD=" not in Path(f"/proc/{it.pid}/environ").read_bytes()]
        rank.kill()

    after_step(5, kill_rank)
    after_step(10, lambda: ssh_cluster.crash("n1"))
    after_step(15, lambda: ssh_cluster.cut("n3"))
    ssh_cluster.heal("n3")
    job.wait(timeout=TRAINING_TIMEOUT)

    attempts = json.loads((ssh_cluster.directory / "r.json").read_text())["attempts"]
    assert [attempt["hosts"] for attempt in attempts] == [["n1", "n2"]] * 2 + [["n2", "n3"]] * 2
    causes = [(attempt["cause"]["kind"], attempt["cause"]["host"]) for attempt in attempts[:3]]
    assert causes == [("signal", "n2"), ("node_lost", "n1"), ("node_lost", "n3")]
    assert job.wait_for(r"^resumed at step (\d+)") == ["5", "10", "15"]
    unbroken = ssh_cluster.run(
        "dlrun",
        "-H",
        "n2,n3",
        "--output-dir=unbroken",
        EXAMPLES / "resume.py",
        "--steps=20",
        env=torch_env,
        timeout=TRAINING_TIMEOUT,
    )
    weights = re.findall(r"weights (\w+) after step 20", job.stdout + unbroken.stdout)
    assert weights == weights[:1] * 4


@pytest.mark.parametrize("fan_out", [64, 2], ids=["flat", "inner"])
def test_a_writer_that_is_cut_off_has_stopped_before_the_next_one_starts(ssh_cluster, fan_out):
    flags = ["-H", "n2,n1,n3,n4", "--spares=1", "--output-dir=out", *QUICK]  # With a fan-out of 2, n1 heads n3.
    job = ssh_cluster.start("dlrun", *flags, "sh", "-c", WRITER, env={"DLRUN_FAN_OUT": fan_out})
    job.wait_for("^up$", count=3)
    ssh_cluster.cut("n1")
    assert last_ranks(job) == ["0 n2", "1 n3", "2 n4"]
    lines = (ssh_cluster.directory / "log").read_text().split()
    assert (lines, lines[0], lines[-1]) == (sorted(lines), "0", "1")
    assert not ssh_cluster.processes("n1", "sh")
    ssh_cluster.heal("n1")
    ssh_cluster.crash("n1")


def test_the_job_shrinks_to_its_fewest_nodes(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-H", "n[1-3]", "-n6", "--min-nodes=2", *QUICK, *FIRST_WAITS)
    job.wait_for("^up$", count=6)
    ssh_cluster.crash("n2")
    assert last_ranks(job) == ["0 n1", "1 n1", "2 n3", "3 n3"]


def test_the_loss_of_a_spare_does_not_disturb_the_job(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-H", "n[1-3]", "--spares=1", *QUICK, "sh", "-c", "echo up $DLRUN_ATTEMPT; cat")
    job.wait_for("^up", count=2)
    # The job does not wait for a spare. This socket appears once the head has reached it.
    wait_until(lambda: "@dlrun-hooks-" in ssh_cluster.run("cat", "/proc/net/unix", host="n3").stdout)
    ssh_cluster.crash("n3")
    job.wait_for("lost n3, which has no rank", stream="stderr")
    job.close_stdin()
    assert job.wait().lines == ["up 0"] * 2


def test_when_the_launchers_host_dies_the_nodes_kill_their_ranks(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-H", "n1,n2", *QUICK, *FIRST_WAITS)
    job.wait_for("^up$", count=2)
    ssh_cluster.crash("head")
    wait_until(lambda: not ssh_cluster.processes(name="sleep"))
    ssh_cluster.crash("n1")
    ssh_cluster.crash("n2")


def test_slurms_step_survives_the_loss_of_a_node(slurm_cluster):
    job = Batch(slurm_cluster, "-w n[1-3] --no-kill", "dlrun", "--spares=1", *QUICK, *FIRST_WAITS)
    job.wait_for("^up$", count=2)
    slurm_cluster.crash("n2")
    slurm_cluster.run_as_root("head", "scontrol", "update", "nodename=n2", "state=down", "reason=test")
    assert last_ranks(job) == ["0 n1", "1 n3"]


def test_calls_that_wait_for_a_lost_node_fail_at_once(ssh_cluster):
    script = "trap '' TERM; echo up; [ $RANK = 0 ] || exec sleep 600; dlrun-out checkpoint 1 -- true; echo woken"
    flags = ["-H", "n1,n2", "--output-dir=out", "--node-timeout=1", "--grace=1h"]
    job = ssh_cluster.start("dlrun", *flags, "sh", "-c", script)
    job.wait_for("^up$", count=2)
    ssh_cluster.crash("n2")
    assert "woken" in job.wait(125).stdout


def test_under_srun_a_task_that_was_cut_off_joins_again(slurm_cluster):
    job = slurm_cluster.start(
        "srun", "-K", "--mpi=pmi2", "-w", "n[1-2]", "--ntasks-per-node=2", "dlrun", *QUICK, *FIRST_WAITS
    )
    job.wait_for("^up$", count=4)
    slurm_cluster.cut("n2")
    job.wait_for("lost node n2", stream="stderr")
    slurm_cluster.heal("n2")
    assert last_ranks(job) == ["0 n1", "1 n1", "2 n2", "3 n2"]


def test_a_node_with_a_rank_of_its_own_joins_again_after_a_partition(ssh_cluster):
    meeting = ["dlrun", "--nnodes=2", "--master-addr=n1", *QUICK]
    jobs = [ssh_cluster.start(*meeting, f"--node-rank={rank}", *FIRST_WAITS, host=f"n{rank + 1}") for rank in range(2)]
    jobs[1].wait_for("^up$")
    ssh_cluster.cut("n2")
    jobs[1].wait_for("tries to join again", stream="stderr")
    ssh_cluster.heal("n2")
    assert [last_ranks(job) for job in jobs] == [["0 n1"], ["1 n2"]]


def test_a_guest_does_not_wait_for_a_host_that_was_killed(ssh_cluster):
    jobs = [join(ssh_cluster, host, "--nnodes=2", "--max-restarts=1", *FIRST_WAITS) for host in ["n1", "n2"]]
    jobs[1].wait_for("^up$")
    ssh_cluster.processes("n1", "dlrun")[1].kill()
    assert "the job on n1 has ended without n2" in jobs[1].wait(125).stderr
    jobs[0].wait(125)


def join(cluster, host, *flags):
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--rdzv-conf=last_call_timeout=0", "--node-timeout=1"]
    return cluster.start("dlrun", *meeting, *flags, host=host, env={"DLRUN_SECRET": "known to this job alone"})


def test_nodes_join_a_running_job_and_leave_it(ssh_cluster):
    script = "echo $DLRUN_ATTEMPT: $RANK/$WORLD_SIZE; [ $DLRUN_ATTEMPT = 2 ] || exec sleep 600"
    flags = ["--nnodes=1:3", "--max-restarts=1", "sh", "-c", script]
    first = join(ssh_cluster, "n1", *flags)
    first.wait_for("^0: 0/1$")
    second = join(ssh_cluster, "n2", *flags)
    second.wait_for("^1: 1/2$")
    first.wait_for("^1: 0/2$")
    ssh_cluster.crash("n2")
    assert first.wait().lines == ["0: 0/1", "1: 0/2", "2: 0/1"]


def test_a_new_node_takes_the_place_of_one_that_was_lost(ssh_cluster):
    flags = ["--nnodes=2", "--max-restarts=1", *FIRST_WAITS]
    jobs = [join(ssh_cluster, host, *flags) for host in ["n1", "n2"]]
    for job in jobs:
        job.wait_for("^up$")
    ssh_cluster.crash("n2")
    jobs[0].wait_for("the job needs 2 nodes, but has 1 left; waiting", stream="stderr")
    assert last_ranks(join(ssh_cluster, "n3", *flags)) + last_ranks(jobs[0]) == ["1 n3", "0 n1"]
