"""journal_cost.py ARG...: prints the percentage by which `dlrun ARG...` is slower for writing its journal."""

import os
import statistics
import subprocess
import sys
import time

PAIRS = 1000
HOMELESS = {**os.environ, "HOME": "", "XDG_STATE_HOME": ""}


def seconds(variables: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(["dlrun", *sys.argv[1:]], check=True, env=variables)
    return time.perf_counter() - started


def ratio(pair: int) -> float:
    if pair % 2:
        return seconds({**os.environ}) / seconds(HOMELESS)
    return 1 / seconds(HOMELESS) * seconds({**os.environ})


print(100 * (statistics.median(map(ratio, range(PAIRS))) - 1))
