"""Jobs that span a cluster's hosts over ssh."""

from pathlib import Path

from support.paths import BUILD

ALL_NODES = ["-H", "n[1-4]"]

# With four nodes, n1 is then the parent of n2, and n3 of n4.
DEEP_TREE = {"DLRUN_FAN_OUT": 2}

_OUTPOST = "--agent=outpost"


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
    guard, agent = [process for process in cluster.processes(host, "dlrun") if _OUTPOST not in process.argv]
    return guard, agent


def outpost(cluster, host):
    """Its guard and itself."""
    return [process for process in cluster.processes(host, "dlrun") if _OUTPOST in process.argv]


def ssh_client(cluster, host):
    """The one that carries the host's agent, wherever it runs."""
    clients = cluster.processes(name="ssh")
    (client,) = [process for process in clients if host in process.argv and not process.argv[-1].endswith("outpost")]
    return client


def delay_login(cluster, host):
    """Options under which the login for the agent of `host` waits until the file "log-in" exists."""
    is_held = f'[ "$1" = {host} ] && [ "$2" = "${{2%outpost}}" ] && [ ! -e log-in ]'
    script = f'#!/bin/sh\nwhile {is_held}; do sleep 0.02; done\nexec ssh "$@"\n'
    return ["--ssh", cluster.write("slow-ssh", script)]


def private_tmp(cluster, host):
    """The path at which a test reaches the host's own /tmp."""
    return Path(f"/proc/{cluster.holder_pid(host)}/root/tmp")


def install(cluster, *hosts):
    """In the /tmp of head and of these hosts, which no other host sees. Returns the program."""
    prefix = Path(f"/tmp/installed-{cluster.directory.name}")
    script = 'mkdir "$0" && cd "$1" && cp -r bin lib share "$0"'
    for host in ["head", *hosts]:
        cluster.run("sh", "-c", script, prefix, BUILD, host=host)
    return prefix / "bin/dlrun"
