"""Who may call PyTorch's store. The job is on n1 and n2, and n3 is a host outside it."""

import codecs
import ctypes
import sys

from programs.python import store_client as wire
from programs.python.store_client import Client
from support import DLRUN
from support.network import on_network_of
from support.remote import ALL_NODES, DEEP_TREE
from support.store import IDLE, PYTHON_PROGRAMS, WITH_CLIENT, address_of, finish

OTHER_USER = 54321
ON_TWO_NODES = ["-H", "n1,n2"]


def call(cluster, host, address, user=None, **options):
    """A client on that host, of the job's user unless another is given."""

    codecs.lookup("idna")  # The other user may be unable to import it.

    def connect():
        ctypes.CDLL(None).setfsuid(cluster.home.stat().st_uid if user is None else user)  # Of this thread alone.
        return Client(address, **options)

    return on_network_of(cluster, host, connect)


def is_served(cluster, host, address, user=None, **options):
    with call(cluster, host, address, user, **options) as client:
        return client.is_served()


def test_only_the_jobs_user_on_the_jobs_nodes(ssh_cluster):
    job = ssh_cluster.start("dlrun", *ON_TWO_NODES, *IDLE)
    address = host, port = address_of(job)
    mapped, loopback, loopback6 = (f"::ffff:{host}", port), ("127.0.0.1", port), ("::1", port)
    for place in [
        ("n1", address),
        ("n1", mapped),
        ("n1", loopback),
        ("n1", loopback6),
        ("n2", address),
        ("n2", mapped),
    ]:
        assert is_served(ssh_cluster, *place), place
        assert not is_served(ssh_cluster, *place, OTHER_USER), place
    assert not is_served(ssh_cluster, "n3", address)
    assert not is_served(ssh_cluster, "n2", address, user=0)

    assert [line for line in finish(job).splitlines() if "hint: " not in line] == [
        f"dlrun: PyTorch's store refused a connection from {who}"
        for who in [
            f"another user (uid {OTHER_USER}) on n1",
            f"another user (uid {OTHER_USER}) on n2",
            f"{ssh_cluster.address('n3')}, which is not a node of this job",
            "another user (uid 0) on n2",
        ]
    ]


def test_a_refused_caller_changes_nothing_even_if_it_leaves_at_once(ssh_cluster):
    job = ssh_cluster.start("dlrun", *ON_TWO_NODES, *IDLE)
    address = address_of(job)
    for host in ["n1", "n2", "n3"] * 10:
        with call(ssh_cluster, host, address, OTHER_USER, hello=wire.HELLO + wire.request(wire.SET, b"key", b"x")):
            pass
    for host in ["n2", "n1"]:  # A node's callers are judged in order.
        with call(ssh_cluster, host, address) as store:
            assert store.send(wire.NUM_KEYS).number() == 0
    finish(job)


def test_strangers_that_are_no_clients_are_dropped_without_a_word(ssh_cluster):
    job = ssh_cluster.start("dlrun", *ON_TWO_NODES, *IDLE)
    for hello in [b"dlrun\0\1\0", b"GET / HTTP/1.1\r\n\r\n", *[b""] * 20]:
        with call(ssh_cluster, "n3", address_of(job), hello=hello) as stranger:
            stranger.wait_for_close()
    assert is_served(ssh_cluster, "n2", address_of(job))
    assert finish(job) == ""


def test_a_node_may_call_from_any_of_its_addresses(ssh_cluster):
    ssh_cluster.add_network("ib0", ["n1", "n2", "n3"])
    for number in [1, 2, 3]:
        ssh_cluster.run_as_root(f"n{number}", "ip", "address", "add", f"fd77::{number}/64", "dev", "ib0", "nodad")
    job = ssh_cluster.start("dlrun", *ON_TWO_NODES, "--iface=eth0", *IDLE)
    for host in [ssh_cluster.address("n1", 1), "fd77::1"]:
        address = host, address_of(job)[1]
        assert is_served(ssh_cluster, "n2", address)
        assert not is_served(ssh_cluster, "n2", address, OTHER_USER)
        assert not is_served(ssh_cluster, "n3", address)
    assert "fd77::3, which is not a node of this job" in finish(job)


def test_where_the_kernel_cannot_tell_the_address_decides(ssh_cluster):
    sandbox = f"{sys.executable} {PYTHON_PROGRAMS / 'without_sock_diag.py'}"
    script = f'#!/bin/sh\n[ "$(hostname)" = n1 ] || sandbox="{sandbox}"\nexec $sandbox {DLRUN} "$@"\n'
    job = ssh_cluster.start("dlrun", "-H", "n1,n2,n4", "--remote-dlrun", ssh_cluster.write("boxed", script), *IDLE)
    address = address_of(job)
    for host in ["n2", "n4"]:
        assert is_served(ssh_cluster, host, address)
        assert is_served(ssh_cluster, host, address, OTHER_USER)
    assert not is_served(ssh_cluster, "n1", address, OTHER_USER)
    assert not is_served(ssh_cluster, "n3", address)
    said = finish(job)
    assert said.count("does not tell") == 1
    assert "dlrun: the kernel of n2 does not tell who owns a connection" in said


def test_a_rush_from_every_node_of_a_deep_tree(ssh_cluster):
    script = """
from store_client import *
clients = [Client().send(BARRIER, b"all", 2000) for _ in range(500)]
print(sum(client.take(1) == b"\\0" for client in clients))
"""
    done = ssh_cluster.run("dlrun", *ALL_NODES, ssh_cluster.write("rush.py", script), env=WITH_CLIENT | DEEP_TREE)
    assert (done.lines, done.stderr) == (["500"] * 4, "")


def test_a_job_on_one_node_is_reached_at_the_nodes_own_address(ssh_cluster):
    """Scripts often put the host's name in MASTER_ADDR."""
    ping = """import os, socket, struct, sys
store = socket.create_connection((sys.argv[1], int(os.environ["MASTER_PORT"])))
store.sendall(struct.pack("=BIB4s", 0, 0x3C85F7CE, 13, b"ping"))
print(store.recv(4).decode())"""
    for address in ["n1", ssh_cluster.address("n1")]:
        assert ssh_cluster.run("dlrun", "python", "-ISc", ping, address, host="n1").stdout == "ping\n"
