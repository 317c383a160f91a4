"""A worker that evaluates the expressions in the files ORDERS/0, ORDERS/1, ... and prints each result as JSON."""

import itertools
import json
import sys
import threading
import time
from pathlib import Path

import dlrun

job = dlrun.current()
out = job.output_dir


def shard(step, rank):
    return f"step {step} of rank {rank}\n" * 100


def begin(step, **options):
    """Writes this rank's shard and leaves the vote to commit()."""
    global handle
    handle = job.begin_checkpoint(step, **options)
    (handle.directory / f"shard{job.rank}").write_text(shard(step, job.rank))


def commit(**options):
    handle.commit(**options)
    return whole_step(handle.directory)


def commit_in_background():
    threading.Thread(target=handle.commit).start()


def save(step, **options):
    with job.checkpoint(step, **options) as directory:
        (directory / f"shard{job.rank}").write_text(shard(step, job.rank))
    return whole_step(directory)


def whole_step(directory):
    """The checkpoint's step, once all of it has been read on this node."""
    step = json.loads((directory / "dlrun-manifest.json").read_text())["step"]
    for rank in range(job.world_size):
        assert (directory / f"shard{rank}").read_text() == shard(step, rank), f"shard {rank} is not whole"
    return step


def resumed():
    return job.resume_from and whole_step(job.resume_from)


def publish(name, content):
    """`content` is text, or the texts of a directory's files by their names."""
    with job.publish(name) as path:
        if isinstance(content, str):
            path.write_text(content)
        else:
            path.mkdir()
            for file, text in content.items():
                (path / file).write_text(text)


def read(name):
    path = out / name
    return {file.name: file.read_text() for file in path.iterdir()} if path.is_dir() else path.read_text()


def once(name, work=lambda: None, **options):
    """Returns which job did the work."""
    return job.once(name, lambda: (work(), job.id)[1], key="key", **options)


for number in itertools.count():
    order = Path(sys.argv[1], str(number))
    while not order.exists():
        time.sleep(0.005)
    ranks, expression = json.loads(order.read_text())
    if job.rank in ranks:
        try:
            result = eval(expression)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
        print(number, job.rank, json.dumps(result))
