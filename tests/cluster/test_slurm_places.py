"""The places inside a Slurm job from which dlrun can be started."""

import json
import socket
import time

import pytest

from support.network import captured_packets
from support.slurm import PRINT_GRANT, Batch, dlrun_without_info, dlrun_without_libslurm, salloc

WHOAMI = ["sh", "-c", "echo $RANK $DLRUN_HOST"]
JOB = "-w n[1-2] --gres=gpu:2"
FOUR_RANKS = ["0 n1", "1 n1", "2 n2", "3 n2"]


def test_batch_script(slurm_cluster):
    job = Batch(slurm_cluster, JOB, "dlrun", *WHOAMI).wait()
    assert (job.lines, job.stderr) == (FOUR_RANKS, "")


def test_salloc(slurm_cluster):
    done = slurm_cluster.run(*salloc(JOB), "dlrun", *WHOAMI)
    assert (done.lines, done.stderr) == (FOUR_RANKS, "")


@pytest.mark.parametrize(
    ("flags", "lines"), [([], ["n1 1 0"]), (["-N2"], ["n1 4 0,1"] * 2 + ["n2 4 0,1"] * 2)], ids=["its_node", "the_job"]
)
def test_a_step_of_one_task_holds_unless_more_nodes_are_asked_for(slurm_cluster, flags, lines):
    step = ["srun", "-N1", "-n1", "-wn1", "-c1", "--gres=gpu:1"]
    done = slurm_cluster.run(*salloc(f"{JOB} -c4"), *step, "dlrun", *flags, *PRINT_GRANT)
    assert done.lines == lines


def test_interactive_shell(slurm_cluster):
    shell = slurm_cluster.start("srun", *JOB.split(), "--pty", "sh", env={"PS1": "ready>"}, terminal=True)
    shell.wait_for("ready>")
    shell.write("""dlrun sh -c 'echo "rank $RANK"; [ $RANK != 0 ] || { read word; echo "got $word"; }'\n""")
    assert sorted(shell.wait_for(r"rank (\d)", count=4)) == ["0", "1", "2", "3"]
    shell.write("hello\n")
    shell.wait_for("got hello")
    shell.wait_for("ready>", count=2)
    shell.write("exit $?\n")
    shell.wait()


def test_two_jobs_at_once_in_one_allocation(slurm_cluster):
    # No rank ends before all eight run.
    slurm_cluster.write(
        "meet",
        """#!/bin/sh
touch "here-$1-$RANK"
until [ "$(ls here-* | wc -l)" = 8 ]; do sleep 0.05; done
echo "$1 $DLRUN_JOB_ID $MASTER_PORT"
""",
    )
    done = slurm_cluster.run(*salloc(JOB), "sh", "-ec", "dlrun meet a & dlrun --overlap meet b; wait $!")
    assert len(done.lines) == 8
    first, second = (line.split() for line in set(done.lines))
    assert all(ours != theirs for ours, theirs in zip(first, second, strict=True))


@pytest.mark.parametrize("before", [salloc("-N4"), []], ids=["salloc", "login_node"])
def test_deep_tree(slurm_cluster, before):
    done = slurm_cluster.run(*before, "dlrun", "-N4", *WHOAMI, env={"DLRUN_FAN_OUT": 2})
    assert done.lines == ["0 n1", "1 n2", "2 n3", "3 n4"]


@pytest.mark.parametrize("before", [salloc(JOB), []], ids=["salloc", "login_node"])
def test_streams_carry_the_workers_bytes_and_nothing_of_sruns(slurm_cluster, before):
    data = bytes(range(256)) * 1000
    script = '[ $RANK != 3 ] || { cat; echo "to stderr" >&2; }'
    done = slurm_cluster.run(*before, "dlrun", "-N2", "-g2", "--stdin=3", "sh", "-c", script, input=data)
    assert done.stdout_bytes == data
    if before:
        assert done.stderr == "to stderr\n"
    else:
        assert [line for line in done.stderr.splitlines() if "dlrun: srun: job " not in line] == ["to stderr"]


def test_no_call_for_an_agent_lands_on_the_launchers_own_host(slurm_cluster):
    """srun may have the agent's port there, and a stranger's connection stalls it."""
    slurm_cluster.add_decoy(address="172.17.0.1/16")
    with captured_packets(slurm_cluster, "head") as frames:
        slurm_cluster.run(*salloc(JOB), "dlrun", "true")
    tcp = [frame for frame in frames if frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_TCP]
    called = {socket.inet_ntoa(frame[30:34]) for frame in tcp if frame[47] == 0x02}  # SYN alone.
    assert slurm_cluster.address("n1") in called
    assert not called & {"127.0.0.1", "172.17.0.1"}


def test_dry_run_knows_the_job_and_starts_no_step(slurm_cluster):
    script = "dlrun --dry-run --json true >plan && srun -N1 -n1 --gpus=1 printenv SLURM_STEP_ID"
    submitted = int(time.time())
    done = slurm_cluster.run(*salloc("-w n[1-2] -n3 --gpus-per-task=2 --time=10"), "sh", "-c", script)
    assert done.stdout == "0\n"
    plan = json.loads((slurm_cluster.directory / "plan").read_text())
    assert (plan["source"], plan["world_size"]) == ("slurm", 6)
    assert [rank["host"] for rank in plan["ranks"]] == ["n1"] * 4 + ["n2"] * 2
    assert submitted - 1 <= plan["end_time"] - 600 <= time.time()


def test_scontrol_tells_what_libslurm_does_from_any_component(slurm_cluster):
    request = "-w n[1-2] -n3 --gpus-per-task=2 --time=10 : -w n3 --gres=gpu:1 --time=10"
    script = (
        "for job in $SLURM_JOB_ID $SLURM_JOB_ID_HET_GROUP_1; do SLURM_JOB_ID=$job $0 --dry-run --json true >$job; done"
        "; dlrun --dry-run --json true >plan"
    )
    slurm_cluster.run(*salloc(request), "sh", "-c", script, dlrun_without_libslurm(slurm_cluster))
    plans = [json.loads(path.read_text()) for path in slurm_cluster.directory.iterdir()]
    assert [[rank["host"] for rank in plan["ranks"]] for plan in plans] == [["n1"] * 4 + ["n2"] * 2 + ["n3"]] * 3
    [(end_time, is_provisional)] = {(plan["end_time"], plan["provisional"]) for plan in plans}
    assert end_time and not is_provisional


def test_dry_run_without_the_controllers_answer_is_provisional(slurm_cluster):
    done = slurm_cluster.run(*salloc(JOB), dlrun_without_info(slurm_cluster), "-v", "--dry-run", "--json", "true")
    assert json.loads(done.stdout)["provisional"]
    assert "going by Slurm's variables alone" in done.stderr
