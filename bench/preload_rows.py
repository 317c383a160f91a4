"""Starting and restarting PyTorch ranks, with and without --preload."""

from pathlib import Path

from bench import measure
from bench.rows import WITH_TORCH, Row, Target, dlrun, torchrun

ALL_REDUCE = Path(__file__).with_name("all_reduce.py")
RESTART = Path(__file__).with_name("restart.py")


def contenders(*argv):
    return [
        dlrun("--nproc-per-node=8", "--preload=torch", *argv, env=WITH_TORCH),
        dlrun("--nproc-per-node=8", *argv, name="without --preload", env=WITH_TORCH, most_runs=1),
        torchrun(*argv),
    ]


ROWS = [
    Row(
        "pytorch",
        "8 PyTorch ranks, start to exit, with `--preload torch`",
        measure.elapsed_ms,
        contenders(ALL_REDUCE),
        target=Target(0.35, times="torchrun"),
    ),
    Row(
        "restart",
        "From a rank's death to the next all-reduce, with `--preload torch`",
        measure.printed_number,
        contenders("--max-restarts=1", RESTART),
        target=Target(0.05, times="torchrun"),
        warms_up=False,
    ),
]
