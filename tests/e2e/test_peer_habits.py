"""What scripts for mpirun and srun rely on without saying so."""

import os

import pytest

from support.gpus import Driver, Gpu
from support.layouts import await_file
from support.processes import wait_until

HOST = ["printenv", "DLRUN_HOST"]


def test_a_worker_for_each_named_host_puts_one_on_each(dlrun):
    done = dlrun.run("-np", "2", "-H", "a,b", "--via=local", *HOST, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})
    assert done.lines == ["a", "b"]


@pytest.mark.parametrize(
    ("flags", "hosted"),
    [("-n1", "True"), ("-np 1", "False"), ("--ntasks=1", "False"), ("-np 1 --store launcher", "True")],
)
def test_rank_0_serves_the_store_on_their_lines(dlrun, flags, hosted):
    assert dlrun.run(*flags.split(), "printenv", "TORCHELASTIC_USE_AGENT_STORE").stdout.strip() == hosted


@pytest.mark.parametrize("variable", ["OMPI_MCA_orte_default_hostfile", "HYDRA_HOST_FILE"])
def test_a_default_hostfile_names_the_hosts(dlrun, variable):
    env = {variable: dlrun.write("hosts", "a slots=1\nb slots=1\n")}
    assert "2 workers on 2 nodes (source: hostfile)" in dlrun.run("-np", "2", "--dry-run", "true", env=env).stdout
    assert variable in dlrun.run("true", env={variable: "absent"}, status=125).stderr


def test_sruns_gpus_per_node_may_exceed_its_tasks(dlrun):
    done = dlrun.run("--simulate", "-n2", "-N2", "--gpus-per-node=4", *HOST)
    assert done.lines == ["sim0", "sim1"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-n 1 true a : -n 1 true b", 0, "':' and what follows are arguments of the first program"),
        ("-np 2 -H a,b -p 12345 true", 125, "write --ssh-port"),
        ("-n 16 -N 8 -H a,b true", 125, "use -npernode"),
    ],
)
def test_a_flag_with_another_meaning_here_is_pointed_out(dlrun, words, status, message):
    assert message in dlrun.run(*words.split(), status=status).stderr


@pytest.mark.parametrize(("mask", "left"), [("4,5", "0 GPUs"), ("0,1,1", "0 GPUs"), ("1,7,0", "1 GPU"), ("1,-1", None)])
def test_a_mask_that_loses_gpus_is_pointed_out(dlrun, mask, left):
    env = Driver(dlrun, [Gpu(0x10), Gpu(0x20)]).env | {"CUDA_VISIBLE_DEVICES": mask}
    said = dlrun.run("--cpu-bind=none", "true", env=env).stderr
    assert f"leaves {left}:" in said if left else said == ""


def test_scratch_that_a_killed_srun_left_is_removed_by_a_later_job_but_a_live_jobs_is_not(dlrun):
    env = {"TMPDIR": dlrun.directory}
    live = dlrun.start("sh", "-c", f"dirname $DLRUN_SCRATCH; {await_file('go')}", env=env)
    (in_use,) = live.wait_for("^/.*$")
    left, others = (dlrun.write(f"{name}/file", "").parent for name in ["dlrun-0123456789abcdef", "dlrun-notes"])
    for folder in [in_use, left, others]:
        os.utime(folder, (0, 0))
    later = dlrun.start("sh", "-c", await_file("go"), env=env)
    wait_until(lambda: not left.exists())
    assert os.path.exists(in_use) and others.exists()
    dlrun.write("go", "")
    for job in [live, later]:
        job.wait()
