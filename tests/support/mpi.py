"""The programs of tests/programs/mpi, and what they print."""

import pytest

from support.paths import BUILD

OPEN_MPI = BUILD / "tests" / "collective-openmpi"
MPICH = BUILD / "tests" / "collective-mpich"

each_library = pytest.mark.parametrize("program", [OPEN_MPI, MPICH], ids=["openmpi", "mpich"])


def world(*workers):
    """The sorted lines of a job with these numbers of workers on its nodes."""
    size = sum(workers)
    seats = [(local_rank, count) for count in workers for local_rank in range(count)]
    return sorted(
        f"{rank} of {size}, local {local_rank} of {count}, sum {sum(range(size))}"
        for rank, (local_rank, count) in enumerate(seats)
    )
