"""A job whose head moves to a node, or is lost with its host."""

import re

from support import wait_until

QUICK = ["--node-timeout=2", "--max-restarts=2"]

# Each rank counts until the file `enough` exists. The lines of `writes` show whether two attempts overlapped.
COUNTS = """n=0; until [ -e enough ]; do n=$((n + 1)); echo $DLRUN_ATTEMPT >>writes; echo count $DLRUN_ATTEMPT $DLRUN_HOST $n
sleep 0.02; done; echo last $DLRUN_ATTEMPT $DLRUN_HOST $n"""


def last_lines_in(text):
    return {(int(attempt), host): int(n) for attempt, host, n in re.findall(r"^last (\d+) (\w+) (\d+)$", text, re.M)}


def attempts_that_wrote(cluster):
    lines = (cluster.directory / "writes").read_text().split()
    assert lines == sorted(lines), "two attempts overlapped"
    return sorted(set(lines))


def wait_until_nothing_is_left(cluster):
    """sshd keeps the session of a client whose host has crashed."""
    wait_until(lambda: all(it.name == "sshd" for it in cluster.processes()), lambda: f"the end of {cluster.processes()}")


def test_one_of_two_nodes_takes_over_with_the_output_directory_as_its_witness(ssh_cluster):
    flags = ["--detach", "-H", "n1,n2", "--min-nodes=1", "--output-dir=out", *QUICK]
    job = ssh_cluster.run("dlrun", *flags, "sh", "-c", COUNTS, host="n1").stdout.strip()
    watcher = ssh_cluster.start("dlrun-ctl", "attach", job, host="n2")
    watcher.wait_for("^count 0 n1 ", count=20)
    ssh_cluster.crash("n1")
    watcher.wait_for("^count 1 n2 ")
    ssh_cluster.run("dlrun-ctl", "stop", host="n2")
    watcher.wait(143)
    wait_until_nothing_is_left(ssh_cluster)


def test_one_of_two_nodes_without_a_witness_stops(ssh_cluster):
    flags = ["-H", "n1,n2", "--min-nodes=1", *QUICK]
    job = ssh_cluster.start("dlrun", *flags, "sh", "-c", COUNTS, host="n1")
    job.wait_for(r"^count 0 n\d 20$", count=2)
    ssh_cluster.cut("n1")
    job.wait_for("^count 1 n1 20$")  # The head's side goes on, since the other cannot.
    assert not ssh_cluster.processes("n2", "sh")
    ssh_cluster.heal("n1")
    ssh_cluster.write("enough", "")
    assert list(last_lines_in(job.wait().stdout)) == [(1, "n1")]
    assert attempts_that_wrote(ssh_cluster) == ["0", "1"]
    ssh_cluster.crash("n2")
