"""The output directory under Slurm."""

import re

from support.output import SAVE, steps
from support.slurm import Batch, await_job_states


def test_a_requeued_job_finds_its_directory_and_resumes(slurm_cluster):
    script = '"$@" ${SLURM_RESTART_COUNT:-0} && echo saved && [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600'
    argv = ["dlrun", "--nproc-per-node=1", "--output-dir=runs/%t-%j", "sh", "-c", script, "sh", *SAVE]
    job = Batch(slurm_cluster, "-N2 --requeue --open-mode=append", *argv)
    job.wait_for("^saved$", count=2)
    (out,) = slurm_cluster.directory.glob("runs/*")
    assert re.fullmatch(rf"\d{{8}}-\d{{6}}-{job.id}", out.name)

    slurm_cluster.run("scontrol", "requeue", job.id)
    await_job_states(slurm_cluster, "PENDING")
    (slurm_cluster.directory / "status").unlink(missing_ok=True)
    # Slurm would hold it for two minutes, and fails a job that starts in the second of its requeue.
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "StartTime=now+2")

    job.wait()
    assert [line for line in job.lines if "resumed" in line] == ["resumed 0"] * 2 + ["resumed None"] * 2
    assert list(slurm_cluster.directory.glob("runs/*")) == [out]
    assert steps(out) == [0, 1]
