"""#SBATCH --signal. Slurm looks at it only every 30 seconds, so these run only when this file is named."""

import pytest

from support.control import COUNTING_JOB, expect_one_usr1, submit_line


@pytest.mark.parametrize("target", ["", "B:"])
def test_sbatch_signal(slurm_cluster, target):
    job = submit_line(slurm_cluster, f"--time=10 --signal={target}USR1@120", *COUNTING_JOB)
    job.wait_for(" up$", count=4)
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=2")
    expect_one_usr1(slurm_cluster, job)
