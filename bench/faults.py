"""Samples of a training whose ranks are killed. Its ranks log their steps, as programs/steps.py does."""

import itertools
import random
import shutil
import signal
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from bench.figures import Contender, NoRecovery
from support import Machine

FOLDER = "training"
FREE_PORT = "{free port}"  # In a contender's command.
ENDLESS = 1_000_000
PATIENCE = 90  # Seconds without a step, after which a launcher has not recovered.


@dataclass
class Schedule:
    seed: int = 1
    settling: float = 30  # Seconds of training before a single fault.
    interval: float = 60
    faults: int = 10
    healthy_steps: int = 200

    def shorten(self) -> None:
        self.settling, self.interval, self.faults, self.healthy_steps = 15, 30, 2, 40


SCHEDULE = Schedule()
_samples_taken: Counter[tuple[object, ...]] = Counter()


class Step(NamedTuple):
    time: float
    pid: int
    number: int


class Training:
    def __init__(self, place: Machine, contender: Contender, steps: int, sleep: float, save_steps: int) -> None:
        self._directory = place.directory
        self.killed_at = 0.0
        shutil.rmtree(place.directory / FOLDER, ignore_errors=True)
        for log in place.directory.glob(f"{FOLDER}.*"):
            log.unlink()
        with socket.create_server(("127.0.0.1", 0)) as free:
            argv = [str(word).replace(FREE_PORT, str(free.getsockname()[1])) for word in contender.argv]
        self.command = place.start(*argv, FOLDER, steps, sleep, save_steps, env=contender.env)

    def steps(self, rank: int = 0) -> list[Step]:
        log = self._directory / f"{FOLDER}.rank{rank}"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [Step(float(moment), int(pid), int(number)) for moment, pid, number in map(str.split, lines)]

    def wait_for(self, is_wanted: Callable[[Step], bool]) -> Step | None:
        """Rank 0's first such step. It looks seldom, to leave the cores to the job; the step has its own time."""
        deadline = time.monotonic() + PATIENCE
        while True:
            is_over = self.command.status is not None or time.monotonic() > deadline
            step = next(filter(is_wanted, self.steps()), None)
            if step or is_over:
                return step
            time.sleep(0.5)

    def first_step(self) -> Step:
        step = self.wait_for(lambda _: True)
        assert step, f"it made no step: {self.command}"
        return step

    def kill(self, rank: int, moment: float) -> Step | None:
        """Gives the first step of the ranks that follow."""
        time.sleep(max(0, moment - time.monotonic()))
        pid, known = self.steps(rank)[-1].pid, {step.pid for step in self.steps()}
        victims = [process for process in self.command.descendants() if process.pid == pid]
        assert victims, f"rank {rank} had gone before its fault: {self.command}"
        self.killed_at = time.monotonic()
        victims[0].send_signal(signal.SIGKILL)
        step = self.wait_for(lambda step: step.pid not in known)
        if step is None:
            print(f"bench: no step followed the fault: {self.command}", file=sys.stderr)
        return step


def _dice(contender: Contender) -> random.Random:
    """Each launcher's nth sample gets the same faults."""
    _samples_taken[tuple(contender.argv)] += 1
    return random.Random(f"{SCHEDULE.seed}/{_samples_taken[tuple(contender.argv)]}")


def death_to_step_ms(place: Machine, contender: Contender) -> float:
    dice = _dice(contender)
    training = Training(place, contender, ENDLESS, sleep=0.05, save_steps=5)
    step = training.kill(dice.randrange(2), training.first_step().time + SCHEDULE.settling + dice.uniform(0, 5))
    if step is None:
        raise NoRecovery
    assert step.number > 5, f"it began again instead of resuming: {training.command}"
    return (step.time - training.killed_at) * 1000


def percent_kept(steps: list[Step], seconds: float) -> float:
    """Of the time after the first step. Each kept step counts as a usual one, so saves and slow steps are losses."""
    steps = [step for step in steps if step.time <= steps[0].time + seconds]
    usual = statistics.median(b.time - a.time for a, b in itertools.pairwise(steps) if a.pid == b.pid)
    return 100 * (steps[-1].number - steps[0].number) * usual / seconds


def _saving_every_2_s(place: Machine, contender: Contender, steps: int) -> Training:
    return Training(place, contender, steps, sleep=0.09, save_steps=20)  # The model itself takes some 10 ms.


def goodput_percent(place: Machine, contender: Contender) -> float:
    dice, interval, seconds = _dice(contender), SCHEDULE.interval, SCHEDULE.interval * SCHEDULE.faults
    training = _saving_every_2_s(place, contender, ENDLESS)
    began = training.first_step().time
    for fault in range(SCHEDULE.faults):
        if not training.kill(dice.randrange(2), began + interval * (fault + dice.uniform(1 / 3, 2 / 3))):
            raise NoRecovery(percent_kept(training.steps(), seconds))
    time.sleep(max(0, began + seconds - time.monotonic()))
    return percent_kept(training.steps(), seconds)


def healthy_training_ms(place: Machine, contender: Contender) -> float:
    # Without the hooks, Gloo sometimes aborts as the script exits. The file is there only if it has trained to the end.
    _saving_every_2_s(place, contender, SCHEDULE.healthy_steps).command.wait(None, timeout=600)
    return float((place.directory / f"{FOLDER}.seconds").read_text()) * 1000
