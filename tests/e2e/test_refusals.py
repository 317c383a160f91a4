"""Saves and publications that would lose something if they went through, in each client."""

import pytest

from support.clients import C_WORKER, World


@pytest.fixture(params=[True, False], ids=["job", "alone"])
def world(request, machine):
    return World(machine, request.param)


@pytest.mark.parametrize("bad", ["metrics={'loss': None}", "timeout=-1"])
def test_a_save_that_python_refuses_is_aborted_for_all(python_job, bad):
    python_job.check(f"""
        if job.rank == 1:
            with raises(dlrun.UsageError):
                job.begin_checkpoint(1, {bad})
        job.barrier("refused")
        if job.rank != 1:
            with raises(dlrun.FailedError, "rank 1 on sim0 aborted it: UsageError"):
                job.begin_checkpoint(1)
        with job.checkpoint(1) as directory:
            (directory / str(job.rank)).touch()
    """)
    assert [len(manifest["files"]) for manifest in python_job.manifests()] == [4]


def test_a_save_that_dlrun_out_refuses_is_aborted_for_all(machine):
    job = World(machine, in_job=True)
    done = job.shell("""
        save() { dlrun-out checkpoint --metric loss=$1 7 -- sh -c 'echo $0 >"$DLRUN_CHECKPOINT_DIR/$RANK"' $2; }
        if [ $RANK = 1 ]; then save oops first; else save 1 first; fi || echo $RANK $?
        save 1 second
    """)
    assert done.lines == ["0 1", "1 125", "2 1", "3 1"]
    assert "aborted it: --metric needs NAME=NUMBER" in done.stderr
    assert [file.read_text() for file in job.out.glob("checkpoints/*/[0-3]")] == ["second\n"] * 4


def test_a_save_that_libdlrun_refuses_is_aborted_for_all(machine):
    job = World(machine, in_job=True)
    job.run(C_WORKER, "refused-checkpoint")
    assert len(job.manifests()[1]["files"]) == 4


def test_an_empty_checkpoint_cannot_follow_one_with_files(world, machine):
    refused = "dlrun-out checkpoint 3 -- true || echo $?"
    world.shell("dlrun-out checkpoint 1 -- true")
    assert "0 files, sizes only" in machine.run("dlrun-out", "verify", "out").stdout
    same_run = world.shell(f"dlrun-out checkpoint 2 -- sh -c 'touch $DLRUN_CHECKPOINT_DIR/file'; {refused}")
    for done in same_run, world.shell(refused):
        assert done.lines == ["125"] * world.size
        assert "no rank wrote a file" in done.stderr
    assert [step for step in (1, 2, 3) if list(world.out.glob(f"checkpoints/step-{step:08}-*/*.json"))] == [1, 2]


def test_an_empty_checkpoint_is_refused_in_python(python_world):
    python_world.check("""
        with job.checkpoint(1) as directory:
            (directory / "file").touch()
        with raises(dlrun.FileSystemError, "step 2 was not committed: no rank wrote a file"), job.checkpoint(2):
            pass
    """)
    assert [manifest["step"] for manifest in python_world.manifests()] == [1]


def test_a_publication_with_a_sidecar_fails(world):
    done = world.shell("""
        echo old | dlrun-out publish model$RANK
        dlrun-out publish model$RANK -- sh -c 'touch $DLRUN_PUBLISH_PATH $DLRUN_PUBLISH_PATH.data' || echo $?
    """)
    assert done.lines == ["125"] * world.size
    assert "'model0.data' would be lost" in done.stderr
    assert world.files() == {f"model{rank}": b"old\n" for rank in range(world.size)}


def test_a_sidecar_is_refused_in_python(python_world):
    python_world.check("""
        with raises(dlrun.FileSystemError, "weights.bin. would be lost"), job.publish(f"model{job.rank}") as path:
            path.touch()
            path.with_name("weights.bin").touch()
    """)
    assert not list(python_world.out.glob("model*"))
    assert not python_world.leftovers()
