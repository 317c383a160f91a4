"""Standbys of real frameworks, when a node is replaced and the ranks move."""

import os
import signal

from support import ROOT
from support.paths import FRAMEWORK_PREFIXES, SEARCH_PATH
from support.processes import Process, wait_until
from support.saves import env_of

WITH_SPARE = ["-v", "--simulate", "-N2", "--spares=1", "--max-restarts=1"]


def test_lightning_is_started_ahead_on_a_spare_and_with_another_rank(dlrun, lightning_env):
    def steps(rank):
        log = dlrun.directory / f"out.rank{rank}"
        return [line.split() for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    running = dlrun.start(*WITH_SPARE, ROOT / "tests/programs/recovery/standby_lightning.py", "out", env=lightning_env)
    running.wait_for("standby of .* up to sched", count=3, stream="stderr", timeout=300)
    first = {steps(rank)[0][1] for rank in range(2)}
    os.kill(Process.find(int(steps(0)[0][1])).parent, signal.SIGKILL)
    wait_until(lambda: not first & {steps(rank)[-1][1] for rank in range(2)}, "the next attempt", 300)
    running.wait_for("was started ahead", count=2, stream="stderr")
    assert [steps(rank)[-1][3] for rank in range(2)] == ["0", "1"]
    running.send_signal(signal.SIGTERM)
    running.wait(None)


def test_a_module_that_would_change_pytorch_for_the_restart_is_not_imported_ahead(dlrun):
    script = """
import os, signal, torch
torch.backends.cudnn.benchmark = True  # It raises once that module has been imported.

def check():
    import torch.testing._internal.common_utils

if os.environ["DLRUN_ATTEMPT"] == "0":
    check()
    print("first", os.getpid())
    signal.pause()
"""
    dlrun.write("site-packages/expecttest.py", "from unittest import TestCase")
    env = env_of() | {"PYTHONPATH": dlrun.directory / "site-packages"}
    running = dlrun.start("-v", "-n1", "--max-restarts=1", dlrun.write("train.py", script), env=env)
    running.wait_for("standbys leave|up to .*common_utils", stream="stderr", timeout=300)
    os.kill(int(running.wait_for(r"first (\d+)")[0]), signal.SIGKILL)
    assert "its import changes what torch.backends.flags_frozen gives" in running.wait(timeout=300).stderr


def test_transformers_is_started_ahead_with_another_rank(dlrun):
    script = """
import os, signal
from transformers import GPT2LMHeadModel, Trainer
import sched
print("rank", os.environ["RANK"], os.getppid())
if os.environ["DLRUN_ATTEMPT"] == "0":
    signal.pause()
"""
    dlrun.write("train.py", script)
    env = {"PATH": f"{FRAMEWORK_PREFIXES['transformers']}/bin:{SEARCH_PATH}"}
    running = dlrun.start(*WITH_SPARE, "train.py", env=env)
    running.wait_for("standby of .* up to sched", count=3, stream="stderr", timeout=300)
    os.kill(int(running.wait_for(r"rank 0 (\d+)")[0]), signal.SIGKILL)
    assert running.wait(timeout=300).stderr.count("was started ahead") == 2
