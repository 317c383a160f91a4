"""Jobs that span a cluster's hosts over ssh."""

from pathlib import Path

ALL_NODES = ["-H", "n[1-4]"]

# With four nodes, n1 is then the parent of n2, and n3 of n4.
DEEP_TREE = {"DLRUN_FAN_OUT": 2}


def the_error(command):
    """All of stderr, once it has proved to be one message of dlrun's with at most one hint."""
    __tracebackhide__ = True
    lines = command.stderr.splitlines()
    assert all(line.startswith("dlrun: ") for line in lines), command
    headlines = [line for line in lines if not line.startswith(("dlrun:  ", "dlrun: hint: "))]
    assert len(headlines) == 1, command
    assert command.stderr.count("dlrun: hint: ") <= 1, command
    return command.stderr


def guard_and_agent(cluster, host):
    guard, agent = cluster.processes(host, "dlrun")
    return guard, agent


def ssh_client(cluster, host):
    (client,) = [process for process in cluster.processes("head", "ssh") if host in process.argv]
    return client


def delay_login(cluster, host):
    """Options under which the login to `host` waits until the file "log-in" exists."""
    script = f'#!/bin/sh\nwhile [ "$1" = {host} ] && [ ! -e log-in ]; do sleep 0.02; done\nexec ssh "$@"\n'
    return ["--ssh", cluster.write("slow-ssh", script)]


def private_tmp(cluster, host):
    """The path at which a test reaches the host's own /tmp."""
    return Path(f"/proc/{cluster.holder_pid(host)}/root/tmp")
