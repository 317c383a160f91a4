"""The output directory across real hosts, each of which has its own /tmp."""

import shutil
import sys
from pathlib import Path

import pytest

from support.layouts import await_file
from support.output import SAVE, folder, manifest, steps
from support.remote import ALL_NODES, DEEP_TREE, private_tmp, the_error


class PerNode:
    """Jobs with --output-per-node in the hosts' /tmp."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.out = Path("/tmp", cluster.directory.name)

    def run(self, hosts, *argv, **options):
        __tracebackhide__ = True
        return self.cluster.run("dlrun", "-H", hosts, "--output-dir", self.out, "--output-per-node", *argv, **options)

    def on(self, host):
        return private_tmp(self.cluster, host) / self.out.name


@pytest.fixture
def per_node(ssh_cluster):
    return PerNode(ssh_cluster)


def test_a_shared_directory_is_written_from_the_writers_host(ssh_cluster):
    argv = ["dlrun", *ALL_NODES, "--output-dir=out", "--writer=n3", "--checksum", "sh", "-c"]
    ssh_cluster.run(
        *argv, 'echo $RANK $(hostname) | dlrun-out publish who --writer && exec "$@"', "sh", *SAVE, 1, env=DEEP_TREE
    )
    out = ssh_cluster.directory / "out"
    assert (out / "who").read_text() == "0 n3\n"
    assert [file["path"] for file in manifest(out, 1)["files"]] == [f"shard{rank}" for rank in range(4)]


def test_every_node_that_does_not_share_it_is_named(ssh_cluster, per_node):
    done = ssh_cluster.run("dlrun", *ALL_NODES, "--output-dir", per_node.out, "echo", "x", env=DEEP_TREE, status=125)
    for text in ["is not shared", "n2", "n3", "n4", "--output-per-node"]:
        assert text in the_error(done).replace("n[2-4]", "n2 n3 n4")
    assert done.stdout == ""
    assert not any(per_node.on(host).exists() for host in ["n2", "n3", "n4"])


def test_every_node_that_cannot_write_is_named(ssh_cluster):
    out = ssh_cluster.write("out/file", "").parent
    for host in ["n2", "n4"]:
        ssh_cluster.run_as_root(host, "mount", "--bind", "-o", "ro", out, out)
    for flags in [[], ["--output-per-node"]]:
        done = ssh_cluster.run("dlrun", *ALL_NODES, "--output-dir=out", *flags, "echo", "x", status=125)
        for text in ["n2", "n4", "Read-only file system"]:
            assert text in the_error(done)
        assert "n3" not in done.stderr
        assert done.stdout == ""


def test_a_job_on_another_host_is_refused(ssh_cluster):
    first = ssh_cluster.start("dlrun", "-H", "n1", "--output-dir=out", "sh", "-c", f"echo up; {await_file('go')}")
    first.wait_for("^up$")
    second = ssh_cluster.run("dlrun", "-H", "n2", "--output-dir=out", "true", status=125)
    assert "is in use by job" in the_error(second)
    assert " on n1" in second.stderr
    ssh_cluster.write("go", "")
    first.wait()


def test_each_node_keeps_its_part(per_node):
    script = ["sh", "-c", 'echo $RANK | dlrun-out publish who --writer && exec "$@"', "sh"]
    per_node.run("n1:2,n2:2", "--keep-last=2", "--checksum", *script, *SAVE, 1, 2, 3)
    for node, host in enumerate(["n1", "n2"]):
        out = per_node.on(host)
        assert (out / "who").read_text() == f"{2 * node}\n"
        assert steps(out) == [2, 3]
        assert manifest(out, 3)["part"] == {"node_rank": node, "count": 2}
        assert [file["path"] for file in manifest(out, 3)["files"]] == [f"shard{2 * node}", f"shard{2 * node + 1}"]

    shutil.rmtree(folder(per_node.on("n2"), 3))
    done = per_node.run("n1:2,n2:2", *SAVE)
    assert done.lines == ["resumed 2"] * 4
    assert "it is missing on n2" in done.stderr


def test_parts_need_the_same_nodes_in_the_same_order(per_node):
    per_node.run("n1,n2", *SAVE, 1)
    for hosts, problem in [("n2,n1", "same order"), ("n1", "same nodes"), ("n1,n3", "missing on n3")]:
        done = per_node.run(hosts, "--keep-last=1", *SAVE, 2, status=125)
        assert problem in the_error(done)
        assert ("is damaged" in done.stderr) == ("missing" in problem)
        assert done.stdout == ""
    assert per_node.run("n1,n2", *SAVE).lines == ["resumed 1"] * 2


@pytest.mark.parametrize("tidied", [["n1"], ["n2"], ["n1", "n2"]], ids="+".join)
def test_a_commit_that_reached_one_node_is_never_offered(ssh_cluster, per_node, tidied):
    per_node.run("n1,n2", *SAVE, 1, 2)
    name = folder(per_node.on("n1"), 2).name
    for host in ["n1", "n2"]:
        (per_node.on(host) / ".dlrun/open" / name).touch()
    (folder(per_node.on("n2"), 2) / "dlrun-manifest.json").unlink()

    for host in tidied:
        ssh_cluster.run("dlrun-out", "gc", per_node.out, host=host)
        assert "step-00000001-" in ssh_cluster.run("dlrun-out", "latest", per_node.out, host=host).stdout
    done = per_node.run("n1,n2", "-q", *SAVE)
    assert (done.lines, done.stderr) == (["resumed 1"] * 2, "")
    assert steps(per_node.on("n1")) == steps(per_node.on("n2")) == [1]


def test_nodes_that_share_a_directory_keep_one_part_in_it(ssh_cluster, per_node):
    shared = ssh_cluster.write("shared/file", "").parent
    for host in ["n1", "n3"]:
        per_node.on(host).symlink_to(shared)
    script = ["sh", "-c", 'echo same | dlrun-out publish config --writer && exec "$@"', "sh"]
    per_node.run("n1,n2,n3", "--keep-last=1", "--checksum", *script, *SAVE, 1, 2)
    assert [file["path"] for file in manifest(shared, 2)["files"]] == ["shard0", "shard2"]
    assert (shared / "config").read_text() == (per_node.on("n2") / "config").read_text() == "same\n"
    # Either of the two may come to hold the claim.
    for _ in range(3):
        assert per_node.run("n1,n2,n3", *SAVE).lines == ["resumed 2"] * 3


def test_scratch_is_on_each_node_and_goes_even_if_locked(ssh_cluster):
    script = 'cd "$DLRUN_SCRATCH" && mkdir -p a/b && touch a/b/c && chmod 0 a/b a && echo $DLRUN_HOST "$PWD"'
    found = dict(map(str.split, ssh_cluster.run("dlrun", "-H", "n1,n2", "sh", "-c", script).lines))
    assert list(found) == ["n1", "n2"]
    for host, path in found.items():
        assert not (private_tmp(ssh_cluster, host) / Path(path).relative_to("/tmp").parent).exists()


def test_another_user_cannot_use_the_socket(ssh_cluster):
    script = f"echo $DLRUN_SOCKET $DLRUN_JOB_ID; {await_file('go')}"
    job = ssh_cluster.start("dlrun", "-H", "n1", "--output-dir=out", "sh", "-c", script)
    [(address, job_id)] = job.wait_for(r"^@(\S+) (\S+)$")
    # The real clients would refuse the agent first, so this speaks the protocol itself.
    greet = f"""
import os, socket, struct, sys
os.setuid(int(sys.argv[1]))
fields = [b"hello", b"1", b"{job_id}", b"0", b"0"]
client = socket.socket(socket.AF_UNIX)
client.connect("\\0{address}")
try:
    client.sendall(struct.pack("<I", 5) + b"".join(struct.pack("<I", len(field)) + field for field in fields))
    print(client.recv(100).endswith(b"ok"))
except ConnectionError:
    print(False)
"""
    owner = ssh_cluster.directory.stat().st_uid
    for user, is_served in [(owner + 1, False), (owner, True)]:
        assert ssh_cluster.run_as_root("n1", sys.executable, "-c", greet, user) == f"{is_served}\n"
    ssh_cluster.write("go", "")
    job.wait()
