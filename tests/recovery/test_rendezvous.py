"""Scripts that choose their own rendezvous."""

import socket
from pathlib import Path

import pytest

from support import ROOT

SCRIPT = ROOT / "tests/programs/recovery/rendezvous.py"
DONE = ["rank 0 is done", "rank 1 is done"]
OLD_PYTHON = "/usr/bin/python3"

# They fork, so the two ranks' imports are all that they cost.
CASES = [
    "again",
    "own_port",
    "own_url",
    "alone",
    "forked_children",
    "children_of_one_rank",
    "parent_and_child",
    "child_for_each_rank",
    "own_server",
    "with_an_outsider",
]


@pytest.fixture
def taken_port():
    """As by another job with the same script, or by what an earlier attempt has left."""
    with socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        yield server.getsockname()[1]


def test_every_kind_of_group_forms(dlrun, torch_env, taken_port):
    done = dlrun.run("-n2", SCRIPT, taken_port, *CASES, env=torch_env, timeout=300)
    assert done.lines == DONE
    assert "dlrun:" not in done.stderr


def test_they_form_under_an_old_pytorch(dlrun, taken_port):
    if not Path(OLD_PYTHON).exists() or dlrun.run(OLD_PYTHON, "-c", "import torch", status=None).status:
        pytest.skip(f"{OLD_PYTHON} has no PyTorch, such as Debian 12's python3-torch")
    done = dlrun.run("-n2", SCRIPT, taken_port, *CASES, env={"PYTHON_EXEC": OLD_PYTHON}, timeout=300)
    assert done.lines == DONE
    assert done.stderr.count("dlrun:") == done.stderr.count("dlrun: this PyTorch has no flight recorder")


def test_localhost_is_the_whole_job_on_several_nodes(ssh_cluster, torch_env):
    done = ssh_cluster.run("dlrun", "-H", "n1,n2", SCRIPT, 29500, "own_port", "own_url", "own_server", env=torch_env)
    assert done.lines == DONE


WITHOUT_LIBUV = """
class TCPStore:
    def __init__(self, host_name, port, world_size=None, is_master=False, timeout=None, use_libuv=True):
        if use_libuv:
            raise RuntimeError("use_libuv was requested but PyTorch was built without libuv support")
        print("connected")
"""
KNOWN_RENDEZVOUS = """
def _torchelastic_use_agent_store(): pass
def _create_c10d_store(hostname, port, rank, world_size, timeout, use_libuv=True): pass
"""


def run_with_double(dlrun, rendezvous, arguments):
    dlrun.write("torch/__init__.py", "")
    dlrun.write("torch/distributed/__init__.py", WITHOUT_LIBUV + "from . import rendezvous\n")
    dlrun.write("torch/distributed/rendezvous.py", rendezvous)
    return dlrun.run("-n1", "python", "-c", f"import torch.distributed as d; d.TCPStore({arguments})")


def test_a_build_without_libuv_gets_the_other_backend(dlrun):
    done = run_with_double(dlrun, KNOWN_RENDEZVOUS, "'localhost', 1")
    assert (done.stdout, done.stderr) == ("connected\n", "")


def test_an_unknown_pytorch_is_left_alone(dlrun):
    done = run_with_double(dlrun, "def _create_c10d_store(url): pass", "'localhost', 1, use_libuv=False")
    assert done.stdout == "connected\n"
    assert "do not cover torch.distributed.rendezvous" in done.stderr
