"""In a tree, the first node of each branch logs in to the others, unless only the launcher's host can."""

import re
import signal

import pytest

from support import wait_until
from support.network import filter_input
from support.remote import ALL_NODES, DEEP_TREE, guard_and_agent, outpost, private_tmp, the_error

CALLER = ["sh", "-c", "echo $DLRUN_HOST ${SSH_CONNECTION%% *}"]
RESTARTING = [*ALL_NODES, "--max-restarts=2", "--min-nodes=2", "--node-timeout=2"]
FIRST_WAITS = ["sh", "-c", "[ $DLRUN_ATTEMPT = 0 ] || exec echo last $DLRUN_HOST; echo up; exec sleep 600"]
CROWD = 24


def callers(cluster, *names):
    return [f"{node} {cluster.address(name)}" for node, name in zip(cluster.nodes, names, strict=True)]


def test_the_head_of_a_branch_logs_in_to_the_rest(ssh_cluster):
    job = ssh_cluster.run("dlrun", *ALL_NODES, *CALLER, env=DEEP_TREE)
    assert (job.lines, job.stderr) == (callers(ssh_cluster, "head", "n1", "head", "n3"), "")


@pytest.mark.parametrize(
    ("client", "source", "complaint"),
    [
        ("ssh -o IdentityFile=/tmp/own", "~/.ssh/id_ed25519", "Permission denied"),
        ("ssh -o UserKnownHostsFile=/tmp/own", "~/.ssh/known_hosts", "Host key verification failed"),
        ("/tmp/own", "wrapper", "n1 did not start n2"),
    ],
    ids=["key", "host-keys", "wrapper"],
)
def test_what_only_the_launchers_host_has_is_used_there(ssh_cluster, client, source, complaint):
    ssh_cluster.write("wrapper", '#!/bin/sh\nexec ssh "$@"\n')
    ssh_cluster.run("sh", "-c", f"cp -p {source} /tmp/own")
    try:
        job = ssh_cluster.run("dlrun", "-v", "--ssh", client, *ALL_NODES, *CALLER, env=DEEP_TREE)
    finally:
        (private_tmp(ssh_cluster, "head") / "own").unlink()
    assert job.lines == callers(ssh_cluster, *["head"] * 4)
    assert complaint in job.stderr
    assert not (private_tmp(ssh_cluster, "n1") / "own").exists()


def test_a_firewall_that_swallows_logins_between_nodes(ssh_cluster):
    filter_input(ssh_cluster, "n4", f"ip saddr {ssh_cluster.address('n3')} tcp dport 22 drop")
    job = ssh_cluster.run("dlrun", "--start-timeout=16", *ALL_NODES, *CALLER, env=DEEP_TREE)
    assert (job.lines[3], job.stderr) == (f"n4 {ssh_cluster.address('head')}", "")


def test_a_host_that_nobody_can_log_in_to_is_named(ssh_cluster):
    ssh_cluster.write("hosts", "n1\nn2\nn3\nnobody@n4\n")
    error = the_error(ssh_cluster.run("dlrun", "--hostfile=hosts", "true", env=DEEP_TREE, status=125))
    assert "cannot reach n4 (hosts:4)" in error
    assert error.count("Permission denied") == 1


@pytest.mark.parametrize("way", ["aliases", "jump-host", "wrapper"])
def test_many_hosts_behind_an_sshd_with_default_limits(ssh_cluster, way):
    log = ssh_cluster.directory / "sshd.log"
    generous = (ssh_cluster.home.parent / "etc/sshd_config.n1").read_text()
    settings = ssh_cluster.write("sshd_config", re.sub("MaxStartups.*", "MaxStartups 10:30:100", generous))
    # Logins overlap only if they take a while.
    slow_keys = f'AuthorizedKeysCommand=/bin/sh -c "sleep 0.2; cat {ssh_cluster.home}/.ssh/authorized_keys"'
    options = ["AuthorizedKeysFile=none", "AuthorizedKeysCommandUser=root", slow_keys]
    ssh_cluster.run_as_root("n1", "/usr/sbin/sshd", "-f", settings, "-p2222", "-E", log, *(f"-o{it}" for it in options))
    route = "HostName n2\nProxyJump n1:2222" if way == "jump-host" else "HostName n1\nPort 2222"
    ssh_cluster.write("config", f"KexAlgorithms curve25519-sha256\nHost x*\n{route}\n")
    wrapper = ssh_cluster.write("wrapper", '#!/bin/sh\nexec ssh -F config "$@"\n')
    client = wrapper if way == "wrapper" else "ssh -F config"
    job = ssh_cluster.run(
        "dlrun", "--ssh", client, "-H", f"x[1-{CROWD}]", "printenv", "RANK", env={"DLRUN_FAN_OUT": 20}
    )
    assert sorted(map(int, job.lines)) == list(range(CROWD))
    # Where a wrapper leads, dlrun learns only by being turned away.
    assert way == "wrapper" or "MaxStartups" not in log.read_text()


def test_a_lost_outpost_is_named_with_the_node_that_it_took_along(ssh_cluster):
    job = ssh_cluster.start("dlrun", *ALL_NODES, *FIRST_WAITS, env=DEEP_TREE)
    job.wait_for("^up$", count=4)
    outpost(ssh_cluster, "n3")[0].kill()
    error = the_error(job.wait(125))
    assert "lost node n4" in error
    assert "its ssh client ran on n3" in error


@pytest.mark.parametrize("fault", ["agent", "shutdown", "power"])
def test_a_restart_keeps_the_nodes_that_a_lost_one_had_logged_in_to(ssh_cluster, fault):
    job = ssh_cluster.start("dlrun", *RESTARTING, *FIRST_WAITS, env=DEEP_TREE)
    job.wait_for("^up$", count=4)
    if fault == "power":
        ssh_cluster.crash("n1")
    else:
        for process in [*outpost(ssh_cluster, "n1") * (fault == "shutdown"), *guard_and_agent(ssh_cluster, "n1")]:
            process.kill()
    assert sorted(re.findall("^last (.*)", job.wait().stdout, re.MULTILINE)) == ["n2", "n3", "n4"]
    assert "lost node n1" in job.stderr
    assert "n2" not in job.stderr.split("lost node n1")[0]


def test_nodes_that_could_be_called_back_do_not_outstay_the_launcher(ssh_cluster):
    job = ssh_cluster.start("dlrun", *RESTARTING, *FIRST_WAITS, env=DEEP_TREE)
    job.wait_for("^up$", count=4)
    for process in ssh_cluster.processes("head", "dlrun"):
        process.kill()
    assert job.wait(None).status in (125, -signal.SIGKILL)
    wait_until(lambda: not ssh_cluster.processes(), "every process to end")


def test_nor_does_a_node_whose_ssh_session_hangs_since_its_head_lost_power(ssh_cluster):
    job = ssh_cluster.start("dlrun", *RESTARTING, "sh", "-c", "echo up $DLRUN_ATTEMPT; exec sleep 600", env=DEEP_TREE)
    job.wait_for("^up 0$", count=4)
    ssh_cluster.crash("n1")
    job.wait_for("^up 1$", count=3)
    ssh_cluster.processes("head", "dlrun")[1].kill()
    job.wait(125)
    wait_until(lambda: not ssh_cluster.processes(name="dlrun"), "every agent to leave")
    ssh_cluster.crash("n2")  # Its sshd still waits for the client.
