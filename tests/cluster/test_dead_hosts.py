"""A host that is down never holds up a job that can do without it."""

import json

import pytest

from support.network import filter_input
from support.remote import DEEP_TREE
from support.slurm import salloc

FLAGS = ["--spares=1", "--max-restarts=1"]
WHERE = ["sh", "-c", "echo $DLRUN_ATTEMPT $RANK $DLRUN_HOST"]
FAILS_ONCE = ["sh", "-c", "[ $DLRUN_ATTEMPT = 1 ] && echo $DLRUN_ATTEMPT $RANK $DLRUN_HOST"]


@pytest.fixture(params=["silent", "refusing", "unknown"])
def dead(request, ssh_cluster):
    """The name of a host whose packets vanish, that has no sshd, or that does not resolve."""
    if request.param == "unknown":
        return "gone"
    filter_input(ssh_cluster, "n4", "tcp dport 22 " + ("drop" if request.param == "silent" else "reject"))
    return "n4"


def test_a_dead_spare_delays_neither_the_end_nor_a_restart(ssh_cluster, dead):
    assert ssh_cluster.run("dlrun", "-H", f"n1,{dead}", *FLAGS, *WHERE).lines == ["0 0 n1"]
    assert ssh_cluster.run("dlrun", "-H", f"n1,{dead}", *FLAGS, *FAILS_ONCE).lines == ["1 0 n1"]


def test_a_spare_takes_the_place_of_a_dead_host_at_no_cost(ssh_cluster, dead):
    flags = [*FLAGS, "--node-timeout=2", "--report=r.json"]
    for hosts, tree in [(f"n1,{dead},n2", {}), (f"{dead},n1,n2", {}), (f"{dead},n1,n2,n3", DEEP_TREE)]:
        done = ssh_cluster.run("dlrun", "-H", hosts, *flags, *WHERE, env=tree)
        assert done.lines == [f"0 {rank} n{rank + 1}" for rank in range(hosts.count(","))]
        assert f"takes the place of {dead}" in done.stderr
        assert len(json.loads((ssh_cluster.directory / "r.json").read_text())["attempts"]) == 1


def test_a_job_that_may_shrink_starts_without_a_dead_host(ssh_cluster, dead):
    flags = ["--min-nodes=2", "--max-restarts=1", "--node-timeout=2"]
    done = ssh_cluster.run("dlrun", "-H", f"n1,{dead},n2", *flags, *WHERE)
    assert (done.lines, f"starting without {dead}" in done.stderr) == (["0 0 n1", "0 1 n2"], True)


def test_too_many_dead_hosts_end_the_job_at_once(ssh_cluster):
    assert "cannot reach" in ssh_cluster.run("dlrun", "-H", "n1,gone,lost", *FLAGS, *WHERE, status=125).stderr


def test_no_spare_stands_in_for_a_host_that_may_hold_checkpoints(ssh_cluster):
    flags = [*FLAGS, "--output-dir=/tmp/out", "--output-per-node"]
    done = ssh_cluster.run("dlrun", "-H", "n1,gone,n2", *flags, *WHERE, status=125)
    assert (done.stdout, "it may hold checkpoints" in done.stderr) == ("", True)


def test_a_spare_takes_the_place_of_a_node_that_slurm_cannot_reach(slurm_cluster):
    job = slurm_cluster.start(
        *salloc("-w n[1-3] --no-kill"), "sh", "-c", 'echo up; read go; exec "$@"', "sh",
        *["dlrun", *FLAGS, "--node-timeout=3", *WHERE],
    )  # fmt: skip
    job.wait_for("^up$")
    slurm_cluster.crash("n2")
    job.write("\n")
    assert job.wait_for(r"^0 \d n\d$", count=2) and "Slurm cannot start a task on n2" in job.stderr
    assert job.wait().lines == ["0 0 n1", "0 1 n3", "up"]
