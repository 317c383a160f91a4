"""What every framework's hook relies on: a staged save is whole or absent, and ends as a plain one would."""

import itertools
import os
import shutil
import stat

import pytest

from support.paths import DLRUN, ROOT

SAVE = ROOT / "tests" / "programs" / "recovery" / "staged_save.py"
PARTS = ["a", "b", "deep/c"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def whole(folder, text):
    return {f"{folder}/{part}": f"{text} whole" for part in PARTS}


OLD_FILE, NEW_FILE = {"last.pt": "old whole"}, {"last.pt": "new whole"}
LOG = {"last/log": "the user's"}
CASES = {
    "new folder": (
        "step-2/",
        [whole("step-1", "old"), whole("step-1", "old") | whole("step-2", "new"), whole("step-2", "new")],
    ),
    "reused folder": ("last/", [whole("last", "old") | LOG, whole("last", "new") | LOG]),
    "file": ("last.pt", [OLD_FILE, NEW_FILE]),
}


@pytest.mark.parametrize(("target", "states"), CASES.values(), ids=CASES)
def test_a_kill_at_any_change_leaves_only_whole_saves(dlrun, tmp_path, target, states):
    seen = []
    for moment in itertools.count(1):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        for name, text in states[0].items():
            dlrun.write(f"out/{name}", text)
        job = dlrun.run("-n1", SAVE, f"out/{target}", "new", moment, status=None)
        # The next load finishes a save that has been left under the name that says it is whole.
        if (tmp_path / "out/last/.dlrun-whole").exists():
            dlrun.run("-n1", "python", "-c", "from _dlrun_hooks import loads; loads.repair('out/last')")
        seen.append(contents(tmp_path / "out"))
        assert seen[-1] in states
        assert not list(tmp_path.glob("out/.dlrun*")), "a script may parse every name there"
        if job.status == 0:
            break
    assert all(state in seen for state in states)
    assert "new" in contents(tmp_path).values(), "a torn save is kept"
    assert not list(tmp_path.glob(".dlrun-pruned-*"))


def test_a_torn_save_is_named_and_an_empty_folder_made_for_it_is_removed(dlrun, tmp_path):
    (tmp_path / "out/step-1").mkdir(parents=True)
    job = dlrun.run("-n1", SAVE, "out/step-1/", "new", "9", status=137)
    (stage,) = tmp_path.glob(".dlrun-save-*")
    assert f"the save of '{tmp_path}/out/step-1' was cut short; what had been written is in '{stage}'" in job.stderr
    assert os.listdir(tmp_path / "out") == []


def test_modes_and_links_stay(dlrun, tmp_path):
    dlrun.write("private.pt", "").chmod(0o600)
    (tmp_path / "link.pt").symlink_to(dlrun.write("elsewhere/real.pt", ""))
    (tmp_path / "twin.pt").hardlink_to(dlrun.write("hard.pt", ""))
    (tmp_path / "group").mkdir()
    (tmp_path / "group").chmod(0o2770)
    for name in "private.pt", "link.pt", "hard.pt", "group/new/", "/dev/null":
        dlrun.run("-n1", SAVE, name, "new")
    files = ["private.pt", "link.pt", "elsewhere/real.pt", "hard.pt", "twin.pt"]
    assert contents(tmp_path) == dict.fromkeys(files, "new whole") | whole("group/new", "new")
    assert stat.S_IMODE((tmp_path / "private.pt").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "group/new").stat().st_mode) == 0o2755
    assert (tmp_path / "link.pt").is_symlink()
    assert not list(tmp_path.parent.glob(".dlrun*")) + list(tmp_path.rglob(".dlrun*"))


def test_a_save_has_the_same_target_whenever_another_rank_links_its_name_to_the_stage(dlrun, tmp_path):
    script = """import itertools, os, sys
from _dlrun_hooks.stage import Stage, target_of
for moment in range(40):
    stage, calls = Stage.make(name := f"out/{moment}", is_folder=True), itertools.count()
    def link(frame, event, function):
        if event == "c_return" and function.__module__ == "posix" and next(calls) == moment:
            os.symlink(stage.path, name)
    sys.setprofile(link)
    target = target_of(name)
    sys.setprofile(None)
    print(os.path.dirname(target))
"""
    assert set(dlrun.run("-n1", "python", "-c", script).lines) == {f"{tmp_path}/out"}


LISTS = """
from os import listdir
import glob, os, pathlib, shutil
print(listdir("out"), [it.name for it in pathlib.Path("out").glob("*")], next(os.walk("out"))[1], glob.glob("out/.*"))
shutil.rmtree("out", ignore_errors=True)
"""
ON_A_MOUNT = """mkdir out; mount --bind out out
"$@" "$SAVE" out/step-1/ old; "$@" "$SAVE" out/step-2/ new 9; ls -A out | cut -c-11; "$@" python -c "$LISTS"; ls -A out
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
def test_a_torn_save_that_cannot_leave_a_mount_point_is_in_no_listing(machine):
    env = {"SAVE": SAVE, "LISTS": LISTS}
    done = machine.run("unshare", "--mount", "sh", "-c", ON_A_MOUNT, "sh", DLRUN, "-n1", env=env)
    assert done.stdout.splitlines() == [".dlrun-save", "step-1", "['step-1'] ['step-1'] ['step-1'] []"]


# The ioctl stops ext4 as a power loss would, just after its journal has been written: names are safe, data is not.
POWER_LOSS = """set -e
truncate -s 16M image; /usr/sbin/mkfs.ext4 -q image; mkdir disk; mount -o loop,noauto_da_alloc image disk
mkdir disk/out
"$@"
python -c 'import fcntl, os; fcntl.ioctl(os.open("disk", os.O_RDONLY), 0x8004587D, (1).to_bytes(4, "little"))'
umount disk; mount -o loop image disk; cat disk/out/step-1/a; echo; umount disk
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a disk needs root")
@pytest.mark.parametrize(
    ("save", "left"),
    [
        ([DLRUN, "-n1", SAVE, "disk/out/step-1/", "new"], "new whole\n"),
        (["sh", "-c", "mkdir disk/new; echo new >disk/new/a; mv disk/new disk/out/step-1"], "\n"),
    ],
    ids=["staged", "only renamed"],
)
def test_a_save_that_has_its_name_survives_a_power_loss(machine, save, left):
    assert machine.run("unshare", "--mount", "sh", "-c", POWER_LOSS, "sh", *save).stdout == left


def test_a_stage_that_cannot_be_renamed_into_place_is_copied(dlrun, tmp_path):
    script = """import errno, os, sys
from _dlrun_hooks import saves
def refuse(event, paths):
    if event == "os.rename" and os.path.exists(paths[0]) and "/out/" not in paths[0]:
        raise OSError(errno.EXDEV, "another quota")
sys.addaudithook(refuse)
with saves.staged("out/step-1", is_folder=True) as path, open(f"{path}/a", "w") as file:
    file.write("whole")
"""
    dlrun.run("-n1", "python", "-c", script)
    assert contents(tmp_path) == {"out/step-1/a": "whole"}
    assert not list(tmp_path.rglob(".dlrun*"))
