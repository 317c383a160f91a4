"""SIGKILL at any point of a save or a prune loses no commit and leaves nothing partial on offer."""

import os

import pytest

from support.crash.campaign import POINTS, Campaign, children
from support.crash.oracle import Part
from support.layouts import NO_GPUS
from support.processes import descendants


class ThisMachine:
    def __init__(self, machine):
        self.machine = machine
        self.out = machine.directory / "out"
        self.parts = [Part(self.out, [0, 1, 2])]
        self._scratch = machine.directory / "scratch"
        self._scratch.mkdir()
        self._before = descendants(os.getpid())  # A cluster may be up.

    def start(self, gate_variables, *argv):
        variables = {"TMPDIR": self._scratch, "PYTHONPYCACHEPREFIX": self.machine.directory.parent / "bytecode"}
        return self.machine.start(
            "dlrun", "-H", "a:1,b:2", "--via=local", *argv, env=NO_GPUS | variables | gate_variables
        )

    def roles(self, job):
        processes, roles = job.descendants(), {"front": [job.pid]}
        for parent, role in [("front", "launcher"), ("launcher", "guard"), ("guard", "agent"), ("agent", "rank")]:
            roles[role] = children(roles[parent], processes)
        return roles

    def survivors(self):
        return descendants(os.getpid(), skip={process.pid for process in self._before})

    def scratch_folders(self):
        return list(self._scratch.iterdir())


@pytest.mark.parametrize("checksum", [False, True], ids=["sizes", "checksum"])
@pytest.mark.parametrize("retention", [{"last": 1}, {"last": 2, "best": 2}], ids=["last", "best"])
def test_sigkill_while_saving_and_pruning(machine, retention, checksum):
    Campaign(ThisMachine(machine), checksum=checksum, **retention).run(POINTS * 9 // 40)
