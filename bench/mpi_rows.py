"""A whole MPI job: start, MPI_Init, one all-reduce, MPI_Finalize and exit."""

from functools import partial

from bench import measure
from bench.rows import Row, Target, dlrun, local_hydra, mpirun
from support import BUILD

OPEN_MPI = BUILD / "tests" / "collective-openmpi"
MPICH = BUILD / "tests" / "collective-mpich"
SLOTS = "n1:2,n2:2,n3:2,n4:2"

eight_lines_ms = partial(measure.elapsed_ms, lines=8)

ROWS = [
    Row(
        "mpi",
        "An Open MPI all-reduce job, 8 ranks on one node",
        eight_lines_ms,
        [dlrun("--nproc-per-node=8", OPEN_MPI), mpirun("-n", 8, OPEN_MPI)],
        repetitions=7,
        target=Target(1.0, times="mpirun"),
    ),
    Row(
        "mpi-ssh",
        "The same on 4 hosts x 2, over ssh",
        eight_lines_ms,
        [dlrun("-H", SLOTS, OPEN_MPI, place="ssh"), mpirun("-H", SLOTS, "-n", 8, OPEN_MPI, place="ssh")],
        repetitions=5,
        target=Target(1.0, times="mpirun"),
    ),
    Row(
        "mpich",
        "An MPICH all-reduce job, 8 ranks on one node",
        eight_lines_ms,
        [dlrun("--nproc-per-node=8", MPICH), local_hydra("-n", 8, MPICH)],
        repetitions=7,
    ),
]
