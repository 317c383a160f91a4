"""--detach, and dlrun-ctl's detach, attach and logs, on one machine."""

import os
import re
import select
import shutil
import signal
import stat

import pytest

from support.paths import ROOT
from support.processes import Process, wait_until
from support.shell import CTRL_BACKSLASH, CTRL_C, CTRL_Z, Shell

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def log_of(machine, job):
    return machine.state / "dlrun" / "jobs" / job / "output.log"


def detached(machine, *arguments, **options):
    done = machine.run("dlrun", "--detach", *arguments, **options)
    assert re.fullmatch(r"\w+\n", done.stdout)
    return done.stdout.strip()


def head_of(job):
    with open("/proc/net/unix") as sockets:
        found = re.search(rf"@dlrun-ctl/\d+/{job}/(\d+)/", sockets.read())
    return found and Process.find(int(found[1]))


def await_end(job):
    wait_until(lambda: not head_of(job), "the job's head to end")


def test_the_output_is_kept_with_its_attempts_streams_and_labels(machine):
    script = (
        'printf "half "; echo "of $RANK" >&2; echo "line $TORCHELASTIC_RESTART_COUNT"; touch up$RANK; '
        f'[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && exit 0; [ $RANK = 0 ] && exec sleep 600; {UNTIL_GO}; exit 3'
    )
    job = detached(machine, "-n2", "-l", "--max-restarts=1", "sh", "-c", script)
    follower = machine.start("dlrun-ctl", "logs", "-f", job)
    follower.wait_for("line 0", count=2)
    assert machine.run("dlrun-ctl", "logs", job).lines == ["[0] half line 0", "[1] half line 0"]
    machine.write("go", "")
    follower.wait()
    await_end(job)

    finished = machine.run("dlrun-ctl", "logs", job)
    for shown in [follower, finished]:
        assert shown.lines == [f"[{rank}] half line {attempt}" for rank in "01" for attempt in "01"]
        assert re.search(r"(?s)\[1\] of 1\n.*rank 1 .*status 3.*\ndlrun: attempt 1\n.*\[1\] of 1\n", shown.stderr)
    chosen = machine.run("dlrun-ctl", "logs", job, "--ranks=1", "--attempt", "1")
    assert (chosen.stdout, chosen.stderr) == ("[1] half line 1\n", "[1] of 1\n")
    assert stat.S_IMODE(log_of(machine, job).stat().st_mode) == 0o600


def test_stdin_passes_first_and_any_bytes_are_kept(machine):
    data = bytes(range(256)) * 4000
    with machine.write("data", data).open() as file:
        job = detached(machine, "sh", "-c", "cat; exit 7", stdin=file)
    assert machine.run("dlrun-ctl", "logs", "-f", job).stdout_bytes == data
    await_end(job)
    recent = machine.run("dlrun-ctl", "attach", job, status=7)
    assert data.endswith(recent.stdout_bytes)


def test_a_failure_before_the_start_is_dlruns_own(machine):
    machine.write("broken", "#!/no/such/interpreter\n")
    for arguments in [["no-such-program"], ["./broken"], ["--log-dir=/dev/null/logs", "true"]]:
        plain = machine.run("dlrun", *arguments, status=None)
        done = machine.run("dlrun", "--detach", *arguments, status=plain.status)
        assert plain.status != 0
        assert (done.stdout, done.stderr) == ("", plain.stderr)


@pytest.mark.parametrize(
    ("arguments", "variables", "reason"),
    [
        (["--report=/dev/stdout"], {}, "would lose that stream"),
        (["--nnodes=2", "--node-rank=0", "--master-addr=127.0.0.1"], {"DLRUN_SECRET": "x" * 32}, "have joined"),
    ],
)
def test_what_cannot_be_detached_is_refused(machine, arguments, variables, reason):
    assert reason in machine.run("dlrun", "--detach", *arguments, "true", env=variables, status=125).stderr


def test_a_running_job_frees_its_terminal_and_outlives_it(machine):
    script = f'echo "job $DLRUN_JOB_ID."; cat; echo stdin has ended; {UNTIL_GO}; echo later; exit 5'
    machine.write("job.sh", script)
    with Shell(machine) as shell:
        shell.type("dlrun sh job.sh\n")
        (job,) = shell.terminal.wait_for(r"job (\w+)\.")
        assert "is not detached" in machine.run("dlrun-ctl", "attach", job, status=125).stderr
        shell.type(CTRL_Z)
        assert shell.status() == 128 + signal.SIGTSTP
        for _ in range(2):
            assert "is detached" in machine.run("dlrun-ctl", "detach", job).stdout
        shell.expect(f"dlrun-ctl attach {job} comes back")

        shell.type(f"dlrun-ctl attach {job}\n")
        shell.expect("stdin has ended")
        shell.type(CTRL_BACKSLASH)
        assert shell.status() == 0
        shell.type(f"dlrun-ctl attach {job}\n")
        shell.expect("stdin has ended", count=2)
        machine.run("dlrun-ctl", "detach", job)
        assert shell.status() == 0
        shell.type(f"dlrun-ctl attach {job}\n")
        shell.expect("stdin has ended", count=3)
        shell.terminal.send_signal(signal.SIGHUP)
        shell.terminal.wait(None)

    head_of(job).send_signal(signal.SIGHUP)
    attached = machine.start("dlrun-ctl", "attach", job)
    attached.wait_for("stdin has ended")
    machine.write("go", "")
    assert attached.wait(5).stdout == "stdin has ended\nlater\n"


def test_ctrl_c_in_an_attached_terminal_stops_and_then_kills(machine):
    job = detached(machine, "sh", "-c", "trap 'echo caught' INT; echo up; while :; do sleep 0.02; done")
    with Shell(machine) as shell:
        shell.type(f"dlrun-ctl attach {job}\n")
        shell.expect("up\r\n")
        shell.type(CTRL_C)
        shell.expect("caught")
        shell.type(CTRL_C)
        assert shell.status() == 128 + signal.SIGINT


def test_a_stalled_terminal_holds_no_detach_up_and_loses_nothing(machine):
    read_end, write_end = os.pipe()
    dlrun = machine.start("dlrun", "sh", "-c", "echo $DLRUN_JOB_ID >&2; seq 300000", stdout=write_end)
    os.close(write_end)
    (job,) = dlrun.wait_for(r"^(\w+)\n", stream="stderr")
    select.select([read_end], [], [])
    machine.run("dlrun-ctl", "detach", job)
    kept = machine.run("dlrun-ctl", "logs", "-f", job).stdout
    with open(read_end) as terminal:
        shown = terminal.read()
    dlrun.wait()
    assert (shown + kept).split() == [str(number) for number in range(1, 300001)]


def test_a_detach_is_refused_while_stdin_or_the_debugger_needs_the_terminal(machine):
    with machine.write("data", "x" * 1000000).open() as file:
        reader = machine.start("dlrun", "sh", "-c", f"echo $DLRUN_JOB_ID; {UNTIL_GO}; wc -c", stdin=file)
    script = "import os; print(os.environ['DLRUN_JOB_ID'], flush=True); breakpoint(); print('went on')"
    debugged = machine.start("dlrun", "python3", "-c", script)
    debugged.wait_for("Pdb")
    for job, reason in [(reader, "the rest of dlrun's stdin"), (debugged, "in the debugger")]:
        assert reason in machine.run("dlrun-ctl", "detach", job.wait_for(r"^(\w+)\n")[0], status=125).stderr
    machine.write("go", "")
    debugged.write("continue\n")
    assert reader.wait().stdout.endswith("\n1000000\n")
    assert "went on" in debugged.wait().stdout
    assert "was not detached" in machine.run("dlrun-ctl", "logs", reader.stdout.split()[0], status=125).stderr


def test_a_breakpoint_quits_as_it_does_without_a_terminal(machine):
    program = ["python3", "-c", "answer = 6 * 7; breakpoint(); print('went on')"]
    plain = machine.run("dlrun", *program, input="p answer\n", status=None)
    kept = machine.run("dlrun-ctl", "attach", detached(machine, *program, input="p answer\n"), status=plain.status)
    assert kept.stdout == plain.stdout
    assert "42" in kept.stdout
    assert "the debugger quits" in kept.stderr


def test_killing_the_head_leaves_nothing_and_the_log_says_so(machine):
    job = detached(machine, "--simulate", "-N2", "sh", "-c", "setsid sleep 600 & echo up; exec sleep 600")
    assert machine.run("dlrun-ctl", "list", "--here").stdout.count(job) == 1
    attached = machine.start("dlrun-ctl", "attach", job)
    attached.wait_for("up", count=2)
    wait_until(lambda: log_of(machine, job).read_bytes().count(b"up\n") == 2, "the log to be written")
    head_of(job).kill()
    assert "breaks off here" in attached.wait(125).stderr


def test_a_log_that_cannot_be_written_is_told_of_and_ends_nothing(machine):
    variables = {"XDG_STATE_HOME": "/dev/null"}
    done = machine.run("dlrun", "--detach", "sh", "-c", f"echo early; {UNTIL_GO}; echo late", env=variables)
    assert re.search("cannot write .*output.log.*the job goes on", done.stderr)
    job = done.stdout.strip()
    attached = machine.start("dlrun-ctl", "attach", job, env=variables)
    attached.wait_for("early")
    attached.send_signal(signal.SIGSTOP)  # So the job ends between two of its requests.
    machine.write("go", "")
    wait_until(
        lambda: not re.search(f"{job} .* running", machine.run("dlrun-ctl", "list", "--here").stdout), "the rank's end"
    )
    attached.send_signal(signal.SIGCONT)
    assert attached.wait().stdout == "early\nlate\n"


def test_the_sample_of_the_first_format_can_be_read(machine):
    job = detached(machine, "true")
    await_end(job)
    shutil.copy(ROOT / "tests" / "samples" / "output-v1.log", log_of(machine, job))
    shown = machine.run("dlrun-ctl", "logs", job)
    assert shown.stdout_bytes == b"[1] loss 0.5\n[0] step 1\n[0] \x00\x1e\x10\xff\n"
    assert shown.stderr.splitlines()[0].startswith("dlrun-ctl: 64 bytes of the log are missing here")
    assert shown.stderr.splitlines()[1:] == ["[1] Killed", "dlrun: restarting", "dlrun: attempt 1", "dlrun: failed"]
    machine.run("dlrun-ctl", "attach", job, status=3)
