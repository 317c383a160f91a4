"""A program under a wrapper script commits its save, though the stop ends the wrapper at once."""

import signal

import pytest

from support.output import steps
from support.stops import SAVER

SAVE = f"python -S {SAVER} 1"


@pytest.mark.parametrize(
    "script", [SAVE, f"{SAVE} 2>&1 | cat | tee -a log", f"exec > >(tee -a log); {SAVE}"], ids=["plain", "pipe", "tee"]
)
def test_the_save_is_committed_and_the_wrapper_goes_no_further(dlrun, script):
    job = dlrun.start("-n2", "--output-dir=run", "bash", "-c", f"{script}; echo the wrapper goes on")
    job.wait_for("is up", count=2)
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).stdout.count("saved step 1 after 1 signal") == 2
    assert "goes on" not in job.stdout
    assert steps(dlrun.directory / "run") == [1]


def test_a_program_that_reads_a_pipe_is_still_stopped(dlrun):
    job = dlrun.start("-n1", "--grace=10m", "sh", "-c", "yes | (echo up; exec sleep 600)")
    job.wait_for("^up$")
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)


def test_a_wrapper_that_is_killed_alone_fails_the_job(dlrun):
    assert "SIGTERM" in dlrun.run("-n1", "sh", "-c", "sleep 600 & kill $$", status=143).stderr
