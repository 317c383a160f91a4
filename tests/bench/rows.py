"""What is measured. To add a row, add to ROWS; a target is for the contender named dlrun, or without one for all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bench import measure
from support import BUILD
from support.paths import SEARCH_PATH, TORCH_PREFIX
from support.topologies import describe, server

HOSTS = 16
LINES_PER_RANK = 640_000  # Of 100 bytes: 256 MB from 4 ranks.


@dataclass
class Contender:
    name: str
    argv: list
    place: str = "one node"  # Or "ssh" or "slurm", which need the test cluster.
    within: list = field(default_factory=list)  # Gets the allocation; not measured.
    env: dict = field(default_factory=dict)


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
    repetitions: int = 5
    target: Target | None = None


def bare(count, *worker):
    return Contender("posix_spawn loop", [BUILD / "tests" / "spawn_loop", count, *worker])


def dlrun(*argv, name="dlrun", **options):
    return Contender(name, ["dlrun", *argv], **options)


def hydra(*argv, **options):
    return Contender("Hydra", ["mpiexec.hydra", *argv], **options)


def local_hydra(*argv):
    return hydra("-localhost", "127.0.0.1", *argv)


def mpirun(*argv, **options):
    return Contender("mpirun", ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", *argv], **options)


def srun(*argv, **options):
    return Contender("srun", ["srun", *argv], **options)


def torchrun(*argv):
    return Contender("torchrun", [TORCH_PREFIX / "bin" / "torchrun", "--standalone", "--nproc-per-node=8", *argv])


def allocation(nodes, tasks, command="salloc"):
    return {"place": "slurm", "within": [command, "--quiet", f"--nodes={nodes}", f"--ntasks-per-node={tasks}"]}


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
ALL_REDUCE = Path(__file__).with_name("all_reduce.py")
NODES = [f"n{number}" for number in range(1, HOSTS + 1)]
SLOTS = ",".join(f"{node}:4" for node in NODES)
PARALLEL_SSH = f'printf "%s\\n" {" ".join(NODES)} | xargs -P{HOSTS} -IHOST ssh HOST "$@"'

ROWS = [
    Row(
        "start",
        "8 x `/bin/true`, one node",
        measure.elapsed_ms,
        [
            dlrun("--nproc-per-node=8", TRUE),
            bare(8, TRUE),
            local_hydra("-n", 8, TRUE),
            mpirun("-n", 8, TRUE),
            srun(TRUE, **allocation(1, 8)),
            torchrun("--no-python", TRUE),
        ],
        repetitions=15,
        target=Target(0.5, times="mpirun"),
    ),
    Row(
        "ssh",
        f"{HOSTS} hosts x 4 x `/bin/true`, over ssh",
        measure.elapsed_ms,
        [
            dlrun("-H", SLOTS, TRUE, place="ssh"),
            Contender("parallel ssh", ["sh", "-c", PARALLEL_SSH, "sh", *bare(4, TRUE).argv], place="ssh"),
            hydra("-hosts", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh"),
            mpirun("-H", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh"),
        ],
    ),
    Row(
        "slurm",
        f"{HOSTS} hosts x 4 x `/bin/true`, in a Slurm allocation",
        measure.elapsed_ms,
        [dlrun("--nproc-per-node=4", TRUE, **allocation(HOSTS, 4)), srun(TRUE, **allocation(HOSTS, 4))],
    ),
    Row(
        "output",
        "256 MB of labelled lines from 4 ranks",
        labelled_lines_ms,
        [
            dlrun("--nproc-per-node=4", "--label", "cat", "lines"),
            Contender("unlabelled pipe", bare(4, "cat", "lines").argv),
            local_hydra("-prepend-rank", "-n", 4, "cat", "lines"),
            mpirun("--tag-output", "-n", 4, "cat", "lines"),
        ],
    ),
    Row(
        "pytorch",
        "8 PyTorch ranks, start to exit, one all-reduce",
        measure.elapsed_ms,
        [
            dlrun("--nproc-per-node=8", ALL_REDUCE, env=WITH_TORCH),
            torchrun(ALL_REDUCE),
        ],
        repetitions=3,
    ),
    Row(
        "failure",
        "From a rank's failure to the launcher's exit, 8 ranks",
        measure.failure_to_exit_ms,
        [  # Hydra lets the job carry on.
            dlrun("--nproc-per-node=8", *FAILING),
            mpirun("-n", 8, *FAILING),
            srun("--kill-on-bad-exit", *FAILING, **allocation(1, 8)),
            torchrun("--no-python", *FAILING),
        ],
        target=Target(50),
    ),
    Row(
        "memory",
        "Resident memory beside 8 workers, one node",
        measure.resident_mb,
        [
            dlrun("--nproc-per-node=8", *IDLE),
            local_hydra("-n", 8, *IDLE),
            mpirun("-n", 8, *IDLE),
            torchrun("--no-python", *IDLE),
        ],
        unit="MB",
        repetitions=3,
        target=Target(10),
    ),
    Row(
        "slurm-memory",
        "Resident memory beside 8 workers, first node of a batch job",
        measure.resident_on_first_node_mb,
        [
            dlrun("--nproc-per-node=8", *IDLE, **allocation(2, 8, "sbatch")),
            dlrun("--nproc-per-node=8", *IDLE, name="dlrun with its srun", **allocation(2, 8, "sbatch")),
            srun(*IDLE, **allocation(2, 8, "sbatch")),
        ],
        unit="MB",
        repetitions=3,
        target=Target(10),
    ),
    Row(
        "barrier",
        "A barrier among 8 local ranks",
        measure.printed_number,
        [
            dlrun("--nproc-per-node=8", COORDINATION, "barrier"),
            dlrun("--nproc-per-node=8", BARRIERS, "dlrun", name="dlrun from Python", env=WITH_TORCH),
            dlrun("--nproc-per-node=8", BARRIERS, "gloo", name="Gloo", env=WITH_TORCH),
        ],
        unit="us",
        target=Target(200),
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
        repetitions=9,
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
        repetitions=9,
        target=Target(10),
    ),
]
