"""examples/checkpoint.c and checkpoint.sh, across two hosts: stopped, and resumed with the hosts swapped."""

import re
import signal

import pytest

from support import EXAMPLES
from support.clients import C_EXAMPLE, example_weights


@pytest.mark.parametrize("example", [C_EXAMPLE, EXAMPLES / "checkpoint.sh"], ids=["c", "shell"])
def test_a_stopped_run_resumes_and_ends_as_an_unbroken_one(ssh_cluster, example):
    flags = ["--output-dir=run", "--keep-last=2", "--checksum"]
    first = ssh_cluster.start("dlrun", "-H", "n1:2,n2:2", *flags, example, 1_000_000)
    first.wait_for("saved step 10$")
    first.send_signal(signal.SIGTERM)
    first.wait(None)
    stops = re.findall(r"^rank \d: step (\d+)", first.stdout, re.MULTILINE)
    assert stops == [stops[0]] * 4, first

    steps = int(stops[0]) + 12
    second = ssh_cluster.run("dlrun", "-H", "n2:2,n1:2", *flags, example, steps)
    assert f"starting from step {stops[0]}" in second.lines
    assert [line for line in second.lines if line.startswith("rank")] == example_weights(4, steps)
    kept = ssh_cluster.run("dlrun-out", "verify", "run").stdout.count("ok, 4 files, sizes and checksums")
    assert kept == 2
