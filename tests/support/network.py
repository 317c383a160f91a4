"""Firewalls, ports and packets of a cluster's hosts."""

import contextlib
import ctypes
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

_CLONE_NEWNET = 0x40000000
_ALL_PROTOCOLS = 3
_SO_RCVBUFFORCE = 33


def filter_input(cluster, host, rule):
    """Applies an nftables rule to the packets that arrive at the host."""
    table = f"table inet test {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}"
    cluster.run_as_root(host, "nft", table)


def listening_ports(cluster, host):
    """The TCP ports on which dlrun listens for other hosts."""
    table = cluster.run("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes", host=host).stdout
    listeners = re.findall(r'(\S+):(\d+) .*"dlrun"', table)
    return [int(port) for address, port in listeners if address != "127.0.0.1"]


def on_network_of(cluster, host, function):
    """Calls the function in the host's network, to which the sockets that it makes then belong."""

    def call():
        with open(f"/proc/{cluster.holder_pid(host)}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


@contextlib.contextmanager
def captured_packets(cluster, host):
    """Gives a list that afterwards holds the Ethernet frames that the host sent and received."""
    packets = []

    def open_tap():
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS))

    with on_network_of(cluster, host, open_tap) as tap:
        with contextlib.suppress(PermissionError):
            tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 16 << 20)
        yield packets
        with contextlib.suppress(BlockingIOError):
            while True:
                packets.append(tap.recv(1 << 17, socket.MSG_DONTWAIT))
