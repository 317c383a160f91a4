"""--sync on one machine: what a snapshot holds, and what becomes of the files in a copy."""

import contextlib
import ctypes
import json
import os
import re
import select
import shutil
import sys
import time

import pytest

from support import wait_until
from support.paths import DLRUN


class Project:
    """The folder "code", from which dlrun is run with --sync."""

    def __init__(self, dlrun, machine):
        self._dlrun = dlrun
        self._machine = machine
        self.folder = dlrun.directory / "code"
        self.folder.mkdir()
        self.copies = dlrun.directory / ".local/share/dlrun/sync"

    @property
    def copy(self):
        (main,) = [path for path in self.copies.glob("code-*") if not path.suffix]
        return main

    def write(self, files):
        for name, content in files.items():
            self._dlrun.write(self.folder / name, content)

    def wait_until_settled(self):
        newest = max(path.stat().st_ctime for path in self.folder.iterdir())
        wait_until(lambda: time.time() > newest + 0.1, "the files to be older than a tick of the clock")

    def blob(self, content):
        (path,) = [path for path in self.copies.glob("*.store/blobs/*") if path.read_bytes() == content]
        return path

    def start(self, *argv, **options):
        return self._dlrun.start("--sync", ".", "-n1", *argv, cwd="code", **options)

    def run(self, *argv, **options):
        return self._dlrun.run("--sync", ".", "-n1", *argv, cwd="code", **options)

    def shell(self, script):
        return self.run("sh", "-ec", script)

    def prepare(self, script):
        self._machine.run("sh", "-ec", script, cwd="code")

    def files(self):
        return set(self.shell(r"find . ! -type d -printf '%P\0'").stdout.split("\0")[:-1])


@pytest.fixture
def project(dlrun, machine):
    return Project(dlrun, machine)


@contextlib.contextmanager
def opened_files(paths):
    """Gives a function that tells whether any has been opened."""
    in_open = 0x20
    libc = ctypes.CDLL(None)
    with os.fdopen(libc.inotify_init1(os.O_CLOEXEC), "rb") as events:
        for path in paths:
            assert libc.inotify_add_watch(events.fileno(), bytes(path), in_open) > 0
        yield lambda: bool(select.select([events], [], [], 0)[0])


IGNORE_FILES = {".gitignore": "*.log\n!keep.log\n/top\nbuild/\n", "sub/.gitignore": "local\r\n!a.log\r\n"}
KEPT = {"keep.log", "sub/top", "sub/a.log", "local", "build.py"}
IGNORED = {"slurm-12.out", "a.log", "top", "build/keep.log", "sub/local", "sub/b.log"}


def test_gitignore_holds_in_a_folder_that_is_no_repository(project):
    project.write(dict.fromkeys(KEPT | IGNORED, "") | IGNORE_FILES)
    assert project.files() == KEPT | set(IGNORE_FILES)
    assert not (project.folder / ".git").exists()

    # Nor does a repository around it count that ignores all of it, as one of dotfiles does.
    project.prepare("git init -q ..; echo '*' >../.gitignore")
    assert project.files() == KEPT | set(IGNORE_FILES)


def test_a_repository_gives_what_git_tracks_or_would_add(project):
    others = {"forced.log", "deleted", "private", "module/a.log", "module/secret", "clone/code", "clone/secret"}
    project.write(dict.fromkeys(KEPT | IGNORED | others, "") | IGNORE_FILES)
    project.prepare(
        """git init -q; echo private >.git/info/exclude
        for each in module clone; do git init -q $each; echo secret >$each/.git/info/exclude; done
        git -C module -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
        git add -f forced.log deleted module; rm deleted"""
    )
    assert project.files() == KEPT | set(IGNORE_FILES) | {"forced.log", "module/a.log", "clone/code"}


def test_modes_links_odd_names_and_empty_folders_arrive(project):
    odd = ["a b", "line\nbreak", "-rf", "\udcff\udcfe", 'ü"\\*', "x" * 255]
    project.write({name: name for name in odd} | {"run": "#!/bin/sh\necho ran", "empty": "", "../outside": "out\n"})
    (project.folder / "logs").mkdir()
    os.mkfifo(project.folder / "pipe")
    links = {"near": "run", "absolute": project.folder / "run", "far": "../outside", "dangling": "nowhere", "loop": "."}
    for name, target in links.items():
        (project.folder / name).symlink_to(target)

    assert project.shell("./run; ./near; ./absolute; cat far empty; ls -A logs").stdout == "ran\nran\nran\nout\n"
    assert {name: os.fsdecode((project.copy / name).read_bytes()) for name in odd} == {name: name for name in odd}
    assert os.readlink(project.copy / "absolute") == "run"
    assert os.readlink(project.copy / "dangling") == "nowhere"
    assert not (project.copy / "pipe").exists()

    (project.folder / "run").chmod(0o644)
    (project.folder / "near").unlink()
    (project.folder / "empty").unlink()
    (project.folder / "logs").rmdir()
    project.write({"near/file": "1", "empty/file": "2", "logs": "3"})
    done = project.shell("test ! -x run; cat near/file empty/file logs")
    assert (done.stdout, done.stderr) == ("123", "")


def test_only_dlruns_own_unchanged_files_are_replaced_or_removed(project):
    names = ["train.py", "table.csv", "both.txt", "gone", "gone-but-changed", "old/module.py", "used/module.py"]
    project.write(dict.fromkeys(names, "first"))
    script = "for each in train.py table.csv both.txt gone-but-changed new used/out; do printf nodes >$each; done"
    first = project.shell(f"{script}; mkdir old/__pycache__; touch old/__pycache__/module.pyc")
    assert re.search(rf"written files stay on \S+, in {project.copy}: both.txt, gone-but-changed, new, ", first.stderr)

    project.prepare("rm -r gone gone-but-changed old used")
    project.write({"both.txt": "second", "new": "second"})
    second = project.run("true")

    def contents(folder):
        return {str(it.relative_to(folder)): it.read_text() for it in folder.rglob("*") if it.is_file()}

    (aside,) = project.copies.glob("*.set-aside/*")
    assert contents(aside) == dict.fromkeys(["both.txt", "new", "train.py"], "nodes")
    kept = dict.fromkeys(["table.csv", "gone-but-changed", "used/out"], "nodes")
    assert contents(project.copy) == kept | {"train.py": "first", "both.txt": "second", "new": "second"}
    assert not (project.copy / "old").exists()
    assert f"are now in '{aside}': both.txt, new, train.py\n" in second.stderr
    assert re.search("uses these files as they were changed in .*: table.csv\n", second.stderr)


@pytest.mark.parametrize("was_sent_before", [False, True])
def test_results_stay_on_the_node_when_the_user_fetches_them_and_removes_them_again(project, was_sent_before):
    project.write({"train.py": ""} | ({"saved/step": "0"} if was_sent_before else {}))
    project.shell("mkdir -p saved; printf 100 >saved/step")
    project.write({"saved/step": "100"})
    for _ in range(2):
        assert project.run("true").stderr.endswith(": saved/step\n")
    project.prepare("rm -r saved")
    assert project.run("cat", "saved/step").stdout == "100"


COUNT = ["--sync", ".", "-n1", "sh", "-c", "echo >>steps; wc -l <steps"]


@pytest.mark.parametrize("where", ["", "jobs"], ids=["from the folder", "from beside it"])
def test_a_moved_folder_keeps_its_copy_and_a_new_one_in_its_place_does_not_share_it(dlrun, where):
    def launch(folder):
        dlrun.write(f"{folder}/jobs/job", "")
        dlrun.write(f"{folder}/code/train.py", "")
        done = dlrun.run(COUNT[0], "../code" if where else ".", *COUNT[2:], cwd=f"{folder}/{where}")
        return int(done.stdout)

    assert launch("first") == 1
    (dlrun.directory / "first").rename(dlrun.directory / "second")
    assert launch("second") == 2
    assert [launch("first"), launch("second"), launch("first")] == [1, 3, 2]
    shutil.rmtree(dlrun.directory / "first")
    assert launch("first") == 3


@pytest.mark.parametrize(("folder", "text", "is_alike"), [("b/code", "b", True), ("b", "a", True), ("b", "b", False)])
def test_a_folder_that_is_like_an_earlier_one_is_told_where_that_ones_files_are(project, dlrun, folder, text, is_alike):
    project.write({"train.py": "a"})
    project.shell("mkdir checkpoints")
    notice = f"so the job runs without what was written in '{project.copy}': checkpoints/"
    dlrun.write(f"{folder}/train.py", text)
    assert (notice in dlrun.run(*COUNT, cwd=folder).stderr) == is_alike
    assert notice not in dlrun.run(*COUNT, cwd=folder).stderr


# Saves under the names that it is given, as a framework's hook does.
LISTS_NEWEST = """
import os, sys
from _dlrun_hooks import node_saves, saves

for name in sys.argv[1:]:
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    open(name, "w").close()
    saves.tell_saved(os.path.realpath(name))
print(*sorted(save.name for save in node_saves.list_newest()))
"""


@pytest.mark.parametrize(
    ("jobs", "newest"),
    [
        (["step-9 step-10 best"], "best step-10"),
        (["step-1", "step-2 step-3"], "step-3"),
        (["seed1/step-1 seed1/step-2", "seed2/step-1 seed2/step-2"], "seed1/step-2 seed2/step-2"),
        (["seed1/last", "seed2/last"], "seed1/last seed2/last"),
        (["fold0/step-1 fold0/step-2 fold1/step-1"], "fold0/step-2 fold1/step-1"),
        (["1/model-1 2/model-2"], "2/model-2"),
        (["step-1-3fa9c07b step-2-b0c4e511"], "step-2-b0c4e511"),
        (["expert0 expert1 expert0 expert1"], "expert0 expert1"),
    ],
)
def test_only_a_number_that_counts_up_in_a_job_makes_a_checkpoint_an_older_one(project, jobs, newest):
    project.write({"save.py": LISTS_NEWEST})
    assert [project.run(sys.executable, "save.py", *names.split()) for names in jobs][-1].lines == [newest]


def test_two_runs_that_chose_the_same_folder_are_not_mixed_and_each_code_finds_its_own(project):
    job = "mkdir -p logs/v0; echo $0 >logs/v0/settings; touch logs/v0/saved$0"
    project.write({"version": "1"})
    first = project.start("sh", "-c", f"echo up; read _; {job}", "1")
    first.wait_for("up")
    project.write({"version": "2"})
    project.run("sh", "-c", job, "2")
    first.write("\n")
    first.wait()

    for version, told in [("1", "has its own logs/v0/settings"), ("2", "an earlier job with this code"), ("3", "")]:
        project.write({"version": version})
        done = project.shell("cat version; ls logs/v0")
        assert done.stdout == f"{version}saved{2 if version == '2' else 1}\nsettings\n"
        assert told in done.stderr
    assert not list(project.copies.glob("*.set-aside"))


def test_jobs_beside_a_running_one_go_on_from_each_others_saves(project):
    project.shell("echo 0 >step")
    running = project.start("sh", "-c", "echo up; read _")
    running.wait_for("up")
    for step in range(3):
        project.write({"version": str(step)})
        assert project.shell("cat step; echo $(($(cat step) + 1)) >new; mv new step").stdout == f"{step}\n"
    running.write("\n")
    running.wait()


def test_launches_that_differ_only_in_their_logs_share_a_copy(project):
    running = project.start("sh", "-c", "echo up; read _")
    running.wait_for("up")
    project.write({"logs/run_7_2.log": "", "lr-0.1.err": ""})
    assert project.run("pwd").stdout == f"{project.copy}\n"
    running.write("\n")
    running.wait()


def test_the_nodes_copies_can_lie_on_another_disk(project, dlrun):
    project.write({"a": "sent"})
    done = project.run("-x", f"XDG_DATA_HOME={dlrun.directory}/disk", "sh", "-c", "pwd; cat a")
    assert re.fullmatch(rf"{dlrun.directory}/disk/dlrun/sync/code-\w+\nsent", done.stdout)


# As setuptools writes it.
EDITABLE_FINDER = """
import importlib.machinery, os, sys
MAPPING = {{"lib": "{0}/src/lib"}}
def find_spec(name, *_):
    if name in MAPPING:
        return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(MAPPING[name])])
sys.meta_path.append(sys.modules[__name__])
"""


@pytest.mark.parametrize(
    "installed",
    [
        {"lib.pth": "{0}/src"},
        {"lib.pth": "import __editable___lib", "__editable___lib.py": EDITABLE_FINDER},
        {"lib.pth": "{0}/build/__editable__.lib-1"},
    ],
    ids=["path", "finder", "strict"],
)
def test_an_editable_install_gives_the_code_of_the_launch_and_its_generated_files(project, machine, installed):
    project.write({".gitignore": ".venv\nbuild\n_version.py\n", "src/lib/_version.py": "number = 7"})
    project.write({"src/lib/__init__.py": "from ._version import number\nvalue = 1"})
    project.prepare('mkdir -p build/__editable__.lib-1/lib; ln -s "$PWD"/src/lib/* build/__editable__.lib-1/lib')
    machine.run(sys.executable, "-m", "venv", "--without-pip", project.folder / ".venv")
    (packages,) = project.folder.glob(".venv/lib/*/site-packages")
    project.write({packages / name: text.format(project.folder) for name, text in installed.items()})
    job = project.start(
        project.folder / ".venv/bin/python", "-c", "print('up'); input(); import lib; print(lib.value, lib.number)"
    )
    job.wait_for("up")
    project.write({"src/lib/__init__.py": "value = number = 2"})
    job.write("\n")
    assert job.wait().stdout == "up\n1 7\n"


def test_what_is_ignored_is_named_once_and_files_beside_the_copy_are_named_too(project):
    project.write({".gitignore": "saved\n.venv\ndata\n", "saved/step": "", ".venv/pyvenv.cfg": ""})
    assert (
        project.run("true").stderr == "dlrun: --sync leaves out what git ignores, so the job runs without your saved\n"
    )
    assert project.run("true").stderr == ""
    project.write({"data": ""})
    assert project.run("true").stderr.endswith("without your data\n")
    assert project.run("touch", "../model.pt").stderr.endswith(f"in {project.copy}: ../model.pt\n")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("open('data/a')", "--sync has sent the link 'data', but not what it leads to"),
        ("os.makedirs('data', exist_ok=True)", "--sync has sent the link 'data'"),
        ("open('../beside')", "nothing from outside the folder of --sync"),
    ],
)
def test_a_failure_that_comes_of_the_copy_says_so(project, line, hint):
    project.write({"../beside": ""})
    (project.folder / "data").symlink_to("../absent")
    assert hint in project.run("python", "-c", f"import os; {line}", status=1).stderr.splitlines()[-1]
    assert "Links to what each node must have: data\n" in project.run("--dry-run", "true").stdout


def test_an_edit_that_keeps_size_and_time_is_noticed_even_by_pythons_cache(project):
    for value in "123":
        project.write({"model.py": f"value = {value}"})
        os.utime(project.folder / "model.py", (1, 1))
        assert project.run("python", "-Sc", "import model; print(model.value)").stdout == f"{value}\n"
    assert list(project.copy.glob("__pycache__/*.pyc"))
    assert len(list(project.copies.glob("*.store/blobs/*"))) == 3  # The file, the manifest and its one part.


def test_unchanged_files_are_neither_read_nor_written_again(project):
    project.write({"same": "a", "edited": "b"})
    project.wait_until_settled()
    project.run("true")
    project.write({"edited": "c"})
    blob = project.blob(b"a")
    untouched = [project.folder / "same", project.copy / "same", blob]
    with opened_files(untouched) as opened:
        assert project.run("cat", "edited").stdout == "c"
        assert not opened()
        blob.read_bytes()
        assert opened()


def test_a_launch_beside_a_running_job_leaves_its_code_and_shares_its_files(project):
    project.write({"version": "1\n"})
    first = project.start(
        "sh", "-c", "mkdir saved; echo a >saved/a; echo up; read _; cat version; echo 1 >late; read _"
    )
    first.wait_for("up")
    assert project.run("pwd").stdout == f"{project.copy}\n"

    project.write({"version": "2\n"})
    second = project.shell("cat version saved/a; echo b >saved/b; echo c >own")
    assert second.stdout == "2\na\n"
    assert "another job runs other code in" in second.stderr
    first.write("\n")
    wait_until((project.copy / "late").exists, "the first job's last file")
    project.write({"version": "3\n"})
    assert project.shell("cat version own").stdout == "3\nc\n"
    first.write("\n")
    assert first.wait().stdout == "up\n1\n"

    assert project.shell("cat version saved/a saved/b own late").stdout == "3\na\nb\nc\n1\n"
    assert {path.suffix for path in project.copies.iterdir() if not path.is_symlink()} == {"", ".store"}


def test_a_restart_runs_the_code_of_the_launch_and_finds_its_files(project):
    project.write({"job": "#!/bin/sh\necho first; [ -e saved ] || { touch saved; read _; exit 1; }\n"})
    job = project.start("--max-restarts=1", "./job")
    job.wait_for("first")
    project.write({"job": "#!/bin/sh\necho second\n"})
    job.write("\n")
    assert job.wait().stdout == "first\nfirst\n"


def test_paths_lead_into_the_copy(project, dlrun):
    project.write({"lib/tool": '#!/bin/sh\necho "$0" "$@" "$LIST" "$PWD"', ".gitignore": "data", "data/set": ""})
    here = project.folder
    words = [f"--config={here}/a.yaml", f"{here}-other", f"/mnt{here}", f"{here}/data/set"]
    options = ["-n1", "--output-dir", here / "out", "--log-dir", "logs", f"-xLIST=/x:{here}:{here}/lib"]
    done = dlrun.run("--sync", "..", *options, here / "lib/tool", *words, cwd="code/lib")
    copy = project.copy
    shown = [f"{copy}/lib/tool", f"--config={copy}/a.yaml", *words[1:], f"/x:{copy}:{copy}/lib", f"{copy}/lib"]
    assert done.stdout.split() == shown
    assert f"--sync leaves out '{here}/data', so the job uses the node's own" in done.stderr
    assert (copy / "out/.dlrun").is_dir()
    assert (copy / "lib/logs/rank0.out").exists()
    assert not (here / "out").exists()

    # From outside the directory, relative paths into it still hold.
    assert dlrun.run("--sync", "code", "-n1", "sh", "-c", "ls . code").stdout == ".:\ncode\n\ncode:\nlib\n"


def test_a_home_can_be_synced_without_dlruns_own_files(dlrun):
    for _ in range(2):
        done = dlrun.run("--sync", ".", "-n1", "sh", "-c", "find . -type f; echo $HOME")
        assert done.stdout == f"{dlrun.directory}\n"


@pytest.mark.parametrize(
    "argv",
    [["./secret.py"], ["sh", "-c", "cat conf/keys.json"], ["python", "-Sc", "import secret"]],
    ids=["script", "file", "module"],
)
def test_an_ignored_file_that_the_job_lacks_is_named_as_the_cause(project, argv):
    project.write({".gitignore": "secret.py\n*.json\nother", "conf/a": "", "conf/keys.json": "", "secret.py": ""})
    project.write({"other": ""})
    missing = "conf/keys.json" if argv[0] == "sh" else "secret.py"
    done = project.run(*argv, status=None)
    assert done.status != 0
    assert f"hint: --sync has not sent '{missing}', since git ignores it" in done.stderr


def test_a_dry_run_tells_what_is_sent_which_is_no_jobs_output(project, dlrun):
    project.write({"a": "123", "logs/rank0.out": "old"})
    dlrun.run("-n1", "--output-dir", "runs/%j", "true", cwd="code")
    options = ["--dry-run", "--log-dir", "logs", "--output-dir", "runs/%j", "true"]
    assert "Snapshot: 1 file (3 bytes) of " in project.run(*options).stdout
    plan = json.loads(project.run("--json", *options).stdout)
    assert [name.partition("/")[0] for name in plan["sync"]["left_out"]] == ["logs", "runs"]
    assert plan["output_dir"].startswith(f"{plan['sync']['copy']}/runs/")
    assert not project.copies.exists()

    project.write({"run/checkpoints/step-1/weights": ""})
    warning = project.run("--dry-run", "--output-dir", "run", "true").stderr
    assert f"--sync does not send the checkpoints in '{project.folder}/run'" in warning


def test_a_log_that_grows_while_it_is_read_is_sent_as_far_as_it_was(project, machine):
    project.write({"log": "x" * (4 << 20)})
    writer = machine.start("sh", "-c", "echo up; while :; do printf x >>log; done", cwd="code")
    writer.wait_for("up")
    project.run("true")
    writer.kill()
    sent = (project.copy / "log").read_bytes()
    assert len(sent) >= 4 << 20
    assert (project.folder / "log").read_bytes().startswith(sent)


def test_what_cannot_be_synced_is_refused_at_once(project, dlrun, machine):
    project.write({"data/raw/big": "", "data/README": "a", "model.pt": "", "train.py": ""})
    os.truncate(project.folder / "data/raw/big", 3 << 30)
    os.truncate(project.folder / "model.pt", 5 << 20)

    def refusal(*argv):
        return dlrun.run(*argv, "true", status=125).stderr

    large = refusal("--sync", "code")
    assert "is too large for --sync: it has 3.0 GiB in 4 files, and the limits are 1.0 GiB and 100000 files" in large
    assert re.search(r"3.0 GiB  data/raw/big\n.* 5.0 MiB  model.pt\n", large)
    assert "--sync 'typo': No such file" in refusal("--sync", "typo")
    assert "as in --sync . train.py" in refusal("--sync", "train.py")
    assert "give it once" in refusal("--sync", "code", "--sync", "lib")
    assert "git is not on PATH" in machine.run("env", "PATH=/none", DLRUN, "--sync", "code", "true", status=125).stderr
    joined = [
        "--nnodes=2",
        "--node-rank=0",
        "--master-addr=127.0.0.1",
        "--secret-file",
        dlrun.write("secret", "s" * 64),
    ]
    (dlrun.directory / "secret").chmod(0o600)
    assert "--sync cannot be used where each node runs a dlrun" in refusal("--sync", "code", *joined)
    assert not project.copies.exists()


def test_a_sync_that_was_cut_off_leaves_nothing_that_passes_for_a_written_file(project):
    project.write({"a.txt": "1", "z.txt": "last"})
    project.wait_until_settled()
    project.run("true")
    # As after a power cut. The update stops when it needs that content.
    project.blob(b"last").write_bytes(b"")
    (project.copy / "z.txt").unlink()
    project.write({"a.txt": "2", "b.txt": "2"})
    assert "hint: launch the job again" in project.run("true", status=125).stderr
    assert (project.copy / "a.txt").read_text() == "2"
    project.write({"a.txt": "1"})
    (project.folder / "b.txt").unlink()
    done = project.shell("cat *")
    assert (done.stdout, done.stderr) == ("1last", "")


def test_old_copies_lose_all_but_their_written_files(project, dlrun):
    project.write({"train.py": "", "lib/a.py": ""})
    project.shell("echo 1 >saved")
    dlrun.write("other/train.py", "")
    dlrun.run("--sync", ".", "-n1", "true", cwd="other")
    for lock in project.copies.glob("*.store/lock"):
        os.utime(lock, (1, 1))
    dlrun.write("third/train.py", "")
    dlrun.run("--sync", ".", "-n1", "true", cwd="third")
    assert sorted(re.sub("-[0-9a-f]+", "", it.name) for it in project.copies.glob("[!.]*")) == [
        "code",
        "third",
        "third.store",
    ]
    assert [path.name for path in project.copy.iterdir()] == ["saved"]


def test_an_old_copy_keeps_the_lists_by_which_its_checkpoints_are_exchanged(project, dlrun):
    project.shell("echo 1 >saved; echo [] >$DLRUN_SYNC_STORE/runs")
    store = project.copy.with_suffix(".store")
    os.utime(store / "lock", (1, 1))
    dlrun.write("other/train.py", "")
    dlrun.run("--sync", ".", "-n1", "true", cwd="other")
    assert sorted(os.listdir(store)) == ["id", "runs"]
