"""The output directory on real NFS, where each node has a cache of its own."""

import signal

import pytest

from support.output import steps
from support.processes import wait_until

JOB = ["dlrun", "-H", "n1,n2", "--output-dir=out"]
# save STEP: each rank writes a shard. go NAME: waits for the test, which a cache must not hide.
TOOLS = """set -e
save() { dlrun-out checkpoint $1 -- sh -c 'seq 1000 >$DLRUN_CHECKPOINT_DIR/shard$RANK'; }
go() { if [ $RANK = 0 ]; then read line; fi; dlrun-out barrier $1; }
"""


def start(cluster, script, *flags):
    return cluster.start(*JOB, *flags, "sh", "-c", TOOLS + script)


@pytest.mark.ci
def test_a_waiter_sees_all_that_a_once_wrote_where_it_has_looked_before(nfs_cluster):
    nfs_cluster.write("out/data/deep/old", "before\n")
    script = """
        cd out/data
        test ! -e new; test ! -e deep/new; cat deep/old >/dev/null
        dlrun-out barrier looked
        if [ $RANK = 1 ]; then until [ -e ../../running ]; do ls ../.. >/dev/null; sleep 0.1; done; fi
        dlrun-out once fill -- sh -c 'touch ../../running; echo a >new; echo b >deep/new; echo changed >deep/old'
        echo $(stat -c %s deep/old) $(cat new deep/new deep/old)
    """
    assert start(nfs_cluster, script).wait().lines == ["8 a b changed"] * 2


def test_a_pruned_checkpoint_with_an_open_file_goes_later_and_quietly(nfs_cluster):
    script = """
        save 1
        exec 3<$(ls out/checkpoints/*/shard$RANK)
        save 2; save 3
        exec 3<&-
        dlrun-out barrier closed
        save 4
    """
    assert start(nfs_cluster, script, "--keep-last=1").wait().stderr == ""
    assert steps(nfs_cluster.directory / "out") == [4]
    assert not list(nfs_cluster.directory.glob("out/**/.nfs*"))


def test_a_script_that_was_missing_a_moment_ago_runs(nfs_cluster):
    for name in ["./late.sh", "late.py"]:
        nfs_cluster.run("dlrun", "-H", "n1,n2", name, status=127)
        nfs_cluster.write(name, "#!/bin/sh\necho ran" if name.endswith("sh") else "print('ran')").chmod(0o755)
        assert nfs_cluster.run("dlrun", "-H", "n1,n2", name).lines == ["ran"] * 2


@pytest.mark.ci
def test_a_commit_outlasts_a_server_that_stalls_and_comes_back(nfs_cluster):
    job = start(nfs_cluster, "save 1; echo saved; go on; echo saving; save 2", "--keep-last=1", "--node-timeout=10")
    job.wait_for("^saved$", count=2)
    with nfs_cluster.stalled_server():
        job.write("\n")
        job.wait_for("^saving$", count=2)
        with pytest.raises(AssertionError, match="waited"):  # For longer than a silent node is given.
            wait_until(lambda: job.status is not None, timeout=12)
    job.wait()
    assert steps(nfs_cluster.directory / "out") == [2]
    assert "ok, 2 files" in nfs_cluster.run("dlrun-out", "verify", "out", host="n2").stdout


def test_a_job_can_be_ended_while_the_server_stalls_and_resumes_afterwards(nfs_cluster):
    job = start(nfs_cluster, "save 1; echo saved; go on; echo saving; save 2", "--grace=2")
    job.wait_for("^saved$", count=2)
    with nfs_cluster.stalled_server():
        job.write("\n")
        job.wait_for("^saving$", count=2)
        job.send_signal(signal.SIGTERM)
        job.wait(None)
    wait_until(lambda: not nfs_cluster.processes())
    resumed = start(nfs_cluster, "wc -l <$DLRUN_RESUME_FROM/shard$RANK").wait()
    assert (resumed.lines, "step-00000001" in resumed.stderr) == (["1000"] * 2, True)


def test_a_directory_has_one_job_and_a_killed_jobs_claim_ends(nfs_cluster):
    first = start(nfs_cluster, "save 1; echo saved; exec sleep 600")
    first.wait_for("^saved$", count=2)
    second = ["dlrun", "-H", "n2", "--output-dir=out", "printenv", "DLRUN_RESUME_FROM"]
    assert "in use" in nfs_cluster.run(*second, status=125).stderr
    first.kill()
    wait_until(lambda: not nfs_cluster.processes())
    assert "step-00000001" in nfs_cluster.run(*second).stdout
