"""Prints the milliseconds that dlrun's hooks add to a job of one Python worker that does nothing."""

import statistics
import subprocess
import sys
import time

PAIRS = 200


def milliseconds(*flags: str) -> float:
    started = time.perf_counter()
    subprocess.run(["dlrun", "-n1", *flags, sys.executable, "-c", ""], check=True)
    return (time.perf_counter() - started) * 1000


def difference(pair: int) -> float:
    if pair % 2:
        return milliseconds(*sys.argv[1:]) - milliseconds("--no-hooks")
    return -milliseconds("--no-hooks") + milliseconds(*sys.argv[1:])


print(statistics.median(map(difference, range(PAIRS))))
