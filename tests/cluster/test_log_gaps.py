"""A disk that is full for a while costs the logs a marked gap, and nothing after it."""

import re

from support.layouts import await_file
from support.processes import wait_until

GAP = r"\ndlrun: [\d.]+ \w+ of output could not be written here: No space left on device\n"
LOST = "seq 100001 110000"
BEFORE = f"echo early; {await_file('full')}; {LOST}"


def start(disk, line, script):
    disk.cluster.write("rank.sh", script)
    return disk.cluster.start("sh", "-c", f"dlrun -n1 {line}", host="n1", env={"DISK": disk.mount_point})


def fill_once_written(disk, name):
    log = disk.truth.with_name(name)
    wait_until(lambda: log.exists() and "early" in log.read_text(), "the first line")
    disk.fill("blocks")
    disk.cluster.write("full", "")
    return log


def make_room(disk):
    disk.make_room()
    disk.cluster.write("room", "")


def test_stdout_goes_on_and_the_job_succeeds(small_disk):
    job = start(small_disk, 'sh rank.sh >"$DISK/log"', f"{BEFORE}; {await_file('room')}; echo later")
    log = fill_once_written(small_disk, "log")
    job.wait_for("cannot write to stdout: No space left on device", stream="stderr")
    make_room(small_disk)
    assert len(job.wait().stderr.splitlines()) == 1
    assert re.fullmatch(rf"early\n100001\n[\d\n]*{GAP}[\d\n]*later\n", log.read_text())


def test_a_later_failures_cause_reaches_a_log_of_both_streams(small_disk):
    job = start(small_disk, 'sh rank.sh >"$DISK/log" 2>&1', f"{BEFORE}; {await_file('room')}; exit 7")
    log = fill_once_written(small_disk, "log")
    wait_until(lambda: log.stat().st_size == 4096, "the log's last block to fill")
    make_room(small_disk)
    job.wait(7)
    assert re.search(rf"{GAP}[\d\n]*dlrun: rank 0 on n1 exited with status 7", log.read_text())


def test_a_gap_at_the_end_of_a_ranks_log_is_marked(small_disk):
    job = start(small_disk, '--log-dir "$DISK" sh rank.sh', f"{BEFORE}; {await_file('room')}")
    log = fill_once_written(small_disk, "rank0.out")
    job.wait_for("cannot write the logs", stream="stderr")
    job.wait_for("^110000$")
    make_room(small_disk)
    job.wait()
    assert re.search(GAP, log.read_text())


def test_the_next_attempt_marks_a_gap_that_the_last_could_not(small_disk):
    script = f"[ $DLRUN_ATTEMPT = 1 ] || {{ {BEFORE}; exit 7; }}; touch again; {await_file('room')}; echo later"
    job = start(small_disk, '--max-restarts=1 --log-dir "$DISK" sh rank.sh', script)
    log = fill_once_written(small_disk, "rank0.out")
    wait_until((small_disk.cluster.directory / "again").exists, "the restart")
    make_room(small_disk)
    job.wait()
    assert re.search(rf"{GAP}later\n$", log.read_text())
