"""Running tests/programs/recovery/lightning_cases.py."""

import json

from support.paths import ROOT

SCRIPT = ROOT / "tests" / "programs" / "recovery" / "lightning_cases.py"
TRAINING_TIMEOUT = 400


def run_cases(dlrun, env, package, ranks, first_steps):
    """Checks that each case resumes at its step in `first_steps`, and ends as if unbroken. None is where it stopped."""
    done = dlrun.run(f"-n{ranks}", "--max-restarts=1", SCRIPT, package, *first_steps, env=env, timeout=TRAINING_TIMEOUT)
    assert "removed too early" not in done.stdout
    runs = {name: run for line in done.lines if line.startswith("{") for name, run in json.loads(line).items()}
    for case, first in first_steps.items():
        unbroken, broken, resumed = (runs[f"{case} {kind}"] for kind in ("unbroken", "broken", "resumed"))
        if first is None:
            assert broken["end"] == "exit 143", case
            first = broken["steps"][-1] + 1
        if case not in ("tuner", "finder"):  # Their trials count as steps.
            assert resumed["steps"] == [step for step in unbroken["steps"] if step >= first], case
        for key in ("end", "weights", "score", "best"):
            assert resumed[key] == unbroken[key], (case, key)
        # These leave files behind: in another version_N, or where Lightning has no later save to put in their place.
        if case not in ("default", "best", "weights_only", "stop_unsaved", "stop_link"):
            assert resumed["files"] == unbroken["files"], case
    return runs
