"""The emulated machine does what the other tests here take for granted."""

import os

from support import wait_until


def test_the_machine_has_no_network_card():
    assert os.listdir("/sys/class/net") == ["lo"]


def test_each_host_has_its_own_cache_of_nfs(nfs_cluster):
    assert f"vers={nfs_cluster.nfs}," in nfs_cluster.run("findmnt", "--target", ".", "-no", "OPTIONS").stdout
    script = "test -e late; echo $?; read go; test -e late; echo $?"
    early = nfs_cluster.start("sh", "-c", script, host="n2")
    early.wait_for("^1$")
    nfs_cluster.write("late", "")
    early.write("\n")
    assert early.wait().stdout == "1\n1\n"
    nfs_cluster.run("test", "-e", "late", host="n1")


def test_a_write_waits_for_a_stalled_server(nfs_cluster):
    writer = nfs_cluster.start("sh", "-c", "echo up; read go; echo text >file", host="n1")
    writer.wait_for("^up$")
    with nfs_cluster.stalled_server():
        writer.write("\n")
        wait_until(lambda: [process.state for process in nfs_cluster.processes("n1", "sh")] == ["D"])
        assert not (nfs_cluster.directory / "file").exists()
    writer.wait()
    assert (nfs_cluster.directory / "file").read_text() == "text\n"


def test_slurm_puts_a_task_in_a_cgroup(cgroup_cluster):
    assert "/job_" in cgroup_cluster.run("srun", "cat", "/proc/self/cgroup").stdout
