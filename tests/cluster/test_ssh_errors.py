"""A job that cannot start on one host starts on none, and one message says where and why."""

import shutil

import pytest

from support import DLRUN
from support.network import filter_input
from support.remote import DEEP_TREE, delay_login, the_error

MARK = ["touch", "started"]


def refusal(cluster, *argv, status=125, program="dlrun", **options):
    __tracebackhide__ = True
    job = cluster.run(program, *argv, status=status, **options)
    assert job.stdout == ""
    assert not list(cluster.directory.rglob("started"))
    assert not cluster.processes("head")
    assert "dlrun: hint: " in job.stderr
    return the_error(job)


@pytest.mark.parametrize("tree", [{}, DEEP_TREE], ids=["flat", "deep"])
def test_unknown_host(ssh_cluster, tree):
    ssh_cluster.write("hosts", "n1\nn2\nnowhere\n")
    error = refusal(ssh_cluster, "--hostfile=hosts", *MARK, env=tree)
    assert "cannot reach nowhere (hosts:3)" in error
    assert "Could not resolve hostname" in error


def test_many_unknown_hosts_give_one_message(ssh_cluster):
    assert "cannot reach gone" in refusal(ssh_cluster, "-H", "n1,gone[1-9]", *MARK)


@pytest.mark.parametrize(
    ("line", "cause", "check"),
    [
        ("10.77.9.9", "Network is unreachable", "ssh -o BatchMode=yes 10.77.9.9"),
        ("n2 port=2222", "Connection refused", "ssh -p 2222 -o BatchMode=yes n2"),
        ("nobody@n2", "Permission denied", "ssh -l nobody -o BatchMode=yes n2"),
    ],
    ids=["no-route", "no-sshd", "no-login"],
)
def test_ssh_fails(ssh_cluster, line, cause, check):
    ssh_cluster.write("hosts", f"n1\n{line}\n")
    error = refusal(ssh_cluster, "--hostfile=hosts", *MARK)
    assert "(hosts:2)" in error
    assert cause in error
    assert f"`{check} true`" in error


def test_unknown_host_key_asks_no_question(ssh_cluster):
    job = ssh_cluster.start("dlrun", "--ssh", "ssh -o UserKnownHostsFile=/dev/null", "-H", "n1", *MARK, terminal=True)
    assert "cannot reach n1" in job.wait(125).stdout
    assert "Host key verification failed" in job.stdout
    assert "`ssh -o UserKnownHostsFile" in job.stdout


def test_no_ssh_client(ssh_cluster):
    assert "no-ssh" in refusal(ssh_cluster, "--ssh=no-ssh", "-H", "n1", *MARK)


def test_start_timeout(make_cluster):
    cluster = make_cluster(3)
    filter_input(cluster, "n3", "drop")
    error = refusal(cluster, "--start-timeout=2s", "-H", "n[1-3]", *MARK, env=DEEP_TREE)
    assert "did not start within 2s: no answer from" in error
    assert "n3" in error


def test_things_missing_on_one_host(make_cluster):
    cluster = make_cluster(2)
    program = cluster.write("tools/train", "#!/bin/sh\ntouch started\n")
    directory = cluster.write("runs/first/notes", "").parent
    dlrun = shutil.copy(DLRUN, cluster.write("bin/dlrun", ""))
    for path in [program, directory, dlrun]:
        cluster.hide("n2", path)

    error = refusal(cluster, "-H", "n1,n2", program, status=127)
    assert "train" in error
    assert "does not exist on n2" in error

    error = refusal(cluster, "-H", "n1,n2", *MARK, cwd=directory)
    assert str(directory) in error
    assert "on n2: No such file or directory" in error

    error = refusal(cluster, "--remote-dlrun", dlrun, "-H", "n1,n2", *MARK, program=dlrun)
    assert "dlrun was not found on n2" in error
    assert "--remote-dlrun" in error

    cluster.set_startup_file(f"PATH={DLRUN.parent}:$PATH")
    programs = cluster.run(dlrun, "-H", "n1,n2", "sh", "-c", "readlink /proc/$PPID/exe").lines
    assert set(programs) == {str(dlrun), str(DLRUN)}


def broken_on_n2(cluster, commands):
    script = f'#!/bin/sh\n[ "$(hostname)" = n2 ] || exec {DLRUN} "$@"\n{commands}\n'
    return ["--remote-dlrun", cluster.write("other-dlrun", script), "-H", "n1,n2"]


def test_version_mismatch(ssh_cluster):
    options = broken_on_n2(ssh_cluster, "echo dlrun-agent 999 42.0.0 n2 words of the future; exec cat >received")
    assert "version mismatch: n2 has dlrun 42.0.0 (protocol 999)" in refusal(ssh_cluster, *options, *MARK)
    received = ssh_cluster.directory / "received"
    assert not received.exists() or received.read_bytes() == b""


def test_dlrun_that_cannot_load(ssh_cluster):
    complaint = "error while loading shared libraries: libuv.so.1"
    error = refusal(ssh_cluster, *broken_on_n2(ssh_cluster, f"echo '{complaint}' >&2; exit 127"), *MARK)
    assert "dlrun did not start on n2" in error
    assert complaint in error


def test_a_slow_start_names_the_missing_nodes(ssh_cluster):
    launched = ssh_cluster.start("dlrun", "-H", "n1,n2,n3", *delay_login(ssh_cluster, "n2"), "true")
    # Beside it, to share the wait.
    joining = ["dlrun", "--nnodes=2", "--master-addr=n3", "--master-port=23457"]
    env = {"DLRUN_SECRET": "only the nodes of this job know it"}
    first = ssh_cluster.start(*joining, "--node-rank=0", "true", host="n3", env=env)
    launched.wait_for("^dlrun: still starting: no answer from n2$", stream="stderr")
    first.wait_for("^dlrun: still starting: .*node rank 1", stream="stderr")
    ssh_cluster.write("log-in", "")
    ssh_cluster.run(*joining, "--node-rank=1", "true", host="n4", env=env)
    launched.wait()
    first.wait()
