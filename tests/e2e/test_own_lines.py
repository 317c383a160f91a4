"""What dlrun and its tools write themselves: colour, foreign text and secrets."""

import json
import re

import pytest

from support import Machine
from support.paths import BUILD
from support.records import records

COLOURED = {"TERM": "xterm"}
MISTAKES = [["dlrun", "--lable"], ["dlrun-out", "pubish"], ["dlrun-ctl", "stauts"]]

# A new title, a cleared screen, an 8-bit escape, reversed text, bad UTF-8, a forged line, and work for a shell.
NASTY = b"x\x1b]0;t\x07\x1b[2J\xc2\x9b\xe2\x80\xae\xff\r\nforged\"'\\;$(touch pwned)`touch pwned`"


@pytest.mark.parametrize("argv", MISTAKES, ids=lambda argv: argv[0])
def test_an_error_has_colour_only_on_a_terminal_that_wants_it(machine, argv):
    def said(env, terminal=True):
        done = machine.run(*argv, env=env, terminal=terminal, status=125)
        return (done.stdout + done.stderr).splitlines()

    plain = said(COLOURED, terminal=False)
    assert "\x1b" not in "".join(plain)
    assert said(COLOURED) == [
        plain[0].replace(f"{argv[0]}:", f"\x1b[1;31m{argv[0]}:\x1b[0m"),
        plain[1].replace("hint:", "\x1b[36mhint:\x1b[0m"),
    ]
    for env in [COLOURED | {"NO_COLOR": "1"}, {"TERM": "dumb"}, {"TERM": None}]:
        assert said(env) == plain


def test_a_jobs_warning_and_failure_have_colour_and_nothing_else_has(machine):
    script = f"{BUILD}/tests/guarded_static; echo hint: own >&2; exit 3"
    command = f"dlrun --simulate --audit-writes --report=report --log-dir=logs sh -c '{script}'"
    shown = machine.run("sh", "-c", command, env=COLOURED, terminal=True, status=3).stdout
    [warning, failure] = [line for line in shown.splitlines() if "\x1b" in line]
    assert re.match(r"\x1b\[1;33mdlrun:\x1b\[0m '.*' is statically linked", warning)
    assert failure.startswith("\x1b[1;31mdlrun:\x1b[0m rank 0")
    assert "\\u001b" not in (machine.directory / "report").read_text()
    assert machine.run("sh", "-c", f"{command} 2>errors", env=COLOURED, terminal=True, status=3).stdout == ""
    assert "\x1b" not in (machine.directory / "errors").read_text()


def check_is_text(machine, done):
    __tracebackhide__ = True
    text = (done.stdout_bytes + done.stderr_bytes).decode()
    assert text.replace("\n", "").isprintable(), done
    assert not re.search(r"^(dlrun[a-z-]*: )?forged", text, re.M), done
    assert not (machine.directory / "pwned").exists()


def nasty(template):
    return [word.encode().replace(b"@", NASTY) for word in template.split()]


def test_no_value_of_any_flag_gets_out_of_a_dry_run_as_more_than_text(dlrun):
    flags = re.findall(r"^  (?:-\S+, )*(-[\w-]+)(?: [^ \n]|\[)", dlrun.run("--help=all").stdout, re.M)
    assert len(flags) > 100
    for flag in flags:
        check_is_text(dlrun, dlrun.run("--dry-run", "-v", *nasty(f"{flag}=@ true"), status=None))


@pytest.mark.parametrize(
    "command",
    [
        "dlrun @",
        "dlrun --@",
        "dlrun -@",
        "dlrun --show-ranks=none -m @",
        "dlrun --wdir=@ true",
        "dlrun --log-dir=/dev/null/@ true",
        "dlrun --output-dir=/dev/null/@ true",
        "dlrun -v --output-dir=@ --log-dir=@ --report=@.json --rdzv-id=@ --standalone true @",
        "dlrun -n2 --audit-writes --output-dir=@ sort /dev/null -o @.txt",
        "dlrun -n2 --writer-only=x* touch @",
        "dlrun -n2 --show-ranks=none dlrun-out once @ -- false",
        "dlrun-out @",
        "dlrun-out ls @",
        "dlrun-out verify @",
        "dlrun-out gc . --keep-best=@",
        "dlrun-out once a -- @",
        "dlrun-out barrier a --@",
        "dlrun-out checkpoint 1 --metric=@=1 -- true",
        "dlrun-ctl @",
        "dlrun-ctl status --here @",
    ],
)
def test_a_users_text_stays_text(machine, command):
    check_is_text(machine, machine.run(*nasty(command), status=None))


@pytest.mark.parametrize(
    "variable",
    "CUDA_VISIBLE_DEVICES PYTHON_EXEC SLURM_JOB_NODELIST PBS_NODEFILE LSB_MCPU_HOSTS PET_NNODES DLRUN_NIC".split(),  # noqa: SIM905
)
def test_a_variables_text_stays_text(dlrun, variable):
    env = {variable: NASTY} | ({"SLURM_JOB_ID": 1} if "SLURM" in variable else {})
    check_is_text(dlrun, dlrun.run("--dry-run", "-v", "a.py", env=env, status=None))


def test_a_workers_last_words_stay_text_in_the_message_and_the_report(dlrun):
    dlrun.write("words", b"ValueError: " + NASTY.replace(b"\r\n", b""))
    done = dlrun.run("--show-ranks=none", "--report=report", "sh", "-c", "cat words >&2; exit 1", status=1)
    check_is_text(dlrun, done)
    [line] = json.loads((dlrun.directory / "report").read_bytes())["cause"]["lines"]
    assert line.isprintable()
    assert line.endswith("`touch pwned`")
    assert line in done.stderr
    [folder] = records(dlrun.state)
    shown = Machine(dlrun.directory).run("dlrun-ctl", "report", "--here", folder.name)
    check_is_text(dlrun, shown)
    assert line in shown.stdout


def test_an_exceptions_text_stays_text_in_the_python_packages_lines(python_alone):
    done = python_alone.check(r"""
        import concurrent.futures
        failed = concurrent.futures.Future()
        failed.set_exception(ValueError("\u00e9\x1b[2J\nforged\udcff\ud800"))
        with raises(ValueError):
            job.begin_checkpoint(1).commit_after(failed).result()
    """)
    assert done.stderr.endswith("ValueError: \u00e9" + r"\x1b[2J\x0aforged\xff\xed\xa0\x80" + "\n")


def test_a_directorys_name_stays_text_in_the_tools(machine):
    script = 'dlrun-out checkpoint 1 -- true; echo "$DLRUN_JOB_ID"; exec sleep 600'
    job = machine.start("dlrun", "-n1", b"--output-dir=" + NASTY, "sh", "-c", script, NASTY)
    [job_id] = job.wait_for(r"^(\w+)\n")
    for command in [f"dlrun-ctl status --here {job_id}", f"dlrun-ctl status --here {job_id} --json"]:
        done = machine.run(*command.split())
        assert "step-00000001" in done.stdout
        json.loads(done.stdout_bytes) if "json" in command else check_is_text(machine, done)
    job.send_signal(15)
    job.wait(None)
    for command in ["ls @", "verify @", "gc @ --keep-last=1"]:
        check_is_text(machine, machine.run("dlrun-out", *nasty(command)))
    assert len(json.loads(machine.run("dlrun-out", "ls", NASTY, "--json").stdout_bytes)["checkpoints"]) == 1
    check_is_text(machine, machine.run("dlrun", "-n1", b"--output-dir=" + NASTY, "true"))


def test_no_view_of_a_job_shows_a_secret(machine):
    machine.write("vars", "FROM_FILE=hunter2\n")
    flags = ["-v", "--simulate", "-N2", "--env-file=vars", "-x", "GIVEN=hunter2", "-x", "PASSED"]
    # The last three are what an outer dlrun leaves to its workers.
    names = "PASSED PLAIN DLRUN_SECRET PYTHONPATH OMP_NUM_THREADS DLRUN_DEFAULTS DLRUN_SLURM_ORIGINAL DLRUN_SLURM_STEP"
    env = dict.fromkeys(names.split(), "KEY=hunter2")
    views = [machine.run("dlrun", "--dry-run", *form, *flags, "true", env=env) for form in [[], ["--json"]]]
    job = machine.start("dlrun", *flags, "--report=report", "sh", "-c", "echo $DLRUN_JOB_ID; exec sleep 600", env=env)
    job_id = job.wait_for(r"^(\w+)\n", count=2)[0]
    views.append(machine.run("dlrun-ctl", "list", "--here"))
    views += [machine.run("dlrun-ctl", *it, "--here", job_id) for it in [["status"], ["status", "--json"], ["stop"]]]
    views.append(job.wait(None))
    for view in views:
        assert view.stdout
        assert "hunter2" not in view.stdout + view.stderr, view
    assert "hunter2" not in (machine.directory / "report").read_text()
    assert "hunter2" not in (machine.state / "dlrun/jobs" / job_id / "events.jsonl").read_text()


def test_a_report_hides_the_credentials_that_a_rank_prints(dlrun):
    dlrun.write("vars", "PGPASSWORD=hunter2-and-more\n")
    script = "echo ValueError: $HF_TOKEN $PGPASSWORD $DATA $HF_TOKEN $SORT_KEY >&2; exit 1"
    env = {"HF_TOKEN": "hunter2-and", "DATA": "not-a-secret", "SORT_KEY": "rank"}
    dlrun.run("--env-file=vars", "--report=report", "sh", "-c", script, env=env, status=1)
    text = (dlrun.directory / "report").read_text()
    assert "hunter2" not in text
    assert json.loads(text)["cause"]["lines"] == ["ValueError: $HF_TOKEN $PGPASSWORD not-a-secret $HF_TOKEN rank"]


@pytest.mark.parametrize("flag", ["--export=NONE,TOKEN=hunter2", "-yTOKEN=hunter2", "--exprot=TOKEN=hunter2"])
def test_a_refused_flag_does_not_repeat_a_variables_value(dlrun, flag):
    assert "hunter2" not in dlrun.run(flag, "true", status=125).stderr
