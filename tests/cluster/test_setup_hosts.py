"""--setup and --export over ssh and through srun."""

import sys

import pytest

from support.remote import the_error
from support.slurm import PRINT_VARIABLES, Batch, variables_by_rank

# What only the launching host has.
LAPTOP = "/tmp/laptop-env"


def make_venv(cluster, path):
    cluster.run(sys.executable, "-m", "venv", "--without-pip", path)


def test_the_python_that_it_activates_runs_with_hooks_preloading_and_clients(ssh_cluster):
    make_venv(ssh_cluster, LAPTOP)
    make_venv(ssh_cluster, "venv")
    script = "import sys, dlrun\ndlrun.current().barrier('up')\nprint(sys.prefix, '_dlrun_hooks' in sys.modules)\n"
    ssh_cluster.write("train.py", script)
    env = {"PATH": f"{LAPTOP}/bin:/usr/bin:/bin", "VIRTUAL_ENV": LAPTOP}
    dlrun = [ssh_cluster.run("which", "dlrun").stdout.strip(), "-H", "n1,n2"]

    done = ssh_cluster.run(*dlrun, "-v", "--preload=json", "--setup=source venv/bin/activate", "train.py", env=env)
    assert done.lines == [f"{ssh_cluster.directory}/venv True"] * 2
    assert "--preload: forking the ranks" in done.stderr
    assert "is missing" not in done.stderr
    refused = ssh_cluster.run(*dlrun, "--setup=PATH=/opt/cuda/bin:$PATH", "train.py", env=env, status=125)
    assert "lacks your Python environment" in the_error(refused)


def test_a_failure_names_its_node_unless_a_spare_can_stand_in(ssh_cluster):
    setup = ["--setup", '[ $(hostname) != n2 ] || { echo "no disk" >&2; false; }']
    error = the_error(ssh_cluster.run("dlrun", "-H", "n[1-3]", *setup, "echo", "ran", status=125))
    assert error.startswith("dlrun: --setup failed on n2: ")
    assert "\ndlrun:   no disk\n" in error
    done = ssh_cluster.run("dlrun", "-H", "n[1-3]", "-N2", "--spares=1", "--max-restarts=1", *setup, "hostname")
    assert done.lines == ["n1", "n3"]


def test_it_runs_in_a_batch_job(slurm_cluster):
    setup = ["--setup", "export WHERE=$SLURMD_NODENAME SLURM_PROCID=7; umask 077"]
    job = Batch(slurm_cluster, "-N2", "dlrun", *setup, "sh", "-c", "echo $WHERE $SLURM_PROCID $(umask)").wait()
    assert job.lines == ["n1 0 0077", "n2 1 0077"]


@pytest.mark.parametrize("nodes", [["-H", "n1,n2", "--max-restarts=1"], ["-N2"]], ids=["ssh", "srun"])
def test_what_export_withholds_is_in_no_process_of_a_node(slurm_cluster, nodes):
    """With restarts, each node over ssh is a voter, and has the whole launch."""
    env = {"TOKEN": "withheld-" * 3, "SEED": "forwarded-" * 3}
    worker = "echo $SEED,$TOKEN,$B,$USER,$HOME; until [ -e end ]; do sleep 0.02; done"
    job = slurm_cluster.start("dlrun", *nodes, "--export=SEED,B=2", "sh", "-c", worker, env=env)
    job.wait_for("^forwarded", count=2)
    memory = b"".join(writable_memory(process.pid) for process in slurm_cluster.processes("n2", "dlrun"))
    slurm_cluster.write("end", "")
    user = slurm_cluster.run("id", "-un").stdout.strip()
    assert job.wait().lines == [f"{env['SEED']},,2,{user},{slurm_cluster.home}"] * 2
    assert (env["SEED"].encode() in memory, env["TOKEN"].encode() in memory) == (True, False)


def writable_memory(pid):
    """The heap and the stack, which has the variables."""
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        pieces = []
        for line in maps:
            if line.endswith(("[heap]\n", "[stack]\n")):
                start, end = (int(number, 16) for number in line.split()[0].split("-"))
                memory.seek(start)
                pieces.append(memory.read(end - start))
        return b"".join(pieces)


def test_a_list_is_read_as_srun_reads_it(slurm_cluster):
    words = ["""--export=A,B="1,2",'C=3,4',E=x=y""", sys.executable, *PRINT_VARIABLES[1:]]
    env = {"A": "a", "D": "d"}
    by_srun = slurm_cluster.run("srun", words[0] + ",RANK=0", *words[1:], env=env)
    by_dlrun = slurm_cluster.run("dlrun", "--via=srun", *words, env=env)
    (theirs,), (ours,) = variables_by_rank(by_srun.stdout), variables_by_rank(by_dlrun.stdout)
    assert [ours.get(name) for name in "ABCDE"] == [theirs.get(name) for name in "ABCDE"]
