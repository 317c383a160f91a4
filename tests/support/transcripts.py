"""Follows a page of the manual as a reader would: saves its files, types its commands, and compares what they print."""

import re
from dataclasses import dataclass

from support.processes import wait_until

FOLDER = "/home/me/tutorial"

# Numbers on the page that stand for the reader's own. Each keeps its value, also in later commands.
JOB_IDS = ["4242", "4243"]
PIDS = ["52817", "31337"]
STEPS = ["1150", "1870", "2960"]
PLACEHOLDER = re.compile(rf"\b({'|'.join(JOB_IDS + PIDS + STEPS)})\b")

# Whatever else differs from run to run. Both the page and the real output go through these.
VARYING = [
    (r"\bstep-0*(\d+)-[0-9a-f]{8}\b", r"step-\1-RANDOM"),
    (r"^(job \d+)-[0-9a-f]{12}:", r"\1-RANDOM:"),
    (r"[\d.]+KiB +\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "SIZE TIME"),
    (r"\w+ since the job began", "AGE since the job began"),
    (r"(running|sleeping|uninterruptible) +\w+ +[\d.]+[MG] +\w+$", "STATE CPU MEMORY QUIET"),
    (r"^.* \[c10d\] The hostname of the client socket cannot be retrieved.*\n", ""),  # Without a name server.
    # Rank 0 may be stopped before it notices that rank 1 has gone.
    (r"; the other rank was stopped\n((?:dlrun:   .*\n)*)", r"\n\1dlrun: rank 0 failed in consequence\n"),
    (r"(?<=[^:\s]) +", " "),  # The widths of columns.
]

# These only look at a job, so the reader repeats them until it has got that far.
LOOKS = ("dlrun-ctl status ", "grep ", "squeue ")


@dataclass
class Step:
    command: str
    output: str

    @property
    def status(self):
        failure = re.search(r"^dlrun: rank .* exited with status (\d+)", self.output, re.M)
        return int(failure[1]) if failure else 0


def files_in(text):
    return re.findall(r"[Ss]ave (?:it|this) as\s`(\S+)`:\n\n```\w+\n(.*?)^```", text, re.M | re.S)


def steps_in(text):
    transcript = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    return [Step(*entry.split("\n", 1)) for entry in re.split(r"^\$ ", transcript, flags=re.M)[1:]]


def without_what_varies(text):
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text, flags=re.M)
    return text


class Reader:
    def __init__(self, machine, env):
        self._machine = machine
        self._env = env
        self.values = {}  # Of the placeholders that have appeared so far.

    def follow(self, step):
        command = PLACEHOLDER.sub(lambda found: self.values[found[0]], step.command)
        done = None

        def matches():
            nonlocal done
            script = f"exec 2>&1; set -o pipefail; {command}"
            done = self._machine.run("bash", "-c", script, env=self._env, status=None)
            return done.status == step.status and self._compare(step.output, done.stdout)

        def difference():
            return f"status {step.status} and the page's output:\n{step.output}but got {done}"

        if command.startswith(LOOKS):
            wait_until(matches, difference)
        else:
            assert matches(), f"expected {difference()}"

    def _compare(self, shown, printed):
        pieces = PLACEHOLDER.split(without_what_varies(shown))
        pattern = r"(\d+)".join(map(re.escape, pieces[::2]))
        found = re.fullmatch(pattern, without_what_varies(printed.replace(str(self._machine.directory), FOLDER)))
        if not found:
            return False
        values = dict(self.values)
        for placeholder, value in zip(pieces[1::2], found.groups(), strict=True):
            if values.setdefault(placeholder, value) != value:
                return False
        self.values = values
        return True
