"""What a node's workers take from the user's shell, and what from the site."""

import json
import stat

import pytest

from support.slurm import salloc

REPORT = """
import os, resource
open(f"shard{os.environ['RANK']}", "w")
print(*(resource.getrlimit(getattr(resource, "RLIMIT_" + name))[0] for name in os.environ["NAMES"].split()))
"""


def after(cluster, settings, *argv, names):
    cluster.write("report.py", REPORT)
    return cluster.run("bash", "-ec", f'{settings}; exec "$@"', "bash", *argv, env={"NAMES": names})


@pytest.mark.parametrize("flags", [[], ["--preload=json"]], ids=["plain", "preloaded"])
def test_umask_and_limits_reach_every_node(ssh_cluster, flags):
    settings = "umask 077; ulimit -Sn 900; ulimit -Ss 16384; ulimit -St 5000"
    argv = ["dlrun", "-H", "head,n1", "--log-dir=logs", *flags, "report.py"]
    assert after(ssh_cluster, settings, *argv, names="NOFILE STACK CPU").lines == [f"900 {16 << 20} 5000"] * 2
    for name in ["shard0", "shard1", "logs/rank1.out"]:
        assert stat.S_IMODE((ssh_cluster.directory / name).stat().st_mode) == 0o600


def test_the_nodes_hard_limit_holds_and_a_login_nodes_ceilings_stay_behind(make_cluster):
    cluster = make_cluster(1)
    cluster.set_startup_file("ulimit -Sn 500; ulimit -Hn 700; ulimit -Sl 64")
    settings = "ulimit -Sn 900; ulimit -t 600; ulimit -v 8000000; ulimit -l 32"
    job = after(cluster, settings, "dlrun", "-H", "n1", "report.py", names="NOFILE CPU AS MEMLOCK")
    assert job.stdout == f"700 -1 -1 {64 << 10}\n"
    done = after(cluster, settings, "dlrun", "--check", "--json", "-H", "n1", names="")
    (node,) = json.loads(done.stdout)["check"]["nodes"]
    assert (node["nofile"], node["memlock_bytes"]) == (700, 64 << 10)


def test_under_slurm_the_site_decides(make_cluster):
    cluster = make_cluster(2, slurm=True, slurm_conf=["TaskProlog={home}/prolog", "PropagateResourceLimitsExcept=CPU"])
    lines = ["export CACHE=/local/$SLURMD_NODENAME", "export GLOO_SOCKET_IFNAME=ib0", "export SLURM_TMPDIR=/tmp"]
    cluster.write(cluster.home / "prolog", "\necho ".join(["#!/bin/sh", *lines, "unset PROXY"]))
    env = {"CACHE": "/head", "PROXY": "head", "SLURM_TMPDIR": "/head", "MINE": "kept", "odd.name": "kept"}
    show = ["printenv", "CACHE", "GLOO_SOCKET_IFNAME", "SLURM_TMPDIR", "MINE", "odd.name"]
    job = cluster.run(*salloc("-N2"), "dlrun", *show, env=env)
    assert job.lines == sorted(["/local/n1", "/local/n2", *["ib0", "/tmp", "kept", "kept"] * 2])
    job = cluster.run("dlrun", "--via=srun", "-x", "CACHE", "sh", "-c", "echo $CACHE ${PROXY-unset}", env=env)
    assert job.stdout == "/head unset\n"
    job = cluster.run("dlrun", "-N1", "--slurm-arg=--export=NONE", "printenv", "MINE", env=env)
    assert job.stdout == "kept\n"

    # Slurm passes the login node's memlock on, although the node allows more.
    most = int(cluster.run("bash", "-c", "ulimit -Hl | sed s/unlimited/0/").stdout) * 1024 or -1
    settings = "umask 077; ulimit -Sn 900; ulimit -St 5000; ulimit -l 32"
    job = after(cluster, settings, "dlrun", "--via=srun", "report.py", names="NOFILE CPU MEMLOCK")
    assert job.stdout == f"900 -1 {most}\n"
    assert stat.S_IMODE((cluster.directory / "shard0").stat().st_mode) == 0o600
