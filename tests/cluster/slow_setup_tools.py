"""--setup with real conda, micromamba and Lmod, from a shell that knows none of them."""

import shutil

import pytest

from support.paths import SEARCH_PATH, USER_TOOLS
from support.remote import the_error

pytestmark = pytest.mark.skipif(not USER_TOOLS.exists(), reason="conda and Lmod are not set up: run ./dev test-slow")

CONDA = USER_TOOLS / "bin" / "conda"
LMOD = USER_TOOLS / "lmod" / "lmod"
RETURNS_EARLY = "case $- in *i*) ;; *) return ;; esac\n"
SHOW = ["python", "-c", "import os, shutil; print(shutil.which('python'), os.environ.get('ACTIVATED'))"]


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(2)


def make_environment(cluster, prefix):
    """As far as activation can tell, and without a network."""
    cluster.write(prefix / "conda-meta" / "history", "")
    cluster.write(prefix / "etc/conda/activate.d/own.sh", "false\nexport ACTIVATED=yes\n[ -e absent ] && :\n")
    cluster.write(prefix / "bin" / "keep", "")
    (prefix / "bin" / "python").symlink_to(USER_TOOLS / "bin" / "python")
    return [f"{prefix}/bin/python yes"] * 2


def run(cluster, *commands, program=SHOW, **options):
    setups = [f"--setup={command}" for command in commands]
    return cluster.run("dlrun", "-H", "n1,n2", *setups, *program, timeout=200, **options)


@pytest.mark.parametrize("shell", ["bash", "tcsh", "zsh"])
def test_conda_is_found_where_conda_init_has_named_it(cluster, shell):
    expected = make_environment(cluster, cluster.home / ".conda/envs/nlp")
    cluster.write(cluster.home / ".bashrc", RETURNS_EARLY)
    cluster.run(CONDA, "init", shell, timeout=200)
    (cluster.home / ".conda/environments.txt").unlink(missing_ok=True)
    cluster.set_shell(shell)
    assert run(cluster, "conda activate nlp").lines == expected


def test_conda_needs_no_init(cluster):
    prefix = cluster.home / ".conda/envs/nlp"
    expected = make_environment(cluster, prefix)
    assert run(cluster, f"PATH=$PATH:{CONDA.parent}; conda activate nlp").lines == expected
    (cluster.home / "miniforge3").symlink_to(USER_TOOLS)
    assert run(cluster, "mamba activate nlp").lines == expected
    assert run(cluster, 'eval "$(conda shell.bash hook)"', "conda activate nlp").lines == expected
    error = the_error(run(cluster, "conda activate npl\necho went on", status=125))
    assert "'conda activate npl' exited with status 1\ndlrun:   EnvironmentNameNotFound" in error

    # The user has a venv on top of conda's base.
    cluster.write("venv/bin/python", "#!/bin/sh\n")
    env = {"PATH": f"{cluster.directory}/venv/bin:{CONDA.parent}:{SEARCH_PATH}", "CONDA_SHLVL": 1}
    assert run(cluster, "conda activate nlp", env=env | {"CONDA_PREFIX": USER_TOOLS}).lines == expected


def test_micromamba_is_found_with_its_root(cluster):
    root = cluster.home / "roots" / "mamba"
    expected = make_environment(cluster, root / "envs/nlp")
    program = cluster.write(cluster.home / "odd" / "micromamba", "")
    shutil.copy(shutil.which("micromamba"), program)
    cluster.write(cluster.home / ".bashrc", RETURNS_EARLY)
    cluster.run(program, "shell", "init", "--shell=bash", "--root-prefix", root)
    assert run(cluster, "micromamba activate nlp").lines == expected


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_modules_come_from_a_profile_that_changes_nothing_else(cluster, shell):
    expected = make_environment(cluster, cluster.home / ".conda/envs/nlp")
    cluster.write("modules/conda.lua", f'append_path("PATH", "{CONDA.parent}")\nsetenv("LOADED", "conda")\n')
    site = (
        f"echo Welcome\nexport MINE=site PATH=/site:/usr/bin:/bin MODULEPATH={cluster.directory}/modules\numask 077\n"
    )
    profile = cluster.write("profile.d/site.sh", f"{site}. {LMOD}/init/{shell}\n").parent
    cluster.set_shell(shell)
    for host in cluster.nodes:
        cluster.run_as_root(host, "mount", "--bind", profile, "/etc/profile.d")
        if shell == "sh":
            cluster.hide(host, "/usr/bin/bash")

    show = ["sh", "-c", "echo $LOADED $MINE $(umask) $PATH"]
    done = run(cluster, "module load conda", program=show, env={"MINE": "user"})
    assert (done.lines, done.stderr) == ([f"conda user 0022 {SEARCH_PATH}:/site:{CONDA.parent}"] * 2, "")
    cluster.write("env.sh", "module load conda\nconda activate nlp\n")
    assert run(cluster, "source env.sh", env={"MODULESHOME": "/on/the/laptop", "MODULEPATH": "/x"}).lines == expected
    error = the_error(run(cluster, "module load absent; echo went on", status=125))
    assert "unknown" in error
    assert "Welcome" not in error
