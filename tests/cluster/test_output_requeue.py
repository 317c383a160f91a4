"""The output directory under Slurm."""

import re
import shutil

import pytest

from support.output import SAVE, steps
from support.slurm import Batch, requeue


def test_a_requeued_job_finds_its_directory_and_resumes(slurm_cluster):
    script = '"$@" ${SLURM_RESTART_COUNT:-0} && echo saved && [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600'
    argv = ["dlrun", "--nproc-per-node=1", "--output-dir=runs/%t-%j", "sh", "-c", script, "sh", *SAVE]
    job = Batch(slurm_cluster, "-N2 --requeue --open-mode=append", *argv)
    job.wait_for("^saved$", count=2)
    (out,) = slurm_cluster.directory.glob("runs/*")
    assert re.fullmatch(rf"\d{{8}}-\d{{6}}-{job.id}", out.name)

    requeue(slurm_cluster, job)
    job.wait()
    assert [line for line in job.lines if "resumed" in line] == ["resumed 0"] * 2 + ["resumed None"] * 2
    assert list(slurm_cluster.directory.glob("runs/*")) == [out]
    assert steps(out) == [0, 1]


@pytest.mark.parametrize("mishap", ["moved", "removed"])
def test_a_requeued_job_stops_if_its_checkpoints_have_vanished(slurm_cluster, mishap):
    # The second has no usable home, so only the note in the directory can tell.
    state = [] if mishap == "moved" else ["env", "XDG_STATE_HOME=/dev/null"]
    flags = ["--nproc-per-node=1", "--output-dir=runs/%t"]
    argv = [*state, "dlrun", *flags, "sh", "-c", '"$@" && echo saved && exec sleep 600', "sh", *SAVE, 1]
    job = Batch(slurm_cluster, "-N1 --requeue --open-mode=append", *argv)
    job.wait_for("^saved$")
    (out,) = slurm_cluster.directory.glob("runs/*")

    def lose():
        if mishap == "moved":
            out.rename(slurm_cluster.directory / "aside")
        else:
            shutil.rmtree(out / "checkpoints")

    requeue(slurm_cluster, job, lose)
    assert "though this job had a checkpoint before it was requeued" in job.wait(125).stderr
    assert job.stdout.count("resumed") == 1
