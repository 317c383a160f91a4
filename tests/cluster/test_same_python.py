"""Every node runs the same Python, or the job ends before any worker starts."""

import pytest

from support import DLRUN
from support.check import blamed, verdicts
from support.remote import private_tmp, the_error
from support.slurm import salloc

PLAIN_PATH = f"{DLRUN.parent}:/usr/bin:/bin"
SHOW = "import os, sys; print(os.environ['DLRUN_HOST'], sys.prefix)\n"
MAKE_ENVIRONMENT = """
/usr/bin/python3 -m venv --without-pip "$0"
cd "$0"/lib/python3*/site-packages
for package; do mkdir "$package.dist-info"; done
"""


def make_environment(cluster, path, *packages, host="head"):
    """Each host has its own /tmp. Returns the variables under which the environment is active."""
    cluster.run("sh", "-ec", MAKE_ENVIRONMENT, path, *packages, host=host)
    return {"PATH": f"{path}/bin:{PLAIN_PATH}", "VIRTUAL_ENV": path}


@pytest.fixture
def local(ssh_cluster):
    """A path at which each host has its own files."""
    ssh_cluster.write("train.py", SHOW)
    return f"/tmp/{ssh_cluster.directory.name}"


@pytest.mark.parametrize(
    "program", [["train.py"], ["python", "train.py"], ["python3", "-m", "train"], ["-m", "train"], ["./a"], ["./b"]]
)
def test_a_node_that_lacks_the_users_environment_is_named(ssh_cluster, local, program):
    env = make_environment(ssh_cluster, local)
    ssh_cluster.write("a", f"#!/usr/bin/env python3\n{SHOW}")
    ssh_cluster.write("b", f"#!/usr/bin/env -S python3 -u\n{SHOW}")
    for hosts in ["head,n1", "n1"]:
        job = ssh_cluster.run("dlrun", "-H", hosts, *program, env=env, status=125)
        assert f"n1 lacks your Python environment: there is no Python in '{local}/bin'" in the_error(job)
        assert job.stdout == ""


def test_a_missing_interpreter_of_a_script_stops_every_node(ssh_cluster, local):
    make_environment(ssh_cluster, local)
    ssh_cluster.write("train", f"#!{local}/bin/python\n{SHOW}")
    job = ssh_cluster.run("dlrun", "-H", "head,n1", "./train", status=126)
    assert "which n1 lacks" in the_error(job)
    assert job.stdout == ""


def test_what_does_not_need_the_missing_environment_runs(ssh_cluster, local):
    env = make_environment(ssh_cluster, local)
    for program, variables in [(["true"], {}), (["train.py"], {"PYTHON_EXEC": "/usr/bin/python3"})]:
        assert ssh_cluster.run("dlrun", "-H", "head,n1", *program, env=env | variables).stderr == ""
    # A shell script may activate another one by itself.
    ssh_cluster.write("train.sh", "#!/bin/sh\npython3 train.py")
    job = ssh_cluster.run("dlrun", "-H", "head,n1", "./train.sh", env=env)
    assert job.stderr == f"dlrun: on n1: your Python environment '{local}/bin' is missing, so python is the system's\n"


def test_a_missing_environment_under_slurm(slurm_cluster):
    slurm_cluster.write("train.py", SHOW)
    env = make_environment(slurm_cluster, f"/tmp/{slurm_cluster.directory.name}")
    job = slurm_cluster.run(*salloc("-w n2"), "dlrun", "train.py", env=env, status=125)
    assert "n2 lacks your Python environment" in job.stderr


def test_one_path_with_other_packages(ssh_cluster, local):
    env = make_environment(ssh_cluster, local, "torch-2.9.0+cpu", "tqdm-4.0")
    make_environment(ssh_cluster, local, "torch-2.9.0+cu130", "tqdm-4.0", "pip-25.0", host="n1")
    make_environment(ssh_cluster, local, "torch-2.9.0", "tqdm-4.1", host="n2")
    make_environment(ssh_cluster, local, "torch-2.8.0", "tqdm-4.0", host="n3")
    assert ssh_cluster.run("dlrun", "-H", "head,n1", "train.py", env=env).stderr == ""

    job = ssh_cluster.run("dlrun", "-H", "head,n2", "train.py", env=env)
    assert f"Python differs on n2: '{local}/bin/python' has other packages" in job.stderr
    assert len(job.lines) == 2

    job = ssh_cluster.run("dlrun", "-H", "n3,head,n1", "train.py", env=env, status=125)
    python = f"'{local}/bin/python'"
    assert f"on n3: {python} has torch 2.8.0, but {python} on head has torch 2.9.0" in the_error(job)
    assert job.stdout == ""

    done = ssh_cluster.run("dlrun", "--check", "--json", "-H", "head,n[1-4]", "train.py", env=env, status=125)
    assert blamed(done) == {"python": ["n2", "n3"], "program": ["n4"]}
    assert [result for result, _ in verdicts(done, "python")] == ["failed", "warning"]


def test_a_python_that_does_not_start_is_named(ssh_cluster, local):
    env = make_environment(ssh_cluster, local)
    broken = private_tmp(ssh_cluster, "n1") / ssh_cluster.directory.name / "bin" / "python"
    broken.parent.mkdir(parents=True)
    broken.write_text("#!/bin/sh\necho GLIBC_2.99 not found >&2; exit 1")
    broken.chmod(0o755)
    job = ssh_cluster.run("dlrun", "-H", "head,n1", "train.py", env=env, status=126)
    assert "does not run on n1: GLIBC_2.99 not found" in the_error(job)
    assert job.stdout == ""


def test_a_spare_with_another_python_is_passed_over(ssh_cluster, local):
    env = make_environment(ssh_cluster, local, "torch-2.9.0")
    for host, torch in [("n1", "torch-2.9.0"), ("n2", "torch-2.9.0"), ("n3", "torch-2.8.0"), ("n4", "torch-2.9.0")]:
        make_environment(ssh_cluster, local, torch, host=host)
    ssh_cluster.write("train.py", SHOW + "sys.exit(os.environ['DLRUN_HOST'] == 'n2')")
    job = ssh_cluster.run("dlrun", "-H", "n[1-4]", "--spares=2", "--max-restarts=4", "train.py", env=env)
    assert "Python differs on n3" in job.stderr
    assert {line.split()[0] for line in job.lines} == {"n1", "n2", "n4"}


def test_joined_nodes_may_have_their_environments_at_different_paths(ssh_cluster, local):
    def run(*packages_of_n2, status):
        jobs = []
        for rank, packages in enumerate([["torch-2.9.0"], packages_of_n2]):
            host = f"n{rank + 1}"
            env = make_environment(ssh_cluster, f"{local}/{host}-{status}", *packages, host=host)
            argv = ["--nnodes=2", f"--node-rank={rank}", "--master-addr=n1", "train.py"]
            jobs.append(ssh_cluster.start("dlrun", *argv, host=host, env=env | {"DLRUN_SECRET": "a shared secret!"}))
        return [job.wait(status) for job in jobs]

    assert [job.stdout for job in run("torch-2.9.0", status=0)] == [f"n1 {local}/n1-0\n", f"n2 {local}/n2-0\n"]
    for job in run(status=125):
        assert "Python differs on n2" in job.stderr
        assert job.stdout == ""


def test_the_nodes_own_environment_holds_unless_the_user_has_one(make_cluster):
    cluster = make_cluster(2)
    cluster.write("train.py", SHOW)
    for host in cluster.nodes:
        make_environment(cluster, f"/tmp/of-{host}", "torch-2.9.0", host=host)
    cluster.set_startup_file(". /tmp/of-$(hostname)/bin/activate; export LD_LIBRARY_PATH=/tmp/cuda")
    plain = {"PATH": PLAIN_PATH, "LD_LIBRARY_PATH": "/mine"}
    own = ["n1 /tmp/of-n1", "n2 /tmp/of-n2"]
    for program in [["train.py"], ["python3", "train.py"], ["sh", "-c", "python3 train.py"]]:
        job = cluster.run("dlrun", "-H", "n1,n2", *program, env=plain)
        assert (job.lines, job.stderr) == (own, "")
    job = cluster.run("dlrun", "-H", "n1", "sh", "-c", "echo $PATH $VIRTUAL_ENV $LD_LIBRARY_PATH", env=plain)
    assert job.stdout == f"/tmp/of-n1/bin:{PLAIN_PATH} /tmp/of-n1 /mine:/tmp/cuda\n"

    # No start-up file runs for the launching host's own ranks.
    job = cluster.run("dlrun", "-H", "n1,n2,head", "train.py", env=plain, status=125)
    assert "Python differs on head" in the_error(job)

    shared = str(cluster.directory / "shared")
    job = cluster.run("dlrun", "-H", "n1,n2", "train.py", env=make_environment(cluster, shared))
    assert job.lines == [f"n1 {shared}", f"n2 {shared}"]

    laptop = make_environment(cluster, "/tmp/laptop")
    job = cluster.run("dlrun", "-H", "n1,n2", "train.py", env=laptop)
    assert job.lines == own
    assert "'/tmp/laptop/bin' is missing, so python is the one in '/tmp/of-n1/bin'" in job.stderr


@pytest.mark.parametrize("how", ["exported", "flag", "file", "empty"])
def test_dlrun_can_be_imported_beside_the_users_python_path(ssh_cluster, how):
    ssh_cluster.write("lib/mine.py", "")
    ssh_cluster.write("vars", "PYTHONPATH=lib")
    ssh_cluster.write("train.py", f"import dlrun{', mine' * (how != 'empty')}\nprint(dlrun.current().rank)")
    flags = {"flag": ["-x", "PYTHONPATH=lib"], "file": ["--env-file=vars"], "empty": ["-x", "PYTHONPATH="]}.get(how, [])
    env = {"PYTHONPATH": "lib" if how == "exported" else None}
    assert ssh_cluster.run("dlrun", "-H", "head,n1", *flags, "train.py", env=env).lines == ["0", "1"]
