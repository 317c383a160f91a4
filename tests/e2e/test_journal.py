"""The journal that every job keeps. tests/cluster/test_records.py has failing disks and requeues."""

import datetime
import fcntl
import json
import os
import signal
import stat
import time

from support import wait_until
from support.output import SAVE
from support.records import events, records

SECRET = "hunter2-hunter2"


def test_a_job_records_what_happens_in_private_and_without_credentials(dlrun):
    script = '"$@" $DLRUN_ATTEMPT; [ $DLRUN_ATTEMPT$RANK != 01 ] || { echo "bad $MY_TOKEN" >&2; exit 7; }'
    flags = ["-n2", "--max-restarts=1", "--output-dir=out", "--report=r.json"]
    began = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(milliseconds=1)
    done = dlrun.run(*flags, "sh", "-c", script, f"--api-key=other-{SECRET[:7]}", *SAVE, env={"MY_TOKEN": SECRET})
    report = json.loads((dlrun.directory / "r.json").read_text())
    [folder] = records(dlrun.state)
    copy = dlrun.directory / "out/.dlrun/jobs" / report["job_id"]
    assert folder.name == copy.name
    assert events(copy) == events(folder)
    for place in (folder, copy):
        assert [stat.S_IMODE(path.stat().st_mode) for path in (place, place / "events.jsonl")] == [0o700, 0o600]
    assert SECRET[:7] not in (folder / "events.jsonl").read_text()

    each = ["attempt", "launched", "checkpoint", "ended", "result"]
    expected = [("job", 0), *[(name, attempt) for attempt in (0, 1) for name in each], ("end", 1)]
    assert [(it["event"], it["attempt"]) for it in events(folder, "job", *each, "end")] == expected
    times = [datetime.datetime.fromisoformat(it["time"]) for it in events(folder)]
    assert [began, *times] == sorted([began, *times])
    assert times[-1] <= datetime.datetime.now(datetime.timezone.utc)
    assert events(folder, "job")[0]["command"][3] == "--api-key=***"
    assert events(folder, "result")[0]["cause"]["lines"] == ["bad $MY_TOKEN"]
    assert "restart 1 of 1" in [it["text"] for it in events(folder, "message")]
    assert [it["step"] for it in events(folder, "checkpoint")] == [0, 1]

    total = report["time"].pop("total")
    assert round(sum(report["time"].values()), 3) == total
    assert done.stderr.splitlines()[-1].startswith("dlrun: time: ")


def test_events_are_on_disk_while_the_job_runs(dlrun):
    job = dlrun.start("-n1", "sh", "-c", "trap : USR1; echo up; while :; do sleep 0.05; done")
    job.wait_for("up")
    job.send_signal(signal.SIGUSR1)
    wait_until(lambda: records(dlrun.state) and events(records(dlrun.state)[0], "signal"), "the signal's event")
    job.send_signal(signal.SIGTERM)
    assert "time:" not in job.wait(-signal.SIGTERM).stderr
    [folder] = records(dlrun.state)
    assert [it["signal"] for it in events(folder, "signal")] == ["SIGUSR1", "SIGTERM"]
    assert events(folder)[-1]["status"] == "stopped"


def test_only_a_job_has_a_record_and_it_makes_no_output_directory_or_home(dlrun):
    dlrun.run("--dry-run", "true")
    dlrun.run("--check", status=None)
    assert not dlrun.state.exists()
    dlrun.run("--output-dir=out", "no-such-program", status=127)
    assert events(records(dlrun.state)[0])[-1]["exit_code"] == 127
    for home in (None, dlrun.directory / "missing"):
        assert dlrun.run("-n1", "true", env={"XDG_STATE_HOME": None, "HOME": home}).stderr == ""
    assert not list(dlrun.directory.iterdir())
    dlrun.run("-n1", "true", env={"XDG_STATE_HOME": None})
    assert len(records(dlrun.directory / ".local/state")) == 1


def test_old_records_go_with_their_files_unless_their_job_runs(dlrun):
    jobs = dlrun.state / "dlrun/jobs"
    for name, days in [("old", 91), ("recent", 89), ("running", 91)]:
        paths = [dlrun.write(jobs / name / file, "") for file in ("events.jsonl", "output.log")]
        for path in [*paths, jobs / name]:
            os.utime(path, (time.time() - days * 86400,) * 2)
    with open(jobs / "running/events.jsonl") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        job = dlrun.start("-n1", "cat")
        wait_until(lambda: not (jobs / "old").exists(), "the old record to go")
        [own] = set(records(dlrun.state)) - {jobs / "recent", jobs / "running"}
        assert f":{(own / 'events.jsonl').stat().st_ino} " in dlrun.directory.joinpath("/proc/locks").read_text()
        job.close_stdin()
        job.wait()
    assert len(records(dlrun.state)) == 3


FLOOD = """
from _dlrun_hooks import agent
for number in range(600):
    agent.warn(f"{number} " + "x" * 5000)
"""


def test_a_journal_stays_small(dlrun):
    dlrun.run("-n1", "python", "-c", FLOOD)
    [folder] = records(dlrun.state)
    assert [path.name for path in folder.iterdir()] == ["events.jsonl"]
    assert (folder / "events.jsonl").stat().st_size <= 2_000_000
    numbers = [int(it["text"].split()[0]) for it in events(folder, "message")]
    assert (numbers[0], numbers[-50:]) == (0, list(range(550, 600)))
    assert [it["event"] for it in events(folder, "job", "launched", "end")] == ["job", "launched", "end"]
