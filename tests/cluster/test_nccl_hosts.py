"""The real NCCL, as far as it goes without a GPU. It listens on the network, so it runs only in the test cluster."""

import socket

import pytest

from support.nccl import inits, outcomes, program, toolkit

MAGIC_BYTES = 8


@pytest.fixture
def cluster(request):
    folder = toolkit().nccl_library.resolve().parent
    if folder.is_relative_to("/usr"):
        return request.getfixturevalue("ssh_cluster")
    return request.getfixturevalue("make_cluster")(2, show=[folder, toolkit().nccl_library.parent])


def listening_address(unique_id):
    """After its magic number, an id has a sockaddr_in."""
    return socket.inet_ntoa(bytes.fromhex(unique_id)[MAGIC_BYTES + 4 : MAGIC_BYTES + 8])


@pytest.mark.parametrize(("ranks_per_root", "makers"), [(256, ["n2"]), (2, ["n2", "n1"])])
def test_real_ids_pass_between_hosts(cluster, ranks_per_root, makers):
    worker = ["sh", "-c", 'DOUBLE_GPU=$RANK exec "$0" 2', program("worker_real_id")]
    done = cluster.run("dlrun", "-H", "n2:2,n1:2", *worker, env={"DLRUN_NCCL_RANKS_PER_ROOT": ranks_per_root})
    assert outcomes(done) == ["ok on device 0"] * 8
    ids = [call["ids"] for call in inits(done)]
    assert ids == ids[:2] * 4
    assert not set(ids[0]) & set(ids[1])
    assert [listening_address(one) for one in ids[0]] == [cluster.address(host) for host in makers]


@pytest.mark.parametrize(("ranks_per_root", "call"), [(256, "ncclCommInitRank"), (1, "ncclCommInitRankScalable")])
def test_the_real_initialisation_fails_clearly_without_a_gpu(cluster, ranks_per_root, call):
    env = {"DLRUN_NCCL_RANKS_PER_ROOT": ranks_per_root, "DLRUN_NCCL_TIMEOUT": 20}
    done = cluster.run("dlrun", "-H", "n1,n2", "env", "CUDA_VISIBLE_DEVICES=", program("worker_real_nccl"), env=env)
    assert [outcome.split(" (")[0] for outcome in outcomes(done)] == [
        f"failed: rank {rank} on n{rank + 1}: {call} failed: unhandled cuda error" for rank in range(2)
    ]
