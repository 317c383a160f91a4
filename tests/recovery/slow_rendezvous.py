"""The cases of test_rendezvous.py in which many processes import PyTorch."""

import socket

from support import ROOT

SCRIPT = ROOT / "tests/programs/recovery/rendezvous.py"
DONE = ["rank 0 is done", "rank 1 is done"]


def free_port():
    with socket.create_server(("", 0)) as server:
        return server.getsockname()[1]


def test_children_that_are_spawned_or_run(dlrun, torch_env):
    cases = ["spawned_children", "subprocesses", "again"]
    assert dlrun.run("-n2", SCRIPT, free_port(), *cases, env=torch_env, timeout=300).lines == DONE


def test_two_jobs_with_one_port_and_a_restart_each(dlrun, torch_env):
    argv = ["-n2", "--max-restarts=1", SCRIPT, free_port(), "own_url", "die_once", "own_port"]
    for job in [dlrun.start(*argv, env=torch_env) for _ in range(2)]:
        assert job.wait(timeout=300).lines == DONE
        assert "restart 1 of 1" in job.stderr


def test_a_torchrun_inside_a_rank_keeps_its_own_store(dlrun, torch_env):
    inner = ["torchrun", "--standalone", "--nproc-per-node=2", SCRIPT, 1, "all_ranks"]
    assert dlrun.run("-n1", *inner, env=torch_env, timeout=300).stdout.count("is done") == 2
