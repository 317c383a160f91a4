"""The stacks that --hang-timeout takes."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import DLRUN, Machine, wait_until
from support.layouts import NO_GPUS, outlast, printed_pids
from support.paths import TORCH_PREFIX

# More can be named, as in DLRUN_TEST_PYTHONS=/opt/3.13/bin/python:/opt/3.14/bin/python.
PYTHONS = ["python", "/usr/bin/python3", str(TORCH_PREFIX / "bin" / "python")]
PYTHONS += filter(None, os.environ.get("DLRUN_TEST_PYTHONS", "").split(":"))

MANY_LINES = "\n" * 300

# It writes down the stack as Python itself sees it, and blocks on that same line with the GIL held.
WITNESS = f"""import ctypes, json, os, sys, threading, time, traceback
def note():
    frames = traceback.extract_stack(sys._getframe(1))[::-1]
    with open("expected" + os.environ["RANK"], "w") as file:
        json.dump([dict(file=it.filename, line=it.lineno, function=it.name) for it in frames], file)
    os.write(1, b"up %d\\n" % os.getpid())
def données():
    note(); ctypes.PyDLL(None).sleep(600)
def 生成(last):
{MANY_LINES}
    yield données() if last else 0
class 𠀀Model:
    def __init__(self, last):
        {"last += 0; " * 200}
        self.values = sorted([1], key=lambda _: [
            value
            for value in 生成(last)
        ])
def build():
    for step in range(200):
        𠀀Model(step == 199)
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
build()
"""

NATIVE = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void save(void) { for (;;) pause(); }
static void reduce(void) { for (;;) pause(); }
int main(void) {
  printf("up %d\\n", getpid());
  fflush(stdout);
  if (atoi(getenv("RANK")) == 1) save();
  reduce();
}
"""


def hang(dlrun, *argv, ranks=1, env=None, meanwhile=lambda pids: None):
    """The job, and the cause in its report. Each rank prints "up PID" once it is where it stays."""
    # The empty lines count as progress until then, however slow the machine is.
    ticking = '(until [ -e ready ]; do echo; sleep 0.05; done &); exec "$@"'
    flags = ["-q", f"-n{ranks}", "--hang-timeout=1.5", "--grace=0.1", "--report=report.json"]
    job = dlrun.start(*flags, "/bin/sh", "-c", ticking, "sh", *argv, env=NO_GPUS | (env or {}))
    meanwhile(printed_pids(job, "up", ranks))
    dlrun.write("ready", "")
    job.wait(124)
    return job, json.loads((dlrun.directory / "report.json").read_text())["cause"]


def witnessed(dlrun):
    return json.loads((dlrun.directory / "expected0").read_text())


def functions(cause):
    (group,) = cause["stacks"]
    return [frame["function"] for frame in group["frames"]]


def only_tools(dlrun, *names):
    """Variables under which PATH has these programs, and no other debugger."""
    (folder := dlrun.directory / "bin").mkdir(exist_ok=True)
    for name in ["env", "setsid", "sleep", *names]:
        (folder / name).symlink_to(shutil.which(name) or pytest.skip(f"{name} is not installed"))
    return {"PATH": folder}


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    program = tmp_path_factory.mktemp("native") / "train"
    program.with_suffix(".c").write_text(NATIVE)
    subprocess.run(["cc", "-g", "-o", "train", "train.c"], cwd=program.parent, check=True)
    return program


@pytest.fixture
def may_attach():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and int(scope.read_text()) > (2 if os.geteuid() == 0 else 0):
        pytest.skip("kernel.yama.ptrace_scope keeps debuggers from attaching")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_stack_is_the_one_that_python_sees(dlrun, python):
    if not (python == "python" or os.path.exists(python)):
        pytest.skip(f"{python} is not set up: run ./dev setup")
    _, cause = hang(dlrun, python, dlrun.write("a földer/train.py", WITNESS), ranks=2)
    assert cause["stacks"] == [{"ranks": [0, 1], "frames": witnessed(dlrun)}]


def test_a_stopped_rank_has_a_stack(dlrun):
    _, cause = hang(
        dlrun,
        *[
            "python",
            "-c",
            "import os, time\ndef rest(): os.write(1, b'up %d\\n' % os.getpid()); time.sleep(600)\nrest()",
        ],
        meanwhile=lambda pids: os.kill(pids[0], signal.SIGSTOP),
    )
    assert ("is stopped" in cause["summary"], functions(cause)) == (True, ["rest", "<module>"])


def test_a_rank_that_spins_has_a_stack(dlrun):
    script = """import os
def inner(): return [0 for _ in range(3)]
def spin():
    os.write(1, b"up %d\\n" % os.getpid())
    while True: inner()
spin()"""
    assert functions(hang(dlrun, "python", "-c", script)[1])[-2:] == ["spin", "<module>"]


def test_a_deep_stack_keeps_both_ends(dlrun):
    script = """import os, time
def rest(): os.write(1, b"up %d\\n" % os.getpid()); time.sleep(600)
def down(depth): down(depth - 1) if depth else rest()
down(900)"""
    assert functions(hang(dlrun, "python", "-c", script)[1]) == ["rest", *["down"] * 198, "<module>"]


@pytest.mark.parametrize(
    ("wrapper", "outermost"),
    [
        (["sh", "-c", "python -c 'import time; time.sleep(600)' & python train.py | cat"], "train.py"),
        (["python", "-c", "import subprocess; subprocess.run('python train.py; :', shell=True)"], "<string>"),
    ],
    ids=["shell", "python"],
)
def test_the_stack_is_neither_a_wrappers_nor_a_data_loaders(dlrun, wrapper, outermost):
    script = """import os, time
def load(): ballast = b"x" * 60_000_000; time.sleep(600)
def train(): ballast = b"x" * 20_000_000; os.write(1, b"up %d\\n" % os.getpid()); time.sleep(600)
train() if os.fork() else load()"""
    dlrun.write("train.py", script)
    (group,) = hang(dlrun, *wrapper)[1]["stacks"]
    assert group["frames"][0] == {"file": str(dlrun.directory / "train.py"), "line": 3, "function": "train"}
    assert group["frames"][-1]["file"].endswith(outermost)


@pytest.mark.parametrize(
    ("rank_0", "culprit", "words"),
    [("report()", 2, "is not where the others are"), ("atexit.register(rest); 1 / 0", 0, "has raised an exception")],
    ids=["survived", "fatal"],
)
def test_only_an_exception_that_ended_the_script_outweighs_the_stacks(dlrun, rank_0, culprit, words):
    script = f"""import atexit, os, time, traceback
def rest(): os.write(1, b"up %d\\n" % os.getpid()); time.sleep(600)
def report():
    try: 1 / 0
    except Exception: traceback.print_exc()
if os.environ["RANK"] == "0": {rank_0}
if os.environ["RANK"] == "2": rest()
rest()"""
    _, cause = hang(dlrun, "python", "-c", script, ranks=4)
    assert (cause["rank"], words in cause["summary"]) == (culprit, True)


def test_a_python_whose_file_is_gone_has_a_stack(dlrun):
    copy = shutil.copy("/usr/bin/python3", dlrun.directory / "renamed")
    argv = [copy, dlrun.write("train.py", WITNESS)]
    _, cause = hang(dlrun, *argv, env={"PYTHONHOME": "/usr"}, meanwhile=lambda _: os.remove(copy))
    assert cause["stacks"][0]["frames"] == witnessed(dlrun)


@pytest.mark.parametrize("tool", ["eu-stack", "gdb"])
def test_native_ranks_are_told_apart_by_a_tool(dlrun, native, may_attach, tool):
    job, cause = hang(dlrun, "/bin/sh", "-c", f"{native}; :", ranks=3, env=only_tools(dlrun, tool))
    assert cause["rank"] == 1
    assert "rank 1 is at train.c:4 in save; ranks 0, 2 are at train.c:5 in reduce" in job.stderr.replace(
        f"{native.parent}/", ""
    )


def test_without_a_tool_the_lack_of_native_stacks_is_explained(dlrun, native):
    _, cause = hang(dlrun, native, env=only_tools(dlrun))
    assert cause["lines"] == ["no stacks: it is not Python, and PATH has no eu-stack or gdb"]


def test_tools_that_are_refused_or_print_nonsense_are_named(dlrun, native):
    dlrun.write("bin/eu-stack", "#!/bin/sh\necho 'ptrace: Operation not permitted.' >&2; exit 1")
    dlrun.write("bin/gdb", "#!/bin/sh\n/usr/bin/head -c 3000000 /dev/zero")
    _, cause = hang(dlrun, native, env=only_tools(dlrun))
    assert cause["lines"] == [
        "no stacks: it is not Python; eu-stack may not attach (see kernel.yama.ptrace_scope); gdb showed no stack"
    ]


def test_a_tool_that_hangs_does_not_hold_up_the_verdict(dlrun, native):
    dlrun.write("bin/gdb", "#!/bin/sh\nexec sleep 600")
    timed_out = "echo 'gloo: Timed out waiting' >&2; exit 1"
    script = f"[ $RANK = 0 ] && exec {native}; until [ -e go ]; do sleep 0.02; done; {timed_out}"
    job = dlrun.start("-n2", "/bin/sh", "-c", script, env=NO_GPUS | only_tools(dlrun))
    job.wait_for("^up")
    dlrun.write("go", "")
    assert "did not come to where the others waited for it" in job.wait(124).stderr


def test_a_rank_at_a_real_pdb_prompt_is_not_hung(dlrun):
    script = """import os, time
def wait():
    print(42)
    while not os.path.exists("go"): time.sleep(0.02)
breakpoint()
print("went on")"""
    dlrun.write("train.py", script)
    job = dlrun.start("-q", "-n1", "--hang-timeout=1", "--stall-warning=0.4", "train.py", env=NO_GPUS)
    job.wait_for(r"\(Pdb\) ")
    outlast(0.7)
    # No prompt shows while a command runs, so only the stack tells of the debugger.
    job.write("wait()\n")
    job.wait_for("42$")
    outlast(0.7)
    dlrun.write("go", "")
    job.write("continue\n")
    assert (job.wait().stdout.endswith("went on\n"), job.stderr) == (True, "")


def test_a_live_job_goes_on_after_its_stacks_were_taken(dlrun, may_attach):
    dlrun.write("train.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)")
    script = "echo job $DLRUN_JOB_ID; [ $RANK = 0 ] && exec cat; exec python train.py"
    job = dlrun.start("-q", "-n2", "sh", "-c", script, env=NO_GPUS)
    job_id = job.wait_for(r"^job (\S+)$", count=2)[0]
    stacks = [DLRUN.with_name("dlrun-ctl"), "stacks", job_id]
    machine = Machine(dlrun.directory)
    wait_until(lambda: re.search(r"(?s)(?=.* in \w*read).*train.py:2 in <module>", machine.run(*stacks).stdout))
    job.write("still here\n")
    job.wait_for("^still here$")
    job.close_stdin()
    dlrun.write("go", "")
    assert job.wait().stderr == ""
