"""A line of srun's, with only that word replaced."""

from support.slurm import salloc

REPORT = [
    "sh",
    "-c",
    "echo $SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE $SLURM_CPUS_PER_TASK",
]


def test_in_an_allocation_it_places_tasks_as_srun_does(slurm_cluster):
    flags = ["--ntasks=4", "--ntasks-per-node=2", "--gpus-per-task=2", "--kill-on-bad-exit=1", "--export=ALL"]
    report = ["sh", "-c", "echo $SLURM_PROCID $SLURM_LOCALID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"]
    job = salloc("-N2 --ntasks-per-node=2 --gres=gpu:4")
    expected = slurm_cluster.run(*job, "srun", *flags, *report).lines
    assert len(expected) == 4
    assert slurm_cluster.run(*job, "dlrun", *flags, *report).lines == expected


def test_on_a_login_node_it_asks_for_what_all_the_tasks_need(slurm_cluster):
    flags = ["-N2", "--ntasks-per-node=2", "--gpus-per-task=1", "-c3", "-w", "n[3-4]", "--time=5"]
    done = slurm_cluster.run("dlrun", *flags, *REPORT)
    assert done.lines == ["0 n3 0 6 3", "1 n3 1 6 3", "2 n4 0 6 3", "3 n4 1 6 3"]


def test_one_task_may_have_several_gpus_of_its_node(slurm_cluster):
    line = ["--ntasks-per-node=1", "--gpus-per-node=3", "sh", "-c", "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"]
    assert slurm_cluster.run("dlrun", "-N2", *line).lines == ["n1 0,1,2", "n2 0,1,2"]
    assert slurm_cluster.run(*salloc("-N2 --gres=gpu:4"), "dlrun", *line).lines == ["n1 0,1,2", "n2 0,1,2"]
