"""Runs the real torchrun for each entry of a JSON file, paying for the import of PyTorch once."""

import json
import os
import sys
from pathlib import Path

from torch.distributed import launch, run


def start(entry):
    if pid := os.fork():
        return pid
    os.chdir(entry["directory"])
    os.environ.update(entry["env"])
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    try:
        (launch if entry["legacy"] else run).main(entry["argv"])
    except BaseException as error:
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


# They mostly sleep between polls, so all run at once.
pids = [start(entry) for entry in json.loads(Path(sys.argv[1]).read_text())]
print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]))
