"""The commands of dlrun-out that act as a rank."""

import os
import signal

import pytest

from support import is_alive, wait_until
from support.clients import World
from support.layouts import SIMULATED, await_file


@pytest.fixture(params=[True, False], ids=["job", "alone"])
def world(request, machine):
    return World(machine, request.param)


@pytest.fixture
def job(machine):
    return World(machine, in_job=True)


def test_publish_and_remove(world):
    world.shell("""
        printf 'a\\0b' | dlrun-out publish in/$RANK
        dlrun-out publish tree$RANK -- sh -c 'mkdir "$DLRUN_PUBLISH_PATH"; echo leaf >"$DLRUN_PUBLISH_PATH/leaf"'
        dlrun-out publish gone$RANK </dev/null
        dlrun-out remove never gone$RANK -- -odd""")
    ranks = range(world.size)
    assert world.files() == {f"in/{n}": b"a\0b" for n in ranks} | {f"tree{n}/leaf": b"leaf\n" for n in ranks}


def test_only_the_writer_publishes_when_told_so(job):
    script = """
        set -o pipefail
        { echo $RANK; head -c 1000000 /dev/zero; } | dlrun-out publish --writer piped
        dlrun-out publish made --writer -- sh -c 'echo ran $RANK; echo $RANK >"$DLRUN_PUBLISH_PATH"'"""
    assert job.run("--writer=2", "bash", "-ec", script).lines == ["ran 2"]
    assert job.files() == {"piped": b"2\n" + bytes(1000000), "made": b"2\n"}


def test_each_leader_writes_in_a_directory_per_node(job):
    script = """dlrun-out publish $RANK --writer -- sh -c 'touch "$DLRUN_PUBLISH_PATH"'"""
    job.run("--output-per-node", "sh", "-ec", script)
    assert sorted(job.files()) == ["0", "2"]


@pytest.mark.parametrize(
    ("source", "status", "error"),
    [
        ("""-- sh -c 'echo new >"$DLRUN_PUBLISH_PATH"; exit 7'""", 7, ""),
        ("""-- sh -c 'echo new >"$DLRUN_PUBLISH_PATH"; kill -9 $$'""", 137, ""),
        ("-- absent", 127, "cannot run 'absent'"),
        ("-- /", 126, "cannot run '/'"),
        ("-- true", 125, "dlrun-out: "),
        ("</", 125, "cannot read stdin"),
        ("<&-", 125, "cannot read stdin"),
    ],
)
def test_a_failure_keeps_the_old_file(world, source, status, error):
    done = world.shell(f"echo old | dlrun-out publish $RANK; dlrun-out publish $RANK {source} || echo $?")
    assert done.lines == [str(status)] * world.size
    assert error in done.stderr
    assert set(world.files().values()) == {b"old\n"}


@pytest.mark.parametrize("name", ["[a,b]", "{}", "++", "ls", "a="])
def test_a_name_is_taken_as_it_is(machine, name):
    for file in ["a", "b", name]:
        machine.write(file, "")
    machine.run("dlrun-out", "remove", name)
    assert sorted(path.name for path in machine.directory.iterdir()) == ["a", "b"]


def test_one_bad_name_removes_nothing(machine):
    kept = machine.write("kept", "")
    assert "../x" in machine.run("dlrun-out", "remove", "kept", "../x", status=125).stderr
    assert kept.exists()


def test_once(job):
    done = job.shell("""
        dlrun-out once plain -- echo plain
        dlrun-out once node --per-node --share -- sh -c 'echo $DLRUN_HOST'
        dlrun-out once shared --share -- sh -c 'echo pid $$'
        dlrun-out once bad -- sh -c 'exit 7' || echo status $?""")
    [pid] = {line for line in done.lines if line.startswith("pid")}
    assert done.lines == [*[pid] * 4, "plain", *SIMULATED.hosts, *["status 7"] * 4]
    assert done.stderr.count("'sh' exited with status 7") == 3


def test_a_key_is_remembered_until_it_changes(world):
    for key, offered, expected in [("a", "first", "first"), ("a", "second", "first"), ("b", "third", "third")]:
        done = world.run("dlrun-out", "once", "x", f"--key={key}", "--share", "--", "echo", offered)
        assert done.lines == [expected] * world.size


def test_more_than_16_mib_is_not_passed_on(world):
    done = world.shell("""
        dlrun-out once fits --share -- head -c 16777216 /dev/zero | wc -c
        dlrun-out once large --share -- head -c 20000000 /dev/zero || echo $?
        dlrun-out broadcast endless --root $RANK </dev/zero || echo $?""")
    assert done.lines == ["125"] * 2 * world.size + ["16777216"] * world.size
    assert "16 MiB" in done.stderr


def test_checkpoint(world):
    done = world.shell("""
        dlrun-out checkpoint 5 --metric loss=0.25 --metric=a=b=nan -- sh -c 'echo >"$DLRUN_CHECKPOINT_DIR/$RANK"'
        dlrun-out checkpoint 6 --timeout 1m -- sh -c 'exit $((RANK ? 0 : 9))' || echo $RANK $?""")
    assert done.lines == ["0 9", "1 1", "2 1", "3 1"][: world.size]
    [manifest] = world.manifests().values()
    assert (manifest["step"], manifest["metrics"]) == (5, {"loss": 0.25, "a=b": "nan"})
    assert [file["path"] for file in manifest["files"]] == [str(rank) for rank in range(world.size)]


def test_barrier_broadcast_and_queries(world):
    done = world.shell(f"""
        touch "$(dlrun-out rank-dir)/here"
        dlrun-out barrier made
        ls out/ranks/*/here | wc -l
        echo from $RANK | dlrun-out broadcast a
        echo last $RANK | dlrun-out broadcast a --root {world.size - 1}
        dlrun-out heartbeat
        dlrun-out stop-requested || echo going $?""")
    assert done.lines == sorted([str(world.size), "from 0", f"last {world.size - 1}", "going 1"] * world.size)


@pytest.mark.parametrize("wait", ["barrier x", "broadcast x --root 1", "checkpoint 1 -- true"])
def test_a_timeout_is_124_and_names_the_missing(dlrun, wait):
    command, rest = wait.split(" ", 1)
    script = f"[ $RANK = 1 ] || dlrun-out {command} --timeout 1s {rest} || echo $?; dlrun-out barrier end"
    done = dlrun.run("-n2", "--output-dir=out", "sh", "-c", script)
    assert done.lines == ["124"]
    assert "rank 1" in done.stderr


def test_a_killed_runner_takes_its_command_along_and_fails_the_waiters(dlrun):
    job = dlrun.start("-n2", "sh", "-c", "dlrun-out once x -- sh -c 'echo pids $PPID $$; exec sleep 600'; echo $?; cat")
    [(runner, command)] = job.wait_for(r"pids (\d+) (\d+)")
    assert os.getpgid(int(command)) == os.getsid(int(runner))
    os.kill(int(runner), signal.SIGKILL)
    assert sorted(job.wait_for(r"^\d+$", count=2)) == ["125", "137"]
    wait_until(lambda: not is_alive(int(command)), "the command to die")
    job.close_stdin()
    job.wait()


COUNT_SIGNALS = f"""trap 'echo signal' TERM; echo ready; {await_file("go")}; touch "$DLRUN_CHECKPOINT_DIR/x" """


@pytest.mark.parametrize("launcher", [["dlrun", "-n1", "--output-dir=."], []], ids=["job", "alone"])
def test_a_command_gets_a_signal_once_and_may_still_finish(machine, launcher):
    saver = machine.start(*launcher, "dlrun-out", "checkpoint", "1", "--", "sh", "-c", COUNT_SIGNALS)
    saver.wait_for("ready")
    saver.send_signal(signal.SIGTERM)
    saver.wait_for("signal")
    machine.write("go", "")
    assert saver.wait(-signal.SIGTERM if launcher else 0).lines == ["ready", "signal"]
    assert "step-00000001" in machine.run("dlrun-out", "latest", ".").stdout


def test_control_c_aborts_the_work_and_ends_a_shell_loop(machine):
    loop = "while :; do dlrun-out checkpoint 1 -- sh -c 'echo ready; exec sleep 600'; done"
    shell = machine.start("bash", "-c", loop, terminal=True)
    shell.wait_for("ready")
    shell.write("\x03")
    shell.wait(-signal.SIGINT)
    assert not list(machine.directory.glob("checkpoints/*"))


@pytest.mark.parametrize("words", ["rank-dir", "publish x --writer", "remove x", "checkpoint 1 -- true"])
def test_a_job_without_an_output_directory(dlrun, words):
    done = dlrun.run("-n2", "sh", "-c", f"dlrun-out {words} || echo $?")
    assert done.lines == ["125", "125"]
    assert done.stderr.count("--output-dir") == 2


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("", "a command is missing"),
        ("frob", "unknown command 'frob'"),
        ("publish", "publish: NAME is missing"),
        ("publish a b", "unexpected argument 'b'"),
        ("publish a --", "a command after -- is missing"),
        ("publish a --writer=1", "--writer takes no value"),
        ("once a", "a command after -- is missing"),
        ("once a --key -- true", "--key needs a value"),
        ("once a --key= -- true", "--key needs a key"),
        ("once --key= a -- true", "--key needs a key"),
        ("barrier a --share", "unknown option '--share'"),
        ("barrier a --timeout soon", "not 'soon'"),
        ("broadcast a --root 1", "the job has 1 rank"),
        ("checkpoint ten -- true", "not 'ten'"),
        ("checkpoint 1 --metric loss= -- true", "NAME=NUMBER"),
        ("checkpoint 1 --metric loss=0,3 -- true", "NAME=NUMBER"),
        ("heartbeat now", "unexpected argument 'now'"),
    ],
)
def test_bad_usage(machine, words, error):
    done = machine.run("dlrun-out", *words.split(), status=125)
    assert error in done.stderr
    assert all(line.startswith("dlrun-out: ") for line in done.stderr.splitlines())
    assert not list(machine.directory.iterdir())


def test_help_and_version(machine, dlrun):
    assert machine.run("dlrun-out", "--version").stdout == dlrun.run("--version").stdout.replace("dlrun", "dlrun-out")
    assert "--per-node" in machine.run("dlrun-out", "once", "--help").stdout
    assert machine.run("dlrun-out", "once", "x", "--", "printf", "%s", "--help").stdout == "--help"
