"""A host without dlrun is sent a copy, which is gone after the job."""

import re
import signal
from pathlib import Path

import pytest

from support import DLRUN
from support.main_job import run_main_job
from support.mpi import OPEN_MPI, world
from support.processes import wait_until
from support.remote import DEEP_TREE, guard_and_agent, install, the_error
from support.slurm import salloc

BARE = {"PATH": "/usr/bin:/bin"}
WHERE = ["sh", "-c", "readlink /proc/$PPID/exe"]
IDLE = ["sh", "-c", "echo up; exec sleep 600"]


def seen_from(cluster, host, path):
    return Path(f"/proc/{cluster.holder_pid(host)}/root/{path}")


def copies(cluster, *hosts):
    """Whole or in part. A scratch folder has the same kind of name."""
    places = [seen_from(cluster, host, base) for host in hosts or cluster.nodes for base in ["tmp", "dev/shm"]]
    folders = [folder for place in places for folder in place.glob("dlrun-" + "[0-9a-f]" * 16)]
    parcels = [file for place in places for file in place.glob("dlrun-parcel-*")]
    return parcels + [folder for folder in folders if (folder / "bin").exists() or (folder / "try").exists()]


def assert_nothing_is_left(cluster):
    wait_until(lambda: not copies(cluster), lambda: f"the removal of {copies(cluster)}")


def is_sent(prefix):
    return bool(re.fullmatch(r"dlrun-[0-9a-f]{16}", prefix.name))


def test_the_main_job_over_ssh(ssh_cluster):
    """n1 is sent a copy, and passes it on to n2."""
    start = [install(ssh_cluster), "-H", "n[1-4]:2"]
    prefixes = run_main_job(ssh_cluster, *start, ranks=8, env=BARE | DEEP_TREE)
    assert [is_sent(prefix) for prefix in prefixes.values()] == [True] * 4
    assert_nothing_is_left(ssh_cluster)


@pytest.mark.parametrize("before", [salloc("-N2 --gres=gpu:2"), []], ids=["salloc", "login_node"])
def test_the_main_job_under_slurm(slurm_cluster, before):
    prefixes = run_main_job(slurm_cluster, *before, install(slurm_cluster), "-N2", "-g2", ranks=4, env=BARE)
    assert [is_sent(prefix) for prefix in prefixes.values()] == [True] * 2
    assert_nothing_is_left(slurm_cluster)


@pytest.mark.parametrize("way", [["-H", "n[1-4]"], ["-N4", "-n4"]], ids=["ssh", "srun"])
def test_only_the_hosts_without_dlrun_run_a_copy(slurm_cluster, way):
    dlrun = install(slurm_cluster, "n1", "n3")
    job = slurm_cluster.run(dlrun, *way, "sh", "-c", "echo $(hostname) $(readlink /proc/$PPID/exe)", env=BARE)
    assert [is_sent(Path(line.split()[1]).parents[1]) for line in job.lines] == [False, True, False, True]
    assert_nothing_is_left(slurm_cluster)


def test_a_heterogeneous_job(slurm_cluster):
    """Each component gets its own broadcast, which must not reach the other's nodes."""
    job = slurm_cluster.run(*salloc("-N1 : -N2"), install(slurm_cluster), "-v", "--nproc-per-node=1", *WHERE, env=BARE)
    assert sorted(re.findall(r"step \d+(\+\d)\.\d with sbcast", job.stderr)) == ["+0", "+1"]
    assert [is_sent(Path(line).parents[1]) for line in job.lines] == [True] * 3
    assert_nothing_is_left(slurm_cluster)


def test_a_node_with_dlrun_removes_the_broadcast_as_the_job_starts(slurm_cluster):
    job = slurm_cluster.start(*salloc("-w n[1-2]"), install(slurm_cluster, "n1"), "-n2", *IDLE, env=BARE)
    job.wait_for("^up$", count=2)
    wait_until(lambda: not copies(slurm_cluster, "n1"), "the removal of the parcel")
    slurm_cluster.run("scancel", *slurm_cluster.jobs())
    job.wait(None)
    assert_nothing_is_left(slurm_cluster)


def test_a_broadcast_to_a_node_with_no_room(make_cluster):
    cluster = make_cluster(2, slurm=True)
    start = [*salloc("-N2"), install(cluster, "n1"), "-n2", "hostname"]
    cluster.run_as_root("n1", "chmod", "755", "/tmp")
    assert cluster.run(*start, env=BARE).lines == ["n1", "n2"]
    assert_nothing_is_left(cluster)

    cluster.run_as_root("n1", "mount", "-o", "remount,size=1m", "/dev/shm")
    assert "cannot be sent there: sbcast exited" in the_error(cluster.run(*start, env=BARE, status=125))
    assert_nothing_is_left(cluster)


def test_nothing_is_sent_where_dlrun_is(ssh_cluster):
    said = ssh_cluster.run(install(ssh_cluster, "n1"), "-v", "-H", "n1,n2", "true", env=BARE).stderr
    assert re.findall(r"sending a copy of dlrun to (.*)", said) == ["n2"]


def test_open_mpi_runs_from_a_copy(ssh_cluster):
    assert ssh_cluster.run(install(ssh_cluster), "-H", "n1,n2", OPEN_MPI, env=BARE).lines == world(1, 1)


def test_the_program_alone_sends_itself_and_says_what_it_lacks(ssh_cluster):
    alone = f"/tmp/alone-{ssh_cluster.directory.name}"
    ssh_cluster.run("cp", DLRUN, alone)
    assert ssh_cluster.run(alone, "-H", "n1", "hostname", env=BARE).lines == ["n1"]
    error = the_error(ssh_cluster.run(alone, "-H", "n1", "--audit-writes", "true", env=BARE, status=125))
    assert "libdlrun-guard.so' on n1" in error
    assert_nothing_is_left(ssh_cluster)


@pytest.mark.parametrize("victim", ["guard", "agent", "launcher"])
def test_the_copy_is_private_and_outlives_no_crash(ssh_cluster, victim):
    job = ssh_cluster.start(install(ssh_cluster), "-H", "n1", *IDLE, env=BARE)
    job.wait_for("^up$")
    [folder] = copies(ssh_cluster, "n1")
    assert folder.stat().st_mode & 0o777 == 0o700
    guard, agent = guard_and_agent(ssh_cluster, "n1")
    {"guard": guard, "agent": agent, "launcher": ssh_cluster.processes("head", "dlrun")[-1]}[victim].kill()
    job.wait(None)
    wait_until(lambda: not folder.exists(), "the removal of the copy")


def test_a_later_copy_removes_one_that_was_abandoned_but_not_one_in_use(ssh_cluster):
    dlrun = install(ssh_cluster)
    job = ssh_cluster.start(dlrun, "-H", "n1", *IDLE, env=BARE)
    job.wait_for("^up$")
    [in_use] = copies(ssh_cluster, "n1")
    abandon = "mkdir -p /tmp/dlrun-0123456789abcdef/bin && touch -d '1 hour ago' /tmp/dlrun-*"
    ssh_cluster.run("sh", "-c", abandon, host="n1")
    ssh_cluster.run(dlrun, "-H", "n1", "true", env=BARE)
    wait_until(lambda: copies(ssh_cluster, "n1") == [in_use], "the other copies to go")
    job.send_signal(signal.SIGTERM)
    job.wait(None)
    assert_nothing_is_left(ssh_cluster)


def test_the_flag_does_not_remove_an_installation(ssh_cluster):
    dlrun = install(ssh_cluster)
    ssh_cluster.run(dlrun, "--agent=stdio", "--sent")
    ssh_cluster.run(dlrun, "--version")


def test_awkward_nodes(make_cluster):
    cluster = make_cluster(1)
    dlrun = install(cluster)

    def place(**options):
        done = cluster.run(dlrun, "-H", "n1", *WHERE, env=BARE, **options)
        assert_nothing_is_left(cluster)
        return done if options else Path(done.stdout).parents[2]

    cluster.set_startup_file("printf 'a banner with no newline'")
    for shell in ["tcsh", "zsh", "bash"]:
        cluster.set_shell(shell)
        assert place() == Path("/tmp")

    for folder in ["/tmp", "/var/tmp"]:
        cluster.run_as_root("n1", "sh", "-c", "mount --rbind $0 $0 && mount -o remount,bind,noexec $0", folder)
    assert place() == Path("/dev/shm")

    cluster.run_as_root("n1", "sh", "-c", "mount -o remount,size=1m /dev/shm && mkdir -m 777 '/run/my own'")
    cluster.set_startup_file("export XDG_RUNTIME_DIR='/run/my own'")
    assert place() == Path("/run/my own")
    assert not list(seen_from(cluster, "n1", "run/my own").iterdir())

    cluster.set_startup_file("HOME=/tmp")
    error = the_error(place(status=125))
    assert "dlrun was not found on n1" in error
    assert "has room and lets a program run" in error
    assert not list(seen_from(cluster, "n1", "tmp").glob("dlrun-*"))


def test_a_damaged_copy_is_not_run(ssh_cluster):
    """The client changes one byte of the program on its way."""
    relay = """#!/usr/bin/python3
import os, select, subprocess, sys, threading
client = subprocess.Popen(["ssh", *sys.argv[1:]], stdin=subprocess.PIPE)
def relay(position=0):
    while select.select([0], [], []) and (piece := bytearray(os.read(0, 65536))):
        if position <= 1_000_000 < position + len(piece):
            piece[1_000_000 - position] ^= 1
        position += len(piece)
        client.stdin.write(piece)
        client.stdin.flush()
threading.Thread(target=relay, daemon=True).start()
os._exit(client.wait())
"""
    start = [install(ssh_cluster), "--ssh", ssh_cluster.write("relay", relay), "-H", "n1"]
    assert "what arrived has another SHA-256" in the_error(ssh_cluster.run(*start, "true", env=BARE, status=125))
    assert_nothing_is_left(ssh_cluster)


@pytest.mark.parametrize("way", [["-H", "n1,n2"], ["-N2", "-n2", "--slurm-arg=--nodelist=n1,n2"]], ids=["ssh", "srun"])
def test_a_node_of_another_architecture(make_cluster, way):
    cluster = make_cluster(2, slurm="-H" not in way)
    uname = cluster.write("uname", "#!/bin/sh\necho s390x\n")
    cluster.run_as_root("n2", "mount", "--bind", uname, "/usr/bin/uname")
    error = the_error(cluster.run(install(cluster), "-q", *way, "true", env=BARE, status=125))
    assert "dlrun was not found on n2" in error
    assert "the node is s390x" in error
    assert "--remote-dlrun" in error
    assert_nothing_is_left(cluster)
