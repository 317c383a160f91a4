"""What the tests of --audit-writes and --writer-only share."""

import json
import re
import shlex
from pathlib import Path

from support.layouts import SIMULATED, await_file


def in_turn(*steps):
    """A program whose ranks run these (rank, command) steps one after the other."""
    lines, previous = [], "."
    for number, (rank, command) in enumerate(steps):
        lines.append(f"case $RANK in {rank}) {await_file(previous)}; ({command}) || exit; : >turn-{number};; esac")
        previous = f"turn-{number}"
    return ["sh", "-c", "\n".join(lines)]


def python(code):
    return f"python -c {shlex.quote(code)}"


class Job:
    """One finished job of two pretend nodes with two ranks each."""

    def __init__(self, dlrun, *argv, layout=SIMULATED, **options):
        __tracebackhide__ = True
        self.root = dlrun.directory.resolve()
        done = dlrun.run(*layout.flags, "--report=report.json", *argv, env=layout.env, **options)
        self.stderr = done.stderr
        self.report = json.loads((self.root / "report.json").read_text())
        self.conflicts = {self.relative(it["path"]): it for it in self.report["write_conflicts"]}

    def relative(self, path):
        return path.removeprefix(f"{self.root}/")

    def private_file(self, rank, name, attempt=0):
        (folder,) = [it["folder"] for it in self.report["writer_only"]["diverted"] if it["attempt"] == attempt]
        return Path(f"{folder}/rank-{rank}{self.root}/{name}")

    def suggested_flags(self):
        return shlex.split(re.search(r"hint: .* add (--writer-only .*)", self.stderr)[1])


def everyone(command):
    return ["sh", "-c", command]
