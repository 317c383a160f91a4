"""The ways to take one sample. Each takes a place (a Machine or a Cluster) and a Contender."""

import dataclasses
import os
import random
import re
import select
import time
from pathlib import Path

from bench.figures import Contender
from support import BUILD, Command, Machine, Process, wait_until
from support.cluster import Cluster
from support.processes import TIMEOUT, descendants

PROGRAMS = Path(__file__).with_name("programs")
STOPWATCH = PROGRAMS / "stopwatch.py"
WITHOUT_SRUN = "dlrun without srun"
IDLE_WORKER = ["sleep", "600"]
FAILING_WORKER = ["sh", "-c", "sleep 600; exit 7"]  # It fails when its sleep is killed.
NOTING_WORKER = ["sh", "-c", "touch began-$DLRUN_ATTEMPT-$RANK; exec sleep 600"]
WORKERS = 8
SETTLE_SECONDS = 1.5  # Lets a launcher finish starting up once its workers exist.
IDLE_SECONDS = 8  # Four heartbeats.


def elapsed_ms(place: Machine, contender: Contender, lines: int = 0) -> float:
    done = place.run(*contender.within, "python", STOPWATCH, *contender.argv, env=contender.env, timeout=600)
    seconds, seen = done.stdout.split()
    assert int(seen) == lines, f"{seen} lines of output, not {lines}: {done}"
    return float(seconds) * 1000


def mean_elapsed_ms(place: Machine, contender: Contender, runs: int, lines: int) -> float:
    """For a few milliseconds' work, which the start of the stopwatch's own processes would disturb."""
    loop = ["sh", "-ec", 'for _ in $(seq "$0"); do "$@"; done', runs, *contender.argv]
    return elapsed_ms(place, dataclasses.replace(contender, argv=loop), runs * lines) / runs


def printed_number(place: Machine, contender: Contender) -> float:
    """For workers that time themselves."""
    return float(place.run(*contender.argv, env=contender.env, timeout=600).stdout)


def failure_to_exit_ms(place: Machine, contender: Contender) -> float:
    command = place.start(*contender.within, *contender.argv, env=contender.env)
    workers = _wait_for_workers(place, command)
    launcher = os.pidfd_open(command.descendants()[0].pid if contender.within else command.pid)
    try:
        started = time.perf_counter()
        workers[-1].kill()
        assert select.select([launcher], [], [], TIMEOUT)[0], f"the job carried on: {command}"
        elapsed = time.perf_counter() - started
    finally:
        os.close(launcher)
    wait_until(lambda: command.status is not None, "the launcher's status")
    assert command.status != 0, f"the failure was not reported: {command}"
    return elapsed * 1000


def cut_to_restart_ms(place: Machine, contender: Contender) -> float:
    """The contender runs NOTING_WORKER on n1 and n2, and has a spare."""
    assert isinstance(place, Cluster)
    for old in place.directory.glob("began-*"):
        old.unlink()
    place.start(*contender.argv, env=contender.env).close_stdin()
    wait_until(lambda: len(list(place.directory.glob("began-0-*"))) == 2, "the workers")
    time.sleep(SETTLE_SECONDS + random.random())  # At any moment between two heartbeats.
    place.cut("n1")
    cut = time.time()
    try:
        wait_until(lambda: len(list(place.directory.glob("began-1-*"))) == 2, "the next attempt")
    finally:
        place.heal("n1")
    return (max(it.stat().st_mtime for it in place.directory.glob("began-1-*")) - cut) * 1000


def pss_mb(place: Machine, contender: Contender) -> float:
    """The proportional set size divides each page among the processes that share it, so the sum counts it once."""
    rollups = "".join(Path(f"/proc/{it.pid}/smaps_rollup").read_text() for it in _idle_launcher(place, contender))
    return sum(map(int, re.findall(r"^Pss: +(\d+) kB", rollups, re.MULTILINE))) * 1024 / 1e6


def idle_percent_of_core(place: Machine, contender: Contender) -> float:
    # What clock_getcpuclockid gives: exact to the nanosecond, and with the threads that have ended.
    clocks = [~process.pid << 3 | 2 for process in _idle_launcher(place, contender)]
    started, before = time.perf_counter(), sum(map(time.clock_gettime, clocks))
    time.sleep(IDLE_SECONDS)
    return 100 * (sum(map(time.clock_gettime, clocks)) - before) / (time.perf_counter() - started)


def clear(place: Machine) -> None:
    """Ends what a sample left running."""

    def kill_all() -> bool:
        found = _processes(place)
        for process in found:
            process.kill()
        return not found

    if isinstance(place, Cluster) and place.slurm:
        if jobs := place.jobs():
            place.run("scancel", *jobs, status=None)
        wait_until(lambda: not place.jobs(), "Slurm's jobs to end")
    wait_until(kill_all, "the sample's processes to end")
    while Command.started:
        Command.started.pop().kill()


def _processes(place: Machine) -> list[Process]:
    return list(place.processes() if isinstance(place, Cluster) else descendants(os.getpid()))


def _wait_for_workers(place: Machine, command: Command) -> list[Process]:
    def all_workers() -> list[Process]:
        assert command.status is None, f"it ended early: {command}"
        workers = [process for process in _processes(place) if process.argv == IDLE_WORKER]
        return workers if len(workers) == WORKERS else []

    workers: list[Process] = wait_until(all_workers, lambda: f"the workers of {command}")
    time.sleep(SETTLE_SECONDS)
    return workers


def _idle_launcher(place: Machine, contender: Contender) -> list[Process]:
    """Starts a job of idle workers, and gives the launcher's processes on its first node."""
    if "sbatch" in contender.within:
        found = _first_node_of_batch_job(place, contender)
    else:
        _wait_for_workers(place, place.start(*contender.within, *contender.argv, env=contender.env))
        found = _processes(place)
    found = [process for process in found if process.argv != IDLE_WORKER]
    assert found, "no process of the launcher was found"
    return found


def _first_node_of_batch_job(cluster: Machine, contender: Contender) -> list[Process]:
    """The job has two nodes."""
    assert isinstance(cluster, Cluster)
    cluster.run(*contender.within, "--wrap", " ".join(map(str, contender.argv)), env=contender.env)
    wait_until(lambda: len(cluster.processes(name="sleep")) == 2 * WORKERS, "the batch job's workers")
    time.sleep(SETTLE_SECONDS)
    found = list(cluster.processes("n1"))
    if contender.name != WITHOUT_SRUN:
        return found
    return [process for process in found if Path(f"/proc/{process.pid}/exe").resolve().is_relative_to(BUILD)]
