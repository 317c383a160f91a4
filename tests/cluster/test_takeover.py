"""A job whose head moves to a node, or is lost with its host."""

import json
import re

import pytest

from support import wait_until

QUICK = ["--node-timeout=2", "--max-restarts=2"]

# Each rank counts until the file `enough` exists. The lines of `writes` show whether two attempts overlapped.
COUNTS = """n=0; until [ -e enough ]; do n=$((n + 1)); echo $DLRUN_ATTEMPT >>writes
echo count $DLRUN_ATTEMPT $DLRUN_HOST $n; sleep 0.02; done; echo last $DLRUN_ATTEMPT $DLRUN_HOST $n"""

# The ranks are in a barrier or a save most of the time.
SAVES = """import dlrun, os
job, step = dlrun.current(), 0
while not job.broadcast("enough", os.path.exists("enough")):
    step += 1
    with job.checkpoint(step) as folder:
        open(os.path.join(folder, str(job.rank)), "w").close()
    job.barrier("saved")
    print("count 0", os.environ["DLRUN_HOST"], step, flush=True)
print("last 0", os.environ["DLRUN_HOST"], step)
"""


def counts_in(text):
    """By attempt and host."""
    counts = {}
    for attempt, host, number in re.findall(r"^count (\d+) (\w+) (\d+)$", text, re.MULTILINE):
        counts.setdefault((int(attempt), host), []).append(int(number))
    return counts


def last_lines_in(text):
    return {(int(attempt), host): int(n) for attempt, host, n in re.findall(r"^last (\d+) (\w+) (\d+)$", text, re.M)}


def attempts_that_wrote(cluster):
    lines = (cluster.directory / "writes").read_text().split()
    assert lines == sorted(lines), "two attempts overlapped"
    return sorted(set(lines))


def wait_until_nothing_is_left(cluster):
    """sshd keeps the session of a client whose host has crashed."""
    wait_until(
        lambda: all(it.name.startswith("sshd") for it in cluster.processes()),
        lambda: f"the end of {cluster.processes()}",
    )


def test_a_detached_job_loses_the_starting_host_and_then_the_heads(ssh_cluster):
    ssh_cluster.unshare_records()
    started = ssh_cluster.run(
        "dlrun", "--detach", "-H", "n[1-3]", "--spares=1", "--report=r", *QUICK, "sh", "-c", COUNTS
    )
    job = started.stdout.strip()
    assert "must stay up" not in started.stderr
    wait_until(lambda: not ssh_cluster.processes("head"))
    ssh_cluster.crash("head")

    watcher = ssh_cluster.start("dlrun-ctl", "attach", job, host="n3")
    watcher.wait_for("^count 0 n1 ", count=10)
    ssh_cluster.crash("n1")
    watcher.wait_for("^count 1 n3 ")
    assert "lost the job's head on n1; n2 has taken over" in watcher.stderr or "n3 has taken over" in watcher.stderr
    assert "restart 1 of 2, without n1, with n3" in watcher.stderr
    report = json.loads(ssh_cluster.run("dlrun-ctl", "report", "--json", job, host="n2").stdout)
    assert [attempt["hosts"] for attempt in report["attempts"]] == [["n1", "n2"], ["n2", "n3"]]
    assert report["attempts"][0]["cause"]["host"] == "n1"

    follower = ssh_cluster.start("dlrun-ctl", "logs", "-f", job, host="n2")
    follower.wait_for("^count 1 ")
    ssh_cluster.write("enough", "")
    watcher.wait()
    assert json.loads((ssh_cluster.directory / "r").read_text())["status"] == "ok"
    counts = counts_in(follower.wait().stdout)
    assert all(numbers == list(range(1, len(numbers) + 1)) for numbers in counts.values())
    assert last_lines_in(follower.stdout) == {(1, host): counts[1, host][-1] for host in ["n2", "n3"]}
    assert len(counts[0, "n2"]) > len(counts[0, "n1"]) + 10, "what n2 printed while it had no head is missing"
    assert attempts_that_wrote(ssh_cluster) == ["0", "1"]
    wait_until_nothing_is_left(ssh_cluster)


@pytest.mark.parametrize("restarts", [0, 1])
def test_the_head_moves_in_the_midst_of_saves_and_barriers(ssh_cluster, restarts):
    ssh_cluster.write("saves.py", SAVES)
    flags = ["-H", "n[1-4]", "--output-dir=out", "--keep-last=2", f"--max-restarts={restarts}"]
    job = ssh_cluster.start("dlrun", *flags, "saves.py", env={"DLRUN_FAN_OUT": 2})
    job.close_stdin()
    job.wait_for("^count 0 n4 5$")
    ssh_cluster.run("dlrun-ctl", "detach", host="n3" if restarts else "head")
    job.wait()
    wait_until(lambda: not ssh_cluster.processes("head"))

    follower = ssh_cluster.start("dlrun-ctl", "logs", "-f")
    follower.wait_for("^count 0 n4 ", count=10)
    ssh_cluster.write("enough", "")
    text = job.stdout + follower.wait().stdout
    (steps,) = set(last_lines_in(text).values())
    assert counts_in(text) == {(0, host): list(range(1, steps + 1)) for host in ["n1", "n2", "n3", "n4"]}
    assert len(list((ssh_cluster.directory / "out" / "checkpoints").iterdir())) == 2
    wait_until_nothing_is_left(ssh_cluster)


def test_a_head_that_was_cut_off_follows_its_successor(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-H", "n[1-3]", "--min-nodes=1", *QUICK, "sh", "-c", COUNTS, host="n1")
    job.wait_for(r"^count 0 n\d 20$", count=3)
    ssh_cluster.cut("n1")
    job.wait_for("could have gone on under another head", stream="stderr")
    wait_until(lambda: "1" in (ssh_cluster.directory / "writes").read_text())
    assert not ssh_cluster.processes("n1", "sh")
    ssh_cluster.heal("n1")
    job.wait_for("^count 1 n3 ")
    ssh_cluster.write("enough", "")
    assert sorted(last_lines_in(job.wait().stdout)) == [(1, "n2"), (1, "n3")]
    assert attempts_that_wrote(ssh_cluster) == ["0", "1"]
    wait_until_nothing_is_left(ssh_cluster)


def test_a_head_that_never_hears_of_its_successor_leaves_that_ones_result_alone(ssh_cluster):
    ssh_cluster.unshare_records()
    flags = ["-H", "n1,n2", "--report=r", "--start-timeout=8", *QUICK]
    job = ssh_cluster.start("dlrun", *flags, "sh", "-c", f"[ $DLRUN_ATTEMPT = 1 ] && exit; {COUNTS}")
    job.wait_for(r"^count 0 n\d 20$", count=2)
    ssh_cluster.cut("head")
    report = ssh_cluster.directory / "r"
    wait_until(report.exists)
    assert "may go on with the job by themselves" in job.wait(125).stderr
    assert json.loads(report.read_text())["status"] == "ok"
    ssh_cluster.heal("head")
    assert json.loads(ssh_cluster.run("dlrun-ctl", "report", "--json").stdout)["status"] == "ok"
    wait_until_nothing_is_left(ssh_cluster)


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
