"""Successive runs in one directory, each killed at a seeded point."""

import os
import random
import signal
from collections import Counter
from pathlib import Path

from support.crash.gate import PHASES, Gate
from support.crash.oracle import Oracle
from support.paths import ROOT
from support.processes import reap_orphans, wait_until

POINTS = int(os.environ.get("DLRUN_CRASH_POINTS") or 40)  # Of all the tests together.
SEED = os.environ.get("DLRUN_CRASH_SEED") or "0"
WORKER = ["python", "-S", ROOT / "tests" / "programs" / "python" / "crash_worker.py"]

# After any death but the caller's the held call goes ahead, so the caller's leaves the most half done.
VICTIMS = ["caller"] * 4 + ["rank", "agent", "guard", "launcher", "front"]


class Campaign:
    """`site` says where jobs run; see the tests."""

    def __init__(self, site, *, last=None, best=0, checksum=False):
        self._site = site
        self._flags = ["--output-dir", site.out, *["--checksum"] * checksum]
        self._flags += ["--keep-last", last] * bool(last) + ["--keep-best", f"{best}:loss:min"] * bool(best)
        self._most_kept = (last or 1) + best + 1
        self._random = random.Random(f"{SEED} {last} {best} {checksum} {len(site.parts)}")
        self._gate = Gate(site.machine.directory / "gate", site.out)
        self._oracle = Oracle(site.parts, site.machine.directory / "promises", last=last, best=best, checksum=checksum)
        self._counts = Counter()

    def run(self, points):
        phases = []
        try:
            for point in range(points):
                phases = phases or self._random.sample(list(PHASES), len(PHASES))
                self._crash(point, phases.pop())
            self._finish()
        finally:
            print(*(f"\n{count:5} {what}" for what, count in sorted(self._counts.items())), sep="")

    def _start(self, *arguments):
        job = self._site.start(self._gate.variables, *self._flags, *WORKER, *arguments)
        job.close_stdin()
        return job

    def _crash(self, point, phase):
        earlier_calls = self._random.randrange(PHASES[phase])
        role, choice = self._random.choice(VICTIMS), self._random.random()
        with self._gate.hold(self._start, phase, earlier_calls) as (job, caller, held_in):
            roles = self._site.roles(job)
            # A rank may not have started yet.
            candidates = roles.get(role) or [caller]
            victim = candidates[int(choice * len(candidates))]
            os.kill(victim, signal.SIGKILL)
        role = next(name for name, pids in roles.items() if victim in pids)
        self._counts.update([f"killed in {held_in}", f"victim {role}"])
        try:
            job.wait({"front": -signal.SIGKILL, "rank": 137}.get(role, 125))
            self._judge(job)
        except AssertionError as error:
            where = f"point {point} of seed {SEED}: SIGKILL to the {role} after {earlier_calls} calls of {phase}"
            raise AssertionError(f"{where}: {error}\n{job}") from error
        self._counts.update(f"left {state}" for state in self._oracle.unfinished_states())

    def _judge(self, job):
        wait_until(lambda: not self._site.survivors(), lambda: f"the end of {list(map(str, self._site.survivors()))}")
        reap_orphans()
        assert not self._site.scratch_folders(), "a scratch folder is left"
        for complaint in ["damaged", "claimed by job", "in use"]:
            assert complaint not in job.stderr, complaint
        committed = self._oracle.check()
        for part in self._site.parts:
            host = {"host": part.host} if part.host else {}
            latest = self._site.machine.run("dlrun-out", "latest", self._site.out, status=None, **host)
            assert "damaged" not in latest.stderr, latest
            offered = Path(latest.stdout.strip()).name or None
            if part.host and self._oracle.newest in part.names(".dlrun/open"):
                # One node cannot tell whether the others have their manifests.
                assert offered is None or offered in committed, latest
            else:
                assert offered == self._oracle.newest, latest
        return committed

    def _finish(self):
        """An unbroken run clears up after all the others."""
        committed = self._judge(self._start(1).wait())
        assert len(committed) <= self._most_kept
        for part in self._site.parts:
            assert part.names("checkpoints") == committed
            assert not any(part.names(f".dlrun/{folder}") for folder in ["open", "staging", "claims"])


def children(pids, processes):
    return [process.pid for process in processes if process.parent in pids]
