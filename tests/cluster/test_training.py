"""examples/train.py, real PyTorch DDP, trains across two hosts however the job is started."""

import re

import pytest

from support import EXAMPLES, wait_until

TRAINING_TIMEOUT = 400  # Every rank imports PyTorch, perhaps on two cores.


def assert_trained(output, hosts):
    """`hosts` names the host of each rank."""
    ranks = re.findall(r"^rank (\d+) of (\d+) on (\S+) \(.*\): weights (\w+)$", output, re.MULTILINE)
    assert sorted((int(rank), int(size), host) for rank, size, host, _ in ranks) == [
        (rank, len(hosts), host) for rank, host in enumerate(hosts)
    ], output
    assert len({weights for *_, weights in ranks}) == 1, output
    [(first, last)] = re.findall(r"^loss fell: (\S+) -> (\S+)", output, re.MULTILINE)
    assert float(last) < float(first) / 10


def copy_example(place, name="train.py"):
    place.write(name, (EXAMPLES / name).read_bytes())


def run_batch_job(cluster, *arguments, env):
    """Returns the job's output once it has completed."""
    job = cluster.run("sbatch", "--parsable", "--output=job.out", *arguments, env=env).stdout.strip()
    wait_until(lambda: job not in cluster.jobs(), f"the end of job {job}", TRAINING_TIMEOUT)
    output = (cluster.directory / "job.out").read_text()
    assert "JobState=COMPLETED" in cluster.run("scontrol", "show", "job", job).stdout, output
    return output


def test_simulated_and_preloaded(dlrun, torch_env):
    flags = ["--simulate", "-N2", "-g4", "--preload=torch,torch._dynamo"]
    done = dlrun.run(*flags, EXAMPLES / "train.py", env=torch_env, timeout=TRAINING_TIMEOUT)
    assert "--preload" not in done.stderr
    assert_trained(done.stdout, ["sim0"] * 4 + ["sim1"] * 4)


@pytest.mark.parametrize("gpus", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_example_batch_script(slurm_cluster, torch_env, gpus):
    for name in ["train.sbatch", "train.py"]:
        copy_example(slurm_cluster, name)
    output = run_batch_job(slurm_cluster, "train.sbatch", "-N2", f"-g{gpus}", "train.py", "--steps=40", env=torch_env)
    assert_trained(output, ["n1"] * gpus + ["n2"] * gpus)


@pytest.mark.slow  # The tutorial resumes a batch job too.
def test_example_batch_script_resumes(slurm_cluster, torch_env):
    for name in ["train.sbatch", "resume.py"]:
        copy_example(slurm_cluster, name)
    resume = ["train.sbatch", "-g1", "--output-dir=run", "resume.py", "--every=5"]
    run_batch_job(slurm_cluster, *resume, "--steps=5", env=torch_env)
    output = run_batch_job(slurm_cluster, *resume, "--steps=10", env=torch_env)
    assert re.findall(r"resuming from \S+/step-0*(\d+)-|^step (\d+):", output, re.MULTILINE) == [("5", ""), ("", "10")]


@pytest.mark.parametrize(
    "before",
    [pytest.param(["salloc", "-N2", "--gres=gpu:1"], marks=pytest.mark.slow), []],
    ids=["salloc", "login-node"],
)
def test_interactive_slurm_job(slurm_cluster, torch_env, before):
    copy_example(slurm_cluster)
    done = slurm_cluster.run(*before, "dlrun", "-N2", "-g1", "train.py", env=torch_env, timeout=TRAINING_TIMEOUT)
    assert_trained(done.stdout, ["n1", "n2"])


@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_over_ssh_from_a_hostfile(make_cluster, torch_env, gpus):
    cluster = make_cluster(2, gpus=[2])
    copy_example(cluster)
    cluster.write("hosts", "n2\nn1\n")
    done = cluster.run("dlrun", "--hostfile", "hosts", f"-g{gpus}", "train.py", env=torch_env, timeout=TRAINING_TIMEOUT)
    assert_trained(done.stdout, ["n2"] * gpus + ["n1"] * gpus)


def test_the_example_notices_ranks_that_do_not_train_together(dlrun, torch_env):
    source = (EXAMPLES / "train.py").read_text()
    dlrun.write("alone.py", source.replace("DistributedDataParallel(model)", "model"))
    done = dlrun.run(
        "-n2", "--preload=torch,torch._dynamo", "alone.py", env=torch_env, status=1, timeout=TRAINING_TIMEOUT
    )
    assert "weights DIFFER on the 2 ranks" in done.stdout
