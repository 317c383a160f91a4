"""Slurm as most sites run it: it tracks jobs by cgroup, and limits their devices and memory. The files are on NFS."""

import os

import pytest

from support import stops
from support.slurm import Batch

CANCELLATIONS = int(os.environ.get("DLRUN_CANCELLATIONS", 20))

# Where the cgroup denies a device, opening it fails with EPERM, and otherwise for the lack of a driver.
SHOW = """sh -c 'for n in 0 1 2 3; do cat ../../gpu/nvidia$n 2>&1 | grep -q permitted || may=$may$n; done
echo $DLRUN_GPU of $CUDA_VISIBLE_DEVICES on $may'"""


@pytest.mark.parametrize(
    "stop", [pytest.param(stops.check_scancel, marks=pytest.mark.ci), stops.check_time_limit, stops.check_preemption]
)
def test_the_save_the_last_lines_and_the_report_are_kept(cgroup_cluster, stop):
    stop(cgroup_cluster)


@pytest.mark.ci
def test_a_mask_and_a_step_hold_where_the_cgroup_renumbers_the_gpus(cgroup_cluster):
    other = cgroup_cluster.start("srun", "-wn1", "--gres=gpu:1", "sh", "-c", "echo up; cat")
    other.wait_for("^up$")
    script = f"CUDA_VISIBLE_DEVICES=1,2 dlrun {SHOW}; srun --exact -n1 --gres=gpu:1 dlrun {SHOW}"
    job = Batch(cgroup_cluster, "-wn1 --gres=gpu:3", "bash", "-c", script).wait()
    assert [line for line in job.lines if " of " in line] == ["0 of 0 on 1", "1 of 1,2 on 123", "2 of 1,2 on 123"]
    other.close_stdin()
    other.wait()


def test_a_rank_that_runs_out_of_memory_is_named_and_the_job_restarts(cgroup_cluster):
    script = "[ $RANK$DLRUN_ATTEMPT != 10 ] || exec tail /dev/zero; dlrun-out barrier b; echo done"
    job = Batch(cgroup_cluster, "-w n[1-2] -n2 --mem=200M", "dlrun", "--max-restarts=1", "sh", "-c", script).wait()
    assert job.lines.count("done") == 2
    assert "rank 1 on n2 ran out of memory" in job.stderr


def test_a_job_that_is_cancelled_again_and_again_resumes_from_its_last_save(cgroup_cluster):
    script = stops.COMMAND.replace("dlrun", "dlrun --keep-last=1", 1)
    for step in range(CANCELLATIONS):
        job = stops.StoppedJob(cgroup_cluster, script=script, step=step)
        cgroup_cluster.run("scancel", job.id)
        job.await_end()
        job.check_saved(step + 1)
        assert not cgroup_cluster.processes()
