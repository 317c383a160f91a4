"""An interactive bash on a terminal, for what only job control can show."""

import itertools
import os
import re

from support.processes import Process, wait_until

CTRL_C, CTRL_D, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x04", "\x1a", "\x1c"


class Shell:
    """Leave the `with` block with no job running. `terminal` is the Command."""

    def __init__(self, machine):
        # Without readline, bash leaves the terminal's modes alone, so that keys typed early are never lost.
        variables = {"PS1": r"<status $?>\n", "HISTFILE": ""}
        self.terminal = machine.start("bash", "--norc", "--noediting", "-i", env=variables, terminal=True)
        self._prompts = itertools.count(1)
        self.status()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if not failure and self.terminal.status is None:
            self.type("exit 0\n")
            self.terminal.wait()

    def type(self, keys):
        self.terminal.write(keys)

    def status(self):
        """Waits for the next prompt, and returns its $?."""
        count = next(self._prompts)
        return int(self.terminal.wait_for(r"<status (\d+)>", count=count)[count - 1])

    def run(self, line):
        self.type(line + "\n")
        return self.status()

    def expect(self, text, count=1):
        self.terminal.wait_for(re.escape(text), count=count)

    def foreground(self):
        """Types `fg`, and waits until the job runs and has the terminal."""
        self.type("fg\n")

        def resumed():
            with open(f"/proc/{self.terminal.pid}/stat", "rb") as stat:
                group = int(stat.read().rpartition(b")")[2].split()[5])
            leader = Process.find(group)
            return group != os.getpgid(self.terminal.pid) and leader and leader.state != "T"

        wait_until(resumed, lambda: f"the job to come to the foreground of {self.terminal}")
