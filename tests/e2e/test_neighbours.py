"""One user's runs on a machine without a scheduler."""

import json

import pytest

from support.gpus import WORKER, Driver, Gpu, split_machine
from support.layouts import await_file
from support.topologies import describe

HOLD = ["sh", "-c", f"echo $DLRUN_GPU ${{CUDA_VISIBLE_DEVICES-all}}; {await_file('end')}"]
SHOW = ["sh", "-c", "echo $DLRUN_GPU ${CUDA_VISIBLE_DEVICES-all}"]
GPUS = [Gpu(bus) for bus in [0x10, 0x20, 0x30, 0x40]]


@pytest.fixture
def env(dlrun):
    return Driver(dlrun, GPUS).env


@pytest.fixture
def hold(dlrun, env):
    jobs = []

    def start(*flags, ranks, **variables):
        jobs.append(dlrun.start("-q", *flags, *HOLD, env=env | variables))
        jobs[-1].wait_for("\n", count=ranks)
        return jobs[-1]

    yield start
    dlrun.write("end", "")
    for job in jobs:
        job.wait(None)


def test_runs_take_different_gpus_then_share_and_say_so(dlrun, env, hold):
    assert hold("-g2", ranks=2).lines == ["0 all", "1 all"]
    assert hold("--nproc-per-node=1", ranks=1).lines == ["2 2"]
    done = dlrun.run("-g2", *SHOW, env=env)
    assert done.lines == ["0 0,3", "3 0,3"]
    assert "too few GPUs are free, so this run shares some: your run " in done.stderr
    assert " holds GPU 0\n" in done.stderr


def test_a_gpu_is_one_under_any_name(dlrun, env, hold):
    hold(ranks=1, CUDA_VISIBLE_DEVICES=GPUS[0].uuid)
    assert dlrun.run("-g1", *SHOW, env=env).lines == ["1 1"]
    assert dlrun.run("-g1", *SHOW, env=env | {"CUDA_VISIBLE_DEVICES": "0,3"}).lines == ["3 3"]
    assert dlrun.run("-n1", "--gpus-per-task=2", *SHOW, env=env).lines == ["1 1,2"]


def test_overlap_and_another_group_take_no_notice(dlrun, env, hold):
    hold("-g1", "--overlap", ranks=1)
    assert hold("-g1", ranks=1).lines == ["0 all"]
    assert dlrun.run("-g1", "--overlap", *SHOW, env=env).lines == ["0 all"]
    assert dlrun.run("-g1", *SHOW, env=env | {"DLRUN_SHARE_GROUP": "other"}).lines == ["0 all"]


def test_a_killed_runs_gpus_are_free_at_once(dlrun, env, hold):
    first = hold("-g3", ranks=3)
    first.kill()
    first.wait(None)
    assert dlrun.run("-g1", *SHOW, env=env).lines == ["0 all"]


def test_a_restart_keeps_off_a_run_that_has_come_since(dlrun, env, hold):
    script = f"echo $DLRUN_GPU; [ $DLRUN_ATTEMPT = 1 ] || {{ {await_file('fail')}; exit 1; }}"
    first = dlrun.start("-g1", "--max-restarts=1", "sh", "-c", script, env=env)
    first.wait_for("^0$")
    assert hold("-g3", ranks=3).lines == ["1 1,2,3", "2 1,2,3", "3 1,2,3"]
    dlrun.write("fail", "")
    assert first.wait().lines == ["0", "0"]


def test_runs_get_the_cores_of_their_own_gpus(dlrun):
    env = Driver(dlrun, GPUS[:2]).env | describe(dlrun, split_machine())
    script = f'"$@"; {await_file("end")}'
    jobs = [dlrun.start("-g1", "sh", "-c", script, "sh", *WORKER, env=env) for _ in range(2)]
    first, second = (json.loads(job.wait_for(r"^\{.*\}$")[0])["cpus"] for job in jobs)
    assert len(first) == len(second) == 1 and first != second
    dlrun.write("end", "")
    for job in jobs:
        job.wait()
