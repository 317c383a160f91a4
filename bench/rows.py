"""What is measured. To add a row, add to ROWS; a target is for the contender named dlrun, or without one for all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench import measure
from support import BUILD
from support.paths import SEARCH_PATH, TORCH_PREFIX
from support.topologies import describe, server

HOSTS = 16
MANY_HOSTS = 128
LINES_PER_RANK = 640_000  # Of 100 bytes: 256 MB from 4 ranks.


@dataclass
class Contender:
    name: str
    argv: list
    place: str = "one node"  # Or "ssh", "slurm" or "many hosts", which need the test cluster.
    within: list = field(default_factory=list)  # Gets the allocation; not measured.
    env: dict = field(default_factory=dict)
    most_runs: int | None = None  # For a slow one that no target depends on.


@dataclass
class Target:
    limit: float
    times: str | None = None  # The contender that `limit` is a multiple of; else it is in the row's unit.


@dataclass
class Row:
    name: str
    title: str
    measure: Callable
    contenders: list[Contender]
    unit: str = "ms"
    repetitions: int = 3
    target: Target | None = None
    warms_up: bool = True  # Pointless where no start is timed.


def bare(count, *worker):
    return Contender("posix_spawn loop", [BUILD / "tests" / "spawn_loop", count, *worker])


def dlrun(*argv, name="dlrun", **options):
    return Contender(name, ["dlrun", *argv], **options)


def hydra(*argv, **options):
    return Contender("Hydra", ["mpiexec.hydra", *argv], **options)


def local_hydra(*argv, **options):
    return hydra("-localhost", "127.0.0.1", *argv, **options)


def mpirun(*argv, **options):
    return Contender("mpirun", ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", *argv], **options)


def srun(*argv, **options):
    return Contender("srun", ["srun", *argv], **options)


def torchrun(*argv, **options):
    command = [TORCH_PREFIX / "bin" / "torchrun", "--standalone", "--nproc-per-node=8"]
    return Contender("torchrun", [*command, *argv], **options)


def allocation(nodes, tasks, command="salloc"):
    return {"place": "slurm", "within": [command, "--quiet", f"--nodes={nodes}", f"--ntasks-per-node={tasks}"]}


def parallel_ssh(nodes, *command, name="parallel ssh"):
    script = f'printf "%s\\n" {" ".join(nodes)} | xargs -P{len(nodes)} -IHOST ssh HOST "$@"'
    return Contender(name, ["sh", "-c", script, "sh", *command], place="ssh")


def labelled_lines_ms(place, contender):
    if not (place.directory / "lines").exists():
        place.write("lines", (b"x" * 99 + b"\n") * LINES_PER_RANK)
    return measure.elapsed_ms(place, contender, lines=4 * LINES_PER_RANK)


def opening_ms(place, contender):
    count = int(contender.argv[contender.argv.index("--output-dir") + 1].removeprefix("with-"))
    if not (place.directory / f"with-{count}").exists():
        place.run("dlrun", "--output-dir", f"with-{count}", COORDINATION, "fill", count, timeout=600)
    return measure.elapsed_ms(place, contender)


def planning_ms(place, contender):
    if not (place.directory / "node.xml").exists():
        describe(place, server(cores=56, gpus=16, nics=8))
    return measure.mean_elapsed_ms(place, contender, runs=50, lines=2 + 16)


def opening(count, name):
    return dlrun("--output-dir", f"with-{count}", TRUE, name=name)


COORDINATION = BUILD / "tests" / "coordination"
BARRIERS = Path(__file__).with_name("barriers.py")
WITH_TORCH = {"PATH": f"{TORCH_PREFIX}/bin:{SEARCH_PATH}"}
TRUE, IDLE, FAILING = "/bin/true", measure.IDLE_WORKER, measure.FAILING_WORKER
NODES = [f"n{number}" for number in range(1, HOSTS + 1)]
SLOTS = ",".join(f"{node}:4" for node in NODES)
TALKATIVE = ["sh", "-c", 'yes "$0" | head -c 2000000; exec "$@"', "x" * 99, *IDLE]
FOUR_HOSTS = ",".join(f"{node}:1" for node in NODES[:4])
BATCH_JOB = allocation(2, 8, "sbatch")

ROWS = [
    Row(
        "start",
        "8 x `/bin/true`, one node",
        measure.elapsed_ms,
        [
            dlrun("--nproc-per-node=8", TRUE),
            bare(8, TRUE),
            local_hydra("-n", 8, TRUE),
            mpirun("-n", 8, TRUE, most_runs=5),
            srun(TRUE, most_runs=5, **allocation(1, 8)),
            torchrun("--no-python", TRUE, most_runs=2),
        ],
        repetitions=31,
        target=Target(0.9, times="Hydra"),
    ),
    Row(
        "ssh",
        f"{HOSTS} hosts x 4 x `/bin/true`, over ssh",
        measure.elapsed_ms,
        [
            dlrun("-H", SLOTS, TRUE, place="ssh"),
            parallel_ssh(NODES, *bare(4, TRUE).argv),
            hydra("-hosts", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh"),
            mpirun("-H", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh", most_runs=3),
        ],
        repetitions=15,
        target=Target(1.1, times="Hydra"),
    ),
    Row(
        "slurm",
        f"{HOSTS} hosts x 4 x `/bin/true`, in a Slurm allocation",
        measure.elapsed_ms,
        [dlrun("--nproc-per-node=4", TRUE, **allocation(HOSTS, 4)), srun(TRUE, **allocation(HOSTS, 4))],
        repetitions=7,
        target=Target(1.1, times="srun"),
    ),
    Row(
        "output",
        "256 MB of labelled lines from 4 ranks",
        labelled_lines_ms,
        [
            dlrun("--nproc-per-node=4", "--label", "cat", "lines"),
            Contender("unlabelled pipe", bare(4, "cat", "lines").argv),
            local_hydra("-prepend-rank", "-n", 4, "cat", "lines", most_runs=1),
            mpirun("--tag-output", "-n", 4, "cat", "lines"),
        ],
        target=Target(0.2, times="mpirun"),
    ),
    Row(
        "output-ssh",
        "The same from 4 hosts, over ssh",
        labelled_lines_ms,
        [
            dlrun("-H", FOUR_HOSTS, "--label", "cat", "lines", place="ssh"),
            parallel_ssh(NODES[:4], "cat", "lines", name="unlabelled ssh"),
            mpirun("-H", FOUR_HOSTS, "--tag-output", "-n", 4, "cat", "lines", place="ssh"),
        ],
        target=Target(0.2, times="mpirun"),
        warms_up=False,
    ),
    Row(
        "output-slurm",
        "The same in a Slurm allocation",
        labelled_lines_ms,
        [
            dlrun("--nproc-per-node=1", "--label", "cat", "lines", **allocation(4, 1)),
            mpirun("--tag-output", "-n", 4, "cat", "lines", **allocation(4, 1)),  # srun --label cuts some lines in two.
        ],
        target=Target(0.2, times="mpirun"),
        warms_up=False,
    ),
    Row(
        "failure",
        "From a rank's failure to the launcher's exit, 8 ranks",
        measure.failure_to_exit_ms,
        [  # Hydra lets the job carry on.
            dlrun("--nproc-per-node=8", *FAILING),
            mpirun("-n", 8, *FAILING, most_runs=2),
            srun("--kill-on-bad-exit", *FAILING, most_runs=2, **allocation(1, 8)),
            torchrun("--no-python", *FAILING, most_runs=2),
        ],
        repetitions=5,
        target=Target(50),
        warms_up=False,
    ),
    Row(
        "memory",
        "Resident memory beside 8 workers, one node",
        measure.resident_mb,
        [
            dlrun("--nproc-per-node=8", *IDLE),
            dlrun("--nproc-per-node=8", "--label", *TALKATIVE, name="dlrun after 16 MB of output", most_runs=1),
            local_hydra("-n", 8, *IDLE, most_runs=1),
            mpirun("-n", 8, *IDLE, most_runs=1),
            torchrun("--no-python", *IDLE, most_runs=1),
        ],
        unit="MB",
        target=Target(10),
        warms_up=False,
    ),
    Row(
        "slurm-memory",
        "Resident memory beside 8 workers, first node of a batch job",
        measure.resident_mb,
        [
            dlrun("--nproc-per-node=8", *IDLE, **BATCH_JOB),
            dlrun("--nproc-per-node=8", *IDLE, name="dlrun with its srun", most_runs=1, **BATCH_JOB),
            srun(*IDLE, most_runs=1, **BATCH_JOB),
        ],
        unit="MB",
        target=Target(10),
        warms_up=False,
    ),
    Row(
        "idle",
        "CPU time beside 8 idle workers",
        measure.idle_percent_of_core,
        [
            dlrun("--nproc-per-node=8", *IDLE, name="on one node"),
            dlrun("--nproc-per-node=8", *IDLE, name="in a batch job, with its srun", **BATCH_JOB),
        ],
        unit="% of a core",
        repetitions=1,
        target=Target(0.1),
        warms_up=False,
    ),
    Row(
        "barrier",
        "A barrier among 8 local ranks",
        measure.printed_number,
        [
            dlrun("--nproc-per-node=8", COORDINATION, "barrier"),
            dlrun("--nproc-per-node=8", BARRIERS, "dlrun", name="dlrun from Python", env=WITH_TORCH),
            dlrun("--nproc-per-node=8", BARRIERS, "gloo", name="Gloo", env=WITH_TORCH, most_runs=1),
        ],
        unit="us",
        repetitions=7,
        target=Target(200),
        warms_up=False,
    ),
    Row(
        "commit",
        "Saving 8 x 128 MB shards durably",
        measure.printed_number,
        [
            dlrun("--nproc-per-node=8", "--output-dir=shards", COORDINATION, "commit"),
            dlrun("--nproc-per-node=8", "--output-dir=shards", COORDINATION, "fsync", name="write and fsync"),
        ],
        repetitions=21,
        target=Target(1.05, times="write and fsync"),
    ),
    Row(
        "open",
        "A job in a directory with 10,000 checkpoints",
        opening_ms,
        [opening(10_000, "dlrun"), opening(1000, "1,000 checkpoints")],
        repetitions=7,
        target=Target(11, times="1,000 checkpoints"),
    ),
    Row(
        "plan",
        "`--dry-run` for 16 GPUs, 2 x 56 cores and 8 NICs",
        planning_ms,
        [
            dlrun("--dry-run", TRUE, env={"HWLOC_XMLFILE": "node.xml"}),
            dlrun("--dry-run", "-n16", TRUE, name="no GPUs", env={"CUDA_VISIBLE_DEVICES": ""}),
        ],
        repetitions=5,
        target=Target(10),
    ),
]
