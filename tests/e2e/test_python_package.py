"""The Python package: how it is found, what it knows of its job, and its errors."""

import ast
import json
import sys

import pytest

from support import ROOT
from support.scripts import PACKAGE_PATH

ALONE = {"PYTHONPATH": PACKAGE_PATH, "PYTHONDONTWRITEBYTECODE": 1}


def test_a_rank_knows_its_place(python_job):
    done = python_job.check(
        """
        assert (job.id, job.attempt) == (os.environ["DLRUN_JOB_ID"], 0)
        assert (job.world_size, job.local_world_size, job.writer_rank, job.device) == (4, 2, 3, None)
        assert out == Path("out").resolve() and job.scratch.is_dir()
        assert not (out / "ranks" / str(job.rank)).exists()
        assert job.rank_dir == out / "ranks" / str(job.rank) and job.rank_dir.is_dir()
        print(json.dumps([job.rank, job.local_rank, job.node_rank, job.host, job.is_writer, job.is_node_leader]))
        """,
        "--writer=3",
    )
    places = [json.loads(line) for line in done.lines if line.startswith("[")]
    assert [place[:5] for place in places] == [
        [rank, rank % 2, rank // 2, f"sim{rank // 2}", rank == 3] for rank in range(4)
    ]
    assert [place[2] for place in places if place[5]] == [0, 1]


def test_a_rank_knows_its_device(dlrun):
    source = "import dlrun; job = dlrun.current(); print(job.rank, job.device)"
    assert dlrun.run("--simulate", "-N2", "-g2", "python", "-Bc", source).lines == ["0 0", "1 1", "2 0", "3 1"]


def test_a_world_of_one_knows_its_place_and_creates_nothing(python_alone):
    python_alone.check(
        """
        assert (job.rank, job.world_size, job.local_rank, job.device) == (0, 1, 0, None)
        assert job.is_writer and job.is_node_leader and not job.stop_requested
        assert out == Path.cwd() and job.resume_from is None
        assert job.scratch.parent == out and job.scratch == job.scratch
        (job.scratch / "file").touch()
        os.chdir("/")
        assert dlrun.current().output_dir == out
        """,
        output=False,
        env={"TMPDIR": python_alone.directory, "WORLD_SIZE": 1, "SLURM_NTASKS": 8},
    )
    assert [path.suffix for path in python_alone.directory.iterdir()] == [".py"]


@pytest.mark.parametrize("name", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_another_launchers_ranks_are_not_all_writers(python_alone, name):
    stderr = python_alone.start_script("", env={name: 2}).wait(1).stderr
    assert f"dlrun.UsageError: {name} is 2 but dlrun did not start this process" in stderr


def test_variables_that_outlive_their_job_give_a_clear_error(dlrun, machine):
    variables = dict(line.split("=", 1) for line in dlrun.run("-n1", "env").lines) | ALONE
    source = "import dlrun; job = dlrun.current(); print(job.rank); job.barrier('a')"
    done = machine.run("python", "-c", source, env=variables, status=1)
    assert done.stdout == "0\n"
    assert "dlrun.DisconnectedError: cannot reach dlrun's agent" in done.stderr
    assert "but RANK is not" in machine.run("python", "-c", source, env=variables | {"RANK": None}, status=1).stderr


def test_errors_and_the_job_can_be_pickled(python_world):
    python_world.check("""
        import pickle
        assert pickle.loads(pickle.dumps(job)) is job
        for kind, also in [
            (dlrun.Error, Exception), (dlrun.RankGoneError, Exception), (dlrun.ConflictError, Exception),
            (dlrun.FailedError, Exception), (dlrun.UsageError, ValueError), (dlrun.WaitTimeoutError, TimeoutError),
            (dlrun.FileSystemError, OSError), (dlrun.DisconnectedError, Exception),
        ]:
            copy = pickle.loads(pickle.dumps(kind("text")))
            assert type(copy) is kind and str(copy) == "text"
            assert isinstance(copy, dlrun.Error) and isinstance(copy, also)
    """)


def test_it_needs_only_the_standard_library_and_the_syntax_of_python_3_8():
    sources = list((PACKAGE_PATH / "dlrun").rglob("*.py"))
    assert len(sources) >= len(list((ROOT / "env/python/dlrun").rglob("*.py"))) > 1
    assert (PACKAGE_PATH / "dlrun/py.typed").exists()
    for source in sources:
        for node in ast.walk(ast.parse(source.read_text(), feature_version=(3, 8))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names, source


def test_it_has_the_version_of_dlrun(dlrun, machine):
    version = machine.run("python", "-c", "import dlrun; print(dlrun.__version__)", env=ALONE).stdout.strip()
    assert version in dlrun.run("--version").stdout.split()


def test_the_users_own_python_path_comes_before_the_package(dlrun):
    hooks, mine = PACKAGE_PATH.parent / "hooks", {"PYTHONPATH": "/mine"}
    assert dlrun.run("printenv", "PYTHONPATH").stdout == f"{hooks}:{PACKAGE_PATH}\n"
    assert dlrun.run("printenv", "PYTHONPATH", env=mine).stdout == f"{hooks}:/mine:{PACKAGE_PATH}\n"
    assert dlrun.run("--no-hooks", "printenv", "PYTHONPATH", env=mine).stdout == f"/mine:{PACKAGE_PATH}\n"
