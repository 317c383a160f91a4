"""What Gloo, TensorPipe and NCCL are told works on the network, and leaves a site's settings alone."""

import socket

import pytest

from support.check import blamed, verdicts
from support.gpus import Driver, Gpu
from support.nccl import inits, program, toolkit
from support.network import filter_input

NODES = ["-H", "n1,n2"]
CHECK = ["dlrun", "--check", "--json", *NODES]
SHOW = ["sh", "-c", "echo ${GLOO_SOCKET_IFNAME--} ${TP_SOCKET_IFNAME--} ${NCCL_SOCKET_IFNAME--}"]
SHOW_NCCL = ["sh", "-c", "echo ${NCCL_SOCKET_IFNAME--}"]

GLOO_AND_RPC = """
import os
import torch
import torch.distributed as dist
from torch.distributed import rpc

rank = int(os.environ["RANK"])
address = "tcp://{MASTER_ADDR}:{MASTER_PORT}".format_map(os.environ)
dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
total = torch.tensor([rank + 1])
dist.all_reduce(total)
# The hosts share a kernel, so the other transports would not need the network.
options = rpc.TensorPipeRpcBackendOptions(_transports=["uv"], _channels=["basic"], num_worker_threads=2)
rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
print(rpc.rpc_sync(f"worker{1 - rank}", torch.add, (total, 10)).item())
rpc.shutdown()
dist.destroy_process_group()
"""


def configure(cluster, host, *commands):
    cluster.run_as_root(host, "sh", "-ec", "\n".join(f"ip {command}" for command in commands))


def name_nodes(cluster, prefix):
    """On every host, n1 and n2 stand for PREFIX1 and PREFIX2."""
    for host in cluster.hosts:
        cluster.run_as_root(host, "sh", "-c", f"printf '127.0.0.1 localhost\n{prefix}1 n1\n{prefix}2 n2\n' >/etc/hosts")


def put_dead_address_first(cluster, label=""):
    for number, host in enumerate(cluster.nodes, 1):
        dead, working = f"192.168.{number}.1/24 dev eth0", f"{cluster.address(host)}/24 dev eth0 {label}"
        configure(cluster, host, "-4 address flush dev eth0", f"address add {dead}", f"address add {working}")


def different_names(cluster):
    cluster.add_decoy("eno1", "192.168.5.1/24")
    cluster.rename_interface("n2", "eth0", "ens3")
    return ["10.77.0.1", "10.77.0.2"]


def alias(cluster):
    put_dead_address_first(cluster, "label eth0:1")
    return ["10.77.0.1", "10.77.0.2"]


def second_address(cluster):
    put_dead_address_first(cluster)
    name_nodes(cluster, "10.77.0.")


def second_address_beside_another_card(cluster):
    put_dead_address_first(cluster)
    cluster.add_network("eth1", cluster.nodes)
    return ["10.77.1.1", "10.77.1.2"]


def ipv6_only(cluster):
    for host in cluster.hosts:
        address = f"fd77::{cluster.address(host).split('.')[-1]}/64"
        configure(cluster, host, "-4 address flush dev eth0", f"address add {address} dev eth0 nodad")
    name_nodes(cluster, "fd77::")
    return ["fd77::1", "fd77::2"]


def ipv6_behind_dead_ipv4(cluster):
    ipv6_only(cluster)
    for number, host in enumerate(cluster.nodes, 1):
        configure(cluster, host, f"address add 192.168.{number}.1/24 dev eth0")
    return ["fd77::1", "fd77::2"]


def infiniband_on_one_node(cluster):
    cluster.add_network("ib0", ["n1"])
    return ["10.77.0.1", "10.77.0.2"]


@pytest.mark.parametrize(
    "layout",
    [
        alias,
        second_address,
        ipv6_only,
        *(pytest.param(it, marks=pytest.mark.slow) for it in [different_names, ipv6_behind_dead_ipv4]),
    ],
)
def test_gloo_and_rpc_work(make_cluster, torch_env, layout):
    cluster = make_cluster(2)
    layout(cluster)
    cluster.write("sum.py", GLOO_AND_RPC)
    job = cluster.run("dlrun", *NODES, "sum.py", env=torch_env, timeout=180)
    assert job.lines == ["13", "13"]
    assert "dlrun:" not in job.stderr


@pytest.fixture
def nccl_cluster(make_cluster):
    folders = {toolkit().nccl_library.resolve().parent, toolkit().nccl_library.parent}
    return make_cluster(2, show=[folder for folder in folders if not folder.is_relative_to("/usr")])


def addresses_of_nccl(cluster, *flags, **env):
    """Where the real NCCL listens on each node. In an id, a sockaddr follows 8 bytes of magic."""
    worker = ["sh", "-c", 'DOUBLE_GPU=$RANK exec "$0" 1', program("worker_real_id")]
    done = cluster.run("dlrun", *(flags or NODES), *worker, env={"DLRUN_NCCL_RANKS_PER_ROOT": 1, **env})
    sockets = [bytes.fromhex(unique_id)[8:] for unique_id in inits(done)[0]["ids"]]
    return [
        socket.inet_ntoa(it[4:8]) if it[0] == socket.AF_INET else socket.inet_ntop(socket.AF_INET6, it[8:24])
        for it in sockets
    ]


@pytest.mark.parametrize(
    "layout",
    [different_names, alias, second_address_beside_another_card, ipv6_behind_dead_ipv4, infiniband_on_one_node],
)
def test_nccl_listens_where_it_is_reached(nccl_cluster, layout):
    expected = layout(nccl_cluster)
    assert addresses_of_nccl(nccl_cluster) == expected


def test_nccls_own_files_hold(nccl_cluster):
    cluster = nccl_cluster
    different_names(cluster)
    cluster.add_network("site0")
    chosen = ["10.77.1.1", "10.77.1.2"]
    assert addresses_of_nccl(cluster) != chosen

    cluster.write("site.conf", "# The fast one\nNCCL_SOCKET_IFNAME=site\n")
    assert addresses_of_nccl(cluster, NCCL_CONF_FILE="site.conf") == chosen

    own = cluster.write(cluster.home / ".nccl.conf", "NCCL_SOCKET_IFNAME=site\n")
    assert addresses_of_nccl(cluster) == chosen
    own.unlink()

    # The overlay hides the mounts below /etc, of which the copies take the place.
    lay_over = (
        "cp /etc/passwd /etc/hosts /etc/nsswitch.conf /run/etc; mount -t overlay -o lowerdir=/run/etc:/etc none /etc"
    )
    for host in cluster.nodes:
        cluster.run_as_root(host, "sh", "-ec", f"mkdir /run/etc; cp {cluster.directory}/site.conf /run/etc/nccl.conf")
        cluster.run_as_root(host, "sh", "-ec", lay_over)
    assert addresses_of_nccl(cluster) == chosen


def test_nccl_keeps_every_card_that_works(make_cluster):
    cluster = make_cluster(3)
    cluster.add_decoy()
    cluster.add_network("eth1")
    cluster.add_network("eth2", network=2)
    assert cluster.run("dlrun", "-H", "n[1-3]", *SHOW_NCCL).lines == ["-"] * 3

    cluster.add_network("eth3", ["n1", "n2"], network=3)
    filter_input(cluster, "n3", "iifname eth2 drop")
    assert cluster.run("dlrun", "-H", "n[1-3]", *SHOW_NCCL).lines == ["=eth0,eth1"] * 3
    assert cluster.run("dlrun", *NODES, *SHOW_NCCL).lines == ["-"] * 2

    # NCCL also takes an interface that has only a link-local address, as a container's does.
    configure(cluster, "n1", "link add veth0 up type bridge", "address add fe80::9/64 dev veth0 nodad")
    assert cluster.run("dlrun", *NODES, *SHOW_NCCL).lines == ["-", "=eth0,eth1,eth2,eth3"]


def test_a_job_on_one_node_is_open_to_an_outside_peer(ssh_cluster):
    assert ssh_cluster.run("dlrun", "-H", "n1:2", *SHOW).lines == ["- - -"] * 2
    assert ssh_cluster.run("dlrun", "-n1", *SHOW).lines == ["- - -"]
    assert ssh_cluster.run("dlrun", "-n1", "--iface=lo", *SHOW).lines == ["lo lo =lo"]
    assert ssh_cluster.run("dlrun", "--simulate", "-N2", *SHOW).lines == ["lo lo =lo"] * 2


def test_a_nodes_profile_holds(make_cluster):
    cluster = make_cluster(2)
    different_names(cluster)
    cluster.add_network("ib0")
    cluster.set_startup_file("export GLOO_SOCKET_IFNAME=ib0 TP_SOCKET_IFNAME=ib0 NCCL_SOCKET_IFNAME=ib")
    assert cluster.run("dlrun", *NODES, *SHOW).lines == ["ib0 ib0 ib"] * 2
    # The user's value wins where it means something.
    env = {"GLOO_SOCKET_IFNAME": "eth0", "NCCL_SOCKET_IFNAME": "eth"}
    assert cluster.run("dlrun", *NODES, *SHOW, env=env).lines == ["eth0 ib0 eth", "ib0 ib0 ib"]


def test_a_layout_that_gloo_cannot_use_is_explained(make_cluster):
    cluster = make_cluster(2)
    put_dead_address_first(cluster)
    job = cluster.run("dlrun", *NODES, *SHOW)
    assert job.lines == ["- - -"] * 2
    assert "Gloo and PyTorch's RPC will fail between nodes: the address that the others reach is not" in job.stderr
    assert blamed(cluster.run(*CHECK, status=125)) == {"network": ["n1", "n2"]}


def test_the_check_judges_the_interfaces_that_others_have_chosen(make_cluster):
    cluster = make_cluster(2)
    different_names(cluster)
    driver = Driver(cluster, [Gpu(0x10)])
    driver.add_nccl()
    assert blamed(cluster.run(*CHECK, env=driver.env)) == {}

    done = cluster.run(*CHECK, env={"GLOO_SOCKET_IFNAME": "eth0"}, status=125)
    assert blamed(done) == {"network": ["n2"]}

    cluster.write(cluster.home / ".nccl.conf", "NCCL_SOCKET_IFNAME=e\n")
    done = cluster.run(*CHECK, env=driver.env, status=125)
    assert verdicts(done, "network") == [("failed", "NCCL_SOCKET_IFNAME=e selects eno1, which not every node reaches")]
    assert [result for result, _ in verdicts(cluster.run(*CHECK), "network")] == ["warning"]
