"""The C and C++ interfaces, in a job and as a world of one. The workers check each call's outcome."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from support import is_alive, wait_until
from support.clients import C_EXAMPLE, C_WORKER, CPP_WORKER, World, example_weights
from support.layouts import NO_GPUS, SIMULATED


@pytest.fixture(params=[True, False], ids=["job", "alone"])
def world(request, machine):
    return World(machine, request.param)


def descriptions(done):
    return [dict(word.split("=") for word in line.split()) for line in done.lines]


def test_a_rank_knows_its_place(dlrun):
    flags = ["--output-dir=out", "--writer=3"]
    ranks = descriptions(SIMULATED.run(dlrun, *flags, C_WORKER, "describe"))
    out = dlrun.directory / "out"
    assert len({rank.pop("job") for rank in ranks}) == 1
    assert len({rank.pop("scratch") for rank in ranks}) == 4
    assert ranks == [
        {"rank": f"{rank}/4", "local": f"{rank % 2}/2", "node": str(rank // 2), "host": f"sim{rank // 2}"}
        | {"writer_rank": "3", "writer": str(int(rank == 3)), "leader": str(1 - rank % 2), "attempt": "0"}
        | {"device": str(rank % 2), "output": str(out), "rank_dir": f"{out}/ranks/{rank}", "resume": "-"}
        | {"version": dlrun.run("--version").stdout.split()[1]}
        for rank in range(4)
    ]


def test_a_world_of_one_is_the_writer_in_its_working_directory(machine):
    [alone] = descriptions(machine.run(C_WORKER, "describe", env={"TMPDIR": machine.directory, "WORLD_SIZE": 1}))
    expected = {"rank": "0/1", "local": "0/1", "writer": "1", "leader": "1", "device": "-1", "resume": "-"}
    assert alone.items() >= (expected | {"output": str(machine.directory)}).items()
    assert Path(alone["scratch"]).parent == machine.directory
    assert [path.name for path in machine.directory.iterdir()] == ["ranks"]


def test_a_program_that_has_cleared_its_variables_is_alone(machine):
    machine.run(C_WORKER, "collectives", env={"CLEAR_VARIABLES": 1, "WORLD_SIZE": 8})


@pytest.mark.parametrize(
    ("env", "error"),
    [
        ({"WORLD_SIZE": 8}, "usage: WORLD_SIZE is 8, but dlrun did not start"),
        ({"OMPI_COMM_WORLD_SIZE": 2}, "usage: OMPI_COMM_WORLD_SIZE is 2"),
        ({"DLRUN_SOCKET": "absent", "DLRUN_JOB_ID": "a"}, "usage: DLRUN_SOCKET is set, but RANK"),
    ],
)
def test_a_misleading_environment_is_refused(machine, env, error):
    assert machine.run(C_WORKER, "describe", env=env, status=2).stdout.startswith(error)


def test_without_an_output_directory(dlrun):
    for rank in descriptions(dlrun.run("-n2", C_WORKER, "describe", env=NO_GPUS)):
        assert rank.items() >= {"output": "-", "rank_dir": "-", "resume": "-", "device": "-1"}.items()
    assert dlrun.run("-n2", C_WORKER, "no-output").lines == ["ran plain"]
    assert not list(dlrun.directory.iterdir())


def test_files(world):
    world.run(C_WORKER, "files")
    published = {f"by{rank}": b"kept" for rank in range(world.size)}
    assert world.files() == {"deep/text": b"by0", "bytes": b"a\0b", "empty": b""} | published


@pytest.mark.parametrize("scenario", ["collectives", "misuse"])
def test_calls_that_leave_no_file(world, scenario):
    world.run(C_WORKER, scenario)
    assert world.files() == {}


def test_once_runs_once_and_a_key_outlasts_the_job(world):
    always = ["ran job", *["ran node"] * world.nodes]
    for key, keyed in [("a", ["ran keyed"]), ("a", []), ("b", ["ran keyed"])]:
        assert world.run(C_WORKER, "onces", env={"KEY": key}).lines == sorted(always + keyed)


def test_checkpoints(world):
    world.run(C_WORKER, "checkpoints")
    manifests = world.manifests()
    assert {step: manifest["sequence"] for step, manifest in manifests.items()} == {10: 1, 20: 2}
    assert manifests[20]["metrics"] == {"loss": 0.1 + 0.2, "odd": "nan", "far": "-inf"}
    assert manifests[20]["files"] == [{"path": f"shard{rank}", "size": 7} for rank in range(world.size)]
    [sound] = world.out.glob("checkpoints/step-00000010-*")
    assert {rank["resume"] for rank in descriptions(world.run(C_WORKER, "describe"))} == {str(sound)}


def test_a_world_of_one_skips_damage_loudly_and_never_starts_over(machine):
    alone = World(machine, in_job=False)
    World(machine, in_job=True).run(C_WORKER, "checkpoints")
    older, newer = sorted(alone.out.glob("checkpoints/*"))
    (newer / "shard0").write_text("")
    done = alone.run(C_WORKER, "describe")
    assert descriptions(done)[0]["resume"] == str(older)
    assert newer.name in done.stderr
    (older / "shard0").unlink()
    assert "damaged" in alone.run(C_WORKER, "describe", status=1).stderr


def test_a_world_of_one_holds_the_directory_only_while_it_saves(machine, dlrun):
    saver = machine.start(C_WORKER, "hold-checkpoint", env={"DLRUN_OUTPUT_DIR": "out"})
    saver.wait_for("open")
    dlrun.run("--output-dir=out", "true", status=125)
    machine.write("open", "")
    saver.wait_for("closed")
    inside = ["env", "-u", "DLRUN_SOCKET", C_WORKER, "checkpoints"]
    assert "in use" in dlrun.run("-n1", "--output-dir=out", *inside, status=1).stderr
    machine.write("closed", "")
    saver.wait()


def test_ranks_that_disagree(dlrun):
    dlrun.run("--simulate", "-N2", "-g1", "--output-dir=out", C_WORKER, "disagreement")


def test_threads(world):
    assert world.run(C_WORKER, "threads").lines == ["ran"]


def test_the_threads_of_a_standalone_program_save_at_once(machine):
    alone = World(machine, in_job=False)
    assert alone.run(C_WORKER, "saving-threads").stderr == ""
    manifests = [json.loads(path.read_text()) for path in alone.out.glob("checkpoints/*/dlrun-manifest.json")]
    assert sorted(manifest["sequence"] for manifest in manifests) == list(range(1, 21))
    assert alone.files() == {"same": b"text"}
    assert not list(alone.out.glob(".dlrun/claims/*"))


def test_a_standalone_save_spares_another_programs_publication(machine):
    alone = World(machine, in_job=False)
    script = 'echo kept > "$DLRUN_PUBLISH_PATH"; dlrun-out checkpoint 1 -- true'
    alone.run("dlrun-out", "publish", "file", "--", "sh", "-ec", script)
    assert alone.files() == {"file": b"kept\n"}


def test_a_forked_child_leaves_its_parents_work_alone(world):
    world.run(C_WORKER, "forks")
    assert world.files() == {f"{who}{rank}": who.encode() for who in ["parent", "child"] for rank in range(world.size)}
    assert len(world.manifests()[1]["files"]) == world.size


def test_a_forked_child_does_not_hide_its_parents_death(dlrun):
    dlrun.run("-n1", C_WORKER, "orphaned-once")


@pytest.mark.parametrize("launcher", [["dlrun", "-n1"], []], ids=["job", "alone"])
def test_only_a_handler_without_sa_restart_ends_a_wait(machine, launcher):
    machine.run(*launcher, C_WORKER, "handlers")


def test_sigint_withdraws_a_rank_from_a_barrier(dlrun):
    job = dlrun.start("-n2", C_WORKER, "control-c")
    [pid] = job.wait_for(r"waiting (\d+)")

    def interrupted():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGINT)
        return "interrupted" in job.stdout

    wait_until(interrupted, "the barrier to give up")
    job.wait()


def test_a_stop_is_seen(dlrun):
    job = SIMULATED.start(dlrun, C_WORKER, "stop")
    job.wait_for("ready", count=4)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).lines.count("stopping") == 4


def test_a_lost_agent_is_an_error_and_no_sigpipe(machine, dlrun):
    job = dlrun.start("-n1", "sh", "-c", "env; echo agent $PPID; cat")
    [agent] = job.wait_for(r"^agent (\d+)")
    variables = dict(line.split("=", 1) for line in job.lines if "=" in line)
    outsider = machine.start(C_WORKER, "outlive-agent", env=variables)
    outsider.wait_for("connected")
    job.close_stdin()
    job.wait()
    assert not is_alive(int(agent))
    machine.write("connected", "")
    outsider.wait()


def test_cpp(world):
    in_job = ["0/4 0/2 0 1 1 0", "1/4 1/2 0 0 0 1", "2/4 0/2 1 0 1 0", "3/4 1/2 1 0 0 1"]
    assert world.run(CPP_WORKER).lines == (in_job if world.in_job else ["0/1 0/1 0 1 1 -9"])
    assert world.files() == {"text": b"rank0\0"} | {f"rank{rank}": b"kept" for rank in range(world.size)}
    assert {step: manifest["metrics"] for step, manifest in world.manifests().items()} == {
        1: {"loss": 0.5, "seconds": 2}
    }


def test_the_example_resumes(world):
    world.run(C_EXAMPLE, 12)
    done = world.run(C_EXAMPLE, 15)
    assert done.lines == [*example_weights(world.size, 15), "saved step 15", "starting from step 12"]
