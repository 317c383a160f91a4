"""Seeded faults in real PyTorch jobs on two hosts. docs/failures.md shows how to run more of them."""

import json
import os
import random

import pytest

from support import ROOT

FAULTS = int(os.environ.get("DLRUN_BLAME_FAULTS") or 4)
SEED = os.environ.get("DLRUN_BLAME_SEED") or "0"
SCRIPT = ROOT / "tests" / "programs" / "python" / "faulty_training.py"
HOSTS = ["n1", "n2", "n2"]
KINDS = ["exception", "segfault", "SIGKILL", "SIGSTOP", "exception"]  # Exceptions come in the most forms.
TIMEOUT = 200

# A rank that is slow to die may still be alive at the verdict, with its exception yet to be printed. PyTorch
# sometimes aborts as it exits with a process group alive.
EXPECTED = {
    "exception": [("exit", None), ("hang", None), ("signal", "SIGABRT")],
    "segfault": [("signal", "SIGSEGV")],
    "SIGKILL": [("signal", "SIGKILL")],
    "SIGSTOP": [("hang", None)],
}


def draw_fault(number):
    draw = random.Random(f"{SEED} {number}")
    kind = KINDS[number % len(KINDS)]
    return {
        "kind": kind,
        "rank": draw.randrange(len(HOSTS)),
        "step": draw.randrange(20),
        "delay": round(draw.uniform(0, 0.05), 4),
        "size": draw.choice([10, 10_000, 1_000_000]),
        "destroys": draw.random() < 0.6,
        "linger": draw.choice([None, "atexit", "finally"]) if kind == "exception" else None,
        "seconds": draw.choice([0.2, 1, 600]),
        "timeout": 2,
    }


@pytest.mark.parametrize("number", range(FAULTS), ids=lambda number: f"{number}-{KINDS[number % len(KINDS)]}")
def test_the_rank_with_the_fault_is_blamed(ssh_cluster, torch_env, number):
    fault = draw_fault(number)
    flags = ["-H", "n1:1,n2:2", "--grace=1", "--report=report.json"]
    done = ssh_cluster.run("dlrun", *flags, SCRIPT, json.dumps(fault), env=torch_env, status=None, timeout=TIMEOUT)
    assert done.stdout == f"struck {fault['rank']}\n"
    cause = json.loads((ssh_cluster.directory / "report.json").read_text())["cause"]
    print(fault, cause["summary"], "with the victims", cause["victims"])
    assert (cause["rank"], cause["host"]) == (fault["rank"], HOSTS[fault["rank"]])
    assert (cause["kind"], cause["signal"]) in EXPECTED[fault["kind"]]
    if fault["kind"] == "exception" and (fault["linger"] != "finally" or cause["kind"] != "hang"):
        assert cause["lines"][-1] == "ValueError: the injected fault"
