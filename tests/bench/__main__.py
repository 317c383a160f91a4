"""Takes the samples and prints a Markdown table."""

import argparse
import contextlib
import os
import platform
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from bench import guard_rows, measure, mpi_rows, rows, store_rows
from bench.rows import HOSTS
from support import Machine
from support.cluster import Cluster, why_no_cluster
from support.paths import SEARCH_PATH, TORCH_PREFIX
from support.processes import adopt_orphans, reap_orphans

ROWS = [*rows.ROWS, *mpi_rows.ROWS, *store_rows.ROWS, *guard_rows.ROWS]

VERSION_COMMANDS = {
    "dlrun": ["dlrun", "--version"],
    "Open MPI": ["mpirun.openmpi", "--version"],
    "Hydra": ["mpiexec.hydra", "--version"],
    "Slurm": ["slurmd", "-V"],
    "PyTorch": [TORCH_PREFIX / "bin" / "python", "-c", "import torch; print(torch.__version__)"],
}


class Places:
    """Starts each cluster on first use. One-node work runs on a cluster's host too, where there can be one."""

    def __init__(self, exit_stack):
        self.no_cluster = why_no_cluster()
        self.here = Machine(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        self._exit_stack = exit_stack
        self._clusters = {}

    def get(self, name):
        if self.no_cluster:
            return self.here
        slurm = name == "slurm"
        if slurm not in self._clusters:
            # Some of the peers hang where a host resolves its own name to 127.0.1.1.
            self._clusters[slurm] = Cluster(HOSTS, slurm=slurm, clean_hosts=True)
            self._exit_stack.callback(self._clusters[slurm].down)
        return self._clusters[slurm]


def take_samples(row, places, repetitions):
    """Gives each contender's samples, or the reason why it has none. They take turns, after one round to warm up."""
    results = {}
    for contender in row.contenders:
        if places.no_cluster and contender.place != "one node":
            results[contender.name] = "needs root"
        else:
            results[contender.name] = [] if shutil.which(contender.argv[0], path=SEARCH_PATH) else "not installed"
    for turn in range(repetitions + 1):
        print(f"bench: {row.name}: {f'{turn} of {repetitions}' if turn else 'warming up'}", file=sys.stderr)
        first = turn % len(row.contenders)
        for contender in row.contenders[first:] + row.contenders[:first]:
            if isinstance(results[contender.name], str):
                continue
            place = places.get(contender.place)
            try:
                sample = row.measure(place, contender)
                results[contender.name] += [sample] if turn else []
            except AssertionError as error:
                print(f"bench: {row.name}: {contender.name} failed: {error}", file=sys.stderr)
                results[contender.name] = "failed"
            finally:
                measure.clear(place)
                reap_orphans()
    return results


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def verdict(row, medians, name):
    target = row.target
    if not target:
        return ""
    wanted = f"at most {target.limit:g} {f'x {target.times}' if target.times else row.unit}"
    scale = medians.get(target.times) if target.times else 1
    if name not in medians or scale is None:
        return f"{wanted}: not measured"
    return f"{wanted}: {'met' if medians[name] <= target.limit * scale else '**missed**'}"


def table_lines(row, results):
    medians = {name: statistics.median(samples) for name, samples in results.items() if isinstance(samples, list)}
    for name, samples in results.items():
        cells = [samples, "", ""]
        if name in medians:
            ratio = number(medians["dlrun"] / medians[name]) if name != "dlrun" and "dlrun" in medians else ""
            spread = f"{number(min(samples))} to {number(max(samples))} ({len(samples)})"
            cells = [f"{number(medians[name])} {row.unit}", spread, ratio]
        title = row.title if name == row.contenders[0].name else ""
        target = verdict(row, medians, name) if name == "dlrun" or "dlrun" not in results else ""
        yield "| " + " | ".join([title, name, *cells, target]) + " |"


def describe_setting(machine):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = []
    for name, argv in VERSION_COMMANDS.items():
        output = machine.run(*argv, env={"PATH": f"{SEARCH_PATH}:/usr/sbin"}, status=None).stdout
        if version := re.search(r"\d+\.\d+[\w.+]*", output):
            versions.append(f"{name} {version[0]}")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({model[1] if model else platform.machine()}); {', '.join(versions)}."


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measure dlrun beside other launchers, and print a Markdown table.",
        epilog="rows:\n" + "\n".join(f"  {row.name:14}{row.title}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("-r", "--repetitions", type=int, metavar="N", help="default: 3 to 15, by row")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {row.name for row in ROWS}:
        parser.error(f"no row is named {min(unknown)}; there are: {', '.join(row.name for row in ROWS)}")
    if arguments.repetitions is not None and arguments.repetitions < 1:
        parser.error("--repetitions must be at least 1")
    return arguments


def main():
    arguments = parse_arguments()
    adopt_orphans()
    lines = ["| Work | Launcher | Median | Range (runs) | dlrun / this | Target |", "|---|---|--:|--:|--:|---|"]
    failed = False
    with contextlib.ExitStack() as exit_stack:
        places = Places(exit_stack)
        setting = describe_setting(places.here)
        for row in ROWS:
            if row.name in arguments.rows or not arguments.rows:
                results = take_samples(row, places, arguments.repetitions or row.repetitions)
                lines += table_lines(row, results)
                failed |= "failed" in results.values()
    print(*lines, "", setting, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
