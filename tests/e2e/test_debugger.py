"""A debugger's prompt in any rank, on a real terminal and without one."""

import json
import os
import re
import signal
import termios

import pytest

from support import wait_until
from support.layouts import NO_GPUS, outlast
from support.shell import CTRL_BACKSLASH, CTRL_C, CTRL_D, CTRL_Z, Shell

PYTHONS = ["python", *filter(None, os.environ.get("DLRUN_TEST_PYTHONS", "").split(":"))]
JOB = "DLRUN_FAN_OUT=2 dlrun --simulate -N3 --nproc-per-node 1"
UP, LEFT, TAB = "\x1b[A", "\x1b[D", "\t"
PRELUDE = """import os, pdb, sys, threading, time
rank = int(os.environ["RANK"])
def await_file(name):
    while not os.path.exists(name): time.sleep(0.02)
"""


@pytest.fixture
def shell(machine):
    return Shell(machine)


def modes(shell):
    with open(f"/proc/{shell.terminal.pid}/fd/0") as terminal:
        return termios.tcgetattr(terminal)


def ask(shell, keys, answer):
    """Types at the prompt, and waits for the answer and the next prompt."""
    before = len(shell.terminal.stdout)
    shell.type(keys)
    wait_until(
        lambda: re.search(answer + r".*\(Pdb\) \Z", shell.terminal.stdout[before:], re.S),
        lambda: f"{answer!r} from {shell.terminal}",
    )


def start(machine, shell, script, command=f"{JOB} train.py"):
    machine.write("train.py", PRELUDE + script)
    ask(shell, command + "\n", "is in the debugger")


@pytest.mark.parametrize("python", PYTHONS)
def test_a_remote_rank_has_editing_history_and_a_ctrl_c_of_its_own(machine, shell, python):
    usual = modes(shell)
    script = """import builtins, signal
signal.signal(signal.SIGINT, lambda *_: os._exit(9))
if rank == 2:
    builtins.print, sys.stdout = lambda *_, **__: None, open(os.devnull, "w")
    breakpoint()
    learning_rate = 7000
    learning_rate += 1
    os.write(1, b"handler %r\\n" % signal.getsignal(signal.SIGINT).__name__)
else:
    await_file("speak")
    print("chatter", rank)
"""
    with shell:
        start(machine, shell, script, f"{JOB} --hang-timeout 1 {python} train.py")
        assert re.search(r"rank 2 on sim2 is in the debugger at train.py:(9|10)", shell.terminal.stdout)
        ask(shell, f"p rank + 4100{LEFT}{LEFT}5\r", "41502")
        ask(shell, f"{UP}0\r", "415002")
        ask(shell, "until 11\r", r"learning_rate \+= 1")
        ask(shell, f"p learning_r{TAB}\r", "7000")
        shell.type("os.write(1, b'be' b'gun'); await_file('never')\r")
        shell.expect("begun")
        ask(shell, CTRL_C, "KeyboardInterrupt")

        shell.type("p 6000 +")
        shell.expect("p 6000 +")
        machine.write("speak", "")
        shell.terminal.wait_for(r"chatter \d\r\n(?:chatter \d\r\n)?\(Pdb\) p 6000 \+\Z")
        shell.expect("chatter", 2)
        outlast(0.6)
        ask(shell, " 1\r", "6001")
        shell.type("continue\r")
        assert shell.status() == 0
        assert modes(shell) == usual
    assert "handler '<lambda>'" in shell.terminal.stdout
    assert shell.terminal.stdout.count("is in the debugger") == 1


@pytest.mark.parametrize("python", PYTHONS)
def test_ranks_at_one_breakpoint_take_turns_and_quit_ends_the_job(machine, shell, python):
    script = 'await_file(f"go{rank}")\npdb.set_trace()\nfirst = 1\nsecond = 2\nawait_file("never")\n'
    machine.write("go0", "")
    with shell:
        start(machine, shell, script, f"{JOB} --max-restarts 3 --stdin 1 --show-ranks 0 {python} train.py")
        machine.write("go1", "")
        machine.write("go2", "")
        shell.expect("ranks 1, 2 wait for the prompt")
        ask(shell, "n\rp rank + 500\r", r"\n500\r")
        ask(shell, "c\rp rank + 500\r", r"rank 1 on sim1 is in the debugger.*rank 2 waits.*\n501\r")
        shell.type(CTRL_D)
        wait_until(lambda: "from its debugger" in shell.terminal.stdout or "[y/n]" in shell.terminal.stdout)
        if "[y/n]" in shell.terminal.stdout:  # Python 3.14 asks.
            shell.type("y\r")
        assert shell.status() == 1
    assert "rank 1 on sim1 was ended from its debugger" in shell.terminal.stdout
    assert not re.search("restart 1|rank 2 on sim2", shell.terminal.stdout)


def test_a_step_that_waits_for_another_rank_passes_the_prompt_on(machine, shell):
    script = 'if rank: await_file("go")\nbreakpoint()\nopen(f"at{rank}", "w"); await_file(f"at{1 - rank}")\npass\n'
    with shell:
        start(machine, shell, script, "dlrun -n2 train.py")
        machine.write("go", "")
        shell.expect("rank 1 waits")
        ask(shell, "n\r", r"rank 1 on \S+ is in the debugger")
        ask(shell, "c\r", r"rank 0 on \S+ is in the debugger at train.py:8")
        shell.type("c\r")
        assert shell.status() == 0


def test_a_post_mortem_in_a_thread_gets_the_terminal_when_the_output_is_in_a_file(machine, shell):
    script = """def work():
    try: 1 / 0
    except ZeroDivisionError: pdb.post_mortem()
thread = threading.Thread(target=work)
thread.start(); thread.join()
print("went on")
"""
    with shell:
        start(machine, shell, script, "dlrun -n1 --stdin none train.py >log 2>&1")
        ask(shell, f"nonsense{CTRL_C}p 800 + 1\r", "801")
        shell.type("q\r")
        assert shell.status() == 0
    assert (machine.directory / "log").read_text() == "went on\n"


def test_the_keyboard_goes_back_to_the_job_after_continue(machine, shell):
    script = """breakpoint()
try:
    print("got", input("name? "))
    await_file("never")
except KeyboardInterrupt:
    print("saved")
"""
    usual = modes(shell)
    with shell:
        start(machine, shell, script, "dlrun -n1 train.py")
        shell.type(CTRL_Z)
        assert shell.status() == 128 + signal.SIGTSTP
        shell.foreground()
        wait_until(lambda: modes(shell) != usual)
        shell.type("c\r")
        shell.expect("name? ")
        wait_until(lambda: modes(shell) == usual)
        shell.type("me\n")
        shell.expect("got me")
        shell.type(CTRL_C)
        assert shell.status() == 130
    assert "saved" in shell.terminal.stdout


def test_what_is_typed_ahead_reaches_the_prompt_in_order(machine, shell):
    script = """import select
if rank == 0:
    print("started")
    select.select([0], [], [])
    open("typed", "w")
if rank == 2:
    await_file("typed"); breakpoint(); pass
    await_file("go"); breakpoint(); pass
    open("done", "w")
await_file("done")
"""
    machine.write("train.py", PRELUDE + script)
    with shell:
        shell.type(f"{JOB} train.py\n")
        shell.expect("started")
        shell.type("p rank + 500\np rank")
        shell.terminal.wait_for(r"^502\s+\(Pdb\) p rank\Z")
        ask(shell, " + 600\r", r"\n602\r")
        shell.type("c\rp rank + 700\r")
        outlast(1)
        machine.write("go", "")
        shell.expect("702")
        shell.type("c\r")
        assert shell.status() == 0


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize(
    "ending",
    ["atexit.register(linger); stop()", "try: stop()\n    finally: linger()"],
    ids=["raised", "handling"],
)
def test_a_rank_that_is_slow_to_leave_after_quit_is_not_restarted(dlrun, python, ending):
    script = f"""import atexit
def stop():
    breakpoint()
    pass
def linger(): open("left", "w"); await_file("never")
if rank == 1:
    {ending}
await_file("left")
raise RuntimeError("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 9ms for recv operation to complete")
"""
    dlrun.write("train.py", PRELUDE + script)
    done = dlrun.run("-n2", "--max-restarts=1", python, "train.py", input="q\ny\n", status=1)
    assert re.search(r"rank 1 on \S+ was ended from its debugger", done.stderr)
    assert "Timed out" in done.stderr
    assert "restart 1" not in done.stderr


def test_a_job_in_the_background_asks_for_fg(machine, shell):
    machine.write("train.py", "breakpoint()\npass\n")
    with shell:
        shell.run("dlrun -n1 train.py &")
        shell.expect("fg gives you the debugger's prompt")
        assert shell.run("(exit 5)") == 5
        ask(shell, "fg\n", "")
        shell.type("c\r")
        assert shell.status() == 0


@pytest.mark.parametrize(
    ("victim", "status"), [("keys", 131), ("rank", 137), ("agent", 125), ("head", 125), ("front", 137)]
)
def test_the_terminal_gets_its_modes_back_however_the_job_ends(machine, victim, status):
    machine.write("train.py", "breakpoint()\npass\n")
    # Unlike an interactive bash, this shell does not mend the terminal.
    script = (
        "trap : QUIT; ulimit -c 0; stty -g; dlrun -n1 train.py; echo status $?; until [ -e go ]; do sleep 0.02; done"
    )
    job = machine.start("sh", "-c", script, terminal=True, env=NO_GPUS)
    job.wait_for(r"\(Pdb\) ")

    def present():
        return machine.run("stty", "-g", "-F", f"/proc/{job.pid}/fd/0").stdout.strip()

    usual = job.stdout.split()[0]
    assert present() != usual
    front, head, _, agent, rank = job.descendants()
    processes = {"front": front, "head": head, "agent": agent, "rank": rank}
    job.write(CTRL_BACKSLASH) if victim == "keys" else processes[victim].kill()
    job.wait_for(f"status {status}")
    wait_until(lambda: present() == usual)
    machine.write("go", "")
    job.wait()


@pytest.mark.parametrize("python", PYTHONS)
def test_piped_commands_reach_any_rank_and_the_rest_stays_for_the_script(dlrun, python):
    dlrun.write("mine.py", "import pdb, sys\ndef stop(): pdb.Pdb().set_trace(sys._getframe(1))\n")
    script = """if rank == 1:
    breakpoint()
    open("go", "w")
if rank == 0:
    await_file("go")
    print("read", input())
    breakpoint()
    print("end")
"""
    dlrun.write("train.py", PRELUDE + script)
    commands = "p rank + 500\nc\ndata\np rank + 600\nc\n"
    flags = ["--simulate", "-N2", "--nproc-per-node=1", "--show-ranks=0"]
    done = dlrun.run(*flags, python, "train.py", input=commands, env={"PYTHONBREAKPOINT": "mine.stop"})
    assert re.findall(r"\b(501|read data|600|end)$", done.stdout, re.M) == ["501", "read data", "600", "end"]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("stdin", ["ended", "silent", "none"])
def test_a_forgotten_breakpoint_ends_the_job_in_plain_words(dlrun, stdin, python):
    dlrun.write("train.py", PRELUDE + "if rank == 1: breakpoint()\nawait_file('never')\n")
    flags = {"ended": [], "silent": ["--start-timeout=3"], "none": ["--stdin=none"]}[stdin]
    job = dlrun.start("-n2", "--max-restarts=3", "--report=report.json", *flags, python, "train.py", env=NO_GPUS)
    if stdin == "ended":
        job.close_stdin()
    assert "dlrun has no terminal" in job.wait(1).stderr
    report = json.loads((dlrun.directory / "report.json").read_text())
    assert re.fullmatch(r"rank 1 on \S+ reached a breakpoint, with nobody at the prompt", report["cause"]["summary"])
    assert (len(report["attempts"]), report["hint"][:21]) == (1, "remove the breakpoint")


def test_ranks_at_the_prompt_and_behind_it_are_shown_as_debugged(dlrun, machine):
    dlrun.write("train.py", "import os\nprint('job', os.environ['DLRUN_JOB_ID'])\nbreakpoint()\npass\n")
    job = dlrun.start("-n2", "train.py", env=NO_GPUS)
    job.wait_for("waits for the prompt", stream="stderr")
    assert machine.run("dlrun-ctl", "status", job.wait_for(r"job (\S+)")[0]).stdout.count("debugged") == 2
    job.write("c\nc\n")
    job.wait()
