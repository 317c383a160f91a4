"""A file system that stops answering, and claims where locks do not help. The writer is on n1."""

import errno
import signal

import pytest

from support.file_systems import FaultyFileSystem
from support.processes import wait_until


def test_a_long_stall_costs_no_node_and_no_work(faulty_fs):
    job = faulty_fs.start("--node-timeout", "1", "--keep-last", "1", "--checksum", ranks_per_node=3)
    assert job.do("save(1)") == 1
    job.do("begin(2)")
    job.do("commit_in_background()", 1, 2, 3, 4, 5)
    faulty_fs.stall()
    with faulty_fs.awaiting("n1", "*", "*", "waits"), faulty_fs.awaiting("n2", "*", "*", "waits"):
        commit = job.order("commit()", 0)
        publication = job.order("publish('file', 'text')", 3)
        once = job.order("once('work')", 1)

    # The timeout is the test's clock: four times --node-timeout.
    message = job.do("once('other', timeout=4)", 4)
    assert message == "WaitTimeoutError: once 'other' timed out after 4s: waiting for the file system on n1, n2"
    assert job.do("job.heartbeat() or job.once('no files', lambda: 'flows')", 2) == "flows"
    assert not any(map(job.has_result, [commit, publication, once]))
    assert faulty_fs.committed_steps() == [1]

    faulty_fs.heal()
    assert (job.results(commit), job.results(publication), job.results(once)) == ([2], [None], [job.do("job.id")])
    assert job.finish() == ""
    assert (faulty_fs.committed_steps(), faulty_fs.debris()) == ([2], [])


@pytest.mark.parametrize("host", ["n1", "n2"])
def test_timeouts_name_the_stalled_node(faulty_fs, host):
    job = faulty_fs.start("--keep-last", "1")
    assert job.do("save(1)") == 1
    job.do("begin(2)")
    faulty_fs.stall(host=host)
    waiting = f"timed out after 500ms waiting for the file system on {host}"
    assert job.do("commit(timeout=0.5)") == f"WaitTimeoutError: step 2 {waiting}; it may yet be committed"
    assert job.do("save(3, timeout=0.5)") == f"WaitTimeoutError: step 3 was not committed: {waiting}"
    assert job.do("job.barrier('needs no file')") is None
    assert faulty_fs.committed_steps() == [1]
    faulty_fs.heal()
    assert job.do("save(4)") == 4
    assert job.finish() == ""
    assert faulty_fs.resumed_step() == 4
    assert faulty_fs.debris() == []


def interrupt_a_stalled_commit(faulty_fs, unkillable_host):
    job = faulty_fs.start("--keep-last", "1", "--grace", "10m")
    assert job.do("save(1)") == 1
    job.do("begin(2)")
    for host in ["n1", "n2"]:
        faulty_fs.stall("fsync", host=host, killable=host != unkillable_host)
    with faulty_fs.awaiting("n1", "fsync", "*", "waits"), faulty_fs.awaiting("n2", "fsync", "*", "waits"):
        job.order("commit()")
    job.command.send_signal(signal.SIGINT)
    return job.command


def test_ctrl_c_ends_a_stalled_job(faulty_fs):
    command = interrupt_a_stalled_commit(faulty_fs, "n2")
    command.wait_for("stopping: waiting for the file system on n1, n2; Ctrl-C gives up", stream="stderr")
    command.send_signal(signal.SIGINT)
    assert "the job was stopped by SIGINT" in command.wait(-signal.SIGINT).stderr
    faulty_fs.heal()
    wait_until(lambda: not faulty_fs.cluster.processes(), "the agents to end")
    assert faulty_fs.resumed_step() == 1
    assert faulty_fs.debris() == []


def test_ctrl_c_is_answered_when_the_agent_beside_dlrun_cannot_be_killed(faulty_fs):
    command = interrupt_a_stalled_commit(faulty_fs, "n1")
    command.wait_for("KeyboardInterrupt", stream="stderr")
    command.send_signal(signal.SIGINT)
    command.wait_for("the job was stopped by SIGINT", stream="stderr")
    faulty_fs.heal()
    command.wait(-signal.SIGINT)


@pytest.mark.parametrize("host", ["n1", "n2"])
def test_a_stall_at_the_start_names_the_node(faulty_fs, host):
    faulty_fs.prepare(1)
    faulty_fs.stall(host=host)
    for limit in ["1s", "4s", "16s"]:  # On a busy machine the time may run out before the stall is met.
        message = faulty_fs.refusal("--start-timeout", limit)
        if faulty_fs.positions(host, "*", "*", "waits"):
            break
    assert f"did not start within {limit}: waiting for the output directory on {host}\n" in message
    faulty_fs.heal()
    assert faulty_fs.resumed_step() == 1


def test_a_stalled_exec_holds_up_neither_the_agent_nor_the_next_rank(faulty_fs):
    faulty_fs.truth.mkdir(exist_ok=True)
    (faulty_fs.truth / "interpreter").write_text('#!/bin/sh\necho "$RANK"\n')
    (faulty_fs.truth / "interpreter").chmod(0o755)
    program = faulty_fs.cluster.write("program", f"#!{faulty_fs.out / 'interpreter'}\n")
    faulty_fs.stall("open", "/interpreter")
    with faulty_fs.awaiting("n1", "open", "/interpreter", "waits", count=3):
        job = faulty_fs.cluster.start("dlrun", "-n3", program, host="n1")
    faulty_fs.heal()
    assert sorted(job.wait().stdout.splitlines()) == ["0", "1", "2"]


def test_ctrl_c_ends_a_stalled_resume(faulty_fs):
    faulty_fs.prepare(1, flags=["--checksum"])
    faulty_fs.stall("read", "/checkpoints/*/shard?", "n2")
    with faulty_fs.awaiting("n2", "read", "/checkpoints/*", "waits"):
        job = faulty_fs.start("--checksum")
    job.command.send_signal(signal.SIGINT)
    job.command.wait(-signal.SIGINT)


def test_claims_where_locks_are_missing_or_local_to_each_node(faulty_fs):
    """Both kinds go side by side, as each has to sit out a lease."""
    faulty_fs.fail("flock", errno.ENOSYS)
    systems = [faulty_fs, FaultyFileSystem(faulty_fs.cluster, locks="local")]
    owners = [system.start(hosts=["n1"]) for system in systems]
    names = [owner.do("save(1) and job.id") for owner in owners]

    rivals = [system.start(hosts=["n2"]) for system in systems]
    for rival, owner, name in zip(rivals, owners, names, strict=True):
        rival.order("sys.exit()")
        assert f"is in use by job {name} on n1" in rival.command.wait(125).stderr
        assert owner.do("save(2)") == 2

    faulty_fs.cluster.crash("n1")
    heirs = [system.start(hosts=["n2"]) for system in systems]
    for heir, name, system in zip(heirs, names, systems, strict=True):
        assert (heir.do("resumed()"), heir.do("save(3)")) == (2, 3)
        assert f"was claimed by job {name} on n1; waiting up to 15s" in heir.finish()
        assert system.debris() == []
