"""The SLURM_* variables that workers see."""

import json
import shlex

from support.slurm import PRINT_VARIABLES, Batch, salloc, variables_by_rank

UNEVEN = "-w n[1-3] -n4 --gpus-per-task=2 -c2 --job-name=mine"  # n1 has four GPUs, and the others two.


def named(variables, *names):
    return [variables.get(f"SLURM_{name}") for name in names]


def test_the_jobs_are_intact_and_the_tasks_describe_the_worker(slurm_cluster):
    before = f"{shlex.join(PRINT_VARIABLES)} >script.json"
    job = Batch(slurm_cluster, UNEVEN, "dlrun", "-N2", *PRINT_VARIABLES, before=before).wait()
    script = json.loads((slurm_cluster.directory / "script.json").read_text())
    ranks = variables_by_rank(job.stdout)
    assert len(ranks) == 6

    per_task = "GPUS_PER_TASK" if "SLURM_GPUS_PER_TASK" in script else "TRES_PER_TASK"  # By Slurm's release.
    for rank, variables in enumerate(ranks):
        assert named(variables, "JOB_ID", "JOB_NAME", "JOB_NODELIST") == [job.id, "mine", "n[1-3]"]
        for name in ["JOB_NUM_NODES", "JOB_CPUS_PER_NODE", "NODELIST", "CPUS_PER_TASK", per_task, "SUBMIT_DIR"]:
            assert variables[f"SLURM_{name}"] == script[f"SLURM_{name}"]
        assert named(variables, "NTASKS", "NNODES", "TASKS_PER_NODE", "STEP_NODELIST") == ["6", "2", "4,2", "n1,n2"]
        assert named(variables, "PROCID", "LOCALID") == [str(rank), str(rank % 4)]
        node = ["0", "4", "0,1,2,3", "4"] if rank < 4 else ["1", "2", "4,5", "2"]
        assert named(variables, "NODEID", "NTASKS_PER_NODE", "GTIDS", "GPUS_ON_NODE") == node

    added = {name for name in ranks[0].keys() - script.keys() if name.startswith(("SLURM", "SRUN"))}
    of_any_step = ("SLURM_STEP", "SLURM_SRUN_COMM_", "SLURM_LAUNCH_NODE_IPADDR", "SLURM_NTASKS_PER_NODE")
    assert {name for name in added if not name.startswith(of_any_step)} == set()


def test_users_own_request_per_socket_is_kept(slurm_cluster):
    request = "-N1 --sockets-per-node=1 --gpus-per-socket=2"
    done = slurm_cluster.run(*salloc(request), "dlrun", "printenv", "SLURM_GPUS_PER_SOCKET")
    assert done.lines == ["2", "2"]


def test_job_that_dlrun_allocated(slurm_cluster):
    ranks = variables_by_rank(slurm_cluster.run("dlrun", "-N2", "-g2", *PRINT_VARIABLES).stdout)
    assert [named(variables, "PROCID", "LOCALID", "NODEID", "GTIDS") for variables in ranks] == [
        ["0", "0", "0", "0,1"],
        ["1", "1", "0", "0,1"],
        ["2", "0", "1", "2,3"],
        ["3", "1", "1", "2,3"],
    ]
    for variables in ranks:
        assert variables["SLURM_JOB_ID"] == ranks[0]["SLURM_JOB_ID"]
        assert named(variables, "JOB_NAME", "JOB_NUM_NODES", "NTASKS", "CPU_BIND") == ["python", "2", "4", None]
