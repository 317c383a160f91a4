"""#SBATCH --signal. Slurm looks at it only every 30 seconds, so these run only when this file is named."""

import pytest
from test_preemption import WORKERS, finish, submit


@pytest.mark.parametrize("target", ["", "B:"])
def test_sbatch_signal(slurm_cluster, target):
    job = submit(slurm_cluster, f"--time=10 --signal={target}USR1@120", *WORKERS)
    job.wait_for(" up$", count=4)
    slurm_cluster.run("scontrol", "update", f"JobId={job.id}", "TimeLimit=2")
    finish(slurm_cluster, job)
