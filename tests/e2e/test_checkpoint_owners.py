"""No run removes another's checkpoints, and none starts from zero because its own have vanished."""

import shutil

import pytest

from support.output import SAVE, TWO_NODES, folder, save, steps
from support.scripts import PACKAGE_PATH

LAST = ["--keep-last=1"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def link_checkpoints(out):
    """Puts them on another disk, as it were."""
    target = out.with_name("disk")
    target.mkdir()
    out.mkdir()
    (out / "checkpoints").symlink_to(target)


def alone(directory):
    return {"DLRUN_OUTPUT_DIR": directory, "PYTHONPATH": PACKAGE_PATH}


CPP_SAVE = ["dlrun-out", "checkpoint", 5, "--", "sh", "-c", 'echo weights > "$DLRUN_CHECKPOINT_DIR/a"']
PYTHON_SAVE = [
    "python",
    "-BSc",
    "import dlrun\nwith dlrun.current().checkpoint(5) as folder: (folder / 'a').write_text('weights')",
]


def test_a_run_that_ignores_resume_from_removes_only_its_own(dlrun, machine, out):
    save(dlrun, 800, 900)
    assert "step 1 was saved where step 900 could have been resumed" in save(dlrun, 1, 2, flags=LAST).stderr
    assert f"{folder(out, 900).name} is from an earlier run that got further" in save(dlrun, 1, 2, flags=LAST).stderr
    assert steps(out) == [2, 2, 800, 900]
    assert machine.run("dlrun-out", "gc", "out", *LAST).stderr.count("it is from another run") == 3
    assert steps(out) == [2, 2, 800, 900]


@pytest.mark.parametrize("first", ["job", "C++", "Python"])
def test_a_copied_link_is_refused(dlrun, machine, out, first):
    link_checkpoints(out)
    if first == "job":
        save(dlrun, 5)
    else:
        machine.run(*(CPP_SAVE if first == "C++" else PYTHON_SAVE), env=alone("out"))
    machine.run("cp", "-r", "out", "copy")
    refusals = [
        save(dlrun, 6, 7, flags=LAST, out="copy", status=125),
        machine.run("dlrun-out", "gc", "copy", *LAST, status=125),
        machine.run(*CPP_SAVE, env=alone("copy"), status=125),
        machine.run(*PYTHON_SAVE, env=alone("copy"), status=1),
    ]
    for refusal in refusals:
        assert f"leads to the checkpoints of another output directory, '{out}'" in refusal.stderr
    assert steps(out) == [5]

    machine.run("cp", "-rL", "out", "whole")
    dlrun.run("-n1", "--output-dir=whole", *LAST, *CPP_SAVE)
    assert (steps(out), steps(out.with_name("whole"))) == ([5], [5])


def test_the_owner_of_a_link_may_be_renamed_or_have_an_alias(dlrun, machine, out):
    link_checkpoints(out)
    save(dlrun, 1, flags=LAST)
    machine.run("cp", "-r", "out", "copy")
    moved = out.rename(out.with_name("moved"))
    assert "another output directory" in save(dlrun, 2, flags=LAST, out="copy", status=125).stderr
    save(dlrun, 2, flags=LAST, out="moved")
    out.with_name("alias").symlink_to("moved")
    save(dlrun, 3, flags=LAST, out="alias")
    assert steps(moved) == [3]
    machine.run(*PYTHON_SAVE, env=alone(moved.rename(out)))


def test_a_link_into_another_output_directory_is_refused(dlrun, machine, out):
    save(dlrun, 1)
    (other := out.with_name("other")).mkdir()
    (other / "checkpoints").symlink_to(out / "checkpoints")
    assert f"another output directory, '{out}'" in save(dlrun, 2, flags=LAST, out="other", status=125).stderr
    assert "another output directory" in machine.run(*PYTHON_SAVE, env=alone("other"), status=1).stderr
    assert steps(out) == [1]


def test_what_was_behind_a_link_before_it_had_an_owner_is_resumed_but_stays(dlrun, machine, out):
    save(dlrun, 1, 2)
    (out / "checkpoints").symlink_to((out / "checkpoints").rename(out.with_name("disk")))
    machine.run("cp", "-r", "out", "copy")
    assert "may be another output directory's" in machine.run("dlrun-out", "gc", "copy", *LAST).stderr
    done = save(dlrun, 3, 4, flags=LAST, out="copy")
    assert (done.lines, "2 older checkpoints will not be pruned" in done.stderr) == (["resumed 2"] * 2, True)
    save(dlrun, 5, flags=LAST, out="copy")
    assert steps(out) == [1, 2, 5]


def test_a_run_inside_a_checkpoint_keeps_it(dlrun, machine, out):
    save(dlrun, 1, 2)
    inner = folder(out, 1) / "tuning" / "a"
    save(dlrun, 50, out=inner)
    assert "another run has saved" in save(dlrun, 3, flags=LAST).stderr
    assert "another run has saved" in machine.run("dlrun-out", "gc", "out", *LAST).stderr
    assert (steps(out), steps(inner)) == ([1, 3], [50])


def restart_after(dlrun, mishap, *program, **options):
    """The first attempt runs `program`, and then rank 0 causes the mishap and fails."""
    script = f'"$@" && dlrun-out barrier done && if [ $RANK$DLRUN_ATTEMPT = 00 ]; then {mishap}; exit 1; fi'
    flags = ["--output-dir=out", "--max-restarts=3"]
    return dlrun.run(*TWO_NODES, *flags, "sh", "-c", script, "sh", *program, **options)


@pytest.mark.parametrize(
    ("mishap", "problem"),
    [
        ("mv out moved", "is missing on a"),
        ("rm -r out/checkpoints", "there is no checkpoint in"),
        ("mv out moved; mkdir out", "there is no checkpoint in"),
    ],
    ids=["moved", "removed", "empty-mount-point"],
)
def test_a_restart_stops_if_the_checkpoints_have_vanished(dlrun, out, mishap, problem):
    done = restart_after(dlrun, mishap, *SAVE, 1, status=125)
    assert done.lines == ["resumed None"] * 2
    assert problem in done.stderr
    assert "though this job had a checkpoint before it was restarted" in done.stderr
    assert "restart 2" not in done.stderr
    assert out.exists() == (mishap != "mv out moved")
    assert save(dlrun).lines == ["resumed None"] * 2, "a new job may start from zero"


def test_a_restart_stops_if_the_directory_of_a_scripts_own_saves_has_moved(dlrun):
    assert "though this job used it before" in restart_after(dlrun, "mv out moved", "true", status=125).stderr


def test_a_restart_before_the_first_save_starts_from_zero(dlrun):
    assert restart_after(dlrun, "true", *SAVE).lines == ["resumed None"] * 4


def test_a_directory_behind_a_broken_link_is_no_fresh_start(dlrun, machine, out):
    save(dlrun, 1, out="share/run")
    out.symlink_to("share")
    shutil.move(out.with_name("share"), out.with_name("unmounted"))
    assert save(dlrun, out="out/run", status=125).stdout == ""
    machine.run("dlrun-out", "latest", "out/run", status=125)
    look = ["python", "-BSc", "import dlrun; dlrun.current().resume_from"]
    assert "FileSystemError" in machine.run(*look, env=alone("out/run"), status=1).stderr
