"""A joined job whose leader is lost with its host."""

import json
import re
import signal
from pathlib import Path

from support import wait_until

SECRET = {"DLRUN_SECRET": "known to this job alone"}
QUICK = ["--node-timeout=2", "--max-restarts=2"]
C10D = ["--rdzv-backend=c10d", "--rdzv-endpoint=n1"]

# Each rank writes until the file `enough` exists, and then exits with the status in it. The lines of `writes` show
# whether two attempts overlapped.
WRITES = """echo up $DLRUN_ATTEMPT $RANK/$WORLD_SIZE $MASTER_ADDR $0
until [ -s enough ]; do echo $DLRUN_ATTEMPT >>writes; sleep 0.1; done; exit $(cat enough)"""


def start(cluster, host, *flags, word="same", env=SECRET):
    return cluster.start("dlrun", *QUICK, *flags, "sh", "-c", WRITES, word, host=host, env=env)


def static(rank, nodes):
    return [f"--nnodes={nodes}", f"--node-rank={rank}", "--master-addr=n1"]


def wait_for_voters(cluster, *jobs):
    """The followers have had the Replica long before the ranks have written so much."""
    for job in jobs:
        job.wait_for("^up ")
    writes = cluster.directory / "writes"
    writes.touch()
    enough = len(writes.read_text().split()) + 6 * len(jobs)
    wait_until(lambda: len(writes.read_text().split()) >= enough)


def finish(cluster, jobs, status=0):
    cluster.write("enough", str(status))
    results = [job.wait(status) for job in jobs]
    attempts = (cluster.directory / "writes").read_text().split()
    assert attempts == sorted(attempts), "two attempts overlapped"
    assert not cluster.processes()
    return results


def remove_host(cluster, host, job):
    """Like a crash, but the name can be used again."""
    cluster.cut(host)
    for process in cluster.processes(host):
        process.kill()
    job.wait(None)


def memory_of(process):
    spans = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{process.pid}/maps").read_text(), re.MULTILINE)
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for first, end in spans:
            memory.seek(int(first, 16))
            yield memory.read(int(end, 16) - int(first, 16))


def test_a_spare_stands_in_for_the_leader_with_the_budget_and_the_record(ssh_cluster):
    flags = [*C10D, "--nnodes=2", "--spares=1", "--max-restarts=1", "--report=report.json"]
    leader, follower = (start(ssh_cluster, host, *flags) for host in ["n1", "n2"])
    follower.wait_for("^up 0 ")
    spare = start(ssh_cluster, "n3", *flags)
    leader.wait_for("n3 has joined", stream="stderr")
    wait_for_voters(ssh_cluster, leader, follower)
    ssh_cluster.crash("n1")
    follower.wait_for("^up 1 0/2 ")
    spare.wait_for("^up 1 1/2 ")
    for result in finish(ssh_cluster, [follower, spare], status=7):
        assert result.stderr.count("gave up after 1 restart") == 1
    first, second = json.loads((ssh_cluster.directory / "report.json").read_text())["attempts"]
    assert (first["hosts"], second["hosts"]) == (["n1", "n2"], ["n2", "n3"])
    leader.wait(None)


def test_each_node_keeps_its_own_command_and_the_leaders_address_is_dropped(ssh_cluster):
    flags = ["--rdzv-id=one", "-x", "MASTER_ADDR=n1", "--output-dir=out"]
    leader, *followers = (
        start(ssh_cluster, f"n{rank + 1}", *static(rank, "2:3"), *flags, word=word, env={"TOKEN": word * 9})
        for rank, word in enumerate(["private-word", "second", "third"])
    )
    wait_for_voters(ssh_cluster, leader, *followers)
    memory = b"".join(part for process in ssh_cluster.processes("n2", "dlrun") for part in memory_of(process))
    assert b'"event":"job"' in memory and b"private-" not in memory
    ssh_cluster.crash("n1")
    followers[0].wait_for(r"^up 1 0/2 (n2|10\.77\.0\.2) second$")
    followers[1].wait_for(r"^up 1 1/2 (n2|10\.77\.0\.2) third$")
    assert [len(result.lines) for result in finish(ssh_cluster, followers)] == [2, 2]
    (journal,) = (ssh_cluster.directory / "out").rglob("events.jsonl")
    events = [json.loads(line) for line in journal.read_text().splitlines()]
    milestones = [it["event"] for it in events if it["event"] in ("job", "launched", "head", "end")]
    assert milestones == ["job", "launched", "head", "launched", "end"]
    assert events[0]["host"] == "n1" and events[0]["command"][0] == "sh"
    leader.wait(None)


def test_a_leader_that_was_cut_off_comes_back_as_a_follower(ssh_cluster):
    jobs = [start(ssh_cluster, f"n{rank + 1}", *static(rank, "1:3")) for rank in range(3)]
    wait_for_voters(ssh_cluster, *jobs)
    ssh_cluster.cut("n1")
    jobs[1].wait_for("^up 1 0/2 ")
    assert not ssh_cluster.processes("n1", "sh")
    ssh_cluster.heal("n1")
    jobs[0].wait_for("^up 2 2/3 ")
    former = finish(ssh_cluster, jobs)[0]
    assert len(former.lines) == 2 and re.search(r"n\d has taken over the job", former.stderr)


def test_one_of_two_takes_over_with_an_output_directory_and_later_nodes_find_it(ssh_cluster):
    flags = [*C10D, "--nnodes=1:3", "--output-dir=out"]
    leader, follower = (start(ssh_cluster, host, *flags, "--rdzv-conf=last_call_timeout=1") for host in ["n1", "n2"])
    follower.wait_for(r"^up \d 1/2 ")
    wait_until(lambda: list((ssh_cluster.directory / "out").rglob("witness-0")))
    wait_for_voters(ssh_cluster, leader, follower)
    remove_host(ssh_cluster, "n1", leader)
    follower.wait_for(r"^up \d 0/1 ")
    ssh_cluster.heal("n1")
    replacement = start(ssh_cluster, "n1", *flags)
    replacement.wait_for("n2 has taken over as its leader", stream="stderr")
    late = start(ssh_cluster, "n3", *flags)
    for job in [follower, replacement, late]:
        job.wait_for(r"^up \d \d/3 ")
    finish(ssh_cluster, [follower, replacement, late])


def test_one_of_two_without_an_output_directory_waits_for_the_leaders_call(ssh_cluster):
    leader, follower = (start(ssh_cluster, f"n{rank + 1}", *static(rank, "1:2")) for rank in range(2))
    wait_for_voters(ssh_cluster, leader, follower)
    ssh_cluster.cut("n1")
    leader.wait_for("^up 1 0/1 ")  # The leader's side goes on, since the other cannot.
    assert not ssh_cluster.processes("n2", "sh")
    ssh_cluster.heal("n1")
    leader.wait_for("n2 is back", stream="stderr")
    assert len(finish(ssh_cluster, [leader, follower])[1].lines) == 1


def test_nodes_that_are_too_few_join_the_leaders_replacement(ssh_cluster):
    flags = [*C10D, "--nnodes=3:4", "--rdzv-conf=last_call_timeout=0"]
    leader, *followers = (start(ssh_cluster, host, *flags) for host in ["n1", "n2", "n3"])
    wait_for_voters(ssh_cluster, leader, *followers)
    remove_host(ssh_cluster, "n1", leader)
    for follower in followers:
        follower.wait_for("tries to join again", stream="stderr")
    ssh_cluster.heal("n1")
    replacement = start(ssh_cluster, "n1", *flags)
    for follower in followers:
        follower.wait_for("^up 0 ", count=2)
    finish(ssh_cluster, [replacement, *followers])


def test_nobody_takes_over_from_a_leader_that_is_killed(ssh_cluster):
    leader, *followers = (start(ssh_cluster, host, *C10D, "--nnodes=1:3") for host in ["n1", "n2", "n3"])
    wait_for_voters(ssh_cluster, leader, *followers)
    ssh_cluster.processes("n1", "dlrun")[1].send_signal(signal.SIGKILL)
    for follower in followers:
        assert "the job on n1 has ended without" in follower.wait(125).stderr
    leader.wait(125)
    assert not ssh_cluster.processes()
