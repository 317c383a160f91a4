"""What is measured. To add a row, add to ROWS."""

import functools
import os
import shutil
from collections.abc import Sequence
from typing import Any

from bench import faults, measure
from bench.figures import BEST_PEER, Contender, Row, Target
from bench.measure import PROGRAMS
from support import BUILD, Machine
from support.cluster import Cluster
from support.paths import FRAMEWORK_PREFIXES, SEARCH_PATH, TORCH_PREFIX
from support.topologies import describe, server

# The rows that docs/benchmarks.md and the README lead with.
HEADLINE = ["recover-trainer", "recover-lightning", "goodput"]
HEADLINE += ["start", "ssh", "slurm", "pytorch", "mpi", "failure", "restart", "output-slurm", "memory", "slurm-memory"]

HOSTS = 16
MANY_HOSTS = 128
SYNCED_FILES = 10_000
LINES_PER_RANK = 640_000  # Of 100 bytes: 256 MB from 4 ranks.


def bare(count: int, *worker: object) -> Contender:
    return Contender("posix_spawn loop", [BUILD / "tests" / "spawn_loop", count, *worker])


def dlrun(*argv: object, name: str = "dlrun", **options: Any) -> Contender:
    return Contender(name, ["dlrun", *argv], **options)


def hydra(*argv: object, **options: Any) -> Contender:
    return Contender("Hydra", ["mpiexec.hydra", *argv], is_peer=True, **options)


def local_hydra(*argv: object, **options: Any) -> Contender:
    return hydra("-localhost", "127.0.0.1", *argv, **options)


def mpirun(*argv: object, **options: Any) -> Contender:
    return Contender(
        "mpirun", ["mpirun.openmpi", "--oversubscribe", "--allow-run-as-root", *argv], is_peer=True, **options
    )


def srun(*argv: object, **options: Any) -> Contender:
    return Contender("srun", ["srun", *argv], is_peer=True, **options)


def torchrun(*argv: object, **options: Any) -> Contender:
    command: list[object] = [TORCH_PREFIX / "bin" / "torchrun", "--standalone", "--nproc-per-node=8"]
    return Contender("torchrun", [*command, *argv], is_peer=True, **options)


def allocation(nodes: int, tasks: int, command: str = "salloc") -> dict[str, Any]:
    return {"place": "slurm", "within": [command, "--quiet", f"--nodes={nodes}", f"--ntasks-per-node={tasks}"]}


def parallel_ssh(nodes: list[str], *command: object, name: str = "parallel ssh") -> Contender:
    script = f'printf "%s\\n" {" ".join(nodes)} | xargs -P{len(nodes)} -IHOST ssh HOST "$@"'
    return Contender(name, ["sh", "-c", script, "sh", *command], place="ssh")


def labelled_lines_ms(place: Machine, contender: Contender) -> float:
    if not (place.directory / "lines").exists():
        place.write("lines", (b"x" * 99 + b"\n") * LINES_PER_RANK)
    return measure.elapsed_ms(place, contender, lines=4 * LINES_PER_RANK)


def syncing_ms(place: Machine, contender: Contender) -> float:
    """The turn that warms up makes the copies, each on a disk of its host's own."""
    assert isinstance(place, Cluster)
    if not (place.directory / "code").exists():
        for number in range(SYNCED_FILES):
            place.write(f"code/package{number // 100}/module{number}.py", f"value = {number}\n" * 20)
        place.run("git", "init", "--quiet", "code")
        place.run("git", "-C", "code", "add", ".")
        data = place.home / ".local" / "share"
        place.run("mkdir", "-p", data)
        for host in place.hosts:
            place.run_as_root(host, "mount", "-t", "tmpfs", "-o", f"uid={data.stat().st_uid}", "tmpfs", data)
    return measure.elapsed_ms(place, contender)


def parallel_rsync(nodes: list[str]) -> Contender:
    rsync = "rsync --archive --exclude=.git --filter=':- .gitignore' code/ HOST:.local/share/code/"
    script = f'printf "%s\\n" {" ".join(nodes)} | xargs -P{len(nodes)} -IHOST {rsync}'
    return Contender("parallel rsync", ["sh", "-c", script], place="ssh", is_peer=True)


def opening_ms(place: Machine, contender: Contender) -> float:
    count = int(str(contender.argv[contender.argv.index("--output-dir") + 1]).removeprefix("with-"))
    if not (place.directory / f"with-{count}").exists():
        place.run("dlrun", "--output-dir", f"with-{count}", COORDINATION, "fill", count, timeout=600)
    return measure.elapsed_ms(place, contender)


def planning_ms(place: Machine, contender: Contender) -> float:
    if not (place.directory / "node.xml").exists():
        describe(place, server(cores=56, gpus=16, nics=8))
    return measure.mean_elapsed_ms(place, contender, runs=50, lines=2 + 16)


def opening(count: int, name: str) -> Contender:
    return dlrun("--output-dir", f"with-{count}", TRUE, name=name)


COORDINATION = BUILD / "tests" / "coordination"
BARRIERS = PROGRAMS / "barriers.py"
WITH_TORCH = {"PATH": f"{TORCH_PREFIX}/bin:{SEARCH_PATH}"}
TRUE, IDLE, FAILING = "/bin/true", measure.IDLE_WORKER, measure.FAILING_WORKER
NODES = [f"n{number}" for number in range(1, HOSTS + 1)]
SLOTS = ",".join(f"{node}:4" for node in NODES)
TALKATIVE = ["sh", "-c", 'yes "$0" | head -c 2000000; exec "$@"', "x" * 99, *IDLE]
FOUR_HOSTS = ",".join(f"{node}:1" for node in NODES[:4])
WITH_SPARE = ["-H", "n1,n2,n3", "--spares=1", "--max-restarts=1", "--node-timeout=3"]
BATCH_JOB = allocation(2, 8, "sbatch")

ROWS = [
    Row(
        "start",
        "Run 8 trivial workers on one node",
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
        f"Run 4 trivial workers on each of {HOSTS} hosts, over ssh",
        measure.elapsed_ms,
        [
            dlrun("-H", SLOTS, TRUE, place="ssh"),
            parallel_ssh(NODES, *bare(4, TRUE).argv),
            hydra("-hosts", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh"),
            mpirun("-H", SLOTS, "-n", 4 * HOSTS, TRUE, place="ssh", most_runs=3),
        ],
        repetitions=15,
        target=Target(1.0, times="Hydra"),
    ),
    Row(
        "sync",
        f"Sync {SYNCED_FILES:,} unchanged files to {HOSTS} hosts; dlrun also runs a worker on each",
        syncing_ms,
        [
            dlrun("--sync", "code", "-H", ",".join(f"{node}:1" for node in NODES), TRUE, place="ssh"),
            parallel_rsync(NODES),
        ],
        repetitions=7,
        target=Target(1, times="parallel rsync"),
    ),
    Row(
        "slurm",
        f"Run 4 trivial workers on each of {HOSTS} nodes, under Slurm",
        measure.elapsed_ms,
        [dlrun("--nproc-per-node=4", TRUE, **allocation(HOSTS, 4)), srun(TRUE, **allocation(HOSTS, 4))],
        repetitions=7,
        target=Target(1.1, times="srun"),
    ),
    Row(
        "output",
        "Label 256 MB of output from 4 local ranks",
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
        "Label 256 MB of output from 4 hosts, over ssh",
        labelled_lines_ms,
        [
            dlrun("-H", FOUR_HOSTS, "--label", "cat", "lines", place="ssh"),
            parallel_ssh(NODES[:4], "cat", "lines", name="unlabelled ssh"),
            mpirun("-H", FOUR_HOSTS, "--tag-output", "-n", 4, "cat", "lines", place="ssh"),
        ],
        repetitions=7,
        target=Target(1.15, times="unlabelled ssh"),
        warms_up=False,
    ),
    Row(
        "output-slurm",
        "Label 256 MB of output from 4 nodes, under Slurm",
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
        "End a job of 8 ranks after one fails",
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
        "lost-node",
        "From the loss of a node to the next attempt's workers, with `--node-timeout 3s`",
        measure.cut_to_restart_ms,
        [
            dlrun(*WITH_SPARE, *measure.NOTING_WORKER, place="ssh"),
            dlrun("--detach", *WITH_SPARE, *measure.NOTING_WORKER, place="ssh", name="the head's node"),
        ],
        repetitions=5,
        target=Target(1.25 * 3000 + 2000, of="all"),
        warms_up=False,
    ),
    Row(
        "memory",
        "Memory (PSS) beside 8 workers on one node",
        measure.pss_mb,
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
        "Memory (PSS) on the first node of a batch job",
        measure.pss_mb,
        [
            dlrun("--nproc-per-node=8", *IDLE, **BATCH_JOB),
            dlrun("--nproc-per-node=8", *IDLE, name=measure.WITHOUT_SRUN, most_runs=1, **BATCH_JOB),
            srun(*IDLE, most_runs=1, **BATCH_JOB),
        ],
        unit="MB",
        target=Target(10, of=measure.WITHOUT_SRUN),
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
            dlrun("--nproc-per-node=8", BARRIERS, "gloo", name="Gloo", is_peer=True, env=WITH_TORCH, most_runs=1),
        ],
        unit="us",
        repetitions=7,
        target=Target(200),
        warms_up=False,
    ),
    Row(
        "commit",
        "Save 8 shards of 128 MB durably",
        measure.printed_number,
        [
            dlrun("--nproc-per-node=8", "--output-dir=shards", COORDINATION, "commit"),
            dlrun("--nproc-per-node=8", "--output-dir=shards", COORDINATION, "fsync", name="write and fsync"),
        ],
        repetitions=5,  # Each writes 2 GB.
        target=Target(1.05, times="write and fsync"),
        warms_up=False,
    ),
    Row(
        "open",
        "Start in a directory with 10,000 checkpoints",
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

# Starting and restarting PyTorch ranks.


def pytorch_launchers(*argv: object) -> list[Contender]:
    return [
        dlrun("--nproc-per-node=8", "--preload=torch", *argv, env=WITH_TORCH),
        dlrun("--nproc-per-node=8", "--preload=none", *argv, name="without --preload", env=WITH_TORCH, most_runs=1),
        torchrun(*argv),
    ]


ROWS += [
    Row(
        "pytorch",
        "Run 8 PyTorch ranks, with `--preload torch`",
        measure.elapsed_ms,
        pytorch_launchers(PROGRAMS / "all_reduce.py"),
        target=Target(0.35, times="torchrun"),
    ),
    Row(
        "restart",
        "Restart 8 PyTorch ranks, with `--preload torch`",
        measure.printed_number,
        pytorch_launchers("--max-restarts=1", PROGRAMS / "restart.py"),
        target=Target(0.05, times="torchrun"),
        warms_up=False,
    ),
]

# Unchanged scripts whose ranks are killed, and what the hooks cost a script that is left alone.

TRAINER, LIGHTNING = PROGRAMS / "with_trainer.py", PROGRAMS / "with_lightning.py"
TRAINING_PYTHON = FRAMEWORK_PREFIXES["transformers"] / "bin" / "python"
WITH_FRAMEWORKS: dict[str, Any] = {"place": "here", "env": {"PATH": f"{TRAINING_PYTHON.parent}:{SEARCH_PATH}"}}
FT_LAUNCHER = [FRAMEWORK_PREFIXES["ft-launcher"] / "bin/python", "-m", "nvidia_resiliency_ext.fault_tolerance.launcher"]


def restarting_launchers(script: object) -> list[Contender]:
    job = ["--nproc-per-node=2", "--max-restarts=20", script]
    peers = {
        "torchrun": [TRAINING_PYTHON, "-m", "torch.distributed.run", "--standalone"],
        "ft_launcher": [*FT_LAUNCHER, "--nnodes=1", f"--rdzv-endpoint=127.0.0.1:{faults.FREE_PORT}"],
    }
    return [
        dlrun(*job, **WITH_FRAMEWORKS),
        *(Contender(name, [*argv, *job], is_peer=True, **WITH_FRAMEWORKS) for name, argv in peers.items()),
    ]


def recovery_row(name: str, script: object, title: str) -> Row:
    contenders = restarting_launchers(script)
    return Row(name, title, faults.death_to_step_ms, contenders, target=Target(0.1, times=BEST_PEER), warms_up=False)


ROWS += [
    recovery_row("recover-trainer", TRAINER, "From a rank's death to the next step, with Transformers"),
    recovery_row("recover-lightning", LIGHTNING, "From a rank's death to the next step, with Lightning"),
    Row(
        "goodput",
        "Time spent on steps that were kept, with a fault a minute",
        faults.goodput_percent,
        restarting_launchers(TRAINER),
        unit="%",
        repetitions=1,
        target=Target(95),
        warms_up=False,
        is_share_kept=True,
    ),
    Row(
        "hook-train",
        "Train with Transformers and no fault, saves included",
        faults.healthy_training_ms,
        [
            dlrun("--nproc-per-node=2", TRAINER, **WITH_FRAMEWORKS),
            dlrun("--nproc-per-node=2", "--no-hooks", TRAINER, name="`--no-hooks`", **WITH_FRAMEWORKS),
        ],
        repetitions=7,
        target=Target(1.01, times="`--no-hooks`"),
        warms_up=False,
    ),
    Row(
        "watch-step",
        "Time that watching its collectives adds to a DDP step",
        measure.printed_number,
        [  # The second shows the method's own error.
            dlrun("-n2", PROGRAMS / "step_time.py", "watched", 40, **WITH_FRAMEWORKS),
            dlrun("-n2", PROGRAMS / "step_time.py", "held", 40, name="unwatched", **WITH_FRAMEWORKS),
        ],
        unit="%",
        repetitions=3,
        target=Target(1),
        warms_up=False,
    ),
    Row(
        "hook-start",
        "Time that the hooks add to a plain Python worker",
        measure.printed_number,
        [  # The second shows the method's own error.
            Contender("dlrun", ["python", PROGRAMS / "hook_cost.py"], place="here"),
            Contender("`--no-hooks`", ["python", PROGRAMS / "hook_cost.py", "--no-hooks"], place="here", most_runs=1),
        ],
        target=Target(2),
        warms_up=False,
    ),
    Row(
        "journal",
        "Time that writing the journal adds to `start`",
        measure.printed_number,
        [Contender("dlrun", ["python", PROGRAMS / "journal_cost.py", "--nproc-per-node=8", TRUE], place="here")],
        unit="%",
        target=Target(5),
        warms_up=False,
    ),
]

# A whole MPI job: start, MPI_Init, one all-reduce, MPI_Finalize and exit.

OPEN_MPI = BUILD / "tests" / "collective-openmpi"
MPICH = BUILD / "tests" / "collective-mpich"
MPI_SLOTS = "n1:2,n2:2,n3:2,n4:2"

eight_lines_ms = functools.partial(measure.elapsed_ms, lines=8)

ROWS += [
    Row(
        "mpi",
        "Run 8 Open MPI ranks on one node",
        eight_lines_ms,
        [dlrun("--nproc-per-node=8", OPEN_MPI), mpirun("-n", 8, OPEN_MPI)],
        repetitions=7,
        target=Target(1.0, times="mpirun"),
    ),
    Row(
        "mpi-ssh",
        "Run 8 Open MPI ranks on 4 hosts, over ssh",
        eight_lines_ms,
        [dlrun("-H", MPI_SLOTS, OPEN_MPI, place="ssh"), mpirun("-H", MPI_SLOTS, "-n", 8, OPEN_MPI, place="ssh")],
        repetitions=5,
        target=Target(1.0, times="mpirun"),
    ),
    Row(
        "mpich",
        "Run 8 MPICH ranks on one node",
        eight_lines_ms,
        [dlrun("--nproc-per-node=8", MPICH), local_hydra("-n", 8, MPICH)],
        repetitions=7,
    ),
]

# dlrun's TCPStore beside PyTorch's own, which admits callers without a check.

RUSH = BUILD / "tests" / "store_rush"
TORCH_STORE = PROGRAMS / "torch_store.py"
THEIRS = "PyTorch's server"


# Both rows need the test cluster, whose hosts have no name server. PyTorch's server looks up each caller's name, which
# elsewhere can take minutes for them all.
def store_row(name: str, title: str, shape: list[str]) -> Row:
    contenders = [
        dlrun(*shape, RUSH, place="ssh"),
        dlrun(*shape, "--store=rank0", TORCH_STORE, RUSH, name=THEIRS, is_peer=True, place="ssh", env=WITH_TORCH),
    ]
    return Row(
        name, title, measure.printed_number, contenders, repetitions=5, target=Target(1, times=THEIRS), warms_up=False
    )


ROWS += [
    store_row("store", "Serve 2,000 TCPStore clients at once", ["-n2"]),
    store_row("store-ssh", "Serve 2,000 TCPStore clients on another host", ["-H", "n1,n2"]),
]

# What the write guards add to reading. Rank 1 measures, so it is never the writer.

OPEN_LOOP = BUILD / "tests" / "open_loop"
SMALL_FILES = PROGRAMS / "small_files.py"
IMAGES = [f"images/class-{index % 10}/image-{index}.raw" for index in range(512)]
WRITERS_FILES = [f"out/step-{index}.pt" for index in range(50)]

# The one without a guard shows the method's own error.
GUARDS: dict[str, list[str]] = {
    "`--writer-only`": ["--writer-only=out", "--writer-only=*.tmp"],
    "`--audit-writes`": ["--audit-writes"],
    "no guard": [],
}


def added(place: Machine, contender: Contender) -> float:
    if not (place.directory / "images").exists():
        for name in [*IMAGES, *WRITERS_FILES]:
            place.write(name, b"\0" + os.urandom(32 * 32 * 3 - 1))
    figure = measure.printed_number(place, contender)
    diverted = place.directory / ".dlrun" / "diverted"
    assert diverted.exists() == ("--writer-only=out" in contender.argv), "writes are diverted with --writer-only alone"
    shutil.rmtree(diverted, ignore_errors=True)
    return figure


def call_row(call: str, title: str, target: Target | None = None) -> Row:
    def calling(guard: str, kind: str, prefix: str, paths: Sequence[str]) -> Contender:
        worker = ["sh", "-c", f'exec "$0" {call} ' + " ".join(prefix + path for path in paths), OPEN_LOOP]
        return dlrun("-n2", *GUARDS[guard], *worker, name=f"{guard}, {kind}")

    contenders = [calling(guard, "absolute", '"$PWD"/', IMAGES[:50]) for guard in GUARDS]
    contenders.insert(1, calling("`--writer-only`", "the writer's files", "", WRITERS_FILES))
    return Row(f"guard-{call}", title, added, contenders, unit="us", target=target, warms_up=False)


ROWS += [
    call_row("open", "Time that a write guard adds to a read-only `open`", Target(1)),
    call_row("fopen", "Time that a write guard adds to a read-only `fopen`"),
    call_row("stat", "Time that a write guard adds to a `stat`"),
    Row(
        "guard-train",
        "Time that a write guard adds to a PyTorch epoch",
        added,
        [dlrun("-n2", *flags, SMALL_FILES, "images", name=guard, env=WITH_TORCH) for guard, flags in GUARDS.items()],
        unit="%",
        target=Target(2),
        warms_up=False,
    ),
]

# Large jobs: real ones on this machine, and larger ones in the simulator (tests/sim/large_job.hpp).

LARGE_JOB = BUILD / "tests" / "large_job"
WORKER = ["/bin/echo", "hello"]
MANY_SLOTS = ",".join(f"n{number}:8" for number in range(1, MANY_HOSTS + 1))
LIMITED = ["prlimit", "--nofile=1024:"]
SMALLER = "410 nodes"


def simulate(place: Machine, *argv: object) -> list[dict[str, str]]:
    """The figures of a job that succeeds, and of one that fails."""
    return [dict(map(str.split, place.run(*argv, ending).lines)) for ending in ["success", "failure"]]


simulate_once = functools.cache(simulate)


def simulated(
    name: str,
    title: str,
    figure: str,
    unit: str,
    *,
    size: float = 1,
    target: Target | None = None,
    repetitions: int = 1,
) -> Row:
    def larger_figure(place: Machine, contender: Contender) -> float:
        jobs = (simulate_once if repetitions == 1 else simulate)(place, *contender.argv)
        return max(int(job[figure]) for job in jobs) / size

    return Row(
        f"sim-{name}",
        f"Simulated: {title}",
        larger_figure,
        [Contender("dlrun", [LARGE_JOB, 4096]), Contender(SMALLER, [LARGE_JOB, 410])],
        unit=unit,
        repetitions=repetitions,
        target=target,
        warms_up=False,
    )


def share_of_core_in_training(place: Machine, contender: Contender) -> float:
    figures = dict(map(str.split, place.run(*contender.argv, "training").lines))
    return 100 * int(figures["root_cpu_ms"]) / int(figures["training_ms"])


LINEAR = Target(11, times=SMALLER)

ROWS += [
    Row(
        "many-ranks",
        "Run 1,024 workers on one node, under `ulimit -Sn 1024`",
        functools.partial(measure.elapsed_ms, lines=1024),
        [dlrun("-n1024", *WORKER, within=LIMITED), bare(1024, *WORKER)],
    ),
    Row(
        "many-hosts",
        f"Run 8 workers on each of {MANY_HOSTS} hosts, over ssh",
        functools.partial(measure.elapsed_ms, lines=8 * MANY_HOSTS),
        [
            dlrun("-H", MANY_SLOTS, *WORKER, place="many hosts"),
            dlrun(
                "-H",
                MANY_SLOTS,
                *WORKER,
                name="dlrun, flat",
                place="many hosts",
                env={"DLRUN_FAN_OUT": str(MANY_HOSTS)},
            ),
            hydra("-hosts", MANY_SLOTS, "-n", 8 * MANY_HOSTS, *WORKER, place="many hosts"),
        ],
        warms_up=False,
    ),
    simulated("messages", "messages on all links", "job_frames", "frames", target=LINEAR),
    simulated("bytes", "bytes on all links", "job_bytes", "MB", size=1e6, target=LINEAR),
    simulated("root", "messages to and from the head", "job_frames_at_root", "frames"),
    simulated("barrier", "the head's messages for one barrier", "barrier_frames_at_root", "frames"),
    simulated("output", "the head's messages for a line from each rank", "output_frames_at_root", "frames"),
    simulated("end", "the head's messages for the failure of every rank", "end_frames_at_root", "frames"),
    simulated("cpu", "the head's CPU time", "root_cpu_ms", "ms", target=Target(1000), repetitions=3),
    Row(
        "sim-watch",
        "Simulated: the head's share of a core in 2 minutes of training",
        share_of_core_in_training,
        [Contender("dlrun", [LARGE_JOB, 4096]), Contender(SMALLER, [LARGE_JOB, 410])],
        unit="%",
        repetitions=3,
        target=Target(5),
        warms_up=False,
    ),
    simulated("memory", "the head's peak memory", "root_bytes_resident", "MB", size=1e6, target=Target(100)),
    simulated("launch", "modelled time until every rank runs", "launch_ms", "ms"),
]
