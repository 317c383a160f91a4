"""Standbys of real frameworks, when a node is replaced and the ranks move."""

import os
import signal

from support import ROOT
from support.processes import Process, wait_until


def test_lightning_is_started_ahead_on_a_spare_and_with_another_rank(dlrun, lightning_env):
    def steps(rank):
        log = dlrun.directory / f"out.rank{rank}"
        return [line.split() for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    flags = ["-v", "--simulate", "-N2", "--spares=1", "--max-restarts=1"]
    running = dlrun.start(*flags, ROOT / "tests/programs/recovery/standby_lightning.py", "out", env=lightning_env)
    running.wait_for("standby of .* up to sched", count=3, stream="stderr", timeout=300)
    first = {steps(rank)[0][1] for rank in range(2)}
    os.kill(Process.find(int(steps(0)[0][1])).parent, signal.SIGKILL)
    wait_until(lambda: not first & {steps(rank)[-1][1] for rank in range(2)}, "the next attempt", 300)
    running.wait_for("was started ahead", count=2, stream="stderr")
    assert [steps(rank)[-1][3] for rank in range(2)] == ["0", "1"]
    running.send_signal(signal.SIGTERM)
    running.wait(None)
