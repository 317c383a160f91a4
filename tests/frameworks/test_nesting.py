"""A worker that itself runs srun, sbatch, mpirun or dlrun."""

import json
import shlex

from support import wait_until
from support.slurm import PRINT_VARIABLES, Batch

# The workers outnumber the job's tasks and CPUs, so Slurm would refuse a request of their shape.
JOB = "--nodelist=n[1-2] --ntasks-per-node=1"
WHOAMI = "sh -c 'echo $RANK/$WORLD_SIZE $DLRUN_HOST $GLOO_SOCKET_IFNAME'"


def on_last_rank(command):
    return ["sh", "-c", f'[ "$RANK" != $((WORLD_SIZE - 1)) ] || {{ {command}; }}']


def run_in_worker(cluster, command, request=JOB, before=""):
    return Batch(cluster, request, "dlrun", "--nproc-per-node=3", *on_last_rank(command), before=before).wait()


def test_srun_with_counts_of_its_own(slurm_cluster):
    assert run_in_worker(slurm_cluster, "srun -N1 -n1 -w n1 hostname").lines == ["n1"]


def test_a_bare_srun_has_the_jobs_shape(slurm_cluster):
    job = run_in_worker(slurm_cluster, "srun sh -c 'echo $SLURM_PROCID $(hostname) $RANK'")
    assert (job.lines, job.stderr) == (["0 n1", "1 n2"], "")


def test_a_link_finds_the_real_command_even_without_the_workers_variables(slurm_cluster):
    assert run_in_worker(slurm_cluster, 'env -i PATH="$PATH" sbatch --version').stdout.startswith("slurm")


def test_no_link_pretends_that_a_missing_command_exists(dlrun):
    dlrun.write("bin/sbatch", "#!/bin/sh\necho real $RANK\n")
    path = dlrun.directory / "bin"
    script = "sbatch; command -v srun || echo no srun"
    done = dlrun.run("-n1", "-x", f"PATH={path}", "/bin/sh", "-c", script, env={"SLURM_JOB_ID": 1})
    assert done.lines == ["no srun", "real"]


def test_the_original_variables_are_the_scripts(slurm_cluster):
    dump = shlex.join(PRINT_VARIABLES)
    job = run_in_worker(slurm_cluster, f"dlrun --original-env {dump}", before=f"{dump} >script.json")
    script, restored = json.loads((slurm_cluster.directory / "script.json").read_text()), json.loads(job.stdout)
    assert (restored.keys() - script.keys(), restored["PATH"]) == ({"PYTHONPATH"}, script["PATH"])
    for name in ["NTASKS", "NPROCS", "NNODES", "NTASKS_PER_NODE", "TASKS_PER_NODE", "JOB_ID"]:
        assert restored[f"SLURM_{name}"] == script[f"SLURM_{name}"]


def test_dlrun_in_the_same_allocation(slurm_cluster):
    assert run_in_worker(slurm_cluster, f"dlrun -n2 -N2 {WHOAMI}").lines == ["0/2 n1 eth0", "1/2 n2 eth0"]


def test_sbatch_from_a_job_on_one_node(slurm_cluster):
    """The new jobs must inherit neither the worker's rank, nor its step, nor the loopback interface."""
    scripts = {
        "linked": ("sbatch", "srun dlrun"),
        "direct": ("/usr/bin/sbatch -n2", "dlrun"),
        "direct-srun": ("/usr/bin/sbatch -n2", "srun -n2 --ntasks-per-node=1 dlrun"),
    }
    commands = [
        f"{sbatch} -w n[2-3] -o {name} -e {name}.err --wrap {shlex.quote(f'{start} {WHOAMI}')}"
        for name, (sbatch, start) in scripts.items()
    ]
    run_in_worker(slurm_cluster, "; ".join(commands), "-w n1")
    wait_until(lambda: not slurm_cluster.jobs(), "the submitted jobs to end")
    found = {name: sorted((slurm_cluster.directory / name).read_text().splitlines()) for name in scripts}
    errors = [path.read_text() for path in slurm_cluster.directory.glob("*.err")]
    assert found == {name: ["0/2 n2 eth0", "1/2 n3 eth0"] for name in scripts}, errors


def test_dlrun_and_mpirun_without_a_scheduler(ssh_cluster):
    inner = [f"dlrun -H n2,n3 {WHOAMI}", f"dlrun --original-env mpirun.openmpi -H n2,n3 $(command -v dlrun) {WHOAMI}"]
    done = ssh_cluster.run("dlrun", "-H", "n1", *on_last_rank(" && ".join(inner)), env={"PET_NPROC_PER_NODE": "3"})
    assert done.lines == ["0/2 n2 eth0"] * 2 + ["1/2 n3 eth0"] * 2


def test_original_env_reports_as_a_shell_would(dlrun):
    dlrun.run("--original-env", "--", "sh", "-c", "exit 7", status=7)
    assert "cannot run 'missing'" in dlrun.run("--original-env", "missing", status=127).stderr
    for words in [[], ["-n2", "true"]]:
        assert "takes a command" in dlrun.run("--original-env", *words, status=125).stderr
