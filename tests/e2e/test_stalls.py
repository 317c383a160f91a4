"""--stall-warning and --hang-timeout."""

import json
import os
import signal

import pytest

from support.layouts import SIMULATED, await_file, outlast, printed_pids
from support.processes import wait_until

WARN = "--stall-warning=0.4"
HANG = "--hang-timeout=1"
GO = await_file("go")


def finish(dlrun, job):
    dlrun.write("go", "")
    return job.wait().stderr


def test_who_waits_in_a_barrier_and_who_never_came_is_said_once(dlrun):
    job = SIMULATED.start(dlrun, WARN, "sh", "-c", f"[ $RANK != 2 ] || {GO}; dlrun-out barrier epoch")
    job.wait_for("ranks 0, 1, 3 wait in barrier 'epoch' for rank 2$", stream="stderr")
    outlast(0.4)
    assert finish(dlrun, job).count("ranks 0, 1, 3 wait") == 1


def test_who_waits_in_the_store_and_who_never_connected(dlrun):
    dlrun.write(
        "wait.py",
        """import os, socket, struct, time
if os.environ["RANK"] != "3":
    store = socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
    store.sendall(struct.pack("=BIBQQ4s", 0, 0x3C85F7CE, 6, 1, 4, b"/key"))
    open("waits" + os.environ["RANK"], "w")
while not all(os.path.exists(f"waits{rank}") for rank in range(3)): print(time.sleep(0.02))
while not os.path.exists("go"): time.sleep(0.02)
""",
    )
    job = SIMULATED.start(dlrun, WARN, "wait.py")
    job.wait_for("ranks 0-2 wait in PyTorch's store for 'key'; rank 3 never connected to it$", stream="stderr")
    finish(dlrun, job)


def test_a_stopped_rank_is_named_although_others_print(dlrun):
    script = "echo rank$RANK $$; until [ -e go ]; do echo step; sleep 0.05; done"
    job = SIMULATED.start(dlrun, WARN, "sh", "-c", script)
    (pid,) = printed_pids(job, "rank1", 1)
    os.kill(pid, signal.SIGSTOP)
    job.wait_for("rank 1 is stopped", stream="stderr")
    os.kill(pid, signal.SIGCONT)
    finish(dlrun, job)


def test_a_rank_that_left_first_is_named(dlrun):
    job = SIMULATED.start(dlrun, WARN, "sh", "-c", f"[ $RANK = 3 ] || {GO}")
    job.wait_for("rank 3 has already exited", stream="stderr")
    finish(dlrun, job)


@pytest.mark.parametrize("script", [GO, f"[ $RANK != 0 ] || {GO}"], ids=["all", "the_last"])
def test_a_healthy_quiet_job_gets_no_warning(dlrun, script):
    job = SIMULATED.start(dlrun, WARN, "sh", "-c", f"echo up; {script}")
    job.wait_for("^up$", count=4)
    outlast(0.6)
    assert finish(dlrun, job) == ""


def test_a_hang_ends_the_attempt_and_blames_the_rank_that_never_came(dlrun):
    script = "[ $DLRUN_ATTEMPT$RANK != 02 ] || exec sleep 600; dlrun-out barrier epoch"
    done = SIMULATED.run(dlrun, HANG, "--max-restarts=1", "--report=r.json", "sh", "-c", script)
    assert "rank 2 on sim1 (GPU 0) has not come to where the others wait, and no rank has shown progress" in done.stderr
    first = json.loads((dlrun.directory / "r.json").read_text())["attempts"][0]
    assert (first["exit_code"], first["cause"]["kind"], first["cause"]["rank"]) == (124, "hang", 2)


def test_a_hang_without_an_odd_rank_blames_none(dlrun):
    done = SIMULATED.run(dlrun, "--hang-timeout=0.3", "sleep", "600", status=124)
    assert done.stderr.startswith("dlrun: no rank has shown progress for 300ms\n")


@pytest.mark.parametrize(
    "progress",
    ["print('step')", "job.heartbeat()", "job.once(str(time.time()), int)", "print(end='(Pdb) ' * first)"],
    ids=["output", "heartbeat", "call", "debugger"],
)
def test_one_ranks_progress_is_enough(dlrun, progress):
    dlrun.write(
        "rank.py",
        f"""import dlrun, os, time
job = dlrun.current()
first = True
while not os.path.exists("go"):
    if job.rank == 3: {progress}; open("up", "w")
    first = False
    time.sleep(0.05)
""",
    )
    job = SIMULATED.start(dlrun, HANG, "rank.py")
    wait_until((dlrun.directory / "up").exists)
    outlast(1)
    assert finish(dlrun, job) == ""


def test_a_traced_rank_is_not_hung(dlrun):
    trace_me = """import ctypes, os, time
os.setsid()  # So its parent is a tracer from outside its session, as a debugger that the user has attached.
ctypes.CDLL(None).ptrace(0, 0, 0, 0)
print("up")
while not os.path.exists("go"): time.sleep(0.05)"""
    job = dlrun.start(HANG, "sh", "-c", 'python -c "$0"; :', trace_me)
    job.wait_for("^up$")
    outlast(1)
    assert finish(dlrun, job) == ""


def test_a_job_is_not_hung_while_dlrun_holds_its_output_back(dlrun):
    reader, writer = os.pipe()
    job = dlrun.start(HANG, "head", "-c", "8000000", "/dev/zero", stdout=writer)
    os.close(writer)
    with open(reader, "rb") as output:
        assert output.read(1)
        outlast(1)
        assert len(output.read()) == 7999999
    assert job.wait().stderr == ""


def test_a_node_that_cannot_open_its_logs_says_so_and_goes_on_when_it_can(dlrun, tmp_path):
    log = tmp_path / "rank3.out"
    os.mkfifo(log)  # Opening it blocks, as on a stalled mount.
    job = SIMULATED.start(dlrun, "--start-timeout=8", f"--log-dir={tmp_path}", "true")
    job.wait_for("the ranks on sim1 have not started after 2s: their log files", stream="stderr")
    with open(log, "rb"):
        finish(dlrun, job)
