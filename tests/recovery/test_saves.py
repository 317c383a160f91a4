"""The saves of PyTorch, Ignite and Accelerate. slow_saves.py has DeepSpeed, older versions, restarts and hosts."""

import json
import os

import pytest

from support.paths import DLRUN
from support.saves import PROGRAMS, TIMEOUT, compare_with_no_hooks, env_of


def test_the_hooks_change_no_file_result_or_random_number(dlrun):
    plain, hooked = compare_with_no_hooks(dlrun, "-n2", PROGRAMS / "saves_layouts.py", env=env_of() | {"IGNITE": 1})
    assert hooked.stdout == plain.stdout
    assert "dlrun:" not in hooked.stderr


def test_a_kill_in_a_save_leaves_the_one_before(dlrun, tmp_path):
    (work := tmp_path / "work").mkdir()
    argv = ["-n2", "--report=../report.json", PROGRAMS / "saves_kills.py"]
    job = dlrun.run(*argv, env=env_of(), cwd="work", status=1, timeout=TIMEOUT)
    assert job.lines.count("check 0") == 2, job
    killed = [line.split()[0].removeprefix("with_") for line in job.lines if line.endswith(" -9")]
    by_both = ["data", "open_file", "torch_save"]
    assert killed == sorted(["accelerate", "async_dcp", "dcp", "ignite", "reused_folder", *by_both * 2])
    assert job.lines.count("with_unusual_files 0") == 2, job
    assert os.listdir(work / "unusual/new") == []
    old, expected = (
        {it.name: it.read_bytes() for it in work.glob(f"unusual/{name}/*")} for name in ("old", "expected")
    )
    assert old == expected and len(old) == 39
    assert [link.resolve() for link in work.glob(".dlrun-save-*/*") if link.is_symlink()] == [work / "reused/last"]
    assert job.lines.count("with_exception 0") == 2, job
    assert not list(work.glob("absent*"))
    assert sorted(os.listdir(work / "opened0")) == ["fsspec", "legacy", "path", "plain", "step1"]
    assert os.listdir(work / "accelerate/checkpoints") == ["checkpoint_0"]
    for name in ["torch_save/0.pt", "ignite/model_2.pt", "accelerate/checkpoints/checkpoint_1", "dcp", "async/2"]:
        assert job.stderr.count(f"the save of '{work / name}' was cut short") == 1, job
    assert "do not cover" not in job.stderr
    assert not (work / "async/2").exists()
    (attempt,) = json.loads((tmp_path / "report.json").read_text())["attempts"]
    assert attempt["last_checkpoint"] == f"{work}/renamed.pt"
    assert attempt["resumed_from"].startswith(f"{work}/torch_save/")


PRELUDE = """
import os, sys
from pathlib import Path
from _dlrun_hooks.loads import loading
from _dlrun_hooks.saves import Together, staged

rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
os.makedirs("out", exist_ok=True)

def save(name, text="whole"):
    with staged(name, is_folder=False) as path:
        Path(path).write_text(text)

def load(name, expected="whole"):
    with loading(name, only_if_saved_here=True):
        assert Path(name).read_text() == expected
"""


def run(dlrun, source, *flags, **options):
    """The script uses the hooks' own modules in place of a framework."""
    return dlrun.run(*flags, dlrun.write("script.py", PRELUDE + source), **options)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_file_that_fails_to_load_twice_is_set_aside(dlrun, tmp_path):
    source = """
if attempt == 0:
    save("out/1.pt"), save("out/2.pt", "spoilt"), sys.exit(1)
load(max(Path("out").iterdir()))
"""
    job = run(dlrun, source, "-n1", "--max-restarts=3")
    assert "has failed to load twice" in job.stderr
    assert names_in(tmp_path / "out") == ["1.pt"]
    assert [path.read_text() for path in tmp_path.glob(".dlrun-unloadable-*/2.pt")] == ["spoilt"]


def test_a_checkpoint_whose_callbacks_were_cut_short_with_dlrun_is_in_no_later_listing(dlrun, tmp_path):
    source = """
import glob, signal
from _dlrun_hooks.additions import Additions

def show():
    Path("seen").write_text(" ".join([*sorted(os.listdir("out")), *sorted(glob.glob("out/*"))]))

for step in sys.argv[1:]:
    additions = Additions(f"out/checkpoint-{step}", are_expected=True)
    with staged(f"out/checkpoint-{step}", is_folder=True) as path:
        additions.note_stage(path)
        Path(path, "weights").touch()
    with additions.awaited(None, int(step)):
        if step == "2":
            show()
            agent = os.getppid()
            watchdog = int(Path(f"/proc/{agent}/stat").read_text().rpartition(")")[2].split()[1])
            for pid in watchdog, agent, os.getpid():
                os.kill(pid, signal.SIGKILL)
show()
"""
    script = dlrun.write("script.py", PRELUDE + source)
    dlrun.run("-n1", script, "1", "2", status=125)
    assert (tmp_path / "seen").read_text() == "checkpoint-1 checkpoint-2 out/checkpoint-1 out/checkpoint-2"
    dlrun.run("-n1", script)
    assert (tmp_path / "seen").read_text() == "checkpoint-1 out/checkpoint-1"
    assert names_in(tmp_path / "out") == ["checkpoint-1", "checkpoint-2"]


OPEN_FILES = """
import glob, signal
from _dlrun_hooks import open_files
from _dlrun_hooks.in_place import kept_whole
open_files.install()

def show():
    found = {name: Path("out", name).read_bytes().decode() for name in sorted(os.listdir("out"))}
    assert sorted(glob.glob("out/*")) == [f"out/{name}" for name in found]
    print(found)

def begin(name, mode, text):
    file = open(f"out/{name}", mode, buffering=0)
    file.write(text)
    return file
"""
# The ioctl stops ext4 as a power loss would, so that the agent can put nothing right.
POWER_LOSS = """set -e
truncate -s 16M image; /usr/sbin/mkfs.ext4 -q image; mkdir disk; mount -o loop image disk
mkdir disk/out; printf old | tee disk/out/last.pt disk/out/log.pt disk/out/closed.pt >/dev/null; sync -f disk
(cd disk; "$@" cut || true); umount disk; mount -o loop image disk
(cd disk; cat out/last.pt out/log.pt out/new.pt; echo; "$@" show); umount disk
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a disk needs root")
def test_the_run_after_a_power_loss_finds_what_was_there_before_a_file_was_opened_or_appended_to(machine, dlrun):
    source = """
import fcntl
if sys.argv[1] == "cut":
    begin("closed.pt", "wb", b"whole").close()
    files = [begin("last.pt", "wb", b"torn"), begin("new.pt", "wb", b"torn"), begin("log.pt", "ab", b"")]
    with kept_whole(files[2], os.path.realpath("out/log.pt")):
        files[2].write(b"torn")
        for file in files:
            os.fsync(file.fileno())
        fcntl.ioctl(os.open(".", os.O_RDONLY), 0x8004587D, (2).to_bytes(4, "little"))
        os._exit(0)
begin("log.pt", "ab", b" and new").close()
show()
begin("new.pt", "ab", b" but continued").close()
print("new.pt" in os.listdir("out"))
"""
    script = dlrun.write("script.py", PRELUDE + OPEN_FILES + source)
    done = machine.run("unshare", "--mount", "sh", "-c", POWER_LOSS, "sh", DLRUN, "-n1", script)
    assert done.stdout.splitlines() == [
        "tornoldtorntorn",
        str({"closed.pt": "whole", "last.pt": "old", "log.pt": "old and new"}),
        "True",
    ]
    assert done.stderr.count("the one before it has been put back") == 2


def test_another_job_that_reads_an_open_checkpoint_gets_the_old_one_and_does_not_cost_the_new_one(dlrun, tmp_path):
    source = """
for name in "last.pt", "log.pt":
    Path("out", name).write_text("old")
with begin("last.pt", "wb", b"new") as last, begin("first.pt", "wb", b"new"), begin("log.pt", "ab", b"") as log:
    with kept_whole(log, os.path.realpath("out/log.pt")):
        log.write(b" and new")
        show()
        os.environ["DLRUN_JOB_ID"] = "another"
        show()
    last.write(b"er")
show()
"""
    job = run(dlrun, OPEN_FILES + source, "-n1")
    assert job.stdout.splitlines() == [
        str({"first.pt": "new", "last.pt": "new", "log.pt": "old and new"}),
        str({"last.pt": "old", "log.pt": "old"}),
        str({"first.pt": "new", "last.pt": "newer", "log.pt": "old and new"}),
    ]
    assert names_in(tmp_path / "out") == ["first.pt", "last.pt", "log.pt"]


def test_a_failure_undoes_only_the_files_that_are_open_also_without_hard_links(dlrun, tmp_path):
    source = """
def refuse(*paths):
    raise PermissionError
for name in "closed.pt", "raw.pt", "linked.pt", "unlinkable.pt":
    Path("out", name).write_text("old")
os.link("out/linked.pt", "twin")
begin("closed.pt", "wb", b"new"), begin("marker", "wb", b"")
os.write(raw := os.open("out/raw.pt", os.O_WRONLY | os.O_TRUNC), b"new"), os.close(raw)
files = [begin("linked.pt", "wb", b"torn"), begin("first.pt", "wb", b"torn")]
os.link = refuse
files.append(begin("unlinkable.pt", "wb", b"torn"))
os.kill(os.getpid(), signal.SIGKILL)
"""
    job = run(dlrun, OPEN_FILES + source, "-n1", status=137)
    left = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert left == {"closed.pt": "new", "raw.pt": "new", "marker": "", "linked.pt": "old", "unlinkable.pt": "old"}
    (torn,) = tmp_path.glob(".dlrun-save-*/new")
    assert f"'{tmp_path}/out/first.pt' was cut short; what had been written is in '{torn.parent}'" in job.stderr


def test_a_file_that_others_may_write_to_keeps_its_name_during_a_save(dlrun):
    source = """
import fcntl
from _dlrun_hooks.in_place import kept_whole
for mode, locks in ("wb", False), ("ab", False), ("wb", True):
    with open("out/file", mode) as file:
        locks and fcntl.flock(file, fcntl.LOCK_EX)
        with kept_whole(file, os.path.realpath("out/file")):
            print(os.path.exists("out/file"))
"""
    job = run(dlrun, source, "-n1")
    assert job.stdout.split() == ["False", "True", "True"]
    assert job.stderr.count("a file that the script has locked") == 1


def test_a_file_that_loads_at_the_scripts_second_try_stays(dlrun, tmp_path):
    source = """
if attempt == 0:
    save("out/1.pt"), save("out/2.pt"), sys.exit(1)
try:
    load("out/2.pt", "another format")
except AssertionError:
    load("out/2.pt")
sys.exit(attempt < 3)
"""
    run(dlrun, source, "-n1", "--max-restarts=3")
    assert names_in(tmp_path / "out") == ["1.pt", "2.pt"]


def test_one_ranks_own_file_is_not_set_aside(dlrun, tmp_path):
    source = """
if attempt == 0:
    save(f"out/step1-{rank}.pt"), save(f"out/step2-{rank}.pt", "spoilt" if rank else "whole")
    Path(f"saved{rank}").touch()
    while rank == 1 and not Path("saved0").exists():
        pass
    sys.exit(rank)
load(max(Path("out").glob(f"*-{rank}.pt")))
"""
    job = run(dlrun, source, "-n2", "--max-restarts=5", status=1)
    assert "AssertionError" in job.stderr
    assert len(names_in(tmp_path / "out")) == 4


# Stands for a framework whose ranks all write into one folder.
SHARED_SAVE = """
from _dlrun_hooks import groups, saves
saves.default_group = lambda agent: groups.Group("job", 2, rank)
for _ in range(2):
    save("out/model.pt", str(rank))
    with staged("out/state", is_folder=True, together=Together("here", first_wait=60)) as path:
        os.makedirs(path, exist_ok=True)
        Path(path, f"shard{rank}").write_text(str(rank))
        Path(path, "common").write_text(str(rank))
"""


@pytest.mark.parametrize("nodes", [["-n2"], ["--simulate", "-N2"]], ids=["one node", "two nodes"])
def test_the_audit_names_the_scripts_paths(dlrun, tmp_path, nodes):
    run(dlrun, SHARED_SAVE, *nodes, "--audit-writes", "--report=report.json")
    conflicts = json.loads((tmp_path / "report.json").read_text())["write_conflicts"]
    assert {it["path"]: it["operations"] for it in conflicts} == {
        f"{tmp_path}/out/model.pt": {"write": [0, 1]},
        f"{tmp_path}/out/state/common": {"write": [0, 1]},
    }


def test_writer_only_diverts_by_the_scripts_paths(dlrun, tmp_path):
    flags = ["-n2", "--writer=1", "--writer-only=./out/state/common", "--writer-only=*.pt", "--report=report.json"]
    job = run(dlrun, SHARED_SAVE, *flags)
    assert [(tmp_path / "out" / name).read_text() for name in ["model.pt", "state/common", "state/shard0"]] == list(
        "110"
    )
    report = json.loads((tmp_path / "report.json").read_text())
    (diverted,) = report["writer_only"]["diverted"]
    assert {it["path"] for it in diverted["paths"]} == {f"{tmp_path}/out/model.pt", f"{tmp_path}/out/state/common"}
    assert diverted["only_by_non_writers"] == report["writer_only"]["unmatched_patterns"] == []
    assert report["attempts"][0]["last_checkpoint"] == f"{tmp_path}/out/state"
    assert job.stderr.count("do not cover saves by several ranks") == 1
