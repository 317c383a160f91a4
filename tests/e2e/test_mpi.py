"""Open MPI and MPICH programs on one machine."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support import wait_until
from support.mpi import MPICH, OPEN_MPI, each_library, world
from support.paths import BUILD, DLRUN

UNEVEN = ["-q", "--simulate", "-N2", "-n3"]
NOBODY = 65534


def servers(job):
    return [process for process in job.descendants() if process.name == "dlrun-pmix"]


@each_library
def test_one_node(dlrun, program):
    done = dlrun.run("-n3", program)
    # On a machine with IPv6, Open MPI 5 says this under its own mpirun too.
    complaints = [line for line in done.stderr.splitlines() if "Unable to find reachable pairing" not in line]
    assert (done.lines, complaints) == (world(3), [])


def test_a_script_runs_one_program_after_another(dlrun):
    # Python closes the descriptors that its children would inherit.
    script = "import subprocess, sys\nfor program in sys.argv[1:]: subprocess.run(program, check=True)"
    done = dlrun.run(*UNEVEN, "python", "-c", script, OPEN_MPI, OPEN_MPI, MPICH, MPICH)
    assert (done.lines, done.stderr) == (sorted(world(2, 1) * 4), "")


def test_addresses_are_fetched_on_demand(dlrun):
    direct_modex = {"OMPI_MCA_pmix_base_async_modex": "1", "OMPI_MCA_pmix_base_collect_data": "0"}
    done = dlrun.run("--simulate", "-N3", "-n4", OPEN_MPI, env=direct_modex)
    assert done.lines == world(2, 1, 1)


def test_some_nodes_can_fence_with_large_values(dlrun):
    done = dlrun.run("--simulate", "-N5", "-n5", BUILD / "tests" / "pmix_task")
    assert done.lines == [f"{rank} has {other}" for rank in [0, 2, 4] for other in [0, 2, 4]]


def test_the_pmix_server_runs_only_while_a_program_uses_it(dlrun):
    script = f"echo before; read -r _; {OPEN_MPI}; echo after; cat"
    job = dlrun.start("-n1", "sh", "-c", script)
    job.wait_for("^before")
    assert not servers(job)
    job.write("\n")
    job.wait_for("^after")
    wait_until(lambda: not servers(job), "the server to leave")
    job.close_stdin()
    assert job.wait().stderr == ""


@each_library
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("abort", 42, "aborted the job with code 42"),
        ("leave", 1, "exited with status 0 after MPI_Init, without calling MPI_Finalize"),
        ("fail", 7, "exited with status 7"),
        ("child", 1, "called MPI_Init in a second process"),
    ],
)
def test_the_rank_at_fault_is_named(dlrun, program, fault, status, message):
    assert f"dlrun: rank 2 on sim1 {message}" in dlrun.run(*UNEVEN, program, fault, 2, status=status).stderr


@pytest.mark.parametrize(("program", "absent", "node"), [(OPEN_MPI, 1, "sim0"), (MPICH, 2, "sim1")])
def test_a_rank_that_never_joins_is_named(dlrun, program, absent, node):
    done = dlrun.run(*UNEVEN, "sh", "-c", f"[ $RANK = {absent} ] || exec {program}", status=1)
    assert f"rank {absent} on {node} exited with status 0 without calling MPI_Init, in which rank" in done.stderr


def test_ranks_with_different_libraries_are_told(dlrun):
    done = dlrun.run(*UNEVEN, "sh", "-c", f"[ $RANK = 2 ] && exec {MPICH}; exec {OPEN_MPI}", status=1)
    assert "every rank must load the same MPI library" in done.stderr


def test_a_killed_job_leaves_no_file(dlrun, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    job = dlrun.start("-n2", OPEN_MPI, "none", -1, env={"TMPDIR": str(temporary)})
    job.wait_for("sum", count=2)
    ranks = [process for process in job.descendants() if process.argv[:1] == [str(OPEN_MPI)]]
    mapped = [word for word in Path(f"/proc/{ranks[0].pid}/maps").read_text().split() if word.startswith("/dev/shm/")]
    assert any(map(os.path.exists, mapped))
    for rank in ranks:
        rank.kill()
    job.wait(128 + signal.SIGKILL)
    assert not any(map(os.path.exists, mapped))
    assert not list(temporary.iterdir())


def test_a_program_can_finalise_after_its_wrapper_was_stopped(dlrun):
    job = dlrun.start(*UNEVEN, "sh", "-c", f"{OPEN_MPI} save; true")
    job.wait_for("sum", count=3)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).lines.count("saved") == 3


def test_the_loss_of_the_server_ends_the_job(dlrun):
    job = dlrun.start("-n1", OPEN_MPI, "none", -1)
    job.wait_for("sum")
    servers(job)[0].kill()
    assert "the PMIx server on" in job.wait(125).stderr


@pytest.mark.parametrize("stand_in", [None, "#!/bin/sh\necho libpmix.so.2: cannot open shared object >&2; exit 127\n"])
def test_without_libpmix_open_mpi_fails_and_mpich_works(machine, stand_in):
    alone = shutil.copy(DLRUN, machine.directory)
    if stand_in:
        machine.write("dlrun-pmix", stand_in)
    done = machine.run(alone, "-n2", OPEN_MPI, status=125)
    assert done.stdout == ""
    assert "install OpenPMIx" in done.stderr
    assert ("libpmix.so.2" if stand_in else "dlrun-pmix': No such file") in done.stderr
    assert machine.run(alone, "-n2", MPICH).lines == world(2)


@pytest.mark.parametrize(
    "launch",
    [
        ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 3, OPEN_MPI],
        ["mpiexec.hydra", "-localhost", "127.0.0.1", "-n", 3, MPICH],
    ],
    ids=["mpirun", "hydra"],
)
def test_a_worker_can_start_a_world_of_its_own(dlrun, launch):
    assert dlrun.run("-n1", *launch).lines == world(3)


def test_mpi_can_be_turned_off(dlrun):
    assert dlrun.run("-n2", MPICH, env={"DLRUN_MPI": "none"}).lines == world(1) * 2
    done = dlrun.run("-n2", "echo", "ran", env={"DLRUN_MPI": "pmx"}, status=125)
    assert done.stdout == ""
    assert "DLRUN_MPI is 'pmx'" in done.stderr


def test_the_users_choice_of_interfaces_stands(dlrun):
    def chosen(**variables):
        return dlrun.run(*UNEVEN, "sh", "-c", "echo ${OMPI_MCA_btl_tcp_if_include-unset}", env=variables).lines[0]

    dlrun.write(".openmpi/mca-params.conf", "# Ours\nbtl_tcp_if_exclude = docker0\n")
    assert chosen(HOME="/") == "lo"
    assert chosen(HOME="/", OMPI_MCA_btl_tcp_if_include="ib0") == "ib0"
    assert chosen(HOME="/", OMPI_MCA_btl_tcp_if_exclude="ib0") == "unset"
    assert chosen(HOME=str(dlrun.directory)) == "unset"


def start_waiting(dlrun, program):
    """Gives a job that runs the program once it reads a line, and the ports of its PMI and PMIx servers."""
    job = dlrun.start("-n1", "sh", "-c", f'echo "$PMI_PORT $PMIX_SERVER_URI4"; read -r _; exec {program}')
    return job, [int(port) for port in job.wait_for(r":(\d+)\s", count=2)]


def test_nonsense_does_not_disturb_the_pmi_server(dlrun):
    job, (port, _) = start_waiting(dlrun, MPICH)
    for nonsense in [b"\xff\0\n", b"cmd=barrier_in\n", b"cmd=initack pmiid=1\n", b"x" * 5000]:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as caller:
            caller.sendall(nonsense)
            assert caller.recv(100) == b""
    job.write("\n")
    assert job.wait().stdout.splitlines()[1:] == world(1)


@pytest.mark.skipif(os.geteuid() != 0, reason="being another user needs root")
@pytest.mark.parametrize(("program", "server"), [(MPICH, 0), (OPEN_MPI, 1)], ids=["pmi", "pmix"])
def test_another_user_is_turned_away(dlrun, machine, program, server):
    job, ports = start_waiting(dlrun, program)
    as_nobody = ["setpriv", f"--reuid={NOBODY}", "/bin/bash", "-c"]
    assert machine.run(*as_nobody, f"cat </dev/tcp/127.0.0.1/{ports[server]}", cwd="/").stdout == ""
    job.wait_for(f"refused a connection to the job's MPI server from user {NOBODY}", stream="stderr")
    job.write("\n")
    assert job.wait().stdout.splitlines()[1:] == world(1)
