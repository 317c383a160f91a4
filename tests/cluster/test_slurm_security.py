"""Slurm's own traffic is not encrypted, and other users share its nodes."""

import re

import pytest

from support.network import captured_packets, listening_ports
from support.processes import wait_until
from support.slurm import salloc

JOB = salloc("-w n[1-2] -n2")


def test_srun_carries_only_public_keys(slurm_cluster):
    """All that a listener gets from the step's streams is two announcements and the launcher's answer."""
    script = 'echo "$1 $(cat)"'
    with captured_packets(slurm_cluster, "n2") as packets:
        argv = ["dlrun", "--stdin=1", "sh", "-c", script, "sh", "private-argument"]
        assert "private-argument private-input" in slurm_cluster.run(*JOB, *argv, input="private-input").lines
    traffic = b"".join(packets)
    [announced] = set(re.findall(rb"dlrun-agent \d+ \S+ n2 \d+ \d+ \d+ ([0-9a-f]{64})", traffic))
    [answer] = set(re.findall(rb"([0-9a-f]{64}) \d{16}\n", traffic))
    assert set(re.findall(rb"[0-9a-f]{64}", traffic)) == {announced, answer}
    # The hello of a link holds its caller's key for that link alone.
    assert b"dlrun\0" in traffic and bytes.fromhex(answer.decode()) not in traffic
    assert b"private-input" not in traffic


@pytest.mark.parametrize("has_munge", [True, False], ids=["other_user", "no_credential"])
def test_a_step_without_pmix_admits_only_its_user(slurm_cluster, has_munge):
    late = '[ $SLURM_PROCID = 0 ] || { env -0 >variables; until [ -e go ]; do sleep 0.05; done; }; exec "$@"'
    argv = ["dlrun", "printenv", "RANK"]
    job = slurm_cluster.start("srun", "-w", "n[1-2]", "--mpi=none", "sh", "-c", late, "sh", *argv)
    wait_until(lambda: listening_ports(slurm_cluster, "n1"))
    variables = slurm_cluster.directory / "variables"
    wait_until(lambda: variables.exists() and variables.read_text().endswith("\0"))

    # The stranger has all of the second task's variables.
    hide = "" if has_munge else "mount -t tmpfs none /run/munge &&"
    stranger = f'{hide} env -i "$@" 2>&1; echo "status $?"'
    words = variables.read_text().rstrip("\0").split("\0")
    words += ["dlrun", "--start-timeout=2", *argv[1:]]
    said = slurm_cluster.run_as_root("n3", "unshare", "--mount", "sh", "-c", stranger, "sh", *words)
    assert "status 125" in said and "1" not in said.splitlines()
    slurm_cluster.write("go", "")
    assert job.wait().lines == ["0", "1"]
    assert ("turned away: n2 cannot show that it belongs to the user" in job.stderr) == has_munge
