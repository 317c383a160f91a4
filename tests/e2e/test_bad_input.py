"""A mistake gives status 125, one message with the place and the cause, and what to try."""

import shlex

import pytest

from support.layouts import NO_GPUS
from support.paths import DLRUN


def refusal(dlrun, *argv, env=NO_GPUS):
    """Tries a launch, which can reach no other machine, and returns the message and the hint."""
    done = dlrun.run("-q", "--via", "local", *argv, env=env, status=125)
    message, hint = done.stderr.splitlines()
    assert message.startswith("dlrun: ")
    assert hint.startswith("dlrun: hint: ")
    assert done.stdout == ""
    return f"{message}\n{hint}"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lable", "did you mean --label?"),
        ("-simulate", "did you mean --simulate?"),
        ("--label=yes", "--label takes no value"),
        ("-N0", "-N cannot be '0'"),
        ("-g -1", "-g cannot be '-1'"),
        ("-n 2.5", "-n cannot be '2.5'"),
        ("-n 99999999999999999999", "a whole number from 1 to"),
        ("-n", "-n cannot be 'echo'"),
        ("--grace soon", "a time such as"),
        ("--node-timeout 0", "at least 100ms"),
        ("--via telnet", "local, ssh or srun"),
        ("--show-ranks 3-1", "--show-ranks cannot be '3-1'"),
        ("-n2 --show-ranks 2", "--show-ranks names rank 2"),
        ("-n2 --stdin 2", "--stdin names rank 2"),
        ("--json", "add --dry-run"),
        ("-x RANK=3", "sets RANK"),
        ("-x =3", "-x needs a name"),
        ("--env-file absent", "'absent'"),
        ("--hostfile absent", "No such file"),
        ("--hostfile .", "directory"),
        ("--hostfile /dev/null", "names no host"),
        ("--hostfile hosts -H a", "both name the hosts"),
        ("--simulate -H a", "--simulate makes its own nodes"),
        ("-H ./hosts", "use --hostfile"),
        ("-H 'n[3-1]'", "3-1"),
        ("-H -oOption", "'-oOption' is not a host name"),
        ("-H 'a;b'", "a;b"),
        ("-H a,b --include c", "'c'"),
        ("-H a,b --exclude a,b", "leaves no host"),
        ("--gpus-per-node=a100:1", "--gres=gpu:TYPE:N"),
        ("-N2", "the job needs 2 nodes, but only 1 is offered"),
        ("-H a:2,b:2 -n5", "more workers than the 4 slots"),
        ("-H a,b -N2 -n1", "cannot put a worker on each"),
        ("-N2 -g2 -n5", "-n 5 is not 2 nodes with 2 workers each"),
        ("-g2 --nproc-per-node 3", "disagree"),
        ("-H a -g1", "a has no GPU"),
        ("-H a -g3 -x CUDA_VISIBLE_DEVICES=0,1", "a has 2 GPUs for this job, but -g asks for 3"),
        ("-H a --include a:2 -x CUDA_VISIBLE_DEVICES=0,1", "device 2 of a"),
        ("-H a,b --log-dir /dev/null/logs", "cannot write logs to '/dev/null/logs' on "),
        ("-H a,b --iface absent0", "absent0"),
    ],
)
def test_bad_flags(dlrun, flags, words):
    assert words in refusal(dlrun, *shlex.split(flags), "echo", "ran")


def test_an_unfinished_command_line(dlrun):
    assert "no program" in refusal(dlrun)
    assert "--nodes needs a value" in refusal(dlrun, "--nodes")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("b slots=many", "'many'"),
        ("b slots=0", "'0'"),
        ("b slot=2", "unknown key 'slot='"),
        ("b 4", "'4'"),
        ("b:2 slots=2", "twice"),
        ("b slots=4 max_slots=2", "max_slots"),
        ("-oOption=x", "-oOption"),
        ("$(id)", "$(id)"),
        ("b\x1b[2J", "colour codes"),
        ("b\x07", "\\x07"),
    ],
)
def test_a_malformed_hostfile_line_is_located(dlrun, line, words):
    dlrun.write("hosts", f"# comment\r\na slots=1\r\n{line}\r\n")
    text = refusal(dlrun, "--hostfile", "hosts", "echo", "ran")
    assert "hosts:3" in text
    assert words in text


def test_sruns_flag_without_slurm_points_to_dlruns_own(machine):
    done = machine.run("env", "PATH=/nowhere", DLRUN, "--gpus=2", "/bin/true", status=None)
    assert "'--gpus=2' is for srun, but Slurm does not seem to be set up here" in done.stderr
    assert done.status != 0


def test_a_malformed_env_file_line_is_located_but_not_shown(dlrun):
    dlrun.write("vars", "A=1\nTOKEN hunter2\n")
    text = refusal(dlrun, "--env-file", "vars", "echo", "ran")
    assert "vars:2" in text
    assert "hunter2" not in text


@pytest.mark.parametrize("variable", ["PBS_NODEFILE", "PE_HOSTFILE", "LSB_MCPU_HOSTS", "DLRUN_FAN_OUT"])
def test_a_bad_variable_is_named(dlrun, variable):
    assert variable in dlrun.run("--dry-run", "true", env={variable: "nonsense"}, status=125).stderr


def test_a_log_that_cannot_be_opened_ends_the_job(dlrun):
    (dlrun.directory / "logs/rank1.err").mkdir(parents=True)
    assert "rank1.err' on b: Is a directory" in refusal(dlrun, "-H", "a,b", "--log-dir", "logs", "sleep", "600")


def test_a_removed_working_directory(machine):
    done = machine.run("bash", "-c", "mkdir gone; cd gone; rmdir ../gone; dlrun -n1 echo ran", status=125)
    assert "working directory" in done.stderr
    assert done.stdout == ""
