"""Records on disks that fail, on hosts that lack the output directory, and across Slurm's requeues."""

import errno
import json

import pytest

from support.output import SAVE
from support.records import events, records
from support.slurm import Batch, requeue


@pytest.mark.parametrize("operation", ["mkdir", "write", "fsync"])
def test_a_disk_that_never_answers_does_not_hold_up_the_end(faulty_fs, ssh_cluster, operation):
    faulty_fs.stall(operation, host="n1", killable=False)
    with faulty_fs.awaiting("n1", operation, "*", "waits"):
        job = ssh_cluster.start("dlrun", "-n1", "cat", env={"XDG_STATE_HOME": faulty_fs.out}, host="n1")
    job.close_stdin()
    assert job.wait().stderr == ""


def test_a_disk_that_was_full_gets_the_whole_journal_later(faulty_fs, ssh_cluster):
    faulty_fs.fail("write", errno.ENOSPC)
    with faulty_fs.awaiting("n1", "write", "*", str(errno.ENOSPC)):
        job = ssh_cluster.start("dlrun", "-n1", "cat", env={"XDG_STATE_HOME": faulty_fs.out}, host="n1")
    faulty_fs.heal()
    job.close_stdin()
    assert job.wait().stderr == ""
    [folder] = records(faulty_fs.truth)
    assert [it["event"] for it in events(folder)] == ["job", "attempt", "launched", "ended", "result", "end"]


def test_a_head_that_does_not_see_the_output_directory_makes_none(faulty_fs, ssh_cluster):
    state = ssh_cluster.directory / "state"
    flags = ["-H", "n1,n2", "--nproc-per-node=1", "--output-dir", faulty_fs.out]
    ssh_cluster.run("dlrun", *flags, *SAVE, 1, env={"XDG_STATE_HOME": state})
    assert not list(faulty_fs.mount_point.iterdir())
    assert len(events(records(state)[0], "checkpoint")) == 1


def test_the_report_is_of_the_running_job_or_else_the_latest_wherever_that_can_be_read(ssh_cluster):
    env = {"XDG_STATE_HOME": ssh_cluster.directory / "state"}

    def report(*arguments, **options):
        return json.loads(ssh_cluster.run("dlrun-ctl", "report", "--json", *arguments, **options).stdout)

    assert "found no job" in ssh_cluster.run("dlrun-ctl", "report", env=env, status=125).stderr
    ssh_cluster.run("dlrun", "-n1", "true", env=env)
    ssh_cluster.run("dlrun", "-n1", "--output-dir=out", "--report=r.json", "false", env=env, status=1)
    latest = json.loads((ssh_cluster.directory / "r.json").read_text())
    assert report(env=env) == report("out", host="n1") == latest

    job = ssh_cluster.start("dlrun", "-H", "n1", "sh", "-c", "echo up; cat", env={"XDG_STATE_HOME": "/dev/null"})
    job.wait_for("up")
    assert report(env=env)["status"] == report(host="n1")["attempts"][0]["status"] == "running"
    listed = ssh_cluster.run("dlrun-ctl", "list", "--all", env=env).stdout.splitlines()
    assert [line.split()[3] for line in listed] == ["STATE", "ok", "failed", "running"]
    job.close_stdin()
    job.wait()


def test_the_wait_for_nodes_that_dlrun_has_asked_for_is_queued_time(slurm_cluster):
    flags = ["-N1", "--slurm-arg=--begin=now+2", "--report=r.json"]
    slurm_cluster.run("dlrun", *flags, "true")
    time = json.loads((slurm_cluster.directory / "r.json").read_text())["time"]
    assert time["queued"] > 1


def test_a_requeued_job_goes_on_with_its_record(slurm_cluster):
    state = slurm_cluster.directory / "state"
    script = '"$@" ${SLURM_RESTART_COUNT:-0} && echo saved && [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600'
    argv = ["dlrun", "-n1", "--output-dir=runs/%t", "--report=r.json", "sh", "-c", script, "sh", *SAVE]
    before = f"export XDG_STATE_HOME={state}; dlrun -n1 sh -c true 2>/dev/null"
    job = Batch(slurm_cluster, "-N1 --requeue --open-mode=append", *argv, before=before)
    job.wait_for("^saved$")
    requeue(slurm_cluster, job)
    assert "queued" in job.wait().stderr.splitlines()[-1]

    [copy] = [path for path in slurm_cluster.directory.glob("runs/*/.dlrun/jobs/*") if not path.is_symlink()]
    assert len(records(state)) == 2
    for folder in records(state):
        runs = events(folder, "job")
        assert [(it["requeue"], it["command"]) for it in runs] == [(0, runs[0]["command"]), (1, runs[0]["command"])]
        assert folder.with_name(runs[1]["job_id"]).resolve() == folder
    assert events(copy) == events(state / "dlrun/jobs" / copy.name)
    report = json.loads((slurm_cluster.directory / "r.json").read_text())
    first, second = report["attempts"]
    assert (first["status"], second["status"], second["requeue"]) == ("stopped", "ok", 1)
    assert second["resumed_from"] == first["last_checkpoint"]
    assert report["time"]["queued"] > 1
    for name in (copy.name, report["job_id"], job.id):
        shown = slurm_cluster.run("dlrun-ctl", "report", "--json", "--here", name, env={"XDG_STATE_HOME": state})
        assert json.loads(shown.stdout) == report
