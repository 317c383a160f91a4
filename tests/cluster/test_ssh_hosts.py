"""Which hosts a job uses, how they are reached, and which ranks and GPUs each gets."""

import shutil

import pytest

from support import DLRUN
from support.remote import ALL_NODES, DEEP_TREE, the_error

SEAT = ["sh", "-c", "echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK $DLRUN_HOST $(hostname)"]
WAY = ["sh", "-c", "set -- $SSH_CONNECTION; echo $(hostname) ${4:-direct}"]  # sshd tells the port that was called.
GPUS = ["sh", "-c", "echo $RANK $(hostname) ${CUDA_VISIBLE_DEVICES-unset} ${DLRUN_GPU-unset}"]


@pytest.mark.parametrize(
    "text",
    ["n3 slots=2\nn1 slots=1\n", "n3:2\nn1\n", "n3\nn1\nn3\n", "\ufeff# nodes\r\nn3\tSlots=2\r\n\r\nn1 slots=1"],
    ids=["open-mpi", "hydra", "repeated", "from-windows"],
)
def test_ranks_follow_the_hostfile(ssh_cluster, text):
    ssh_cluster.write("hosts", text)
    job = ssh_cluster.run("dlrun", "--hostfile", "hosts", *SEAT)
    assert job.lines == ["0/3 0/2 0 n3 n3", "1/3 1/2 0 n3 n3", "2/3 0/1 1 n1 n1"]
    assert job.stderr == ""


@pytest.mark.parametrize("tree", [{}, DEEP_TREE], ids=["flat", "deep"])
def test_ranks_do_not_depend_on_the_tree(ssh_cluster, tree):
    job = ssh_cluster.run("dlrun", *ALL_NODES, "--nproc-per-node=2", *SEAT, env=tree)
    nodes = enumerate(ssh_cluster.nodes)
    assert job.lines == [
        f"{2 * node + local}/8 {local}/2 {node} {name} {name}" for node, name in nodes for local in (0, 1)
    ]


def test_hosts_left_out_are_not_contacted(ssh_cluster):
    job = ssh_cluster.run("dlrun", "-H", "broken,n2,n4,spare", "--exclude", "broken", "-N2", *SEAT)
    assert job.lines == ["0/2 0/1 0 n2 n2", "1/2 0/1 1 n4 n4"]


@pytest.mark.parametrize("name", ["n2", "localhost", "10.77.0.2"])
@pytest.mark.parametrize("tree", [{}, DEEP_TREE], ids=["flat", "deep"])
def test_own_host_is_not_reached_by_ssh(ssh_cluster, name, tree):
    job = ssh_cluster.run("dlrun", "-H", f"n1,n3,{name},n4", *WAY, host="n2", env=tree)
    assert job.lines == ["n1 22", "n2 direct", "n3 22", "n4 22"]


def test_own_host_may_be_a_leaf(ssh_cluster):
    job = ssh_cluster.run("dlrun", *ALL_NODES, *WAY, host="n2", env=DEEP_TREE)
    assert job.lines == ["n1 22", "n2 direct", "n3 22", "n4 22"]


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("PBS_NODEFILE", "n2\nn2\nn1\n"),
        ("LSB_DJOB_HOSTFILE", "n2\nn2\nn1\n"),
        ("PE_HOSTFILE", "n2 2 all.q@n2 UNDEFINED\nn1 1 all.q@n1 UNDEFINED\n"),
    ],
)
def test_node_file_of_a_scheduler(ssh_cluster, variable, text):
    job = ssh_cluster.run("dlrun", *SEAT, host="n2", env={variable: ssh_cluster.write("nodes", text)})
    assert job.lines == ["0/3 0/2 0 n2 n2", "1/3 1/2 0 n2 n2", "2/3 0/1 1 n1 n1"]


def test_login_and_port(make_cluster):
    cluster = make_cluster(2)
    cluster.run_as_root("n2", "/usr/sbin/sshd", "-f", cluster.home.parent / "etc/sshd_config.n2", "-p", "2222")
    cluster.write(cluster.home / ".ssh/config", "User nobody\n")
    cluster.write("hosts", "lab@n1\nn2 user=lab port=2222\n")
    assert cluster.run("dlrun", "--hostfile", "hosts", *WAY).lines == ["n1 22", "n2 2222"]


def test_ssh_options_and_aliases(ssh_cluster):
    # A user's settings for interactive logins must not get in the way.
    settings = "RequestTTY force\nRemoteCommand tmux\nControlMaster auto\nControlPersist yes\nControlPath /tmp/%C\n"
    ssh_cluster.write("my config", f"{settings}Host first\nHostName n3\nHost second\nHostName n1\n")
    job = ssh_cluster.run("dlrun", "--ssh", "ssh -F 'my config'", "-H", "first,second", *SEAT)
    assert job.lines == ["0/2 0/1 0 first n3", "1/2 0/1 1 second n1"]


def test_two_names_for_one_host(ssh_cluster):
    job = ssh_cluster.run("dlrun", "-H", "n1,10.77.0.1,n2", *SEAT)
    assert job.lines == ["0/3 0/1 0 n1 n1", "1/3 0/1 1 10.77.0.1 n1", "2/3 0/1 2 n2 n2"]


def test_another_client_gets_host_and_command(ssh_cluster):
    ssh_cluster.write("client", '#!/bin/sh\necho "$# $1 $2" >>calls\nshift\nexec ssh "$@"\n')
    job = ssh_cluster.run("dlrun", "--ssh", "./client --own", "-H", "n1,n2", "hostname")
    assert job.lines == ["n1", "n2"]
    assert sorted((ssh_cluster.directory / "calls").read_text().splitlines()) == ["3 --own n1", "3 --own n2"]


@pytest.mark.parametrize("from_home", [False, True], ids=["absolute", "tilde"])
def test_remote_dlrun(ssh_cluster, from_home):
    copy = shutil.copy(DLRUN, ssh_cluster.directory / "other dlrun")
    named = f"~/{copy.relative_to(ssh_cluster.home)}" if from_home else copy
    job = ssh_cluster.run("dlrun", "--remote-dlrun", named, "-H", "n1,n2", "sh", "-c", "readlink /proc/$PPID/exe")
    assert job.lines == [str(copy)] * 2


def test_each_node_keeps_its_own_gpus(make_cluster):
    cluster = make_cluster(3, gpus=[2, 1, 0])
    mask = {"CUDA_VISIBLE_DEVICES": "6,7"}

    job = cluster.run("dlrun", "-H", "n1,n2,head", *GPUS, env=mask)
    assert job.lines == ["0 n1 0,1 0", "1 n1 0,1 1", "2 n2 0 0", "3 head 6,7 6", "4 head 6,7 7"]
    assert cluster.run("dlrun", "-H", "n3", *GPUS, env=mask).lines == ["0 n3 unset unset"]

    for hosts, complaint in [("n1,n2", "n2 has 1 GPU"), ("n1,n3", "n3 has no GPU")]:
        job = cluster.run("dlrun", "-H", hosts, "-g2", *GPUS, env=mask, status=125)
        assert complaint in the_error(job)
        assert job.stdout == ""


def test_one_machine_under_two_names_is_pointed_out(ssh_cluster):
    done = ssh_cluster.run("dlrun", "-H", f"n1,{ssh_cluster.address('n1')}", "true")
    assert f"n1 and {ssh_cluster.address('n1')} are one machine" in done.stderr
