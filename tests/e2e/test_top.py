"""dlrun-ctl top, in tmux. The rules for rates have unit tests, and the frameworks' own tests look at their steps."""

import os
import re
import signal

from support import wait_until
from support.control import status
from support.gpus import Driver, Gpu
from support.processes import descendants
from support.tmux import Tmux

IDLE = 'echo "up $DLRUN_JOB_ID $$"; exec sleep 600'
# Ranks fail or end when a file appears that is named after their attempt.
TWO_ATTEMPTS = """echo "up $DLRUN_JOB_ID"; read line < gate-$DLRUN_ATTEMPT; exit $((1 - DLRUN_ATTEMPT))"""

PLAIN_DDP = """import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
halves = [torch.optim.SGD([it], lr=0.01) for it in model.parameters()]
def train(steps):
    for _ in range(steps):
        time.sleep(0.1 * dist.get_rank())
        model(torch.ones(2)).sum().backward()
        for optimizer in halves: optimizer.step()
train(7)
print("up", os.environ["DLRUN_JOB_ID"], dist.group.WORLD._get_sequence_number_for_group(), flush=True)
while not os.path.exists("go"): time.sleep(0.02)
train(10**6)
"""


def stop(job):
    job.send_signal(signal.SIGTERM)
    job.wait(-signal.SIGTERM)


def pid_of_top(terminal):
    return next(it.pid for it in descendants(int(terminal.show("#{pane_pid}"))) if it.name == "dlrun-ctl")


def test_it_scrolls_fits_the_window_and_restores_the_terminal(dlrun, machine):
    job = dlrun.start("--simulate", "-N5", "-g8", "sh", "-c", IDLE)
    job_id = job.wait_for(r"^up (\S+)", count=40)[0]
    with Tmux(machine, 100, 14) as terminal:
        terminal.enter(f"stty -g > before; LINES=50 COLUMNS=200 dlrun-ctl top {job_id}")
        terminal.wait_for(
            rf"\Ajob {job_id}: running, attempt 0, \d+s\nlast checkpoint: none\nNODE +RANK +GPU +STEP +STEP/S +WAITING"
            r" +GPU-USE +GPU-MEMORY +COLLECTIVES +STATE\n(sim0 +(\d) +\2 .*\n){8}(sim1 .*\n){2}ranks 0-9 of 40"
        )
        for keys, first in [
            (["Down"], 1),
            (["NPage"], 11),
            (["End", "Down", "Up"], 29),
            (["PPage"], 19),
            (["Home"], 0),
        ]:
            terminal.press(*keys)
            terminal.wait_for(rf"STATE\nsim\d +{first} (.*\n){{10}}ranks {first}-{first + 9} of 40")

        terminal.resize(30, 4)
        terminal.wait_for(r"\Ajob .*\nRANK +STEP +STEP/S +WAITING\n0 +- +- +-\n1 +- +- +-\n\Z")
        terminal.resize(2, 1)
        terminal.wait_for(r"\AR")
        terminal.resize(100, 50)
        terminal.wait_for(r"STATE\n(sim.*\n){40}\n*q quits\n\Z")

        def check_restored(name, ending):
            terminal.wait_for(r"^\$\n*\Z")
            terminal.enter(f"ending=$?; stty -g | cmp - before && echo {name} $ending")
            terminal.wait_for(rf"^{name} {ending}$")
            assert terminal.show("#{alternate_on} #{cursor_flag} #{keypad_cursor_flag}") == "0 1 0"

        def begin(command):
            terminal.enter(command)
            terminal.wait_for(r"q quits\n\Z")

        terminal.press("C-z")
        check_restored("suspended", 128 + signal.SIGTSTP)
        begin("fg")
        terminal.press("q")
        check_restored("quit", 0)
        begin(f"TERM=of-the-future dlrun-ctl top {job_id}")
        terminal.press("C-c")
        check_restored("interrupted", 128 + signal.SIGINT)
        begin(f"dlrun-ctl top {job_id} < /dev/null")
        os.kill(pid_of_top(terminal), signal.SIGTERM)
        check_restored("terminated", 128 + signal.SIGTERM)
        begin(f"trap '' HUP; dlrun-ctl top {job_id}; exit")  # It must not outlive its terminal.
    stop(job)


def test_it_outlasts_a_restart_and_ends_with_the_job(dlrun, machine):
    gates = [machine.directory / f"gate-{attempt}" for attempt in range(2)]
    for gate in gates:
        os.mkfifo(gate)
    job = dlrun.start("-n1", "--max-restarts=1", "sh", "-c", TWO_ATTEMPTS)
    [job_id] = job.wait_for(r"^up (\S+)")
    with Tmux(machine, 100, 20) as terminal:
        terminal.enter(f"dlrun-ctl top {job_id}; echo status $?")
        for attempt, gate in enumerate(gates):
            terminal.wait_for(rf"running, attempt {attempt}(.*\n){{3}}\S+ +0 .* sleeping$")
            gate.write_text("\n")
        job.wait()
        terminal.wait_for(rf"STATE\n.*\njob {job_id} has ended\nstatus 0$")


def test_it_waits_for_a_head_that_is_stopped_and_goes_on_once_that_is_detached(dlrun, machine):
    job = dlrun.start("-n1", "sh", "-c", IDLE)
    [job_id] = job.wait_for(r"^up (\S+)")
    head = job.descendants()[0]
    with Tmux(machine, 100, 10) as terminal:
        terminal.enter(f"dlrun-ctl top {job_id}; echo status $?")
        terminal.wait_for("running, attempt 0")
        head.send_signal(signal.SIGSTOP)
        terminal.wait_for(rf"\Ajob {job_id} does not answer\n(.*\n){{2}}\S+ +0 ")
        head.send_signal(signal.SIGCONT)
        terminal.wait_for("running, attempt 0")
        machine.run("dlrun-ctl", "detach", job_id)
        job.wait()
        age = int(terminal.wait_for(r"attempt 0, (\d+)s")[1])
        terminal.wait_for(rf"running, attempt 0, (?!{age}s)")
        machine.run("dlrun-ctl", "stop", job_id)
        terminal.wait_for(rf"^job {job_id} has ended\nstatus 0$")


def test_a_checkpoints_name_stays_text_and_keeps_its_end(dlrun, machine):
    name = "\x1b]2;forged\x07\x1b[2J\n%%n\u6a21\u578b"
    job = dlrun.start("-n1", f"--output-dir={name}", "sh", "-c", f"dlrun-out checkpoint 1 -- true; {IDLE}")
    [job_id] = job.wait_for(r"^up (\S+)")
    shown = re.escape("/\\x1b]2;forged\\x07\\x1b[2J\\x0a%n") + r"{}/checkpoints/step-00000001-\w{{8}}\n\n?NODE"
    assert re.search(shown.format("\u6a21\u578b"), machine.run("dlrun-ctl", "top", job_id).stdout)
    with Tmux(machine, 100, 10) as terminal:
        for locale, letters in [("C.UTF-8", "\u6a21\u578b"), ("C", r"\?\?")]:
            terminal.enter(f"LC_ALL={locale} dlrun-ctl top {job_id}")
            terminal.wait_for(r"^last checkpoint: \.\.\.\S*" + shown.format(letters))
            assert "forged" not in terminal.show("#{pane_title}")
            terminal.press("q")
            terminal.wait_for(r"^\$\n*\Z")
    stop(job)


def test_each_rank_has_the_figures_of_its_own_gpu_or_mig_instance(dlrun, machine):
    whole, divided = Gpu(0x10), Gpu(0x20, mig=["MIG-0badf00d-1111-2222-3333-444455556666"])
    driver = Driver(dlrun, [whole, divided])
    driver.set(whole, busy=93, memory_busy=40)
    driver.load(whole, 30720, {})
    job = dlrun.start("sh", "-c", IDLE, env=driver.env | {"CUDA_VISIBLE_DEVICES": f"{whole.uuid},{divided.mig[0]}"})
    job_id = job.wait_for(r"^up (\S+)", count=2)[0]
    wait_until(lambda: status(machine, job_id)["ranks"][0]["gpu_percent"], "a reading")
    figures = [
        [it[f"gpu_{key}"] for key in ("percent", "used_bytes", "total_bytes")]
        for it in status(machine, job_id)["ranks"]
    ]
    assert figures == [[93, 30 << 30, 80 << 30], [None, 600 << 20, 80 << 30]]
    rows = [line.split()[1:-1] for line in machine.run("dlrun-ctl", "top", job_id).stdout.splitlines()[-2:]]
    assert rows == [
        ["0", "GPU-10c0ffee", "-", "-", "-", "93%", "30.0G/80.0G", "-"],
        ["1", "MIG-0badf00d", "-", "-", "-", "-", "600M/80.0G", "-"],
    ]
    stop(job)


def test_a_plain_ddp_script_has_steps_and_shows_who_waits(dlrun, machine, torch_env):
    job = dlrun.start("--preload=torch,torch._dynamo", "-n2", dlrun.write("train.py", PLAIN_DDP), env=torch_env)
    job_id, calls = job.wait_for(r"^up (\S+) (\d+)", count=2)[0]

    def counts():
        return [(rank["step"], rank["collectives"]) for rank in status(machine, job_id)["ranks"]]

    wait_until(lambda: counts() == [(7, int(calls))] * 2, lambda: f"other counts than {counts()}")
    machine.write("go", "")

    def shows_rates():
        rows = re.findall(r" \d+ +([\d.]+) +(\d+)% ", machine.run("dlrun-ctl", "top", job_id).stdout)
        return len(rows) == 2 and all(float(rate) > 0 for rate, _ in rows) and int(rows[0][1]) > int(rows[1][1]) + 20

    wait_until(shows_rates, "rank 0 to be seen waiting")
    stop(job)
