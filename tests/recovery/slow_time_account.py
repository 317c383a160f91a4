"""The report's time account, beside what the script and a clock outside the job have seen. -s prints both."""

import json
import re
import time

import pytest

from support.paths import ROOT
from support.records import events, records
from support.trainer import TRAINING_TIMEOUT, transformers_env

SCRIPT = ROOT / "tests" / "programs" / "recovery" / "timed_faults.py"
FLAGS = ["--max-restarts=2", "--hang-timeout=15", "--stall-warning=4", "--grace=1", "--report=r.json"]


def marks(job, name):
    return [float(it) for it in re.findall(rf"\b{name} (\d+\.\d+)$", job.stdout, re.MULTILINE)]


def when(job, pattern):
    job.wait_for(pattern, stream="stderr", timeout=TRAINING_TIMEOUT)
    return time.time()


def check_account(place, job, began, faults, noticed):
    """`noticed` has the times at which dlrun told of the `faults`."""
    job.wait(timeout=TRAINING_TIMEOUT)
    total = time.time() - began
    training, saved = marks(job, "training"), marks(job, "save-end")
    seen = {
        "queued": 0,
        "start": training[0] - began,
        "saving": sum(saved) - sum(marks(job, "save")),
        "detection": sum(noticed) - sum(faults) + sum(marks(job, "pause-end")) - sum(marks(job, "pause")),
        "restart": sum(training[1:]) - sum(noticed),
        "redone": sum(fault - max(it for it in saved if it < fault) for fault in faults),
    }
    seen = {"total": total, "training": total - sum(seen.values())} | seen
    told = json.loads((place.directory / "r.json").read_text())["time"]
    print("\n" + "; ".join(f"{part} {told[part]:.1f}/{seen[part]:.1f}" for part in seen))
    print(f"the largest error is {max(abs(told[part] - seen[part]) for part in seen) / total:.2%}")
    assert told == pytest.approx(seen, abs=0.02 * total)
    assert min(seen[part] for part in seen if part != "queued") > 0.02 * total  # Or 0 would pass.
    assert job.stderr.splitlines()[-1].startswith("dlrun: time: ")


@pytest.mark.parametrize("kind", ["trainer", "lightning", "torch-save", "dlrun"])
def test_a_kill_a_hang_and_a_stall(dlrun, torch_env, lightning_env, kind):
    env = {"trainer": transformers_env(), "lightning": lightning_env}.get(kind, torch_env)
    began = time.time()
    job = dlrun.start("-n2", *FLAGS, *["--output-dir=run"] * (kind == "dlrun"), SCRIPT, kind, env=env)
    noticed = [when(job, "^dlrun: rank 1 .*SIGKILL"), when(job, "^dlrun: rank 1 .*no rank has shown progress")]
    check_account(dlrun, job, began, marks(job, "fault"), noticed)
    steps = [it["step"] for it in events(records(dlrun.state)[0], "step") if it["attempt"] == 0]
    assert steps == sorted(steps) and steps[0] < 10 and 50 < steps[-1] <= 65


def test_a_lost_node(ssh_cluster):
    env = transformers_env() | {"WAIT_FOR_FAULT": "1"}
    flags = ["-H", "n1,n2,n3", "--spares=1", "--nproc-per-node=1", "--node-timeout=6", *FLAGS]
    began = time.time()
    job = ssh_cluster.start("dlrun", *flags, SCRIPT, "trainer", env=env)
    job.wait_for("^fault", timeout=TRAINING_TIMEOUT)
    ssh_cluster.cut("n2")
    noticed = [when(job, "^dlrun: lost node n2"), when(job, "^dlrun: rank 1 .*no rank has shown progress")]
    check_account(ssh_cluster, job, began, marks(job, "fault"), noticed)
    ssh_cluster.crash("n2")  # Its agent still waits to be called back.
