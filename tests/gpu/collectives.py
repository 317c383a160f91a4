"""The campaign on hangs, for two NCCL ranks that share one GPU. DLRUN_HANG_RUNS=250 runs the whole of it."""

import functools
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from programs import HAS_TORCH, SIMULATED, python_where, pythons
from rig import ROOT, Failed, NotRun, expect

sys.path.append(str(ROOT / "tests" / "support"))
import hangs as cases

RUNS = int(os.environ.get("DLRUN_HANG_RUNS") or 15)
SEED = os.environ.get("DLRUN_HANG_SEED") or "0"
AT_ONCE = int(os.environ.get("DLRUN_HANG_JOBS") or max(1, len(os.sched_getaffinity(0)) // 2))
# Two ranks have no halves, and NCCL may block where its groups are taken in different orders.
HEALTHY = [kind for kind in cases.HEALTHY if kind not in ("separate halves", "overlap")]


def run_case(rig, case, **options):
    python = python_where(HAS_TORCH if rig.options.backend == "nccl" else "import torch")
    if not python:
        raise NotRun(f"none of {', '.join(pythons())} has PyTorch with CUDA; PYTHON_EXEC names another")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        done = rig.dlrun(*SIMULATED, f"--report={report}", python, cases.SCRIPT, json.dumps(case), **options)
        return done.stderr, json.loads(report.read_text())


def misses_among(rig, kinds, count, check):
    def miss_of(number):
        case = cases.draw_case(kinds, number, SEED, [2], rig.options.backend)
        try:
            return check(rig, case)
        except Failed as failure:
            return f"{case}: {failure}"

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(filter(None, pool.map(miss_of, range(count))))


def check_fault(rig, case):
    stop_on = None if case["kind"] in cases.DEADLOCKS else functools.partial(cases.is_over, case)
    stderr, report = run_case(rig, case, check=False, stop_on=stop_on)
    expect(f"the rank named in\n{stderr[-2000:]}", cases.named_rank(case, stderr, report), case["rank"])


def check_healthy(rig, case):
    expect("the stragglers", run_case(rig, case)[1]["stragglers"], [])


def faults(rig):
    count = RUNS * 4 // 5
    misses = misses_among(rig, cases.FAULTS, count, check_fault)
    verdict = "\n".join([f"the right rank was named in {count - len(misses)} of {count}", *misses])
    if len(misses) > count // 100:
        raise Failed(verdict)
    return verdict


def healthy(rig):
    count = max(1, RUNS // 5)
    if misses := misses_among(rig, HEALTHY, count, check_healthy):
        raise Failed("\n".join(misses))
    return f"{count} ran to their ends with no straggler"


PARTS = {"hangs and stragglers over NCCL": faults, "healthy pauses over NCCL": healthy}
