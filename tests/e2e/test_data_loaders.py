"""A rank with a real DataLoader can save its work after the request to stop."""

import signal
from pathlib import Path

import pytest

SCRIPT = """
import os, signal, sys, torch

def load(method):
    return iter(torch.utils.data.DataLoader(range(10**6), num_workers=1, multiprocessing_context=method))

if __name__ == "__main__":
    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    loaders = [load(method) for method in sys.argv[1:]]
    for batches in loaders:
        next(batches)
    print("up", flush=True)
    while not stops:
        next(loaders[0])
    for batches in loaders:
        for _ in range(20):
            next(batches)
    print("saved", flush=True)
    os._exit(0)  # Which leaves the loaders to dlrun.
"""


@pytest.mark.parametrize("is_old", [False, True], ids=["current", "1.13"])
def test_loaders_outlive_the_signal_but_not_their_rank(dlrun, torch_python, is_old):
    if is_old and not Path("/usr/lib/python3/dist-packages/torch").exists():
        pytest.skip("Debian's PyTorch is not installed: run ./dev setup")
    dlrun.write("train.py", SCRIPT)
    program = ["/usr/bin/python3", "train.py", "fork"] if is_old else [torch_python, "train.py", "fork", "forkserver"]
    job = dlrun.start("-n1", "--grace=10m", "sh", "-c", '"$@"; exit', "sh", *program)
    job.wait_for("^up$")
    job.send_signal(signal.SIGTERM)
    assert job.wait(-signal.SIGTERM).lines == ["saved", "up"]
