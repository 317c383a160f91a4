"""The test cluster does what the other tests take for granted."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from support import EXAMPLES, ROOT, is_alive, wait_until

SSH = ["ssh", "-o", "ConnectTimeout=1"]


def test_hosts_are_apart_but_share_the_job_directory(ssh_cluster):
    ssh_cluster.run("ssh", "n1", f"touch /tmp/private {ssh_cluster.directory}/shared")
    ssh_cluster.run("test", "-e", "/tmp/private", host="n2", status=1)
    ssh_cluster.run("test", "-e", "shared", host="n2")
    assert ssh_cluster.run("sh", "-c", "id -un; hostname; hostname -i", host="n2").lines == ["127.0.1.1", "lab", "n2"]


def test_the_user_reaches_the_checkout_and_folders_under_a_private_one(make_cluster, tmp_path):
    tmp_path.chmod(0o700)
    (tmp_path / "shown").mkdir()
    (tmp_path / "shown" / "file").write_text("seen")
    cluster = make_cluster(1, show=[tmp_path / "shown"])
    script = f"print(open('{tmp_path}/shown/file').read(), open('{EXAMPLES}/train.py').read(2))"
    assert cluster.run("python", "-c", script, host="n1").stdout == "seen #!\n"


def test_a_signal_reaches_the_command_itself(ssh_cluster):
    command = ssh_cluster.start("sh", "-c", "trap 'exit 9' INT; echo $$; read line", host="n3")
    [pid] = command.wait_for(r"^\d+$")
    assert [process.host_pid for process in ssh_cluster.processes("n3")] == [int(pid)]
    command.send_signal(signal.SIGINT)
    command.wait(9)


def test_cut_heal_and_crash(ssh_cluster):
    ssh_cluster.cut("n1")
    ssh_cluster.run(*SSH, "n1", "true", host="n2", status=255)
    ssh_cluster.heal("n1")
    wait_until(lambda: ssh_cluster.run(*SSH, "n1", "setsid -f sleep 600 >&- 2>&-", status=None).status == 0)
    [daemon] = wait_until(lambda: ssh_cluster.processes("n1", "sleep"))
    ssh_cluster.crash("n1")
    wait_until(lambda: not is_alive(daemon.pid))


def test_interfaces_can_be_added_and_renamed(ssh_cluster):
    ssh_cluster.add_network("ib0", ["n1", "n2"])
    ssh_cluster.add_decoy()
    ssh_cluster.rename_interface("n1", "eth0", "ens5")
    listing = ssh_cluster.run("ssh", "n1", "ip -4 -brief address").stdout
    assert [line.split()[0].split("@")[0] for line in listing.splitlines()] == ["lo", "docker0", "ens5", "ib0"]
    assert ssh_cluster.run("ssh", ssh_cluster.address("n2", 1), "hostname", host="n1").stdout == "n2\n"


@pytest.mark.parametrize("shell", ["bash", "tcsh", "zsh"])
def test_login_shell_and_startup_file(ssh_cluster, shell):
    ssh_cluster.set_shell(shell)
    ssh_cluster.set_startup_file("echo welcome")
    assert ssh_cluster.run("ssh", "n1", "basename $SHELL").stdout == f"welcome\n{shell}\n"


def test_a_path_is_hidden_on_one_host_only(ssh_cluster):
    ssh_cluster.hide("n2", EXAMPLES / "train.py")
    assert "train.py" not in ssh_cluster.run("ls", EXAMPLES, host="n2").lines
    assert "train.py" in ssh_cluster.run("ls", EXAMPLES, host="n1").lines


@pytest.mark.parametrize("slurm", [False, True], ids=["ssh", "slurm"])
def test_uneven_gpus(make_cluster, slurm):
    cluster = make_cluster(3, slurm=slurm, gpus=[4, 1, 0])
    masks = []
    for node, gpus in zip(cluster.nodes, [4, 1, 0], strict=True):
        enter = ["srun", "-w", node, f"--gres=gpu:{gpus}"] if slurm else ["ssh", node]
        masks.append(cluster.run(*enter, "printenv", "CUDA_VISIBLE_DEVICES", status=None).stdout)
    assert masks == ["0,1,2,3\n", "0\n", ""]


def test_slurm_takes_its_process_tracking_and_further_lines(make_cluster):
    lines = ["KillWait=17", "TaskProlog={home}/prolog", "PartitionName=urgent Nodes=ALL PriorityTier=2"]
    cluster = make_cluster(1, slurm=True, proctrack="pgid", slurm_conf=lines)
    cluster.write(cluster.home / "prolog", "#!/bin/sh\necho export FROM_PROLOG=yes\n")
    shown = cluster.run("scontrol", "show", "config")
    assert re.findall(r"^(?:KillWait|ProctrackType) += (.*)", shown.stdout, re.MULTILINE) == [
        "17 sec",
        "proctrack/pgid",
    ]
    assert shown.stderr == ""
    assert cluster.run("sinfo", "--noheader", "--format=%P").lines == ["gpu*", "urgent"]
    assert cluster.run("srun", "printenv", "FROM_PROLOG").stdout == "yes\n"


def test_a_test_has_one_share_group_here_and_on_the_hosts(machine, ssh_cluster):
    groups = [place.run("printenv", "DLRUN_SHARE_GROUP").stdout.strip() for place in [machine, ssh_cluster]]
    assert groups == [os.environ["DLRUN_SHARE_GROUP"]] * 2


def test_a_cluster_goes_down_when_its_owner_is_killed(machine, make_cluster):
    script = "from support.cluster import Cluster; print(Cluster(1, slurm=True).home, flush=True); input()"
    owner = machine.start(sys.executable, "-Bc", script, env={"PYTHONPATH": ROOT / "tests"})
    [home] = owner.wait_for(r"^(/.*)\n")
    owner.send_signal(signal.SIGKILL)
    wait_until(lambda: not Path(home).parent.exists())


def test_the_session_that_sshd_keeps_for_a_lost_client_is_no_survivor(ssh_cluster):
    client = ssh_cluster.start("ssh", "n1", "exec sleep 600")
    [worker] = wait_until(lambda: ssh_cluster.processes("n1", "sleep"))
    ssh_cluster.cut("n1")
    client.kill()
    worker.kill()
    wait_until(lambda: not is_alive(worker.pid))
    assert [process.name[:4] for process in ssh_cluster.processes("n1")] == ["sshd"]
