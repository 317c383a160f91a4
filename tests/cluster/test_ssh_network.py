"""Finding the network that the nodes share. Unless a test says otherwise, a host's own name resolves to 127.0.1.1."""

import pytest

from support.network import filter_input
from support.remote import ALL_NODES, DEEP_TREE, the_error

THREE_NODES = ["-H", "n[1-3]"]
SHOW = ["sh", "-c", "echo $MASTER_ADDR $GLOO_SOCKET_IFNAME $TP_SOCKET_IFNAME"]

ALL_REDUCE = """
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(total.item())
dist.destroy_process_group()
"""

# Rank 0 binds as PyTorch's store does, and holds the port until the file "all-bound" exists.
MEET = """
import os, socket, sys, time

name, port = sys.argv[1], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    with socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        print("bound", port)
        print("met", server.accept()[0].makefile().read())
else:
    while not os.path.exists("all-bound"):
        time.sleep(0.1)
    socket.create_connection((os.environ["MASTER_ADDR"], port)).sendall(name.encode())
"""


def chosen(address, *interfaces):
    return sorted(f"{address} {interface} {interface}" for interface in interfaces)


def make_nasty(cluster):
    """Of the three nodes' networks only 10.77.2.0/24 works, and each node has another name for it."""
    cluster.add_decoy()
    cluster.add_network("ib0", ["n1", "n2"], network=1)
    for host, interface in zip(cluster.nodes, ["ens3", "bond0", "enp1s0"], strict=True):
        cluster.add_network(interface, [host], network=2)
        filter_input(cluster, host, "iifname eth0 tcp dport != 22 drop")


def test_own_name_resolves_to_loopback(ssh_cluster):
    assert ssh_cluster.run("hostname", "-i", host="n1").stdout == "127.0.1.1\n"
    for host in ["head", "n1", "n2"]:
        assert ssh_cluster.run("dlrun", "-H", "n1,n2", *SHOW, host=host).lines == chosen("10.77.0.1", "eth0", "eth0")


def test_decoys_partial_networks_and_firewalls(make_cluster):
    cluster = make_cluster(3)
    make_nasty(cluster)
    cluster.add_decoy("eno1", "192.168.5.1/24")  # Nothing in this name gives it away.
    for tree in [{}, DEEP_TREE]:
        job = cluster.run("dlrun", *THREE_NODES, *SHOW, env=tree)
        assert job.lines == chosen("10.77.2.1", "ens3", "bond0", "enp1s0")
    assert cluster.run("dlrun", "-H", "n2,n1", *SHOW).lines == chosen("10.77.1.2", "ib0", "ib0")


def test_gloo_on_a_nasty_network(make_cluster, torch_env):
    cluster = make_cluster(3)
    make_nasty(cluster)
    cluster.write("sum.py", ALL_REDUCE)
    assert cluster.run("dlrun", *THREE_NODES, "sum.py", env=torch_env, timeout=180).lines == ["6"] * 3


def test_network_that_works_one_way(make_cluster):
    cluster = make_cluster(3)
    cluster.add_network("eth1", cluster.nodes)
    filter_input(cluster, "n3", "iifname eth0 tcp dport != 22 ct state new drop")
    assert cluster.run("dlrun", *THREE_NODES, *SHOW).lines == chosen("10.77.1.1", *["eth1"] * 3)


def test_ipv6_only(make_cluster):
    cluster = make_cluster(3)
    for number, host in enumerate(cluster.hosts):
        commands = f"ip -4 address flush dev eth0 && ip address add fd77::1{number}/64 dev eth0 nodad"
        cluster.run_as_root(host, "sh", "-c", commands)
    cluster.write("hosts", "[fd77::11]:1\nfd77::12\nlab@fd77::13\n")
    for tree in [{}, DEEP_TREE]:
        job = cluster.run("dlrun", "--hostfile", "hosts", *SHOW, env=tree)
        assert job.lines == chosen("fd77::11", "eth0", "eth0") + chosen("n1", "eth0")  # Only n1 resolves its name.


def test_iface(make_cluster):
    cluster = make_cluster(3)
    cluster.add_network("eth01", ["n1", "n2"])
    cluster.add_network("ens3", ["n3"])
    for iface in ["10.77.1.0/24", "eth01,ens3"]:
        job = cluster.run("dlrun", *THREE_NODES, "--iface", iface, *SHOW)
        assert job.lines == chosen("10.77.1.1", "eth01", "eth01", "ens3")

    # To NCCL, a plain eth0 would stand for eth01 too.
    job = cluster.run("dlrun", *THREE_NODES, "--iface", "eth0", "printenv", "NCCL_SOCKET_IFNAME")
    assert job.lines == ["=eth0"] * 3

    error = the_error(cluster.run("dlrun", *THREE_NODES, "--iface", "eth01", *SHOW, status=125))
    assert "n3 has no usable network interface" in error
    assert "ens3 (10.77.1.3)" in error


@pytest.mark.parametrize(
    ("variable", "expected"), [("GLOO_SOCKET_IFNAME", "mine eth0"), ("TP_SOCKET_IFNAME", "eth0 mine")]
)
def test_the_users_interface_wins(ssh_cluster, variable, expected):
    job = ssh_cluster.run("dlrun", "-H", "n1,n2", *SHOW, env={variable: "mine"})
    assert job.lines == [f"10.77.0.1 {expected}"] * 2


def test_no_shared_network(make_cluster):
    cluster = make_cluster(3)
    filter_input(cluster, "n3", "ip saddr != 10.77.0.250 meta l4proto tcp ct state new reject with tcp reset")
    job = cluster.run("dlrun", *THREE_NODES, *SHOW, status=125)
    assert "share no network: n2 cannot reach n3 at 10.77.0.3 (Connection refused)" in the_error(job)
    assert job.stdout == ""

    job = cluster.run("dlrun", "-H", "n3,n1", *SHOW, status=125)
    assert "share no network: n1 cannot reach n3 at 10.77.0.3 (Connection refused)" in the_error(job)

    job = cluster.run("dlrun", *THREE_NODES, *SHOW, env=DEEP_TREE, status=125)
    assert "n3" in the_error(job)
    assert "10.77.0.3 (Connection refused)" in job.stderr


def test_launcher_behind_a_firewall(make_cluster):
    cluster = make_cluster(4)
    filter_input(cluster, "head", "ct state new drop")
    for host in cluster.nodes:
        filter_input(cluster, host, "ip saddr 10.77.0.250 tcp dport != 22 drop")
    for tree in [{}, DEEP_TREE]:
        assert cluster.run("dlrun", *ALL_NODES, *SHOW, env=tree).lines == chosen("10.77.0.1", *["eth0"] * 4)


def test_twenty_jobs_at_once(make_cluster):
    cluster = make_cluster(2)
    # With so few ports, a guess would collide.
    cluster.run_as_root("n1", "sh", "-c", "echo 40000 40127 >/proc/sys/net/ipv4/ip_local_port_range")
    cluster.write("meet.py", MEET)
    jobs = [cluster.start("dlrun", "-H", "n1,n2", "--store=rank0", "meet.py", f"job{index}") for index in range(20)]
    assert len({job.wait_for(r"^bound (\d+)\n")[0] for job in jobs}) == 20
    cluster.write("all-bound", "")
    for index, job in enumerate(jobs):
        assert job.wait().stdout.endswith(f"\nmet job{index}\n")
