"""--requeue. Limits are whole minutes, so a job starts with two and is then cut to one, which is inside --grace."""

import json
import re

import pytest

from support.layouts import outlast
from support.output import steps
from support.processes import wait_until
from support.slurm import Batch, await_job_states, job_states, salloc

# The first run of a job with two minutes would stop by itself after 12 seconds, and so asks Slurm often.
FLAGS = "--requeue --grace=$([ $SLURM_RESTART_COUNT ] && echo 1 || echo 78)"

TRAIN = """
import dlrun, os, signal, sys, time
job = dlrun.current()
signal.signal(signal.SIGTERM, lambda *_: None)
print("resumed" if job.resume_from else "up")
if "SLURM_RESTART_COUNT" in os.environ:
    sys.exit()
while not job.stop_requested:
    time.sleep(0.02)
print("stopping")
while os.path.exists("hold"):
    time.sleep(0.02)
if job.output_dir and sys.argv[1:] == ["save"]:
    with job.checkpoint(5) as directory:
        (directory / str(job.rank)).write_text("")
"""

LIGHTNING = """
import os, time, torch
from lightning.pytorch import LightningModule, Trainer

class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        if self.global_step == 1:
            print("training")
        time.sleep(0.05)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(9999, 1)))
"""


def submit(cluster, line, request="-N2"):
    """What follows dlrun in the script writes the file "status"."""
    cluster.write("train.py", TRAIN)
    before = f"trap - TERM\n{line} 2>>log\nexit_status=$?"
    return Batch(cluster, f"--time=2 --open-mode=append {request}", "eval", "exit $exit_status", before=before)


def log(cluster):
    return (cluster.directory / "log").read_text()


def shorten(cluster, job):
    cluster.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")


def run_again(cluster, job):
    """Slurm would hold it for two minutes, and fails a job that starts in the second of its requeue."""
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now+2")


def test_the_requeue_waits_for_the_scripts_other_runs(slurm_cluster):
    slurm_cluster.write("slow/hold", "")
    run = f"dlrun {FLAGS} -n1 --output-dir=run --report=report $PWD/train.py save 2>>log"
    job = submit(slurm_cluster, f"{run} & {run.replace('dlrun', 'dlrun -D slow').replace('=report', '=other')}; wait")
    job.wait_for("^up$", count=2)
    shorten(slurm_cluster, job.id)
    job.wait_for("^stopping$", count=2)
    wait_until((slurm_cluster.directory / "report").exists)
    outlast(0.5)
    assert job_states(slurm_cluster) == ["RUNNING"]
    (slurm_cluster.directory / "slow/hold").unlink()
    await_job_states(slurm_cluster, "PENDING")
    assert steps(slurm_cluster.directory / "run") == steps(slurm_cluster.directory / "slow/run") == [5]
    assert log(slurm_cluster).count("requeueing job") == 1
    slurm_cluster.run("scancel", job.id)


@pytest.mark.parametrize("before", ["", "srun"])
def test_a_job_saves_is_requeued_and_resumes(slurm_cluster, before):
    job = submit(slurm_cluster, f"{before} dlrun {FLAGS} --output-dir=run --report=report.json train.py save")
    job.wait_for("^up$", count=2)
    shorten(slurm_cluster, job.id)
    await_job_states(slurm_cluster, "PENDING")
    assert re.search(r"limit is (1m|[1-5]?\ds) away", log(slurm_cluster))
    assert json.loads((slurm_cluster.directory / "report.json").read_text())["status"] == "stopped"
    assert steps(slurm_cluster.directory / "run") == [5]
    assert not (slurm_cluster.directory / "status").exists()

    run_again(slurm_cluster, job.id)
    assert job.wait().lines.count("resumed") == 2
    await_job_states(slurm_cluster)


def test_only_its_own_task_of_an_array_is_requeued(slurm_cluster):
    line = f"[ $SLURM_JOB_ID = $SLURM_ARRAY_JOB_ID ] || exec sleep 600; dlrun {FLAGS} train.py"
    job = submit(slurm_cluster, line, "--array=1-2")
    job.wait_for("^up$")
    shorten(slurm_cluster, f"{job.id}_2")
    await_job_states(slurm_cluster, "RUNNING", "PENDING")
    slurm_cluster.run("scancel", job.id)


@pytest.mark.parametrize("command", [["scancel"], ["dlrun-ctl", "stop"]])
def test_a_user_can_still_end_a_job_that_is_about_to_be_requeued(slurm_cluster, command):
    hold = slurm_cluster.write("hold", "")
    job = submit(slurm_cluster, f"trap : TERM; dlrun {FLAGS} train.py")
    job.wait_for("^up$", count=2)
    shorten(slurm_cluster, job.id)
    job.wait_for("^stopping$", count=2)
    slurm_cluster.run(*command, job.id)
    hold.unlink()
    job.wait(143)
    await_job_states(slurm_cluster)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("dlrun -q --output-dir=run dlrun-out checkpoint 1 -- true;", "committed no checkpoint after"),
        ("DLRUN_MAX_REQUEUES=0", "DLRUN_MAX_REQUEUES allows more"),
    ],
)
def test_a_job_without_progress_is_not_requeued(slurm_cluster, setting, reason):
    job = submit(slurm_cluster, f"{setting} dlrun {FLAGS} --output-dir=run train.py", "-N1")
    job.wait_for("^(up|resumed)$")
    shorten(slurm_cluster, job.id)
    job.wait(143)
    assert reason in log(slurm_cluster)
    await_job_states(slurm_cluster)


def test_a_longer_limit_puts_the_stop_off_and_a_failure_is_final(slurm_cluster):
    # The stop would be due a second after the start. Once dlrun has checked the job, squeue waits for the change.
    wait = "[ -e asked ] && until [ -e changed ]; do sleep 0.02; done"
    slurm_cluster.write("bin/squeue", f'#!/bin/sh\n{wait}\n: >asked\nPATH=${{PATH#*:}} exec squeue "$@"\n')
    rank = "echo up; until [ -e changed ]; do sleep 0.02; done; sleep 2; exit 3"
    job = submit(slurm_cluster, f"PATH=$PWD/bin:$PATH dlrun --requeue --grace=89 sh -c '{rank}'", "-N1")
    job.wait_for("^up$")
    slurm_cluster.run_as_root("head", "scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    slurm_cluster.changed = False  # Only the job has.
    slurm_cluster.write("changed", "")
    job.wait(3)
    await_job_states(slurm_cluster)


def test_refusals(slurm_cluster):
    assert "no Slurm job" in slurm_cluster.run("dlrun", "--requeue", "true", status=125).stderr
    interactive = slurm_cluster.run(*salloc("-N1"), "dlrun", "--requeue=framework", "true", status=125)
    assert "is interactive" in interactive.stderr
    for request, status, words in [
        ("--no-requeue --time=5", 125, "#SBATCH --requeue"),
        ("--time=1", 125, "leaves no time"),
        ("--time=0", 0, "has no time limit"),
    ]:
        (slurm_cluster.directory / "status").unlink(missing_ok=True)
        assert words in Batch(slurm_cluster, request, "dlrun", "--requeue", "true").wait(status).stderr


def test_lightning_saves_and_requeues(slurm_cluster, lightning_env):
    slurm_cluster.write("lit.py", LIGHTNING)
    line = f"PATH={lightning_env['PATH']} dlrun --requeue=framework --grace=35 lit.py"
    job = submit(slurm_cluster, line, "-N1")
    job.wait_for("^training$")
    shorten(slurm_cluster, job.id)
    wait_until(lambda: job_states(slurm_cluster) == ["PENDING"], lambda: f"the requeue: {log(slurm_cluster)}")
    slurm_cluster.run("scancel", job.id)
    assert [path.name for path in slurm_cluster.directory.glob("*.ckpt")] == ["hpc_ckpt_1.ckpt"]
    assert log(slurm_cluster).count("Handling auto-requeue signal") == 1
