"""--wrap, with real tools."""

import json
import pstats
import signal

import pytest

from support import wait_until
from support.paths import USER_TOOLS
from support.remote import the_error

GDB = "gdb -nx -batch -ex run -ex bt"
slow = pytest.mark.slow
needs_py_spy = pytest.mark.skipif(not USER_TOOLS.exists(), reason="py-spy is not set up: run ./dev test-slow")

# Each with the file that it writes at its end, and a text that is in it.
TOOLS = [
    pytest.param("strace -I1 -c -o out", b"total", id="strace"),
    pytest.param("python -m cProfile -o out", b"train.py", id="cProfile"),
    pytest.param(f"{GDB} -ex 'shell echo ended >out'", b"ended", id="gdb"),
    pytest.param("valgrind --tool=none -v --log-file=out", b"Command", id="valgrind", marks=slow),
    pytest.param(f"{USER_TOOLS}/bin/py-spy record -i -o out --", b"<svg", id="py-spy", marks=[slow, needs_py_spy]),
]

SAVES = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.2)  # A tool that had the signal too would end it meanwhile.
    print("saved")
    sys.exit()
def wait_here():
    while True:
        time.sleep(0.05)
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, lambda *_: print("heard"))
print("up", "_dlrun_hooks" in sys.modules)
wait_here()
"""


@pytest.mark.parametrize(("tool", "text"), TOOLS)
def test_signals_reach_the_script_and_the_tool_writes_its_file(dlrun, tool, text):
    dlrun.write("train.py", SAVES)
    job = dlrun.start("--wrap", f"0:{tool}", "train.py")
    job.wait_for("^up True", timeout=200)
    job.send_signal(signal.SIGUSR1)
    job.wait_for("^heard")
    job.send_signal(signal.SIGTERM)
    assert job.wait(None).stdout.count("saved") == 1
    assert text in (dlrun.directory / "out").read_bytes()


@pytest.mark.parametrize(
    "tool",
    [TOOLS[0].values[0], *(pytest.param(it.values[0], marks=[slow, *it.marks]) for it in TOOLS[1:3] + TOOLS[4:])],
)
def test_a_hang_is_found_with_the_scripts_stack(dlrun, tool):
    dlrun.write("train.py", "import time\ndef wait_here():\n    time.sleep(999)\nwait_here()\n")
    limit = "1s" if tool.startswith("strace") else "15s"
    assert "wait_here" in dlrun.run("--hang-timeout", limit, "--wrap", f"0:{tool}", "train.py", status=124).stderr


def test_a_python_profiler_writes_its_file_when_another_rank_fails(dlrun):
    script = "import os, time\nif os.environ['RANK'] == '0':\n    open('up', 'w').close()\n    time.sleep(999)\n"
    dlrun.write("train.py", script + "while not os.path.exists('up'):\n    time.sleep(0.01)\nos._exit(3)\n")
    dlrun.run("-n2", "--wrap", "0:python -m cProfile -o r{rank}.prof", "-m", "train", status=3)
    assert "train.py" in str(pstats.Stats(str(dlrun.directory / "r0.prof")).stats)


def test_a_program_that_starts_after_the_stop_is_stopped_too(dlrun):
    dlrun.write("late", '#!/bin/bash\n: >begun\nuntil [ -e go ]; do read -t 0.02; done\n"$@"\necho "status $?"\n')
    job = dlrun.start("--grace=5m", "--wrap=0:./late", "sleep", "999")
    wait_until((dlrun.directory / "begun").exists)
    job.send_signal(signal.SIGTERM)
    job.wait_for("stopping", stream="stderr")
    dlrun.write("go", "")
    assert job.wait(None).stdout == "status 143\n"


def test_only_the_named_ranks_are_wrapped_and_the_others_are_still_forked(dlrun):
    dlrun.write("train.py", "import os, sys\nprint(os.environ['RANK'], os.getenv('BY'), 'csv' in sys.modules)\n")
    flags = ["-n3", "--preload=csv", "--wrap", "0,2:env 'BY=a {rank}'", "--wrap", "2:env BY=b{attempt}"]
    assert dlrun.run(*flags, "train.py").lines == ["0 a 0 False", "1 None True", "2 b0 False"]
    assert "\nWrapped: ranks 0, 2 in env BY=a {rank}\n" in dlrun.run("--dry-run", *flags, "train.py").stdout
    ranks = json.loads(dlrun.run("--dry-run", "--json", *flags, "train.py").stdout)["ranks"]
    assert [rank["wrap"] for rank in ranks[:2]] == [[["env", "BY=a 0"]], []]


def test_a_restart_wraps_again_while_the_other_rank_has_a_standby(dlrun):
    script = "import os, time, iniconfig\nprint(os.environ['RANK'], os.getenv('BY'))\n"
    wait = "if os.environ['DLRUN_ATTEMPT'] == '0':\n    while not os.path.exists('fail'):\n        time.sleep(0.02)\n"
    dlrun.write("train.py", script + wait + "    os._exit(1)\n")
    job = dlrun.start("-v", "-n2", "--max-restarts=1", "--wrap=0:env BY={attempt}", "train.py")
    job.wait_for("standby of rank 1 (has imported|waits)", stream="stderr")
    dlrun.write("fail", "")
    assert job.wait().lines == ["0 0", "0 1", "1 None", "1 None"]
    assert "standby of rank 0" not in job.stderr


def test_a_tool_does_not_hide_a_failure(dlrun):
    dlrun.run("--wrap", f"0:{GDB}", "sh", "-c", "exit 3", status=3)
    dlrun.write("careless", '#!/bin/sh\n"$@"\nexit 0\n')
    dlrun.write("train.py", "raise ValueError('bad batch')\n")
    assert "dlrun:   ValueError: bad batch" in dlrun.run("--wrap=0:./careless", "train.py", status=1).stderr


@pytest.mark.parametrize(
    "tool", ["./careless", "python -m cProfile -o out", pytest.param(TOOLS[4].values[0], marks=TOOLS[4].marks)]
)
@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("raise SystemExit(3)", 3),
        ("os._exit(4)", 4),
        ("os._exit(0)", 0),
        ("os.fork() or sys.exit(5); os.wait(); subprocess.run([sys.executable, '-c', 'exit(6)'])", 0),
        ("os.kill(os.getpid(), 9)", None),
    ],
)
def test_a_script_keeps_its_status_and_pickles_its_classes_under_a_tool(dlrun, tool, end, status):
    dlrun.write("careless", '#!/bin/sh\n"$@"\nexit 0\n')
    start = "import os, pickle, subprocess, sys, time\nclass Settings: pass\npickle.loads(pickle.dumps(Settings()))\n"
    dlrun.write("train.py", f"{start}time.sleep({0.5 * ('py-spy' in tool)})\n{end}\n")
    done = dlrun.run("--wrap", f"0:{tool}", "train.py", status=None)
    if status is None:
        assert done.status != 0
        assert "was killed" in done.stderr
    else:  # Now and then py-spy fails by itself as its child ends.
        assert done.status == (1 if "No child processes" in done.stderr else status)


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]], ids=["script", "module"])
def test_a_script_under_cprofile_can_spawn_its_own_functions(dlrun, program):
    pool = "with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.apply(work))"
    dlrun.write("train.py", f"import multiprocessing\ndef work(): return 7\nif __name__ == '__main__':\n    {pool}\n")
    assert dlrun.run("--wrap=0:python -m cProfile -o out", *program).stdout == "7\n"


@slow
def test_gdb_takes_commands_and_its_prompt_is_no_hang(dlrun):
    job = dlrun.start(
        "-n2", "--hang-timeout=4s", "--wrap=1:gdb -q -nx", "--stdin=1", "sh", "-c", "kill -0 $$", terminal=True
    )
    job.wait_for(r"\(gdb\) ")
    job.write("starti\nshell sleep 12\ncontinue\n")
    job.wait_for("exited normally")
    job.write("quit\n")
    job.wait()


@pytest.mark.parametrize(
    ("wrap", "message", "status"),
    [
        ("1:absent -x", "--wrap: 'absent' was not found on ", 127),
        ("1:./broken", "broken' is missing on ", 126),
        ("2:env", "--wrap names rank 2, but the job has 2 ranks", 125),
        ("strace -o a:b", "give ranks or all, a colon and a command", 125),
        ("1:gdb", "its rank has no input", 125),
        ("0:", "a command after the colon", 125),
        ("0:env {rank_dir}", "{rank_dir} needs an output directory", 125),
        ("all:python -m cProfile", "needs a script or a module", 125),
    ],
)
def test_a_wrong_wrapper_starts_no_worker(dlrun, wrap, message, status):
    dlrun.write("broken", "#!/absent/perl\n")
    done = dlrun.run("-n2", "--wrap", wrap, "python", "-c", "print('ran')", status=status)
    assert message in the_error(done)
    assert done.stdout == ""


def test_a_check_finds_a_missing_wrapper(dlrun):
    assert (
        "--wrap: 'absent' was not found on the node"
        in dlrun.run("--check", "--wrap=0:absent", "true", status=125).stdout
    )
