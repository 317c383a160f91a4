"""Ignite's DiskSaver hides a collective in its constructor, so a job that builds it on rank 0 alone freezes."""

import os

from frameworks.matrix import TIMEOUT, PythonScript
from support.layouts import NO_GPUS

RANKS = int(os.environ.get("DLRUN_IGNITE_RANKS") or 3)

# The dots count as progress while the imports run, however slow the machine is.
TICKING = '(until [ -e ready ]; do printf . >&2; sleep 0.1; done &); exec python "$0"'


def test_disk_saver_on_rank_0_gets_a_warning_and_then_both_lines(dlrun):
    (script,), path = PythonScript("hidden_collective.py", "pytorch-ignite").prepare(None)
    flags = [f"-n{RANKS}", "--stall-warning=1", "--hang-timeout=3"]
    job = dlrun.start(*flags, "sh", "-c", TICKING, script, env=NO_GPUS | {"PATH": path})
    job.wait_for("imported$", count=RANKS, stream="stderr", timeout=TIMEOUT)
    dlrun.write("ready", "")
    warning, verdict = job.wait(124).stderr.split("is not where the others are")
    others = "ranks 1, 2" if RANKS == 3 else f"ranks 1-{RANKS - 1}"
    assert "rank 0 waits in PyTorch's store for" in warning
    assert f"; {others} have not come there" in warning
    assert f"rank 0 is at {script}:10 in <module>; {others} are at {script}:11 in <module>\n" in verdict
    assert f"dlrun:     {script}:10 in <module>\n" in verdict
    assert "ignite/handlers/checkpoint.py" in verdict
