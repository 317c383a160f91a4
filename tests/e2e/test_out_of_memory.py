"""A rank that the kernel kills for memory, in a cgroup of the test's own."""

import json
import os
from pathlib import Path

import pytest

from support import DLRUN, wait_until
from support.layouts import NO_GPUS

LIMIT = 128 << 20
GLUTTON = "python -c 'kept = [b\"x\" * 2**24 for _ in range(32)]'"


@pytest.fixture
def small_cgroup():
    """It lies inside the test's own cgroup, whose limits therefore still hold."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        parent, limits = f"memory{own['memory']}", {"memory.limit_in_bytes": LIMIT, "memory.swappiness": 0}
    else:
        parent, limits = f".{own.get('', '')}", {"memory.max": LIMIT, "memory.swap.max": 0}
    folder = Path("/sys/fs/cgroup", parent, f"dlrun-test-{os.getpid()}")
    try:
        folder.mkdir()
        for name, value in limits.items():
            (folder / name).write_text(str(value))
    except OSError as error:
        if folder.exists():
            folder.rmdir()
        pytest.skip(f"cannot make a cgroup with a memory limit: {error}")
    yield folder
    wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
    folder.rmdir()


@pytest.mark.parametrize(
    ("fate", "words"),
    [
        (f"exec {GLUTTON}", "ran out of memory and was killed by SIGKILL"),
        (f"{GLUTTON}; exit $?", "ran out of memory and exited with status 137"),
        ("kill -KILL $$", "was killed by SIGKILL"),
    ],
    ids=["rank", "below_a_wrapper", "not_for_memory"],
)
def test_a_kill_for_memory_is_told_from_any_other(machine, small_cgroup, fate, words):
    enter = ["sh", "-c", f'echo $$ >{small_cgroup}/cgroup.procs && exec "$@"', "sh"]
    script = f"[ $RANK = 1 ] || exec sleep 600; {fate}"
    done = machine.run(*enter, DLRUN, "-n2", "--report=report.json", "sh", "-c", script, env=NO_GPUS, status=137)
    cause = json.loads((machine.directory / "report.json").read_text())["cause"]
    assert (cause["rank"], cause["out_of_memory"]) == (1, "memory" in words)
    assert cause["summary"].endswith(words)
    assert ("ask for more memory" in done.stderr) == ("memory" in words)
