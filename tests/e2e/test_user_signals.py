"""Which of a rank's processes get SIGUSR1 and SIGUSR2, and what SIGTERM means."""

import json
import signal

import pytest

from support.control import COUNT_SIGNALS, signals_counted
from support.processes import wait_until

WRAPPERS = {
    "none": [],
    "sh": ["sh", "-c", '"$@"; exit', "sh"],
    "bash in a pipeline": ["bash", "-c", '"$@" | cat', "bash"],
    "bash with an exit trap": ["bash", "-c", 'trap "echo tidied" EXIT; "$@"; exit', "bash"],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_program_gets_each_signal_and_neither_its_wrapper_nor_its_loader_does(dlrun, wrapper):
    job = dlrun.start("-n2", *WRAPPERS[wrapper], *COUNT_SIGNALS, "with a loader")
    job.wait_for(" up$", count=4)
    for count, number in [(2, signal.SIGUSR1), (4, signal.SIGUSR1), (6, signal.SIGUSR2)]:
        job.send_signal(number)
        job.wait_for(r"^\d SIGUSR", count=count)
    dlrun.write("end", "")
    assert signals_counted(job.wait()) == [f"{rank} SIGUSR{number}" for rank in [0, 1] for number in [1, 1, 2]]
    assert job.stderr == ""


@pytest.mark.parametrize("receivers", [[1], [2], [3], [0, 1, 2, 3]], ids=["launcher", "guard", "agent", "all"])
def test_a_signal_to_any_of_dlruns_processes_reaches_each_rank_once(dlrun, receivers):
    job = dlrun.start("-n2", *COUNT_SIGNALS)
    job.wait_for(" up$", count=2)
    own = [job, *(process for process in job.descendants() if process.name == "dlrun")]
    for receiver in receivers:
        own[receiver].send_signal(signal.SIGUSR1)
    job.wait_for("SIGUSR1", count=2)
    own[2].send_signal(signal.SIGUSR2)  # It takes the longest way, so a second SIGUSR1 would arrive before it.
    job.wait_for("SIGUSR2", count=2)
    dlrun.write("end", "")
    assert signals_counted(job.wait()) == [f"{rank} SIGUSR{number}" for rank in [0, 1] for number in [1, 2]]


def test_a_shell_that_blocks_all_signals_to_start_a_child_does_not_expect_them(dlrun):
    job = dlrun.start("-n16", "dash", "-c", "echo up; until [ -e end ]; do /bin/true; done; echo done")
    job.wait_for("^up$", count=16)
    job.send_signal(signal.SIGUSR1)
    wait_until(lambda: job.stderr, "the warning")
    dlrun.write("end", "")
    assert job.wait().stdout.count("done") == 16
    assert "SIGUSR1 was not passed" in job.stderr


@pytest.mark.parametrize(
    "wait",
    [
        "while not signal.sigpending(): time.sleep(0.1)",
        "thread = threading.Thread(target=signal.sigwait, args=[[signal.SIGUSR1]])\nthread.start()\n"
        "while thread.is_alive(): os.sched_yield()",
    ],
    ids=["asleep", "busy beside a thread that waits"],
)
def test_a_program_that_blocks_all_signals_for_good_gets_them(dlrun, wait):
    start = "import os, signal, threading, time\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
    dlrun.write("train.py", f"{start}print('up')\n{wait}")
    job = dlrun.start("-n1", "train.py")
    job.wait_for("^up$")
    job.send_signal(signal.SIGUSR1)
    assert job.wait().stderr == ""


def test_a_stop_that_the_ranks_honour_is_no_success_and_brings_no_restart(dlrun):
    script = "import dlrun, time\njob = dlrun.current()\nsignal.signal(signal.SIGTERM, lambda *_: None)\nprint('up')\n"
    script += "while not job.stop_requested:\n    time.sleep(0.01)\nprint('saved')"
    dlrun.write("train.py", "import signal\n" + script)
    job = dlrun.start("-n2", "--max-restarts=3", "--grace=10m", "--report=report.json", "train.py")
    job.wait_for("^up$", count=2)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).lines == ["saved", "saved", "up", "up"]
    report = json.loads((dlrun.directory / "report.json").read_text())
    assert (report["status"], len(report["attempts"])) == ("stopped", 1)
