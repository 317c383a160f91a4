"""--preload. conftest.py also runs other files' tests with it."""

import json
import os
import re
import shutil
import signal
import textwrap
from pathlib import Path

import pytest

from support import ROOT
from support.gpus import Driver, Gpu, split_machine
from support.paths import BUILD
from support.processes import Process, wait_until
from support.topologies import describe

PORTRAIT = (ROOT / "tests/programs/python/portrait.py").read_text()
COUNTED = "import os\nIMPORTER = os.getpid()\nwith open('.cache-imports', 'a') as log: print(os.getpid(), file=log)\n"
SAY_HOW = "import os, counted; print('fresh' if counted.IMPORTER == os.getpid() else 'forked')"


@pytest.fixture
def job(dlrun):
    dlrun.write("counted.py", COUNTED)
    return dlrun


def imports(job):
    return [int(pid) for pid in (job.directory / ".cache-imports").read_text().split()]


def write(job, name, source):
    return job.write(name, textwrap.dedent(source))


def portraits(job, *argv, **options):
    """Of the forked ranks, which must equal those of fresh ones."""
    job.write("portrait.py", PORTRAIT)
    found = []
    for flags in [[], ["--preload=counted,portrait"]]:
        done = job.run("-n2", *flags, *argv, input="for rank 0", **options)
        assert done.stderr == ""
        found.append(sorted(map(json.loads, done.stdout.splitlines()), key=lambda it: it["variables"]["RANK"]))
    for fresh, forked in zip(*found, strict=True):
        for part in fresh:
            assert forked[part] == fresh[part], part
    assert len(found[0]) == 2
    assert len(imports(job)) == 3
    return found[1]


SHOW = "import counted, portrait; portrait.show()"


@pytest.mark.parametrize(
    "argv",
    [
        ["show.py", "a b", ""],
        ["-m", "show", "x"],
        ["python", "-OWignore", "-X", "utf8", "show.py"],
        ["python", "-uc", SHOW, "x"],
        ["--expand", "show.py", "--rank={rank}", "x"],
        ["./entry", "x"],
        ["linked/show.py"],
        ["python", "."],
        ["-x", "PYTHONPATH=/nowhere", "-x", "LD_PRELOAD=libm.so.6", "show.py"],
    ],
    ids=" ".join,
)
def test_a_forked_rank_is_like_a_fresh_one(job, argv):
    for name in ["show.py", "__main__.py"]:
        job.write(name, SHOW)
    job.write("entry", f"#!/usr/bin/env python3\n{SHOW}")
    (job.directory / "linked").mkdir()
    (job.directory / "linked/show.py").symlink_to("../show.py")
    assert [it["input"] for it in portraits(job, *argv)] == ["for rank 0", ""]


def test_what_an_import_changes_stays_changed(job):
    changes = """
import signal, sys
sys.path.insert(0, "/vendored")
os.environ.update(ADDED="1", LOCAL_RANK="9")
signal.signal(signal.SIGUSR1, print)
os.umask(0o77)
os.chdir("/")
"""
    job.write("counted.py", COUNTED + changes)
    job.write("show.py", SHOW)
    for portrait in portraits(job, "show.py"):
        assert (portrait["path"][0], portrait["variables"]["LOCAL_RANK"]) == ("/vendored", "9")


def test_the_users_sitecustomize_runs_before_the_imports(job):
    job.write("site/sitecustomize.py", "import builtins; builtins.CUSTOM = True")
    job.write("counted.py", COUNTED + "assert CUSTOM")
    job.write("show.py", SHOW)
    (portrait, _) = portraits(job, "show.py", env={"PYTHONPATH": job.directory / "site"})
    assert portrait["sitecustomize"] == str(job.directory / "site/sitecustomize.py")


def test_each_rank_is_bound_to_its_own_cpus(job):
    sockets = split_machine()
    env = Driver(job, [Gpu(0x10), Gpu(0x20)]).env | describe(job, sockets) | {"HWLOC_THISSYSTEM": 1}
    job.write("show.py", SHOW)
    first, second = portraits(job, "--gpu-bind=one", "show.py", env=env)
    assert first["cpus"] != second["cpus"]
    assert first["variables"]["CUDA_VISIBLE_DEVICES"] != second["variables"]["CUDA_VISIBLE_DEVICES"]

    job.write("pins.py", "import os; os.sched_setaffinity(0, range(os.cpu_count()))")
    done = job.run("-n2", "--preload=pins", "python", "-c", "", env=env)
    assert "leaves pins to each rank: its import binds threads to CPUs" in done.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("sys.exit(7)", 7), ("sys.exit('why')", 1), ("1 / 0", 1), ("raise KeyboardInterrupt", 130), ("(", 1)],
)
def test_a_rank_ends_as_a_fresh_one_does(job, ending, status):
    write(job, "noisy.py", """
        import atexit, sys
        print("out"); print("err", file=sys.stderr)
        atexit.register(print, "the import's exit handler")
    """)  # fmt: skip
    thread = "threading.Thread(target=lambda: (threading.main_thread().join(), print('thread'))).start()"
    job.write("train.py", f"import atexit, noisy, sys, threading\natexit.register(print, 'own')\n{thread}\n{ending}")
    fresh, forked = (job.run("-n1", *flags, "train.py", status=status) for flags in [[], ["--preload=noisy"]])
    assert forked.stdout.endswith(fresh.stdout)
    assert forked.stderr.endswith(fresh.stderr)
    if ending != "(":  # Then a fresh rank imports nothing.
        assert (forked.stdout, forked.stderr) == (fresh.stdout, fresh.stderr)
        assert forked.stdout == "out\nthread\nown\nthe import's exit handler\n"


LAST_WORD = "class Last:\n    def __del__(self, write=os.write): write(1, b'finalised')\nlast = Last()"


@pytest.mark.parametrize(
    ("module", "script"),
    [
        ("", "file = open('/dev/stdout', 'w'); file.write('finalised')"),
        ("", "counted.file = open('/dev/stdout', 'w'); counted.file.write('finalised')"),
        ("", LAST_WORD),
        (LAST_WORD, ""),
    ],
)
def test_what_is_left_at_exit_is_finalised(job, module, script):
    cycle = "def refers_to_the_globals(): pass\n"
    job.write("counted.py", f"{COUNTED}{cycle}{module}")
    job.write("train.py", f"import os, counted\n{cycle}{script}")
    for flags in [[], ["--preload=counted"]]:
        done = job.run("-n1", *flags, "train.py")
        assert (done.stdout.strip(), done.stderr) == ("finalised", "")


def test_ranks_share_neither_entropy_nor_a_position_in_a_file(job):
    job.write("words", "first\nsecond\n")
    job.write("reader.py", "import multiprocessing, random\nfile = open('words', 'rb', 0)\nfile.readline()")
    key = "multiprocessing.current_process().authkey.hex()"
    code = f"from reader import *; print(file.readline().strip().decode(), random.random(), {key})"
    words, numbers, keys = zip(
        *map(str.split, job.run("-n3", "--preload=reader", "python", "-c", code).lines), strict=True
    )
    assert words == ("second",) * 3
    assert len(set(numbers)) == len(set(keys)) == 3


def test_a_seed_that_an_import_chose_stays(job):
    job.write("seeded.py", "import random; random.seed(7); random.random()")
    argv = ["python", "-c", "from seeded import *; print(random.random())"]
    assert job.run("-n2", "--preload=seeded", *argv).lines == job.run("-n2", *argv).lines


UNFIT = {
    "os.environ.get('LOCAL_RANK')": "reads LOCAL_RANK, which differs from rank to rank",
    "import inner": "reads RANK, which differs from rank to rank (in inner)",
    "ctypes.CDLL(None).getenv(b'PMI_RANK')": "reads PMI_RANK",
    "KEPT = dict(os.environ)": "reads ",
    "int(os.environ.copy()['RANK'])": "reads RANK",
    "os.environ.copy()['RANK'] == '0'": "reads RANK",
    "sys.argv[1:]": "reads sys.argv",
    "threading.Thread(target=signal.pause, daemon=True).start()": "starts a thread",
    "CHILD = subprocess.Popen('cat', stdin=-1)": "starts a process",
    "MEMORY = mmap.mmap(-1, 1)": "maps shared memory",
    "FILE = open('log', 'w')": "keeps {directory}/log open",
    "sys.stdin.read()": "reads stdin",
    "os.dup2(1, 2)": "redirects or closes stdin, stdout or stderr",
    "signal.alarm(600)": "sets a timer",
    "import tempfile; FOLDER = tempfile.TemporaryDirectory()": "makes a temporary folder",
    "ctypes.CDLL('libcuda.so.1').cuInit(0)": "starts CUDA",
    "if 'DLRUN_TRY' not in sys.modules: raise OSError('no luck')": "fails (OSError: no luck)",
    "if 'DLRUN_TRY' not in sys.modules: os.abort()": "ends the process, which was killed by SIGABRT",
}
PRELUDE = "import ctypes, mmap, os, signal, subprocess, sys, threading\n"


@pytest.mark.parametrize("deed", UNFIT)
def test_an_unfit_module_is_named_and_left_to_the_ranks(job, deed):
    job.write("inner.py", "import os; RANK = os.getenv('RANK')")
    job.write("unfit.py", PRELUDE + deed)
    job.write(
        "train.py",
        f"import sys; sys.modules['DLRUN_TRY'] = sys; assert 'unfit' not in sys.modules; import unfit; {SAY_HOW}",
    )
    env = (
        {"LD_LIBRARY_PATH": Driver(job, []).env["LD_LIBRARY_PATH"]} if "cuda" not in deed else Driver(job, [Gpu(1)]).env
    )
    done = job.run(
        "--nproc-per-node=2", "--oversubscribe", "--preload=unfit,counted", "--expand", "train.py", "{rank}", env=env
    )
    assert done.lines == ["forked"] * 2
    assert (
        f"--preload leaves unfit to each rank: its import {UNFIT[deed].format(directory=job.directory)}" in done.stderr
    )


def test_harmless_imports_are_preloaded(job):
    deeds = """
OWN = {name: value for name, value in os.environ.items() if name.startswith("MY_")}
subprocess.run(["true"], env=os.environ.copy())
SIZE, NAME = int(os.environ["WORLD_SIZE"]), sys.argv[0]
LOG, NOISE = open("log", "a"), open("/dev/urandom", "rb")
thread = threading.Thread(); thread.start(); thread.join()
ctypes.CDLL("libcuda.so.1")
"""
    job.write("counted.py", COUNTED + PRELUDE + deeds)
    job.write("train.py", SAY_HOW)
    done = job.run("-n2", "--preload=counted", "--expand", "train.py", "{rank}", env=Driver(job, [Gpu(1), Gpu(2)]).env)
    assert (done.lines, done.stderr) == (["forked"] * 2, "")


@pytest.mark.parametrize("guard", ["--audit-writes", "--writer-only=t.log"])
def test_a_guard_sees_each_rank_make_an_imports_writes(job, guard):
    job.write("logs.py", "import logging; logging.basicConfig(filename='t.log')")
    job.write("train.py", f"import logs, logging, os; logging.error(os.environ['RANK']); {SAY_HOW}")
    done = job.run("-n2", guard, "--preload=logs,counted", "train.py")
    assert done.lines == ["forked"] * 2
    assert f"leaves logs to each rank: its import changes '{job.directory}/t.log'" in done.stderr
    if guard == "--audit-writes":
        assert "write conflict on 't.log'" in done.stderr
    else:
        assert (job.directory / "t.log").read_text() == "ERROR:root:0\n"


@pytest.mark.parametrize(
    ("preamble", "printed", "said"),
    [
        ("os.environ['MODE'] = 'wide'", "wide fresh", "begin again: the script sets MODE before it imports counted"),
        ("sys.path.insert(0, 'other')", "other fresh", "begin again: the script changes sys.path to find another"),
        ("os.environ['OTHER'] = '1'; sys.path.insert(0, 'none')", "plain forked", None),
        ("import counted; os.environ['MODE'] = 'wide'", "plain forked", None),
        ("kept = os.pipe(); os.environ['MODE'] = 'wide'", "plain forked", "warning: the script sets MODE"),
    ],
)
def test_what_a_script_sets_before_its_import_counts(job, preamble, printed, said):
    job.write("counted.py", COUNTED + "MODE = os.environ.get('MODE', 'plain')")
    job.write("other/counted.py", COUNTED + "MODE = 'other'")
    job.write("train.py", f"import os, sys\n{preamble}\nimport counted; print(counted.MODE, end=' '); {SAY_HOW}")
    done = job.run("-n2", "--preload=counted", "train.py")
    assert done.lines == [printed] * 2
    assert said in done.stderr if said else done.stderr == ""


def test_a_rank_begins_again_where_it_first_began(job):
    job.write("counted.py", COUNTED + "MODE = os.environ.get('MODE'); os.chdir('/')")
    job.write("train.py", "import os; os.environ['MODE'] = 'wide'; import counted; print(counted.MODE)")
    assert job.run("-n1", "--preload=counted", "python", "train.py").lines == ["wide"]


def test_a_read_of_the_rank_is_stopped_before_it_can_be_acted_on(job):
    job.write("joins.py", "import os\nrank = os.environ['RANK']\nopen('joined', 'a').write(rank)")
    job.run("-n2", "--preload=joins", "python", "-c", "import joins")
    assert sorted((job.directory / "joined").read_text()) == ["0", "1"]


@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        (["sh", "-c", "python train.py"], "'sh' is not a Python program"),
        (["python", "-E", "train.py"], "-E' does not let dlrun in"),
        (["python", "-S", "train.py"], "-S' does not let dlrun in"),
        (["wrapped/python", "train.py"], "wrapped/python' does not let dlrun in"),
    ],
)
def test_a_program_that_cannot_be_forked_runs_once_for_each_rank(job, argv, reason):
    job.write("wrapped/python", '#!/bin/sh\npython "$@"; exit $?')
    job.write("train.py", SAY_HOW)
    done = job.run("-n2", "--preload=counted", *argv)
    assert done.lines == ["fresh"] * 2
    assert len(imports(job)) == 2
    assert re.fullmatch(f"dlrun: on .*: --preload is off: .*{reason}.*\n", done.stderr)


@pytest.mark.parametrize("value", ["", "a,,b", "train.py", "a b", "a/b", ".a"])
def test_a_bad_name_is_refused(dlrun, value):
    assert "Python modules as they are imported" in dlrun.run(f"--preload={value}", "true", status=125).stderr


def test_the_plan_lists_the_modules(dlrun):
    argv = ["--dry-run", "-n1", "--preload=a, b.c", "--preload=a"]
    assert "Preloaded: a, b.c\n" in dlrun.run(*argv, "true").stdout
    assert json.loads(dlrun.run(*argv, "--json", "true").stdout)["preload"] == ["a", "b.c"]


FAIL_ONCE = """
import os, signal, sys, counted
if os.environ["DLRUN_ATTEMPT"] == "0":
    {}
    signal.pause()
print(os.environ["DLRUN_ATTEMPT"], counted.IMPORTER, *getattr(counted, "SEEN", ""))
"""
EXIT = "if os.environ['RANK'] == '0': sys.exit(1)"


def test_a_restart_forks_from_the_same_parent(job):
    job.write("train.py", FAIL_ONCE.format(EXIT))
    done = job.run("-n2", "--preload=counted", "--max-restarts=1", "train.py")
    (parent,) = imports(job)
    assert done.lines == [f"1 {parent}"] * 2
    assert "left running" not in done.stderr


def test_a_restart_imports_again_if_the_import_has_read_what_changed(job):
    job.write("counted.py", COUNTED + "SEEN = os.environ['TORCHELASTIC_RESTART_COUNT']")
    job.write("train.py", FAIL_ONCE.format(EXIT))
    done = job.run("-n2", "--preload=counted", "--max-restarts=1", "train.py")
    _, second = imports(job)
    assert done.lines == [f"1 {second} 1"] * 2


def test_a_killed_parent_harms_no_rank_and_is_replaced(job):
    job.write("train.py", FAIL_ONCE.format("print('pid', os.getpid())"))
    running = job.start("-n2", "--preload=counted", "--max-restarts=1", "train.py")
    ranks = running.wait_for(r"pid (\d+)", count=2)
    (parent,) = imports(job)
    os.kill(parent, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{parent}").exists(), "the parent to be reaped")
    assert all(Process.find(int(pid)) for pid in ranks)
    os.kill(int(ranks[0]), signal.SIGKILL)
    assert running.wait().stdout.count(f"1 {imports(job)[1]}\n") == 2


def test_a_job_that_cannot_restart_lets_go_of_the_parent(job):
    running = job.start("-n1", "--preload=counted", "python", "-c", "print('up'); input()")
    running.wait_for("up")
    wait_until(lambda: not Process.find(imports(job)[0]), "the parent to end")
    running.write("\n")
    running.wait()


@pytest.mark.parametrize("guard", [[], ["--audit-writes"]])
def test_a_spare_has_imported_before_it_is_needed(job, guard):
    job.write("train.py", FAIL_ONCE.format("print('agent', os.environ['RANK'], os.getppid())"))
    flags = ["--simulate", "-N2", "--nproc-per-node=2", "--spares=1", "--max-restarts=1", "--node-timeout=2", *guard]
    running = job.start(*flags, "--preload=counted", "train.py")
    (agent,) = running.wait_for(r"agent 3 (\d+)")
    wait_until(lambda: len(imports(job)) == 3, "each of the three nodes to import")
    os.kill(int(agent), signal.SIGKILL)
    parents = re.findall(r"^1 (\d+)$", running.wait().stdout, re.MULTILINE)
    assert len(imports(job)) == 3
    assert len(parents) == 4
    assert len(set(parents)) == 2


STUCK = "import signal, sys\nif 'started' not in sys.modules: open('importing', 'w').close(); signal.pause()"


def test_ctrl_c_ends_an_import(job):
    job.write("stuck.py", STUCK)
    running = job.start("-n2", "--preload=stuck", "python", "-c", "")
    wait_until((job.directory / "importing").exists, "the import")
    running.send_signal(signal.SIGINT)
    assert "--preload" not in running.wait(None).stderr
    assert running.status in (130, -signal.SIGINT)


def test_an_import_that_never_ends_is_given_up(job):
    job.write("stuck.py", STUCK)
    done = job.run("-n2", "--preload=stuck", "--start-timeout=3", "python", "-c", "print('ran')")
    assert done.lines == ["ran"] * 2
    assert "--preload leaves stuck to each rank: its import takes more than 3s (--start-timeout)" in done.stderr


def test_a_hang_shows_the_ranks_own_stacks(job):
    source = "import os, signal\nif os.environ['RANK'] == '1': signal.pause()\nsignal.pause()"
    job.write("train.py", source)
    done = job.run("-n3", "--preload=counted", "--hang-timeout=3", "--report=report.json", "train.py", status=124)
    assert "rank 1 on" in done.stderr
    stacks = json.loads((job.directory / "report.json").read_text())["cause"]["stacks"]
    lines = {tuple(group["ranks"]): [frame["line"] for frame in group["frames"]] for group in stacks}
    assert lines == {(1,): [2], (0, 2): [3]}


def test_the_client_can_be_preloaded(python_job):
    script = """
        import types
        job.barrier("all")
        job.begin_checkpoint(1).commit_after(types.SimpleNamespace(result=threading.main_thread().join))
        forgotten = job.begin_checkpoint(2)
        job.barrier("all have begun")
        """
    done = python_job.check(script, "--preload=dlrun")
    assert "--preload" not in done.stderr
    assert done.stderr.count("step 2 was begun and never committed") == python_job.world_size
    assert [manifest["step"] for manifest in python_job.manifests()] == [1]


def test_an_installation_may_have_a_space_or_a_colon_in_its_path(job, machine):
    prefix = job.directory / "a b:c"
    for folder in ["bin", "lib", "share"]:
        shutil.copytree(BUILD / folder, prefix / folder)
    done = machine.run(prefix / "bin/dlrun", "-n2", "--preload=counted", "python", "-c", SAY_HOW)
    assert (done.lines, done.stderr) == (["forked"] * 2, "")


TORCH_JOB = """
import json, os, numpy, torch, torch.distributed as dist
class Ranks(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return int(os.environ["RANK"])
if __name__ == "__main__":
    dist.init_process_group("gloo")
    total = sum(torch.utils.data.DataLoader(Ranks(), num_workers=1, multiprocessing_context="fork"))
    dist.all_reduce(total)
    print(json.dumps([total.item(), torch.get_num_threads(), torch.rand(1).item(), numpy.random.rand()]))
    dist.destroy_process_group()
"""


def test_pytorch_is_preloaded_and_lightning_is_not(job, lightning_env):
    job.write("train.py", TORCH_JOB)
    done = job.run("-n3", "--preload=torch,lightning.fabric", "-v", "train.py", env=lightning_env, timeout=200)
    assert re.search("--preload leaves lightning.fabric to each rank: its import reads (LOCAL_)?RANK", done.stderr)
    assert "forking the ranks after importing torch\n" in done.stderr
    totals, threads, *draws = zip(*map(json.loads, done.lines), strict=True)
    assert (totals, threads) == ((6,) * 3, (1,) * 3)
    assert [len(set(drawn)) for drawn in draws] == [3, 3]


def test_a_lone_rank_keeps_its_thread_pools_and_the_seeds_of_the_import(job, torch_env):
    job.write("seeded.py", "import numpy, torch; torch.manual_seed(1); numpy.random.seed(1)")
    code = """from seeded import *
print(torch.initial_seed(), numpy.random.rand() == numpy.random.RandomState(1).rand(), torch.get_num_threads())
print(*[float((ones @ ones)[0, 0]) for ones in (torch.ones(300, 300), numpy.ones((300, 300)))])
"""
    env = torch_env | {"OMP_NUM_THREADS": 2, "MKL_DYNAMIC": "false"}
    done = job.run("-n1", "--preload=seeded", "python", "-c", code, env=env, timeout=200)
    assert (done.stdout, done.stderr) == ("1 True 2\n300.0 300.0\n", "")
