"""Restarts whose processes were started ahead. `lib` stands for any installed package, and `einops` for a known one."""

import contextlib
import json
import os
import re
import signal
import textwrap
from pathlib import Path

import pytest

from support import ROOT
from support.cluster import why_no_cluster
from support.command import Machine
from support.gpus import Driver, Gpu
from support.paths import DLRUN
from support.processes import Process, wait_until

LIB = "import os, time\nIMPORTED = time.time()\nIMPORTER = os.getpid()\n"
# The first attempt waits to be killed.
FIRST_ATTEMPT = """
import os, signal
if os.environ["DLRUN_ATTEMPT"] == "0":
    print("first", os.environ["RANK"], os.getpid(), os.getppid())
    signal.pause()
"""
SETTLED = r"standby of .*rank \d (?:has imported|waits)|standbys leave"


class Job:
    def __init__(self, dlrun):
        self.dlrun = dlrun
        self.env = {"PYTHONPATH": dlrun.directory / "site-packages", "PYTHONDONTWRITEBYTECODE": 1}
        self.install("lib", LIB)

    def install(self, name, source):
        return self.dlrun.write(f"site-packages/{name}.py", textwrap.dedent(source))

    def start(self, before, after, *flags, program=("train.py",), ranks=1, settled=SETTLED, standbys=None):
        self.dlrun.write("train.py", textwrap.dedent(before) + FIRST_ATTEMPT + textwrap.dedent(after))
        self.running = self.dlrun.start(f"-n{ranks}", "-v", "--max-restarts=1", *flags, *program, env=self.env)
        found = self.running.wait_for(r"^first (\d+) (\d+) (\d+)$", count=ranks)
        self.ranks = [(int(pid), int(agent)) for _, pid, agent in sorted(found)]
        if settled:
            self.running.wait_for(settled, stream="stderr", count=standbys or ranks)
        return self

    def standbys(self):
        def is_one(process):
            with contextlib.suppress(OSError):
                return b":standby" in Path(f"/proc/{process.pid}/environ").read_bytes()

        return [it.pid for it in self.running.descendants() if it.name.startswith("python") and is_one(it)]

    def restart(self):
        """What the second attempt prints."""
        os.kill(self.ranks[0][0], signal.SIGKILL)
        self.running.close_stdin()
        self.said = self.running.wait().stderr
        return [line for line in self.running.lines if not line.startswith("first ")]


@pytest.fixture
def job(dlrun):
    return Job(dlrun)


@pytest.mark.parametrize("guard", [[], ["--audit-writes"]])
def test_a_restart_has_imported_ahead_with_each_ranks_variables(job, guard):
    job.install("einops", LIB + "LOCAL = os.environ['LOCAL_RANK']\nprint('imported')")
    job.install("tqdm", LIB + "import threading\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()")
    job.dlrun.write("own.py", "import einops\nwith open('own.log', 'a') as log: log.write('x')")
    script = "import own, einops as lib\ndef step(): import tqdm; return tqdm\nlazy = step()"
    after = "print(os.environ['RANK'], lib.LOCAL, lib.IMPORTER, max(lib.IMPORTED, lazy.IMPORTED))"
    job.start(script, after, *guard, ranks=2, settled="has imported up to signal")
    standbys = job.standbys()
    assert [Path(f"/proc/{pid}/oom_score_adj").read_text() for pid in standbys] == ["1000\n"] * 2
    assert (job.dlrun.directory / "own.log").read_text() == "xx"
    for pid in standbys:
        os.kill(pid, signal.SIGUSR1)  # As Slurm sends it to every process.
    fault = job.dlrun.write("fault", "").stat().st_mtime + 0.1
    lines = job.restart()
    ranks = [line.split() for line in lines if line != "imported"]
    assert [words[:2] for words in ranks] == [["0", "0"], ["1", "1"]]
    assert sorted(int(words[2]) for words in ranks) == sorted(standbys)
    assert all(float(words[3]) < fault for words in ranks)
    assert lines.count("imported") == 4
    assert "left running" not in job.said


def test_a_rank_that_was_started_ahead_is_like_a_fresh_one(job):
    job.dlrun.write("portrait.py", (ROOT / "tests/programs/python/portrait.py").read_text())
    after = """
        import portrait
        print(os.sched_getscheduler(0), open("/proc/self/oom_score_adj").read().strip(), os.stat)
        portrait.show()
    """
    usual = job.start("import lib", after, "--preload=none", settled=None).restart()[::-1]
    assert "standby" not in job.said
    ahead = job.start("import lib", after).restart()[::-1]
    assert "was started ahead" in job.said
    assert ahead[1] == usual[1]
    fresh, portrait = json.loads(usual[0]), json.loads(ahead[0])
    portrait["hooks"][0].remove("Recorder")
    del portrait["variables in /proc"]["DLRUN_RECORD_IMPORTS"]
    for part in fresh:
        assert portrait[part] == fresh[part], part


ATTEMPT = "os.environ['DLRUN_ATTEMPT']"
READS = "SEEN = os.environ.get('MODE')"
# The script up to its import, the library, what that must have seen, and what -v says.
ORDERS = {
    "a constant variable": ("os.environ['MODE'] = 'a'", READS, "a", "has imported up to"),
    "a computed variable": (f"os.environ['MODE'] = {ATTEMPT}", READS, "1", "reads MODE, which the script sets"),
    "a variable that only a restart sets": (
        f"if {ATTEMPT} == '1': os.environ['MODE'] = 'b'",
        "import ctypes\nget = ctypes.CDLL(None).getenv\nget.restype = ctypes.c_char_p\nSEEN = get(b'MODE')",
        "b'b'",
        "reads MODE, which the script sets",
    ),
    "a variable that both set": ("os.environ['MODE'] = 'a'", "SEEN = os.environ['MODE'] = 'b'", "b", "sets MODE"),
    "a variable of the attempt": ("", f"SEEN = {ATTEMPT}", "1", "within einops, whose import reads DLRUN_ATTEMPT"),
    "a copy of the variables": ("", "COPY = dict(os.environ)\nSEEN = COPY['DLRUN_ATTEMPT']", "1", "keeps a copy of"),
    "a patch": ("import json\njson.dumps = len", "from json import dumps\nSEEN = dumps.__name__", "len", "json.dumps"),
    "a library's patch": (
        "import other\nother.go()",
        "from json import dumps\nSEEN = dumps.__name__",
        "len",
        "what other changes",
    ),
    "a seed": ("import random\nrandom.seed(1)", "import random\nSEEN = random.randrange(99)", "17", "generator"),
    "logging": (
        "import logging\nlogging.basicConfig(level=10)",
        "import logging\nlogging.basicConfig(level=40)\nSEEN = logging.root.level",
        "10",
        "changes the root logger",
    ),
    "a directory": ("os.chdir('/')", "SEEN = os.getcwd()", "/", "changes the working directory"),
    "a search path": (
        "sys.path.insert(0, 'more/site-packages')",
        "import other, sys\nSEEN = other.WHICH",
        "more",
        "has imported up to",
    ),
    "a module of the user's": ("", "import own\nSEEN = own.ATTEMPT", "1", "own.py, which is not installed"),
    "a file of the script's": (f"open('f', 'w').write({ATTEMPT})", "SEEN = open('f').read()", "1", "may have written"),
}


@pytest.mark.parametrize("case", ORDERS)
def test_an_import_sees_what_the_script_has_done_before_it(job, case):
    preamble, library, seen, said = ORDERS[case]
    job.install("einops", LIB + library)
    job.install("other", "import json\nWHICH = 'first'\ndef go(): json.dumps = len")
    job.dlrun.write("more/site-packages/other.py", "WHICH = 'more'")
    job.dlrun.write("own.py", f"import os\nATTEMPT = {ATTEMPT}")
    script = f"import os, sys\nassert 'MODE' not in os.environ and 'more/site-packages' not in sys.path\n{preamble}\n"
    assert job.start(script + "import einops", "print(einops.SEEN)", settled=said).restart() == [seen]


@pytest.mark.parametrize("before", ["from json import dumps", "import os\ndumps = os.environ.get('MODE')"])
def test_a_line_of_the_script_does_not_see_what_a_later_import_changes(job, before):
    job.install("lib", "import json, os\njson.dumps = os.environ['MODE'] = 'changed'")
    assert job.start(f"{before}\nimport lib", "print(dumps == 'changed')").restart() == ["False"]


@pytest.mark.parametrize("name", ["lib", "einops"])
def test_a_module_of_a_branch_that_the_restart_does_not_take_is_not_imported(job, name):
    job.install(name, "import json\njson.dumps = len")
    job.install("tqdm", LIB)
    script = f"import json, os, tqdm\nif {ATTEMPT} == '0':\n    import {name}"
    assert job.start(script, "print(json.dumps.__name__)").restart() == ["dumps"]
    assert "was started ahead" in job.said


def test_a_module_of_a_function_that_the_restart_does_not_call_changes_no_setting(job):
    job.install("numpy", "ERRORS = 'warn'\ndef geterr(): return ERRORS")
    job.install("einops", "import numpy\nnumpy.ERRORS = 'raise'")
    script = f"import numpy, os\ndef prepare(): import einops\nif {ATTEMPT} == '0': prepare()"
    assert job.start(script, "print(numpy.geterr())", settled="changes what numpy.geterr gives").restart() == ["warn"]


def test_an_import_does_nothing_beside_the_running_attempt(job):
    job.install("lib", LIB + "with open('log', 'a') as log: log.write('x')")
    job.start("import lib", "", settled="waits within lib, whose import changes")
    assert (job.dlrun.directory / "log").read_text() == "x"
    job.restart()
    assert (job.dlrun.directory / "log").read_text() == "xx"
    assert "was started ahead" in job.said


def test_a_standby_does_not_start_the_gpus_driver(job):
    job.env |= Driver(job.dlrun, [Gpu(0x10)]).env
    job.install("lib", "import ctypes\nSTATUS = ctypes.CDLL('libcuda.so.1').cuInit(0)")
    job.start("import lib", "print(lib.STATUS)", settled="waits within lib, whose import starts the GPU's driver")
    assert job.restart() == ["0"]
    assert "was started ahead" in job.said


@pytest.mark.parametrize("file", ["site-packages/lib.py", "lib.py", "train.py", "checkpoint"])
def test_a_file_that_has_changed_is_read_afresh(job, file):
    job.install("lib", "import os\nSEEN = os.environ.get('MODE', 'new' if os.path.exists('checkpoint') else 'old')")
    job.start("import lib", "print(lib.SEEN)")
    script = "import os\nos.environ['MODE'] = 'new'\nimport lib\nprint(lib.SEEN)"
    job.dlrun.write(file, script if file == "train.py" else "SEEN = 'new'")
    assert job.restart() == ["new"]
    assert re.search(f"imports afresh: .*/{file} has changed", job.said)


@pytest.mark.parametrize(("before", "rest"), [("", "import own"), ("open('log', 'a')", "os.environ['MASTER_PORT']")])
def test_a_fault_during_an_import_does_not_begin_it_again(job, before, rest):
    in_a_standby = """
if BEGUN_AHEAD := os.sched_getscheduler(0) == os.SCHED_BATCH:
    import tempfile
    tempfile.mkdtemp(prefix="gate", dir=".")
    while os.sched_getscheduler(0) == os.SCHED_BATCH:  # It notices its release at an import.
        time.sleep(0.01)
        try: import absent
        except ImportError: pass
"""
    job.install("einops", LIB + in_a_standby + rest)
    job.dlrun.write("own.py", "")
    job.start(f"{before}\nimport einops", "print(einops.BEGUN_AHEAD)", settled=None)
    wait_until(lambda: list(job.dlrun.directory.glob("gate*")), "the standby to come to the import")
    assert job.restart() == ["True"]


def test_a_killed_standby_harms_nothing(job):
    os.kill(*job.start("import lib", "print('again')").standbys(), signal.SIGKILL)
    job.running.wait_for("a standby was killed", stream="stderr")
    assert job.restart() == ["again"]


def test_a_standby_gives_way_when_memory_is_short(job):
    if reason := why_no_cluster():
        pytest.skip(reason)
    memory = "MemTotal: 10000000 kB\nMemAvailable: {} kB\n"
    job.dlrun.write("meminfo", memory.format(9000000))
    with_that_memory = ["unshare", "--mount", "sh", "-c", 'mount --bind meminfo /proc/meminfo && exec "$@"', "sh"]
    job.dlrun = Machine(job.dlrun.directory, [*with_that_memory, DLRUN])
    (standby,) = job.start("import lib", "print('again')").standbys()
    job.dlrun.write("meminfo", memory.format(1000000))
    job.running.wait_for("no standby: memory is short", stream="stderr")
    wait_until(lambda: not Process.find(standby), "the standby to end")
    assert job.restart() == ["again"]


def test_nothing_of_a_standby_outlives_the_job(job):
    job.env["TMPDIR"] = job.dlrun.write("tmp/.keep", "").parent
    job.install("lib", "import tempfile\nFOLDER = tempfile.TemporaryDirectory(prefix='lib')")
    (standby,) = job.start("import lib, signal, sys\nsignal.signal(15, lambda *_: sys.exit())", "").standbys()
    assert len(list(job.env["TMPDIR"].glob("lib*"))) == 2
    job.running.send_signal(signal.SIGTERM)
    job.running.wait(None)
    assert not Process.find(standby)
    assert not list(job.env["TMPDIR"].glob("lib*"))


def test_a_script_under_a_wrapper_restarts_plainly(job):
    job.dlrun.write("run.sh", "#!/bin/sh\necho wrapper\npython train.py\n")
    lines = job.start("import lib", "print('again')", program=["./run.sh"], settled="no standby").restart()
    assert lines == ["again", "wrapper", "wrapper"]


def test_a_spare_has_imported_ahead_and_a_rank_that_has_moved_knows_it(job):
    job.install("lib", LIB + "RANK = os.environ['RANK']")
    flags = ["--simulate", "-N2", "--spares=1", "--node-timeout=2"]
    for lost, afresh in [(1, False), (0, True)]:
        after = "print(os.environ['RANK'], lib.RANK, lib.IMPORTER)"
        standbys = job.start("import lib", after, *flags, ranks=2, standbys=3).standbys()
        os.kill(job.ranks[lost][1], signal.SIGKILL)
        ranks = [line.split() for line in job.running.wait().lines if not line.startswith("first")]
        assert [words[:2] for words in ranks] == [["0", "0"], ["1", "1"]]
        assert int(ranks[1][2]) in standbys
        assert ("imports afresh: RANK has changed" in job.running.stderr) == afresh


def test_a_standby_adds_to_the_modules_that_the_user_has_named(job):
    job.install("more", LIB)
    after = "print(lib.IMPORTER == more.IMPORTER == os.getpid())"
    assert job.start("import lib, more", after, "--preload=lib").restart() == ["True"]


def test_auto_preloads_what_the_program_imported_last_time(job):
    job.install("lib", LIB + READS)
    job.install("personal", "import os\nRANK = os.environ['RANK']")
    script = "import os\nos.environ['MODE'] = 'a'\nimport lib, personal\n"
    script += "print(personal.RANK, lib.SEEN, 'fresh' if lib.IMPORTER == os.getpid() else 'forked')"
    job.dlrun.write("train.py", script)

    def run():
        return job.dlrun.run("-n2", "-v", "--preload=auto", "train.py", env=job.env)

    assert run().lines == ["0 a fresh", "1 a fresh"]
    for is_known in [False, True]:
        done = run()
        assert done.lines == ["0 a forked", "1 a forked"]
        assert ("leaves personal to each rank" in done.stderr) != is_known
    job.dlrun.write("train.py", script.replace("'a'", "'b'"))
    assert run().lines == ["0 b fresh", "1 b fresh"]
    assert run().lines == ["0 b forked", "1 b forked"]
