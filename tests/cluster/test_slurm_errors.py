"""Jobs that cannot start under Slurm."""

import pytest

from support.remote import the_error
from support.slurm import dlrun_without_info, salloc


@pytest.mark.parametrize("info", [True, False], ids=["info", "no_info"])
def test_too_few_gpus_on_one_node(slurm_cluster, info):
    dlrun = "dlrun" if info else dlrun_without_info(slurm_cluster)
    done = slurm_cluster.run(*salloc("-w n[1-2] -n3 --gpus-per-task=2"), dlrun, "-g4", "echo", "ran", status=125)
    assert "n2" in the_error(done)
    assert "2 GPUs" in done.stderr
    assert done.stdout == ""


def test_more_nodes_than_the_job_has(slurm_cluster):
    done = slurm_cluster.run(*salloc("-N2"), "dlrun", "-N3", "true", status=125)
    assert "3 nodes" in the_error(done)


@pytest.mark.parametrize("before", [salloc("-N2"), []], ids=["salloc", "login_node"])
def test_dlrun_missing_on_one_node(slurm_cluster, before):
    remote = "/tmp/dlrun"  # Each host has its own /tmp.
    slurm_cluster.run("sh", "-c", f'ln -sf "$(which dlrun)" {remote}', host="n1")
    done = slurm_cluster.run(*before, "dlrun", "-q", "-N2", "--remote-dlrun", remote, "echo", "ran", status=125)
    assert "dlrun was not found on n2" in the_error(done)
    assert done.stdout == ""


def test_program_missing_on_one_node(slurm_cluster):
    program = "/tmp/only-on-n1"
    slurm_cluster.run("ln", "-sf", "/bin/echo", program, host="n1")
    done = slurm_cluster.run(*salloc("-w n[1-2]"), "dlrun", program, "ran", status=127)
    assert "does not exist on n2" in the_error(done)
    assert done.stdout == ""
