"""dlrun's own stdin, stdout and stderr: pipes, files, slow readers, closed and broken ones."""

import contextlib
import os
import random
import signal
from pathlib import Path

import pytest

from support import is_alive, wait_until
from support.layouts import DEEP, NAMED, PLAIN, await_file, every_layout, flat_and_deep, outlast, survivors

JOB = "dlrun -q --simulate -N2 --nproc-per-node 2"


def bash(machine, line, **options):
    return machine.run("bash", "-o", "pipefail", "-c", line, **options)


@every_layout
def test_stdin_reaches_only_the_chosen_rank_byte_for_byte(dlrun, layout):
    data = random.Random(1).randbytes(1_000_000)
    for flags, reader in [([], 0), (["--stdin", "2"], 2), (["--stdin", "none"], None)]:
        layout.run(dlrun, *flags, "sh", "-c", "cat > in$RANK", input=data)
        for rank in layout.ranks:
            assert (dlrun.directory / f"in{rank}").read_bytes() == (data if rank == reader else b"")


@pytest.mark.parametrize("source", ["<&-", "</dev/null", "</", "0>/dev/null"])
def test_a_closed_or_unreadable_stdin_is_an_empty_one(machine, source):
    assert bash(machine, f"{JOB} wc -c {source}").lines == ["0"] * 4


@pytest.mark.parametrize("script", ["true", "head -c1 >/dev/null", "exec <&-; seq 99999 >/dev/null"])
def test_endless_input_that_nobody_reads_is_harmless(machine, script):
    assert bash(machine, f"{JOB} sh -c '{script}; echo done' </dev/zero").lines == ["done"] * 4


def test_an_idle_stdin_does_not_keep_the_job_alive(dlrun):
    assert NAMED.start(dlrun, "echo", "done").wait().lines == ["done"] * 3


def test_with_stdin_none_a_read_loop_keeps_its_input(machine):
    done = bash(machine, "seq 3 | while read n; do dlrun -n1 --stdin none echo $n; done")
    assert done.stdout == "1\n2\n3\n"


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_outputs_do_not_disturb_the_job(machine, closed):
    bash(machine, f"{JOB} sh -c 'seq 9999 && seq 9999 >&2 && exit 3' {closed}", status=3)


@pytest.mark.parametrize("pipe", ["yes |", "sh -c 'yes >&2' |&"])
def test_head_ends_the_job_quietly(machine, pipe):
    done = bash(machine, f"{JOB} {pipe} head -n2", status=128 + signal.SIGPIPE)
    assert (done.stdout, done.stderr) == ("y\ny\n", "")


def test_a_process_substitution_gets_everything_and_is_not_killed(machine):
    bash(machine, f"exec {JOB} seq 50000 > >(sort -n | tee log >/dev/null; echo complete >&2)").wait_for(
        "complete", stream="stderr"
    )
    assert len((machine.directory / "log").read_text().split()) == 200000


def test_a_file_is_shared_properly_with_the_shell(machine):
    bash(machine, f"{{ echo first; {JOB} sh -c 'echo out; echo err >&2'; echo last; }} >log 2>&1")
    first, *middle, last = (machine.directory / "log").read_text().splitlines()
    assert (first, sorted(middle), last) == ("first", ["err"] * 4 + ["out"] * 4, "last")


@pytest.mark.parametrize(("own_status", "status"), [(0, 125), (3, 3)])
def test_an_unwritable_stdout_gives_a_warning_and_the_job_goes_on(machine, own_status, status):
    script = f"seq 300000 && echo survived >&2; {await_file('go')}; exit {own_status}"
    job = machine.start("bash", "-c", f"{JOB} sh -c '{script}' >/dev/full")
    job.wait_for("survived", count=4, stream="stderr")
    machine.write("go", "")
    assert job.wait(status).stderr.count("dlrun: cannot write to stdout: No space left on device") == 1


@pytest.mark.parametrize(
    "line",
    [
        f"{JOB} echo short >/dev/full",
        f"{JOB} printf unfinished >/dev/full",
        f"ulimit -f 1; {JOB} seq 9999 >log",
        "dlrun --dry-run -n1 true >/dev/full",
    ],
)
def test_lost_output_is_never_a_success(machine, line):
    assert "cannot write to stdout" in bash(machine, line, status=125).stderr


@pytest.fixture
def pipe():
    """Both ends, as files."""
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as read_end, open(writer, "wb") as write_end:
        yield read_end, write_end


LINES = 12_000  # 12 MB a rank, several times what dlrun may hold for all of them.


def start_stalled(dlrun, layout, pipe, *flags):
    """Starts a job whose output is not read, and returns it with its ranks' pids once they all wait."""
    dlrun.write("lines", "".join(f"{number:0999}\n" for number in range(LINES)))
    job = layout.start(dlrun, *flags, "sh", "-c", "echo $$ > pid$RANK; exec cat lines", stdout=pipe[1])
    pipe[1].close()

    def blocked(rank):
        with contextlib.suppress(FileNotFoundError, ValueError):
            pid = int((dlrun.directory / f"pid{rank}").read_text())
            return Path(f"/proc/{pid}/stat").read_text().split()[1:3] == ["(cat)", "S"] and pid

    return job, [wait_until(lambda rank=rank: blocked(rank)) for rank in layout.ranks]


@flat_and_deep
def test_a_slow_reader_blocks_the_workers_and_loses_neither_bytes_nor_nodes(machine, dlrun, layout, pipe):
    os.set_blocking(pipe[1].fileno(), layout is PLAIN)  # Some parents hand down a non-blocking pipe.
    job, pids = start_stalled(dlrun, layout, pipe, "--node-timeout", "1", "--label")
    outlast(1)
    assert survivors(pids) == pids
    counts = [0] * layout.size
    for line in machine.run("cat", stdin=pipe[0]).stdout_bytes.splitlines():
        rank = int(line[1:2])
        assert line == b"[%d] %0999d" % (rank, counts[rank])
        counts[rank] += 1
    assert counts == [LINES] * layout.size
    assert job.wait().stderr == ""


def test_a_failure_stops_the_ranks_while_the_reader_is_stalled(machine, dlrun, pipe):
    job, pids = start_stalled(dlrun, DEEP, pipe)
    os.kill(pids[2], signal.SIGKILL)
    wait_until(lambda: not survivors(pids))
    assert is_alive(job.pid)
    machine.run("cat", stdin=pipe[0])
    assert "rank 2 on n3 was killed" in job.wait(128 + signal.SIGKILL).stderr


def test_ctrl_c_twice_does_not_wait_for_a_stalled_reader(dlrun, pipe):
    job, pids = start_stalled(dlrun, PLAIN, pipe, "--grace", "1h")
    job.send_signal(signal.SIGINT)
    wait_until(lambda: not survivors(pids))
    job.send_signal(signal.SIGINT)
    job.wait(-signal.SIGINT)


def test_a_pager_that_quits_ends_the_job(dlrun, pipe):
    job, _ = start_stalled(dlrun, DEEP, pipe, "--grace", "1h")
    pipe[0].close()
    assert job.wait(128 + signal.SIGPIPE).stderr == ""
