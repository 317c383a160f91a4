"""Saves and publishes until it is killed, or as often as its argument says. It logs what dlrun has promised it."""

import itertools
import os
import sys

import dlrun

job = dlrun.current()
log = os.open("promises", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def note(*words):
    os.write(log, " ".join(map(str, words)).encode() + b"\n")


def write(path, line):
    """In two halves, so that a kill can come between them."""
    with open(path, "wb", buffering=0) as file:
        for _ in range(2):
            file.write(f"{line}\n".encode() * 100)


resumed = job.resume_from.name if job.resume_from else None
note("resumed", resumed)
first = int(resumed.split("-")[1]) + 1 if resumed else 1

for step in range(first, first + int(sys.argv[1])) if sys.argv[1:] else itertools.count(first):
    with job.checkpoint(step, {"loss": step * 7919 % 1009}) as directory:
        (directory / f"state{job.rank}").mkdir()
        for name in [f"shard{job.rank}", f"state{job.rank}/optimiser"]:
            write(directory / name, f"{job.id} {directory.name} {name}")
    note("committed", directory.name)
    if job.is_writer:
        with job.publish("model") as path:
            write(path, step)
        note("model", step)
        with job.publish("export") as path:
            path.mkdir()
            for name in ["config", "weights"]:
                write(path / name, step)
        note("export", step)
