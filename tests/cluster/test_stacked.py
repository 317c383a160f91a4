"""dlrun as the tasks of srun, mpirun or mpiexec."""

import os

import pytest

from support.gpus import Driver, Gpu
from support.paths import DLRUN
from support.slurm import Batch, salloc

WHOAMI = ["sh", "-c", "echo $RANK/$WORLD_SIZE $DLRUN_HOST $LOCAL_RANK ${DLRUN_GPU:--} ${CUDA_VISIBLE_DEVICES:--}"]
CPUS = ["sh", "-c", "grep Cpus_allowed_list /proc/self/status | cut -f2"]
SRUN = ["srun", "-w", "n[1-2]"]
FOUR_GPUS = ["0/4 n1 0 0 0,1", "1/4 n1 1 1 0,1", "2/4 n2 0 0 0,1", "3/4 n2 1 1 0,1"]
FOUR_RANKS = ["0/4 n1 0 - -", "1/4 n1 1 - -", "2/4 n2 0 - -", "3/4 n2 1 - -"]
SECRET = {"DLRUN_SECRET": "only the nodes of this job know it"}


@pytest.mark.parametrize(
    ("tasks", "flags"),
    [
        ("--mpi=pmix --ntasks-per-node=1 --gres=gpu:2", ""),
        ("--mpi=pmix --ntasks-per-node=2 --gres=gpu:2", "-N2 -g2"),
        ("--mpi=pmi2 --ntasks-per-node=2 --gpus-per-task=1", ""),
        ("--mpi=none --ntasks-per-node=2 --gpus-per-task=1", "-g2"),
        (
            "--mpi=none --ntasks-per-node=3 --gres=gpu:2",
            "--nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=n1:29400",
        ),
    ],
)
def test_srun_gives_one_job_with_a_gpu_for_each_worker(slurm_cluster, tasks, flags):
    done = slurm_cluster.run(*SRUN, *tasks.split(), "dlrun", *flags.split(), *WHOAMI)
    assert (done.lines, done.stderr) == (FOUR_GPUS, "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-g3", "but -g asks for 3"), ("--ntasks-per-node=2 --gpus-per-task=2", "needs 4 for 2 workers")],
)
def test_tasks_with_too_few_gpus_start_no_worker(slurm_cluster, flags, message):
    tasks = [*SRUN, "--mpi=pmi2", "--ntasks-per-node=2", "--gpus-per-task=1"]
    done = slurm_cluster.run(*tasks, "dlrun", *flags.split(), *WHOAMI, status=125)
    assert "n1 has 2 GPUs for this job" in done.stderr and message in done.stderr and not done.stdout


def test_the_workers_run_in_sruns_own_step(slurm_cluster):
    done = slurm_cluster.run(*SRUN, "--mpi=none", "--ntasks-per-node=2", "dlrun", "printenv", "SLURM_STEP_ID")
    assert (done.lines, done.stderr) == (["0"] * 4, "")


@pytest.mark.parametrize(
    ("flags", "count"),
    [("-n3", 3), ("--nproc-per-node=1", 2), ("-N1", 2), ("--nnodes=4 --nproc-per-node=1 --rdzv-endpoint=n1:2000", 4)],
)
def test_the_counts_are_dlruns_and_never_multiplied(slurm_cluster, flags, count):
    done = slurm_cluster.run(*SRUN, "--mpi=pmi2", "--ntasks-per-node=2", "dlrun", *flags.split(), "printenv", "RANK")
    assert done.lines == [str(rank) for rank in range(count)]


def test_node_ranks_from_the_tasks_variables_order_the_nodes(slurm_cluster):
    script = "exec dlrun --nnodes 2 --node-rank $((1 - SLURM_NODEID)) --master-addr n2 printenv RANK DLRUN_HOST"
    done = slurm_cluster.run(*SRUN, "--mpi=none", "--label", "sh", "-c", script, env=SECRET)
    assert done.lines == ["0: 1", "0: n1", "1: 0", "1: n2"]


def test_a_node_rank_that_the_script_expanded_once_is_explained(slurm_cluster):
    flags = ["--nnodes=2", "--node-rank=0", "--master-addr=n1"]
    done = slurm_cluster.run(*SRUN, "--mpi=none", "dlrun", *flags, "true", env=SECRET, status=125)
    assert done.stderr.count("n1 and n2 both claim --node-rank 0") == 1
    assert "expanded once" in done.stderr


@pytest.mark.parametrize("flag", ["--standalone", "--nnodes=1"])
def test_a_task_on_each_node_that_asks_for_one_node_runs_its_own_job(slurm_cluster, flag):
    script = f"exec dlrun {flag} --nproc-per-node=2 -xSEED=$SLURM_PROCID sh -c 'echo $SEED $DLRUN_HOST $RANK'"
    done = slurm_cluster.run(*SRUN, "sh", "-c", script)
    assert done.lines == ["0 n1 0", "0 n1 1", "1 n2 0", "1 n2 1"]
    assert done.stderr == "dlrun: each of srun's 2 tasks runs a job of its own on one node\n"


def test_no_tasks_arguments_are_dropped_in_silence(slurm_cluster):
    done = slurm_cluster.run("srun", "--mpi=pmi2", "-wn1", "-n2", "sh", "-c", "dlrun echo $SLURM_PROCID", status=125)
    assert "different programs or arguments" in done.stderr


def test_a_count_that_equals_the_jobs_tasks_goes_where_they_would(slurm_cluster):
    job = salloc("-w n[1-2] --ntasks-per-node=1 --gres=gpu:4")
    assert slurm_cluster.run(*job, "dlrun", "-n2", "printenv", "DLRUN_HOST").lines == ["n1", "n2"]
    done = slurm_cluster.run(*job, "dlrun", "-n3", "printenv", "DLRUN_HOST")
    assert (done.lines, "the workers fit without n2" in done.stderr) == (["n1"] * 3, True)


def test_flags_for_nodes_that_meet_need_no_srun_in_a_batch_script(slurm_cluster):
    flags = ["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.1.1:29500"]
    job = Batch(slurm_cluster, "-w n[1-2]", "dlrun", *flags, "hostname").wait()
    assert (job.lines, "dlrun starts the other nodes itself" in job.stderr) == (["n1", "n2"], True)
    # The address is what `hostname -i` gives there.
    done = slurm_cluster.run("srun", "-w", "n[1-2]", "dlrun", *flags, "hostname")
    assert done.lines == ["n1", "n2"]


def test_a_batch_script_may_start_each_nodes_dlrun_itself(slurm_cluster):
    flags = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=n1"]
    other = f"srun -N1 -n1 -w n2 dlrun {' '.join(flags)} --node-rank=1 hostname >other &"
    # Slurm complains of a step that the script's end cuts off.
    before = f"{other}\ntrap wait EXIT"
    job = Batch(slurm_cluster, "-w n[1-2]", "dlrun", *flags, "--node-rank=0", "hostname", before=before).wait()
    assert (job.lines, "srun has not started this dlrun" in job.stderr) == (["n1"], True)


def test_a_single_task_needs_no_srun_of_its_own(slurm_cluster):
    """A container seldom has one."""
    task = ["srun", "-wn1", "--gres=gpu:2", "env", "PATH=/nonesuch", DLRUN]
    assert slurm_cluster.run(*task, "/usr/bin/printenv", "DLRUN_GPU").lines == ["0", "1"]


def test_a_step_on_fewer_nodes_gives_way_to_the_allocation(slurm_cluster):
    done = slurm_cluster.run(
        *salloc("-w n[1-2] -n4"), "srun", "-N1", "-n2", "dlrun", "-N2", "-n2", "printenv", "DLRUN_HOST"
    )
    assert done.lines == ["n1", "n2"]
    assert "srun started 2 copies of dlrun; the first runs the job" in done.stderr


def test_a_job_submitted_from_a_step_is_not_that_steps_task(slurm_cluster):
    submit = '[ $SLURM_PROCID != 0 ] || sbatch -W -w "n[1-2]" -n2 -o out --wrap "dlrun printenv RANK"'
    slurm_cluster.run(*SRUN, "-n2", "--mem=1", "sh", "-c", submit)
    assert sorted((slurm_cluster.directory / "out").read_text().split()) == ["0", "1"]


def test_scancel_gives_each_rank_one_signal_and_its_time(slurm_cluster):
    slurm_cluster.write(
        "rank.py",
        """import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("up")
signal.sigwait([signal.SIGTERM])
print("again" if signal.sigtimedwait([signal.SIGTERM], 1) else "saved", file=open("said", "a"))
""",
    )
    job = Batch(slurm_cluster, "-w n[1-2] -n4", "srun", "--mpi=pmi2", "dlrun", "rank.py")
    job.wait_for("^up$", count=4)
    slurm_cluster.run("scancel", job.id)
    job.wait(143)
    assert (slurm_cluster.directory / "said").read_text() == "saved\n" * 4


def mpirun(tasks):
    return ["mpirun.openmpi", "-H", f"n1:{tasks},n2:{tasks}", "-np", 2 * tasks, "-x", "PATH"]


def mpiexec(tasks):
    return ["mpiexec.hydra", "-iface", "eth0", "-hosts", "n1,n2", "-ppn", tasks]


@pytest.mark.parametrize("outer", [mpirun, mpiexec])
@pytest.mark.parametrize(("tasks", "flags"), [(1, ["--nproc-per-node=2"]), (2, [])])
def test_mpirun_gives_one_job(ssh_cluster, outer, tasks, flags):
    done = ssh_cluster.run(*outer(tasks), "dlrun", *flags, *WHOAMI)
    assert done.lines == FOUR_RANKS
    assert "dlrun:" not in done.stderr


def test_a_failure_under_mpirun_is_reported_once(ssh_cluster):
    done = ssh_cluster.run(*mpirun(2), "dlrun", "sh", "-c", "[ $RANK != 3 ] || exit 7; exec sleep 600", status=7)
    assert done.stderr.count("rank 3 on n2 exited with status 7") == 1


def test_mpiruns_default_binding_does_not_confine_the_workers(ssh_cluster):
    free = ssh_cluster.run(*CPUS).stdout
    assert ssh_cluster.run("mpirun.openmpi", "-n", "1", *CPUS).stdout != free or os.cpu_count() == 1
    assert ssh_cluster.run("mpirun.openmpi", "-n", "1", "dlrun", *CPUS).stdout == free


def test_tasks_that_are_confined_to_their_own_gpus_count_as_nodes(slurm_cluster):
    """Under a device cgroup each task sees one GPU, and calls it 0."""
    driver = Driver(slurm_cluster, [])
    confine = 'export CUDA_VISIBLE_DEVICES=0 GPU_DRIVER_FOLDER=$GPU_DRIVER_FOLDER$SLURM_LOCALID; exec "$@"'
    for task, gpu in enumerate([Gpu(0x10), Gpu(0x20)]):
        driver.install([gpu])
        slurm_cluster.write(f"driver{task}/gpus", (slurm_cluster.directory / "driver/gpus").read_text())
    tasks = ["srun", "--mpi=pmi2", "-wn1", "-n2", "sh", "-c", confine, "sh", "dlrun"]
    show = ["sh", "-c", "echo $RANK/$WORLD_SIZE $LOCAL_RANK $DLRUN_GPU ${GPU_DRIVER_FOLDER##*/}"]
    assert slurm_cluster.run(*tasks, "-g2", *show, env=driver.env).lines == ["0/2 0 0 driver0", "1/2 0 0 driver1"]
    assert "cannot be divided" in slurm_cluster.run(*tasks, "-g3", *show, env=driver.env, status=125).stderr


def test_each_worker_gets_its_share_of_the_tasks_cpus(make_cluster):
    cluster = make_cluster(1, slurm=True, real_cpus=True)
    tasks = ["srun", "--mpi=pmi2", "-n2", "--cpu-bind=threads"]
    assert cluster.run(*tasks, "dlrun", *CPUS).lines == cluster.run(*tasks, *CPUS).lines
    assert len(set(cluster.run(*tasks, *CPUS).lines)) == 2
