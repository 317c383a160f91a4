"""--setup and --export on this machine. tests/cluster has them across hosts, and with real conda and Lmod."""

import json
import signal

import pytest

from support import wait_until
from support.remote import the_error
from support.slurm import PRINT_VARIABLES


def setups(*commands):
    return [word for command in commands for word in ["--setup", command]]


def test_the_workers_get_the_shells_variables_umask_and_limits(dlrun):
    commands = setups(
        "export LINES_2='a\nb' MINE=setup CHOSEN=setup RANK=9 SAW=$CHOSEN; unset GONE; hidden=1; cd /; echo noise",
        'greet() { echo "hello $hidden$1"; }; export -f greet; umask 027; ulimit -Sn 777; export THEN=$PWD$hidden',
        "exec 9>/dev/null 3>&- >/dev/null; set -a; trap : EXIT; export TEXT='$(touch x) `touch x` {0} %s \\'",
    )
    env = {"MINE": "user", "GONE": "user", "odd.name": "kept"}
    script = 'greet you; umask; ulimit -n; pwd; exec "$@"'
    done = dlrun.run(*commands, "-x", "CHOSEN=x", "bash", "-c", script, "bash", *PRINT_VARIABLES, env=env)
    *lines, dump = done.stdout.splitlines()
    assert (lines, done.stderr) == (["hello you", "0027", "777", str(dlrun.directory)], "")
    variables = json.loads(dump)
    expected = {"LINES_2": "a\nb", "MINE": "setup", "CHOSEN": "x", "SAW": "x", "RANK": "0", "THEN": "/1"}
    expected |= {"odd.name": "kept", "TEXT": "$(touch x) `touch x` {0} %s \\"}
    assert variables.items() >= expected.items()
    assert [name for name in variables if name in ("GONE", "hidden") or "__dlrun" in name] == []


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (["printf 'old\\rnew \\033[2J\\n'; exit 3"], "exited with status 3\ndlrun:   new \\x1b[2J\n"),
        (
            ["true", "true\nabsent-tool 1\ntouch ran"],
            "'absent-tool 1' exited with status 127\ndlrun:   --setup: line 2",
        ),
        (["false; touch ran"], "exited with status 1"),
        (["true\nfalse && true", "touch ran"], "false && true' exited with status 1"),
        (["read -r answer"], "cannot read input"),
        (["if"], "syntax error"),
        (["kill -KILL $$"], "was killed by SIGKILL"),
        (["exec true"], "before its variables could be read"),
        (["exit 0", "touch ran"], "'exit 0' ended the shell before the next --setup"),
        (["module load cuda"], "module: command not found"),
        (["conda activate nlp"], "conda: command not found"),
    ],
)
def test_a_failure_is_told_once_and_starts_no_worker(dlrun, commands, message):
    nodes = ["-q", "--simulate", "-N2", "--spares=1", "--max-restarts=1"]
    error = the_error(dlrun.run(*nodes, *setups(*commands), "touch", "ran", status=125))
    assert error.startswith("dlrun: --setup failed on sim")
    assert message in error
    assert not (dlrun.directory / "ran").exists()


def test_a_sourced_file_may_have_failures_and_the_last_command_may_exit(dlrun):
    dlrun.write("env.sh", "false\nf() { false; true; }\nf\nexport A=$#\n")
    assert dlrun.run(*setups("source env.sh; f", "exit 0; export A=late"), "printenv", "A").stdout == "0\n"


@pytest.mark.parametrize(
    ("script", "command", "told"),
    [
        ("conda activate npl\nexport A=1\n", "source env.sh", "env.sh: line 1 has failed: conda activate npl"),
        ("true\n\tmodule load x\ntrue\n", ". ./env.sh", "every node must have that environment or module"),
        ("source venv/bin/activate\ntrue\n", "source env.sh", "line 1 has failed"),
        ("export A=1\r\n", "source env.sh", "has set A to a value that ends with a carriage return"),
        ("cd /tmp\r\n", "source env.sh", "Windows line ends"),
        ("", "source activate nlp", "write 'conda activate NAME'"),
        ("[ -e absent ] && . absent\n", "source env.sh", "has the status of its last line"),
        ("", "conda", "the whole command in quotes"),
    ],
)
def test_a_usual_mistake_is_named_and_starts_no_worker(dlrun, script, command, told):
    dlrun.write("env.sh", script)
    assert told in dlrun.run("--export=NONE", "--setup", command, "touch", "ran", status=125).stderr
    assert not (dlrun.directory / "ran").exists()


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("source old/bin/activate 2>/dev/null\ngrep -qs 'conda activate' env.sh absent", False),
        ("source old/bin/activate\nif [ $? != 0 ]; then echo none; fi", True),
        ("source old/bin/activate && echo activated", True),
        ("f() { conda activate npl; true; }; f", True),
    ],
)
def test_an_error_that_a_sourced_file_goes_on_after_is_shown(dlrun, script, warns):
    dlrun.write("env.sh", f"{script}\ntrue\n")
    assert ("has gone on after an error" in dlrun.run("--setup", "source env.sh", "true").stderr) == warns


def test_a_token_in_a_failed_command_stays_out_of_the_report(dlrun):
    dlrun.run("--report=report.json", "--setup", "export HF_TOKEN='hunter2hunter2'; false", "true", status=125)
    report = (dlrun.directory / "report.json").read_text()
    assert "$HF_TOKEN" in report
    assert "hunter2" not in report


def test_it_runs_once_on_each_node_and_its_daemons_last_as_long_as_the_job(dlrun):
    dlrun.write("daemon", "#!/bin/sh\ntrap 'echo >>tidied; exit' TERM\necho $$ >$1\nwhile :; do sleep 9 & wait; done\n")
    setup = "echo >>ran; export FILE=pid$$; (setsid ./daemon $FILE &); until [ -s $FILE ]; do sleep 0.01; done"
    worker = 'until [ $(cat pid* | wc -l) = 3 ]; do sleep 0.01; done; kill -0 $(cat pid*) && [ "$DLRUN_ATTEMPT" = 1 ]'
    dlrun.run("--simulate", "-N2", "--spares=1", "--max-restarts=1", "--setup", setup, "sh", "-c", worker)
    assert (dlrun.directory / "ran").read_text() == "\n" * 3
    assert (dlrun.directory / "tidied").read_text() == "\n" * 3


def test_ctrl_c_ends_it(dlrun):
    job = dlrun.start("--setup", "trap '' TERM INT; setsid sleep 999 & touch begun; wait", "touch", "ran")
    wait_until((dlrun.directory / "begun").exists)
    job.send_signal(signal.SIGINT)
    assert job.wait(None).status in (130, -signal.SIGINT)
    assert not (dlrun.directory / "ran").exists()


def test_a_slow_one_is_named_with_its_last_line_and_does_not_silence_its_node(dlrun):
    flags = ["--simulate", "-N2", "--node-timeout=2s", "--start-timeout=4s"]
    job = dlrun.run(*flags, *setups("true", "echo Collecting torch; sleep 999"), "true", status=125)
    assert "--setup 'echo Collecting torch; sleep 999' on sim0, sim1\ndlrun:   sim0: Collecting torch\n" in job.stderr


def test_a_dry_run_lists_it_and_a_check_runs_it(dlrun):
    dlrun.write("tools/train", "#!/bin/sh\n")
    flags = ["--simulate", "-N2", "--export=A,B=1", "--setup", "touch ran; PATH=$PWD/tools:$PATH"]
    table = dlrun.run("--dry-run", *flags, "train", env={"A": "1"}).stdout
    assert "\nSetup: touch ran; PATH=$PWD/tools:$PATH\nExported: A," in table
    assert json.loads(dlrun.run("--dry-run", "--json", *flags, "train").stdout)["setup"] == flags[-1:]
    assert not (dlrun.directory / "ran").exists()

    def findings(*more, status):
        done = dlrun.run("--check", "--json", *flags, *more, "train", status=status)
        return {row["check"]: row for row in json.loads(done.stdout)["check"]["findings"]}

    rows = findings(status=0)
    assert (rows["setup"]["result"], rows["program"]["result"]) == ("ok", "ok")
    rows = findings("--setup", "echo why; false", status=125)
    assert [name for name, row in rows.items() if row["result"] == "failed"] == ["setup"]
    assert (rows["setup"]["hosts"], rows["setup"]["text"][-6:]) == (["sim0", "sim1"], "\n  why")


def test_export_limits_the_workers_of_this_machine_too(dlrun):
    env = {"A": "a", "B": "b", "C": "c"}
    show = ["sh", "-c", "echo $A,$B,$C,$D,$PATH,$HOME"]
    done = dlrun.run("--export=A,B=own,'D=1,2',UNSET", "--setup", "export A=$A$C!", *show, env=env)
    assert done.stdout == f"a!,own,,1,2,/usr/local/bin:/usr/bin:/bin,{dlrun.directory}\n"
    assert done.stderr == "dlrun: --export UNSET: it is not set here, so nothing is passed\n"
    assert dlrun.run("--export=none", *show, env=env).stdout.startswith(",,,,/usr/local/bin")
    assert dlrun.run("--export=ALL,B=it's,D=d", *show, env=env).stdout.startswith("a,it's,c,d,")
    assert "--export has left out your PATH" in dlrun.run("--export=A", "pytest", env=env, status=127).stderr
