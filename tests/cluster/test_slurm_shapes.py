"""However a job asked for its resources, each node's workers get all of them."""

import pytest

from support.slurm import PRINT_GRANT, Batch, dlrun_without_info, salloc

with_and_without_info = pytest.mark.parametrize("info", [True, False], ids=["info", "no_info"])

# The request, and for each node its workers, CPUs and GPUs.
SHAPES = {
    "gres": ("-w n[1-2] --gres=gpu:4 -c8", {"n1": (4, 8, 4), "n2": (4, 8, 4)}),
    "gpus_per_task": ("-w n[1-2] -n6 --ntasks-per-node=3 --gpus-per-task=1 -c2", {"n1": (3, 6, 3), "n2": (3, 6, 3)}),
    "gpus": ("-w n[1-2] --gpus=8 --cpus-per-gpu=2", {"n1": (4, 8, 4), "n2": (4, 8, 4)}),
    "uneven": ("-w n[1-2] -n3 --gpus-per-task=2 -c2", {"n1": (4, 4, 4), "n2": (2, 2, 2)}),
    "cpus_only": ("-N4 -n7 -c4", {"n1": (2, 8, 0), "n2": (2, 8, 0), "n3": (2, 8, 0), "n4": (1, 4, 0)}),
    "export_none": ("-w n[1-2] --gpus-per-node=2 -c3 --export=NONE", {"n1": (2, 3, 2), "n2": (2, 3, 2)}),
    "heterogeneous": ("-w n1 --gres=gpu:1 -c2 : -w n2 -n3 --gpus-per-task=1", {"n1": (1, 2, 1), "n2": (3, 3, 3)}),
}


def grants(nodes):
    return [
        f"{node} {cpus} {','.join(map(str, range(gpus))) or 'none'}"
        for node, (workers, cpus, gpus) in nodes.items()
        for _ in range(workers)
    ]


def choose_dlrun(cluster, info):
    return cluster.run("which", "dlrun").stdout.strip() if info else dlrun_without_info(cluster)


@with_and_without_info
@pytest.mark.parametrize("shape", SHAPES)
def test_batch_job(slurm_cluster, shape, info):
    request, nodes = SHAPES[shape]
    job = Batch(slurm_cluster, request, choose_dlrun(slurm_cluster, info), *PRINT_GRANT).wait()
    assert (job.lines, job.stderr) == (grants(nodes), "")


@with_and_without_info
def test_stray_variables_do_not_steer_the_step(slurm_cluster, info):
    stray = [
        *["SLURM_CPUS_PER_TASK=1", "SRUN_CPUS_PER_TASK=1", "SLURM_EXACT=1", "SLURM_NTASKS=1", "SLURM_GRES=none"],
        *["SLURM_CPU_BIND=verbose,mask_cpu:0x1", "SLURM_GPU_BIND=single:1", "SLURM_MEM_PER_CPU=999999"],
        *["SLURM_LABELIO=1", "SLURM_STDOUTMODE=/dev/null", "SLURM_STDINMODE=none", "SLURM_DISTRIBUTION=arbitrary"],
        *["SLURM_MPI_TYPE=absent", "SRUN_EXPORT_ENV=NONE", "SLURM_DEBUG=5", "CUDA_VISIBLE_DEVICES=3"],
    ]
    request, nodes = SHAPES["gpus_per_task"]
    done = slurm_cluster.run(*salloc(request), "env", *stray, choose_dlrun(slurm_cluster, info), *PRINT_GRANT)
    assert (done.lines, done.stderr) == (grants(nodes), "")


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [("-N2", ["n1", "n2"]), ("-H n3,n1 -g4", ["n3", "n1"]), ("--exclude n1", ["n2", "n3"])],
    ids=["count", "names", "exclude"],
)
def test_part_of_the_allocation(slurm_cluster, flags, nodes):
    script = "echo $NODE_RANK $SLURMD_NODENAME $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES"
    done = slurm_cluster.run(*salloc("-w n[1-3] --gpus=12 -c2"), "dlrun", *flags.split(), "sh", "-c", script)
    assert done.lines == [f"{index} {node} 2 0,1,2,3" for index, node in enumerate(nodes) for _ in range(4)]
