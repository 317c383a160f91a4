"""What dlrun says when a job is not going the way that its user probably thinks."""

import pytest

from support.layouts import await_file


def test_a_slow_stop_names_its_cause_without_waiting_for_the_end(dlrun):
    script = f'if [ $RANK = 1 ]; then trap "" TERM; touch deaf; exec sleep 600; fi; {await_file("deaf")}; exit 3'
    job = dlrun.start("-n2", "--grace=10m", "sh", "-c", script)
    job.wait_for(r"stopping \(rank 0 on \S+ exited with status 3\): .* for rank 1, then SIGKILL", stream="stderr")
    job.send_signal(2)
    job.wait(3)


def test_what_a_successful_job_leaves_running_is_named_once(dlrun):
    done = dlrun.run("-q", "-n2", "sh", "-c", "sleep 600 &")
    assert done.stderr == ""
    done = dlrun.run("-H", "a,b", "--via=local", "sh", "-c", "sleep 600 &")
    assert done.stderr.count("stopping what the ranks left running: sleep") == 1


def test_an_env_file_that_expects_expansion_is_told(dlrun):
    dlrun.write("vars", "MY_PATH=/x:$MY_PATH\n")
    assert "$MY_PATH is not expanded" in dlrun.run("--env-file=vars", "true").stderr


def test_ssh_from_inside_a_slurm_job_is_pointed_out(dlrun):
    job = {"SLURM_JOB_ID": 5, "SLURM_JOB_NODELIST": "n1"}
    assert "grant of GPUs and CPUs may not apply" in dlrun.run("--dry-run", "-H", "other", "true", env=job).stderr


def test_localhost_names_the_machine_of_a_local_job(dlrun):
    done = dlrun.run("--include=localhost:1", "printenv", "DLRUN_GPU", env={"CUDA_VISIBLE_DEVICES": "4,5"})
    assert done.stdout == "5\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--log-dir", "-n2"], "--log-dir needs a value"),
        (["--hostfile", "--label"], "--hostfile needs a value"),
        (["-x", "MASTER_PORT=abc"], "MASTER_PORT cannot be 'abc'"),
        (["--ssh", "ssh -n"], "without -n"),
    ],
)
def test_a_likely_slip_is_refused(dlrun, words, message):
    assert message in dlrun.run(*words, "true", status=125).stderr
    assert not list(dlrun.directory.iterdir())
