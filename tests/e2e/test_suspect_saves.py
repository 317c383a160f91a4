"""The rules of a commit, of retention and of a resume: one table for a job and for each standalone client."""

import json
import re
from pathlib import Path

import pytest

from support.clients import C_WORKER
from support.layouts import await_file
from support.output import SAVE, TWO_NODES, folder, manifest, save, steps
from support.scripts import PACKAGE_PATH

# A case has these fields:
#   runs         Each is a list of saves, [STEP, {FILE: SIZE}] or [STEP, {FILE: SIZE}, LOSS], with null for the files of
#                one that is aborted. An object in place of a run says what then happens to which step; see MISHAPS.
#   one_process  The result depends on one process making all of a run's saves.
#   keep         The rules of retention, if not --keep-last=1. Where there is no job, dlrun-out gc applies them.
#   refused, suspect   The reason for each such step.
#   resumed      A step, null for a fresh start, or a part of the error.
#   kept         The steps that are left.
CASES = json.loads(Path(__file__).with_name("save_cases.json").read_text())

WRITE = """
import dlrun, json, sys
job = dlrun.current()
for step, files, *loss in json.loads(sys.argv[1]):
    try:
        with job.checkpoint(step, {"loss": loss[0]} if loss else None) as directory:
            for name, size in files.items():
                if job.is_writer:
                    (directory / name).write_bytes(bytes(size))
    except dlrun.FileSystemError as error:
        print(f"refused {step}: {error}", file=sys.stderr)
    except AttributeError:
        assert files is None
"""
ALONE = {"DLRUN_OUTPUT_DIR": "out", "PYTHONPATH": PACKAGE_PATH}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def in_job(machine, saves, *flags, ranks=1):
    return machine.run("dlrun", f"-n{ranks}", "--output-dir=out", *flags, "python", "-BSc", WRITE, json.dumps(saves))


def save_in_job(machine, saves, keep=("--keep-last=1",)):
    return in_job(machine, saves, *keep).stderr


def save_in_python_alone(machine, saves, keep=()):
    return machine.run("python", "-BSc", WRITE, json.dumps(saves), env=ALONE).stderr


def as_script(files):
    if files is None:
        return "exit 1"
    return ":" + "".join(f'; head -c {size} /dev/zero > "$DLRUN_CHECKPOINT_DIR/{name}"' for name, size in files.items())


def save_in_cpp_alone(machine, saves, keep=()):
    lines = [f"{step} {loss[0] if loss else '-'} {as_script(files)}\n" for step, files, *loss in saves]
    machine.write("saves", "".join(lines))
    return machine.run(C_WORKER, "saves", env=ALONE).stderr


def save_in_shell_alone(machine, saves, keep=()):
    stderr = ""
    for step, files, *loss in saves:
        command = ["dlrun-out", "checkpoint", step, *(f"--metric=loss={value}" for value in loss), "--"]
        script = f'"$@" 2>errors; [ $? = 125 ] && printf "refused {step}: " >&2; cat errors >&2'
        stderr += machine.run("sh", "-c", script, "sh", *command, "sh", "-c", as_script(files), env=ALONE).stderr
    return stderr


SAVERS = [save_in_job, save_in_cpp_alone, save_in_shell_alone, save_in_python_alone]
MISHAPS = {
    "truncate": lambda out, step: (folder(out, step) / "a").write_text("x"),
    "remove_manifest": lambda out, step: (folder(out, step) / "dlrun-manifest.json").unlink(),
    "mark": lambda out, step: (out / ".dlrun/open" / folder(out, step).name).touch(),
    "upgrade": lambda out, step: (folder(out, step) / "dlrun-manifest.json").write_text(
        json.dumps(manifest(out, step) | {"version": 2})
    ),
}


def listing(machine):
    return json.loads(machine.run("dlrun-out", "ls", "--json", "out").stdout)["checkpoints"]


def suspects(machine):
    return {str(one["step"]): one["suspect"] for one in listing(machine) if one["suspect"]}


def resumed_steps(machine):
    """As Python alone, C++ alone and a job choose. The job goes last, since it clears debris away."""
    python = ["python", "-BSc", "import dlrun; print(dlrun.current().resume_from)"]
    commands = [
        machine.run(*python, env=ALONE, status=None),
        machine.run("sh", "-c", "dlrun-out latest out || [ $? = 1 ]", status=None),
        machine.run("dlrun", "-n1", "--output-dir=out", "sh", "-c", 'echo "$DLRUN_RESUME_FROM"', status=None),
    ]
    steps = [re.findall(r"/step-(\d+)-", command.stdout) for command in commands]
    return [
        one.stderr if one.status else int(step[0]) if step else None for one, step in zip(commands, steps, strict=True)
    ]


def check_resume(machine, expected):
    choices = resumed_steps(machine)
    if isinstance(expected, str):
        assert all(expected in str(choice) for choice in choices), choices
    else:
        assert choices == [expected] * 3


def marks_of(saver, case):
    """dlrun-out has the same coordinator as the C++ client, so a quarter of the cases show that it is wired up."""
    return [pytest.mark.slow] if saver == save_in_shell_alone and CASES.index(case) % 4 else []


@pytest.mark.parametrize(
    ("saver", "case"),
    [
        pytest.param(saver, case, id=f"{saver.__name__}-{case['name'].replace(' ', '-')}", marks=marks_of(saver, case))
        for case in CASES
        for saver in SAVERS
        if not (saver == save_in_shell_alone and case.get("one_process"))
    ],
)
def test_every_saver_follows_the_same_rules(machine, out, saver, case):
    keep, stderr = case.get("keep", ["--keep-last=1"]), ""
    for run in case["runs"]:
        if isinstance(run, list):
            stderr += saver(machine, run, keep)
            continue
        for mishap, step in run.items():
            MISHAPS[mishap](out, step)

    refusals = dict(re.findall(r"refused (\d+): (.*)", stderr))
    assert refusals.keys() == case.get("refused", {}).keys()
    assert all(case["refused"][step] in refusal for step, refusal in refusals.items())
    assert all(f"is committed but suspect: {reason}" in stderr for reason in case["suspect"].values())
    assert ("suspect" in stderr) == bool(case["suspect"])
    assert stderr.count("does the script ignore resume_from?") == case.get("new_runs", 0)
    check_resume(machine, case["resumed"])
    if saver != save_in_job:
        assert suspects(machine) == case["suspect"]
        machine.run("dlrun-out", "gc", "out", *keep)
        check_resume(machine, case["resumed"])
    assert steps(out) == case["kept"]


@pytest.mark.parametrize("saver", SAVERS)
def test_to_be_behind_a_damaged_checkpoint_starts_no_other_run(machine, out, saver):
    in_job(machine, [[1, {"a": 900}], [9, {"a": 900}]])
    (folder(out, 9) / "a").unlink()
    assert "another run" not in saver(machine, [[2, {"a": 900}]])
    assert {one["run"] for one in listing(machine)} == {""}


def test_ranks_that_stop_saving_are_named_however_small_their_files(machine, out):
    def files(step, ranks):
        return [step, {"model.pt": 9000} | {f"step{step}-rng{rank}.pt": 5 for rank in ranks}]

    in_job(machine, [files(1, range(4))], ranks=4)
    done = in_job(machine, [files(step, [0, 3]) for step in range(2, 7)], "--keep-last=1", ranks=4)
    assert "step 2 is committed but suspect: it has no data in 'step2-rng*.pt' from ranks 1, 2" in done.stderr
    assert steps(out) == [1, 6]
    assert resumed_steps(machine) == [1] * 3


def test_a_job_may_resume_with_fewer_ranks_or_more(machine, out):
    for step, ranks in [(1, 6), (2, 2), (3, 3), (4, 1)]:
        saves = [[step, {f"shard{rank}": 900 for rank in range(ranks)}]]
        assert in_job(machine, saves, "-q", "--keep-last=1", ranks=ranks).stderr == ""
    assert steps(out) == [4]


def test_the_last_large_checkpoint_goes_once_a_small_one_has_been_resumed_from(machine, out):
    stderr = save_in_job(machine, [[1, {"a": 900}], *([step, {"a": 90}] for step in range(2, 6))])
    assert f"step 4 counts as sound; {folder(out, 1).name} stays" in stderr
    assert "suspect" not in save_in_job(machine, [[6, {"a": 90}]])
    assert steps(out) == [6]


def test_a_suspect_takes_no_place_among_the_last_or_the_best(machine, out):
    saves = [[1, {"a": 900}, 2], [2, {"a": 900}, 3], [3, {"a": 900}, 4], [4, {"a": 900}, 5]]
    saves += [[5, {"a": 0}, 1], [6, {"a": 900}, "nan"], [7, {"a": 900}, "nan"], [8, {"a": 900}, "nan"]]
    in_job(machine, saves, "--keep-last=2", "--keep-best=1:loss:min")
    assert steps(out) == [1, 3, 4, 5, 7, 8]


def test_a_suspect_is_shown_everywhere(dlrun, machine, out):
    script = f'"$@" && echo "saved $DLRUN_JOB_ID" && {await_file("go")}'
    flags = ["-q", "--output-dir=out", "--report=report.json"]
    job = dlrun.start(*TWO_NODES, *flags, "sh", "-c", script, "sh", *SAVE, "1:0.5", "2:nan", "3:nan")
    job_id = job.wait_for(r"^saved (\S+)$", count=2)[0]
    reason = "its metric 'loss' is NaN"
    assert f"{folder(out, 3)} (suspect: {reason})" in machine.run("dlrun-ctl", "status", job_id).stdout
    assert json.loads(machine.run("dlrun-ctl", "status", job_id, "--json").stdout)["last_checkpoint_suspect"] == reason
    dlrun.write("go", "")
    assert job.wait().stderr.count("suspect") == 1
    assert f"step 2 is committed but suspect: {reason}. Step 1 stays" in job.stderr

    [attempt] = json.loads((dlrun.directory / "report.json").read_text())["attempts"]
    assert attempt["suspect_checkpoints"] == [{"path": str(folder(out, step)), "reason": reason} for step in [2, 3]]
    table = machine.run("dlrun-out", "ls", "out")
    assert [line.split()[1] for line in table.stdout.splitlines()[1:]] == ["committed", "suspect", "suspect"]
    assert reason in table.stderr
    assert reason in machine.run("dlrun-out", "verify", "out").stderr
    assert f"skipping the suspect checkpoint {folder(out, 3).name}: {reason}" in save(dlrun, flags=["-q"]).stderr

    folder(out, 1).rename(dlrun.directory / "aside")
    done = save(dlrun, flags=["-q"])
    assert (done.lines, "its run has no sound checkpoint" in done.stderr) == (["resumed 3"] * 2, True)
