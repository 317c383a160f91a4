"""Takes the samples, prints a Markdown table, and can save the figures to docs/benchmarks.md and the README."""

import argparse
import contextlib
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench import faults, measure
from bench.figures import Figure, NoRecovery, Row, Run
from bench.page import Page, full_table
from bench.rows import HEADLINE, HOSTS, MANY_HOSTS, ROWS
from support import Machine
from support.cluster import Cluster, why_no_cluster
from support.paths import FRAMEWORK_PREFIXES, ROOT, SEARCH_PATH, TORCH_PREFIX
from support.processes import adopt_orphans, reap_orphans


def package_version(prefix: Path, package: str) -> list[str | Path]:
    return [prefix / "bin" / "python", "-c", f"import importlib.metadata as m; print(m.version({package!r}))"]


VERSION_COMMANDS: dict[str, list[str | Path]] = {
    "dlrun": ["dlrun", "--version"],
    "Open MPI": ["mpirun.openmpi", "--version"],
    "Hydra": ["mpiexec.hydra", "--version"],
    "Slurm": ["slurmd", "-V"],
    "OpenSSH": ["sh", "-c", "ssh -V 2>&1"],
    "PyTorch": package_version(TORCH_PREFIX, "torch"),
    "Transformers": package_version(FRAMEWORK_PREFIXES["transformers"], "transformers"),
    "Lightning": package_version(FRAMEWORK_PREFIXES["transformers"], "lightning"),
    "ft_launcher": package_version(FRAMEWORK_PREFIXES["ft-launcher"], "nvidia-resiliency-ext"),
}


class Places:
    """Starts each cluster on first use. One-node work runs on a cluster's host too, where there can be one."""

    def __init__(self, exit_stack: contextlib.ExitStack) -> None:
        self.no_cluster = why_no_cluster()
        self.here = Machine(tempfile.mkdtemp(dir=exit_stack.enter_context(tempfile.TemporaryDirectory())))
        self._exit_stack = exit_stack
        self._clusters: dict[tuple[int, bool], Cluster] = {}

    def get(self, name: str) -> Machine:
        if self.no_cluster or name == "here":
            return self.here
        shape = hosts, slurm = MANY_HOSTS if name == "many hosts" else HOSTS, name == "slurm"
        if shape not in self._clusters:
            # Some of the peers hang where a host resolves its own name to 127.0.1.1.
            self._clusters[shape] = Cluster(hosts, slurm=slurm, clean_hosts=True)
            self._exit_stack.callback(self._clusters[shape].down)
        return self._clusters[shape]


def take_samples(row: Row, places: Places, repetitions: int | None) -> dict[str, Figure | str]:
    """Gives each contender's figure, or the reason why it has none. They take turns; turn 0 only warms up."""
    results: dict[str, list[float] | str] = {}
    unrecovered: Counter[str] = Counter()
    for contender in row.contenders:
        if places.no_cluster and contender.place not in ["one node", "here"]:
            results[contender.name] = "needs root"
        else:
            results[contender.name] = [] if shutil.which(str(contender.argv[0]), path=SEARCH_PATH) else "not installed"
    for turn in range(0 if row.warms_up else 1, (repetitions or row.repetitions) + 1):
        first = turn % len(row.contenders)
        for contender in row.contenders[first:] + row.contenders[:first]:
            samples = results[contender.name]
            if isinstance(samples, str) or turn > (repetitions or contender.most_runs or turn):
                continue
            place = places.get(contender.place)
            try:
                sample = row.measure(place, contender)
                samples += [sample] if turn else []
            except NoRecovery as loss:
                samples += loss.args
                unrecovered[contender.name] += 1
                if not contender.is_peer:
                    results[contender.name] = "failed"
            except AssertionError as error:
                print(f"bench: {row.name}: {contender.name} failed: {error}", file=sys.stderr)
                results[contender.name] = "failed"
            finally:
                measure.clear(place)
                reap_orphans()
    return {
        name: it if isinstance(it, str) else Figure.of(it, unrecovered[name]) if it else "did not recover"
        for name, it in results.items()
    }


def describe_setting(machine: Machine) -> str:
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", processor, re.MULTILINE)
    versions = []
    for name, argv in VERSION_COMMANDS.items():
        output = machine.run(*argv, env={"PATH": f"{SEARCH_PATH}:/usr/sbin"}, status=None).stdout
        if version := re.search(r"\d+\.\d+[\w.+]*", output):
            versions.append(f"{name} {version[0]}")
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    virtual = "virtual " if re.search(r"^flags.* hypervisor", processor, re.MULTILINE) else ""
    hardware = f"{cores} {virtual}cores ({model[1] if model else platform.machine()}) with {memory:.0f} GiB"
    return f"{hardware}; Linux {platform.release().partition('-')[0]}, {', '.join(versions)}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measure dlrun beside other launchers, and print a Markdown table.",
        epilog="rows:\n" + "\n".join(f"  {row.name:19}{row.title}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("-r", "--repetitions", type=int, metavar="N", help="default: by row and launcher")
    parser.add_argument("--save", action="store_true", help="replace these rows in docs/benchmarks.md and the README")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; write the tables from saved figures")
    parser.add_argument("--short", action="store_true", help="train for less long, to try out the rows that train")
    parser.add_argument("--seed", type=int, default=faults.SCHEDULE.seed, help="for the faults' moments and ranks")
    arguments = parser.parse_args()
    if arguments.short and arguments.save:
        parser.error("the figures of --short are not those that the page describes, so they cannot be saved")
    if unknown := set(arguments.rows) - {row.name for row in ROWS}:
        parser.error(f"no row is named {min(unknown)}; there are: {', '.join(row.name for row in ROWS)}")
    if arguments.redraw and (arguments.rows or arguments.repetitions):
        parser.error("--redraw measures nothing, so it takes no row and no --repetitions")
    if arguments.repetitions is not None and arguments.repetitions < 1:
        parser.error("--repetitions must be at least 1")
    return arguments


def chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    if arguments.redraw:
        return []
    return [row for row in ROWS if row.name in arguments.rows or not arguments.rows]


def main() -> int:
    arguments = parse_arguments()
    faults.SCHEDULE.seed = arguments.seed
    if arguments.short:
        faults.SCHEDULE.shorten()
    adopt_orphans()
    page = Page(ROOT, ROWS, HEADLINE)
    measured = []
    with contextlib.ExitStack() as exit_stack:
        places = Places(exit_stack)
        setting = "" if arguments.redraw else describe_setting(places.here)
        for row in chosen_rows(arguments):
            started = time.monotonic()
            run = Run(setting, take_samples(row, places, arguments.repetitions))
            measured.append((row, run))
            print(f"bench: {row.name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
            if arguments.save:
                page.update({row.name: run})
    if arguments.redraw:
        page.update({})
    else:
        print(full_table(measured, with_ranges=True))
    for name in page.unexplained_misses() if arguments.save or arguments.redraw else []:
        print(f"bench: {name} misses its target; explain it in the list in {page.text}", file=sys.stderr)
    return int(any("failed" in run.figures.values() for _, run in measured))


if __name__ == "__main__":
    sys.exit(main())
