"""What others on the hosts and on the network can see of a job, and do to it."""

import contextlib
import random
import socket

import pytest

from support import wait_until
from support.network import captured_packets, listening_ports, on_network_of
from support.remote import ALL_NODES, DEEP_TREE, delay_login, the_error
from support.store import IDLE, address_of

UNTIL_INPUT_ENDS = ["sh", "-c", "echo ready; cat"]


def test_variables_are_in_no_argv_and_no_log(ssh_cluster):
    job = ssh_cluster.start("dlrun", "-v", "-H", "n1,n2", *UNTIL_INPUT_ENDS, env={"TOKEN": "private-token"})
    job.wait_for("^ready", count=2)
    assert not [process for process in ssh_cluster.processes() if "private-token" in str(process)]
    job.close_stdin()
    assert "private-token" not in job.wait().stderr


def test_links_between_agents_are_encrypted(ssh_cluster):
    # The datagram shows that the capture would reveal plain text.
    script = 'echo "$TOKEN $1 $(cat)"; echo "plain-$RANK" >/dev/udp/10.77.0.1/9'
    options = [*ALL_NODES, "--stdin=1", "bash", "-c", script, "bash", "private-argument"]
    with captured_packets(ssh_cluster, "n2") as packets:
        job = ssh_cluster.run("dlrun", *options, env=DEEP_TREE | {"TOKEN": "private-token"}, input="private-input")
    assert "private-token private-argument private-input" in job.lines
    assert any(b"plain-1" in packet for packet in packets)
    assert any(b"dlrun\0" in packet for packet in packets)  # The hello of a link over TCP.
    assert not any(b"private-" in packet for packet in packets)


@pytest.mark.parametrize(
    ("name", "login", "is_left_to_ssh"),
    [("ssh", '/usr/bin/ssh "$@"', True), ("other", '/usr/bin/ssh "$@"', False), ("ssh", 'sh -c "$command"', False)],
    ids=["openssh", "another-client", "named-ssh-without-sshd"],
)
def test_only_output_is_left_to_the_encryption_of_ssh(ssh_cluster, name, login, is_left_to_ssh):
    client = ssh_cluster.write(name, f"#!/bin/sh\nfor command; do :; done\ntee down | {login} | tee up\n")
    script = 'printf "%064d %s\n" 0 "$TOKEN"'
    job = ssh_cluster.run("dlrun", "--ssh", client, "-H", "n1", "sh", "-c", script, env={"TOKEN": "private-token"})
    assert job.lines == [f"{0:064} private-token"]
    assert b"private-token" not in (ssh_cluster.directory / "down").read_bytes()
    assert (b"private-token" in (ssh_cluster.directory / "up").read_bytes()) == is_left_to_ssh


def test_strangers_at_an_agents_port_do_no_harm(ssh_cluster):
    # n2 waits for a call from n1, whose login is held up.
    job = ssh_cluster.start("dlrun", *delay_login(ssh_cluster, "n1"), *ALL_NODES, "hostname", env=DEEP_TREE)
    (port,) = wait_until(lambda: listening_ports(ssh_cluster, "n2"), "the agent's port")
    noise = random.Random(1).randbytes(100_000)
    greetings = [b"GET / HTTP/1.1\r\n\r\n", noise, b"\xff" * 100, b"dlrun\0", b"dlrun\0\0\1" + noise]
    greetings += [b"dlrun\0\1\0" + noise, *[b""] * 700]

    with contextlib.ExitStack() as connections:

        def call():
            for greeting in greetings:
                connection = connections.enter_context(socket.create_connection((ssh_cluster.address("n2"), port), 60))
                with contextlib.suppress(ConnectionError):
                    connection.sendall(greeting)

        on_network_of(ssh_cluster, "head", call)

        def kept():
            return len(ssh_cluster.run("ss", "-Htn", "state", "established", f"sport = :{port}", host="n2").lines)

        wait_until(lambda: kept() == 512, "the oldest callers to be dropped")
        ssh_cluster.write("log-in", "")
        job.wait()
    assert (job.lines, job.stderr) == (ssh_cluster.nodes, "")


def test_a_running_job_has_no_port_open_but_the_stores(ssh_cluster):
    job = ssh_cluster.start("dlrun", *delay_login(ssh_cluster, "n4"), *ALL_NODES, *IDLE, env=DEEP_TREE)
    wait_until(lambda: listening_ports(ssh_cluster, "n1"), "a port during the start")
    ssh_cluster.write("log-in", "")
    job.wait_for("^store ", count=4)
    assert [listening_ports(ssh_cluster, host) for host in ssh_cluster.hosts] == [[], [address_of(job)[1]], [], [], []]
    job.close_stdin()
    job.wait()


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "a;b", "$(x)", "`x`", "a|b", "-l@n1", "lab@-F", "a'b"])
def test_host_name_that_is_an_option_or_shell_code(ssh_cluster, name):
    client = ssh_cluster.write("client", "#!/bin/sh\ntouch called\n")
    hosts = ssh_cluster.write("hosts", f"n1\n{name}\n")
    for options, variables, place in [
        ([f"--hosts=n1,{name}"], {}, "-H"),
        (["--hostfile=hosts"], {}, "hosts:2"),
        ([], {"PBS_NODEFILE": hosts}, "hosts:2"),
    ]:
        assert place in the_error(
            ssh_cluster.run("dlrun", "--ssh", client, *options, "true", env=variables, status=125)
        )
    assert not (ssh_cluster.directory / "called").exists()
