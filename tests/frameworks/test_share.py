"""The cells of the matrix that CI has time for. Each slow framework gets the start that is hardest for it."""

import pytest

from frameworks.matrix import check_cell

CELLS = [
    ("PyTorch DDP", "mpirun"),
    ("Lightning", "srun"),
    ("Ignite", "sbatch"),  # It compares Slurm's ranks with torchrun's.
    ("Transformers", "shell"),  # It starts through Accelerate.
    ("JAX", "mpirun"),  # It believes Open MPI's variables before any others.
    ("mpi4py", "sbatch"),
    *((framework, start) for framework in ["Open MPI", "MPICH"] for start in ["srun", "mpirun"]),
]


@pytest.mark.parametrize(("framework", "start"), CELLS)
def test_the_collective_is_right(request, framework, start):
    check_cell(request, framework, start)
