"""exchanging_node.py PLAN RANK: one node of a launch that exchanges, loads and saves checkpoints without PyTorch.

The nodes meet through files. It prints what each file of the checkpoint that it has loaded holds.
"""

import glob
import itertools
import json
import os
import shutil
import sys
import time
from pathlib import Path

from _dlrun_hooks import exchange, mirror_keeper, node_saves

plan, rank = json.loads(sys.argv[1]), int(sys.argv[2])
size, pattern = plan["size"], plan["pattern"]
meetings = itertools.count()


def gather(_="", value=None):
    paths = [Path(plan["meetings"], f"{number}-{other}") for number in [next(meetings)] for other in range(size)]
    paths[rank].with_suffix(".new").write_text(json.dumps(value))
    paths[rank].with_suffix(".new").rename(paths[rank])
    while not all(path.exists() for path in paths):
        time.sleep(0.002)
    return [json.loads(path.read_text()) for path in paths]


def read(path):
    return json.loads(Path(path).read_text()) if os.path.exists(path) else None


def write(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(value))


def load():
    found = sorted(glob.glob(pattern.format("*")))
    if not found or not plan["is_sharded"]:
        return [read(path) for path in found[-1:]]
    first = read(f"{found[-1]}/metadata")
    return [first, *(read(f"{found[-1]}/{other}.distcp") for other in range(first["size"] if first else 0))]


def save(step, serial, noter):
    name, content = pattern.format(f"{step:03}"), {"step": step, "serial": serial, "size": size}
    if plan["is_sharded"]:
        write(f"{name}/{rank}.distcp", content)
    if rank == 0:
        write(f"{name}/metadata" if plan["is_sharded"] else name, content)
    gather()
    if rank == (noter if plan["is_sharded"] else 0):
        node_saves.note_save(os.path.realpath(name))
    for old in sorted(glob.glob(pattern.format("*")))[:-1] if rank < plan["pruners"] else []:
        (shutil.rmtree if plan["is_sharded"] else os.remove)(old)
    gather()


def await_next_tick():
    """File times tell the saves and the runs apart."""
    Path(plan["meetings"], f"clock{rank}").touch()
    before = os.stat(Path(plan["meetings"], f"clock{rank}")).st_mtime_ns
    while os.stat(Path(plan["meetings"], f"clock{rank}")).st_mtime_ns == before:
        Path(plan["meetings"], f"clock{rank}").touch()


def renew_mirrors():
    if size > 1 and rank < mirror_keeper.KEEPERS:
        keeper._renew()
    gather()


await_next_tick()
chosen, addresses = exchange._exchange(mirror_keeper.serve("127.0.0.1"), gather)
keeper = mirror_keeper._Keeper(addresses, chosen)
loaded = load()
print(json.dumps(loaded))
if not any(None in each for each in gather(value=loaded)):
    renew_mirrors()
    for step, (serial, noter, is_mirrored) in enumerate(plan["saves"], loaded[0]["step"] + 1 if loaded else 1):
        await_next_tick()
        save(step, serial, noter)
        if is_mirrored:
            renew_mirrors()
