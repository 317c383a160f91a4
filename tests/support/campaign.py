"""Kills the doc_*.py scripts at seeded moments, and checks that they end as an unbroken run does.

The scripts know nothing of it. Their sitecustomize reports every step and file operation, and waits for the answer, so
a kill falls exactly where it was meant to.
"""

import collections
import contextlib
import json
import os
import random
import re
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from support.paths import ROOT, SEARCH_PATH
from support.processes import is_alive, wait_until

PROGRAMS = ROOT / "tests" / "programs" / "recovery"
PHASES = ("writing", "flushing", "renaming", "pruning")
STEPS_PER_SAVE = 3
SILENCE = 300  # Seconds without a step or a file operation, after which the job has hung.

_IN_SAVE = re.compile("save|checkpoint", re.IGNORECASE)


@dataclass(frozen=True)
class Script:
    name: str
    prefix: Path
    arguments: tuple = ()
    search: tuple = ()  # The arguments with which it looks for a checkpoint, if it does not always.
    saves_in_flight: int = 1  # How many it can be behind.


@dataclass
class Kill:
    phase: str  # One of PHASES, or "step".
    is_of_job: bool
    steps: int  # It waits for this many in its attempt,
    passes: int  # and then lets this many operations of its phase pass.
    rank: int  # The victim at a step. In a save it is the process that is at work.
    cut: int  # If not 0, a write is cut off at this size.


def phase_of(event):
    """For an event after the first step of its attempt."""
    operation = event["operation"]
    if operation == "step":
        return "step"
    assert any(map(_IN_SAVE.search, event["functions"])), f"this is no part of a save: {event}"
    if operation in ("os.remove", "shutil.rmtree") or ".dlrun-pruned-" in event["path"]:
        return "pruning"
    return {"open": "writing", "os.mkdir": "writing", "os.fsync": "flushing"}.get(operation, "renaming")


class Campaign:
    def __init__(self, dlrun, script, seed, env=None):
        self._dlrun = dlrun
        self._script = script
        self._random = random.Random(f"{seed} {script.name} {script.prefix.name} {script.arguments}")
        self._env = {"PATH": f"{script.prefix / 'bin'}:{SEARCH_PATH}", "PYTHONPATH": PROGRAMS / "reporter"}
        self._env |= env or {"HF_HUB_OFFLINE": "1"}
        self.counts = collections.Counter()

    def run(self, kills):
        """Half of the kills fall inside a save, and a fifth take the whole job."""
        steps = STEPS_PER_SAVE * ((1 + self._script.saves_in_flight) * kills + 2) + 1
        job, events = self._start("unbroken", steps, 0)
        operations = collections.Counter(phase_of(event) for event in events if event["is_training"])
        expected = _weights(job)
        per_save = {phase: -(-operations[phase] * STEPS_PER_SAVE // steps) for phase in PHASES if operations[phase]}

        plan, last_step, search = self._plan(kills, per_save), 0, ()
        while True:
            job, events = self._start("killed", steps, len(plan), *search)
            last_step = self._inflict(plan, job, events, last_step)
            if job.status != -signal.SIGKILL:
                break
            search = self._script.search
        assert _weights(job) == expected, job
        assert not plan, f"the run ended before {plan[0]}: {job}"

    def _plan(self, count, per_save):
        draw = self._random
        first = draw.randrange(len(per_save))
        phases = [list(per_save)[(first + index) % len(per_save)] for index in range(count // 2)]
        phases += ["step"] * (count - len(phases))
        draw.shuffle(phases)
        # These come late, as the runs after them look for their checkpoint instead of leaving that to dlrun.
        of_job = draw.sample(range(count // 2, count), max(1, count // 5))
        plan = []
        for index, phase in enumerate(phases):
            # Attempts that save nothing would make dlrun back off, so never two of them follow each other.
            is_early = index % 2 == 0 and draw.random() < 0.5
            steps = 1 if is_early else STEPS_PER_SAVE * self._script.saves_in_flight + 1
            passes = draw.randrange(per_save.get(phase, STEPS_PER_SAVE))
            cuts = phase == "writing" and index not in of_job and draw.random() < 0.5
            cut = draw.randrange(1, 600) if cuts else 0
            plan.append(Kill(phase, index in of_job, steps, 0 if cuts else passes, draw.randrange(2), cut))
        return plan

    def _start(self, name, steps, restarts, *arguments):
        folder = self._dlrun.directory / name
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("\0" + str(folder)[-100:])
        listener.listen()
        listener.settimeout(0.1)
        program = [PROGRAMS / self._script.name, folder / "out", steps, *self._script.arguments, *arguments]
        env = self._env | {"CAMPAIGN_FOLDER": folder, "TMPDIR": folder / "tmp"}
        job = self._dlrun.start("-n2", f"--max-restarts={restarts}", *program, env=env)
        return job, _events(job, listener)

    def _inflict(self, plan, job, events, last_step):
        """Takes one kill from the plan for each attempt, and returns the last step that was reached."""
        attempt, kill, struck, steps = -1, None, None, 0
        for event in events:
            if event["attempt"] > attempt:
                was_killed = attempt < 0 or struck
                assert was_killed and event["attempt"] == attempt + 1, f"an attempt has failed by itself: {job}"
                self._count(struck, job)
                attempt, kill, struck, steps = event["attempt"], plan[0] if plan else None, None, 0
            if event["attempt"] < attempt:
                continue
            if "step" in event:
                redone = last_step + 1 - event["step"]
                assert 0 <= redone <= STEPS_PER_SAVE * self._script.saves_in_flight + 1, (
                    f"step {event['step']} has followed step {last_step}: {job}"
                )
                last_step, steps = event["step"], steps + 1
            if kill and steps >= kill.steps and phase_of(event) == kill.phase:
                kill.passes -= 1
                if kill.passes < 0:
                    kill, struck = None, plan.pop(0)
                    _strike(struck, event, job)
        self._count(struck, job)
        return last_step

    def _count(self, kill, job):
        if kill is None:
            return
        if kill.cut:
            sizes = [path.lstat().st_size for path in self._dlrun.directory.rglob("*")]  # A stage may be higher up.
            assert kill.cut in sizes, f"no file was cut off at {kill.cut} bytes: {job}"
        self.counts.update(["kills", kill.phase, *["whole job"] * kill.is_of_job])


def _events(job, listener):
    """The worker goes on when the next one is asked for."""
    silence, training = 0, set()
    with listener:
        while job.status is None:
            try:
                worker, _ = listener.accept()
            except TimeoutError:
                silence += listener.gettimeout()
                assert silence < SILENCE, f"it hangs: {job}"
                continue
            silence = 0
            with worker, worker.makefile() as lines:
                if line := lines.readline():
                    event = json.loads(line)
                    if "step" in event:
                        training.add(event["attempt"])
                    yield event | {"worker": worker, "is_training": event["attempt"] in training}


def _ranks(job):
    """Processes that wait for the next attempt have no process group yet."""

    def has_group(process):
        with contextlib.suppress(OSError):
            return any("gloo" in name.read_text() for name in Path(f"/proc/{process.pid}/task").glob("*/comm"))

    return [process for process in job.descendants() if has_group(process)]


def _strike(kill, event, job):
    if kill.cut:
        event["worker"].sendall(str(kill.cut).encode())
    elif kill.is_of_job:
        processes = job.descendants()
        for process in processes:  # Or dlrun would see the first of them die, and tidy up.
            process.send_signal(signal.SIGSTOP)
        job.kill()
        wait_until(lambda: not any(is_alive(process.pid) for process in processes), "the job to die")
    else:
        (other,) = (process.pid for process in _ranks(job) if process.pid != event["pid"])
        victim = other if kill.phase == "step" and kill.rank == 1 else event["pid"]
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not is_alive(victim), "the rank to die")


def _weights(job):
    return re.findall(r"^weights (\w+)$", job.wait().stdout, re.MULTILINE)[-1]
