"""dlrun as a client of the launcher that started it."""

import pytest

from support import BUILD
from support.network import captured_packets

TASK = BUILD / "bin" / "outer_task"
HYDRA = ["mpiexec.hydra", "-localhost", "127.0.0.1"]
LAUNCHERS = {
    "slurm-pmix": ["srun", "--mpi=pmix", "-N2"],
    "slurm-pmi2": ["srun", "--mpi=pmi2", "-N2"],
    "mpirun": ["mpirun.openmpi", "-H", "n1:2,n2:1"],
    "hydra": HYDRA,
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_every_task_gets_the_first_ones_offer_and_a_secret_that_no_listener_sees(slurm_cluster, name):
    with captured_packets(slurm_cluster, "n2") as packets:
        # The test's own copy of the secret must not cross the network either.
        slurm_cluster.run(*LAUNCHERS[name], "-n", 3, "sh", "-c", f"{TASK} 60s >>said")
    said = [line.rsplit(" ", 1) for line in (slurm_cluster.directory / "said").read_text().splitlines()]
    assert sorted(text for text, _ in said) == [f"{rank} of 3: intact" for rank in range(3)]
    [secret] = {secret for _, secret in said}
    assert not any(form in b"".join(packets) for form in [secret.encode(), bytes.fromhex(secret)])


def test_a_task_that_never_comes_is_not_waited_for(machine):
    done = machine.run(*HYDRA, "-n", 1, TASK, "100ms", ":", "-n", 1, "sleep", 600, status=None)
    assert "not all of them arrived within 100ms" in done.stderr


def test_a_stale_variable_is_no_launcher(machine):
    assert machine.run(TASK, "1s", env={"PMI_FD": "9", "PMI_RANK": "0", "PMI_SIZE": "2"}).stdout == "alone\n"
