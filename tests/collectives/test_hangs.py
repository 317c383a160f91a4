"""Deadlocks, waits and stragglers in real PyTorch jobs. Each job has several, as its start is what costs time."""

import json
import re

from support import BUILD, ROOT
from support.hangs import SCRIPT, STRAGGLER, draw_case

FLAGS = ["--preload=torch", "--grace=1", "--report=report.json"]
CTL = BUILD / "bin" / "dlrun-ctl"
TIMEOUT = 200

DEADLOCKS = """import datetime, os, torch, torch.distributed as dist
import nccl_waiting
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if attempt >= 2: nccl_waiting.pose_as("nccl2" if attempt == 2 else "nccl")
dist.init_process_group("gloo")
rank, total, other = dist.get_rank(), torch.ones(4), dist.new_group()
try:
    for step in range(8):
        if (attempt, step) == (1, 1): dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2))
        if (attempt, rank, step) != (0, 1, 3): dist.all_reduce(total)
        if (attempt, rank, step) != (1, 2, 7): dist.all_reduce(total)
        if attempt >= 2 and (attempt, rank, step) != (2, 0, 5): nccl_waiting.enqueue("all_reduce", total, group=other)
        nccl_waiting.synchronize()
        if (attempt, rank, step) == (3, 1, 5): raise ValueError("bad batch")
finally:
    if attempt != 1 or rank == 2: dist.barrier()
"""


def report_of(machine):
    return json.loads((machine.directory / "report.json").read_text())


def test_deadlocks_end_their_attempts_and_name_the_rank_at_fault(dlrun, torch_env):
    dlrun.write("train.py", DEADLOCKS)
    env = torch_env | {"PYTHONPATH": ROOT / "tests" / "doubles"}
    flags = ["-n3", "--max-restarts=3", "--stall-warning=0"]
    done = dlrun.run(*FLAGS, *flags, "train.py", env=env, status=124, timeout=TIMEOUT)
    causes = [attempt["cause"] for attempt in report_of(dlrun)["attempts"]]
    assert [(cause["kind"], cause["rank"]) for cause in causes] == [("hang", rank) for rank in (1, 2, 0, 1)]
    skipped, _, cycle, raised = causes

    assert skipped["collective"] == {
        "group": "default",
        "sequence": 16,
        "calls": [
            {"name": "barrier", "ranks": [1], "size": None, "place": "train.py:16"},
            {"name": "all_reduce", "ranks": [0, 2], "size": "4 x float32", "place": "train.py:11"},
        ],
        "missing": [],
    }
    assert "rank 1 is in barrier #16 at train.py:16; ranks 0, 2 are in all_reduce #16 at train.py:11" in done.stderr
    assert "their calls parted earlier: rank 1 called all_reduce #7 at train.py:11" in done.stderr
    assert (cycle["collective"]["group"], cycle["collective"]["missing"]) == ("1", [0])
    assert raised["lines"][-1] == "rank 1 is handling ValueError: bad batch"


WAITS = """import ctypes, os, threading, time
def log():
    while True: print(time.sleep(0.5) or "memory: fine", flush=True)
def save_model():
    while not os.path.exists("go"): time.sleep(0.05)
threading.Thread(target=log, daemon=True).start(); import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 1: save_model()
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0: ctypes.PyDLL(None).sleep(3600)
dist.barrier()
"""


def test_waits_are_explained_and_only_the_hang_timeout_ends_one_although_a_thread_prints(dlrun, torch_env):
    dlrun.write("train.py", WAITS)
    job = dlrun.start(
        "--report=report.json", "-n2", "--stall-warning=2", "--hang-timeout=20", "train.py", env=torch_env
    )
    job.wait_for(r"rank 0 has waited \d+s for rank 1 on", stream="stderr", timeout=TIMEOUT)
    job.wait_for(r"rank 1 is saving, at \S*train.py:5 in save_model$", stream="stderr")
    dlrun.write("go", "")
    job.wait(124, TIMEOUT)
    assert re.search(r"rank 0 is in a call that holds Python's interpreter lock, at \S*train.py:11 in", job.stderr)
    assert job.stderr.count("has waited") == 2
    assert report_of(dlrun)["cause"]["rank"] == 0


def test_a_wrong_size_right_after_the_start_is_blamed_on_its_rank(dlrun, torch_env):
    case = draw_case(["other size"], 0, 0, [3]) | {"model": "plain", "rank": 1, "step": 5, "step_time": 0}
    case |= {"elements": 8, "timeout": 0}
    dlrun.run(*FLAGS, "-n3", SCRIPT, json.dumps(case), env=torch_env, status=None, timeout=TIMEOUT)
    assert report_of(dlrun)["cause"]["rank"] == 1


def test_a_wrong_size_is_blamed_on_its_rank_if_that_is_on_its_way_out_when_the_abort_is_noticed(dlrun, torch_env):
    case = draw_case(["other size"], 0, 0, [3]) | {"model": "plain", "rank": 1, "step": 5, "step_time": 0}
    case |= {"elements": 8, "timeout": 0}
    script = f"""import atexit, os, runpy, time
atexit.register(lambda: [open("left" + os.environ["RANK"], "w"), time.sleep(600)])
runpy.run_path("{SCRIPT}", run_name="__main__")
"""
    dlrun.write("slow.py", script)
    late = 'python slow.py "$0"; until [ -e left1 ]; do sleep 0.02; done; kill -ABRT $$'
    dlrun.run(
        "--grace=1", "--report=report.json", "-n3", "sh", "-c", late, json.dumps(case), env=torch_env, status=None
    )
    assert report_of(dlrun)["cause"]["rank"] == 1


def test_without_a_flight_recorder_that_is_said_and_ranks_that_all_receive_are_found_by_their_stacks(dlrun, torch_env):
    script = """import torch, torch.distributed as dist
for name in ("_dump_fr_trace_json", "_dump_nccl_trace_json"): vars(torch._C._distributed_c10d).pop(name, None)
dist.init_process_group("gloo")
dist.recv(torch.ones(1), 1 - dist.get_rank())
"""
    job = dlrun.start(*FLAGS, "-n2", "--stall-warning=2", dlrun.write("train.py", script), env=torch_env)
    job.wait_for(r"0, 1 seem to wait for other ranks\n.*0, 1 are at \S*train.py:4 in", stream="stderr", timeout=TIMEOUT)
    job.send_signal(15)
    assert job.wait(-15).stderr.count("this PyTorch has no flight recorder") == 1


def test_a_straggler_is_named_with_its_line_and_kept_in_the_status_and_the_report(dlrun, machine, torch_env):
    case = draw_case(["slow"], 0, 0, [2]) | {"model": "plain", "step_time": 0.2, "delay": 0.2}
    job = dlrun.start(*FLAGS, "-n2", SCRIPT, json.dumps(case), env=torch_env)
    (line,) = job.wait_for(r"^struck (\d+)", timeout=TIMEOUT)
    ((rank, _, reason),) = job.wait_for(STRAGGLER, stream="stderr", timeout=TIMEOUT)
    assert (int(rank), reason) == (case["rank"], f"; the extra time goes to {SCRIPT}:{line} in <module>")
    (job_id,) = job.wait_for(r"^job (\S+)")[:1]
    assert reason in machine.run(CTL, "status", job_id).stdout
    shown = json.loads(machine.run(CTL, "status", "--json", job_id).stdout)["stragglers"]
    job.send_signal(15)
    assert job.wait(-15).stderr.count("keeps the others waiting") == 1
    (kept,) = report_of(dlrun)["stragglers"]
    assert [kept] == [shown[0] | {"attempt": 0}]
    assert (kept["rank"], kept["frames"][0]["line"]) == (case["rank"], int(line))


def test_a_stopped_rank_is_blamed_when_the_others_give_up_in_unknown_words(dlrun):
    script = """if [ $RANK = 2 ]; then echo $$ > pid.new; mv pid.new pid; kill -STOP $$; fi
until [ -e pid ] && grep -q '^State:.T' /proc/$(cat pid)/status; do sleep 0.01; done
[ $RANK = 0 ] || sleep 600
echo 'the mesh has unravelled' >&2; exit 3"""
    done = dlrun.run("-n3", "--grace=1", "sh", "-c", script, status=124)
    assert re.search(r"rank 2 on \S+ is stopped.*\n.*rank 0 on \S+ exited with status 3:\n.*unravelled", done.stderr)
