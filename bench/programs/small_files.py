"""small_files.py FOLDER: rank 1 prints the percentage that its write guard adds to training on the files in FOLDER.

It starts two trainers, one of them without the guard. They take short turns on one core, so that both meet the same
machine, and each times its own epochs.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PAIRS = 200
WARM_UP_PAIRS = 10
BATCH_SIZE = 64


def train(folder: str) -> None:
    """Says whether it is guarded. Then trains one epoch for each line of input, and prints its seconds."""
    import torch

    class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
        paths = sorted(str(path) for path in Path(folder).glob("*/*"))

        def __len__(self) -> int:
            return len(self.paths)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
            with open(self.paths[index], "rb") as file:
                return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8) / 255, index % 10

    torch.manual_seed(0)
    torch.set_num_threads(1)
    loader = torch.utils.data.DataLoader(Images(), batch_size=BATCH_SIZE, shuffle=True)
    model = torch.nn.Sequential(torch.nn.Linear(32 * 32 * 3, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    torch.save(model.state_dict(), f"out/model-{os.getpid()}.pt")  # A guard that has diverted nothing has less to do.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print("libdlrun-guard" in Path("/proc/self/maps").read_text(), flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        for images, labels in loader:
            optimizer.zero_grad()
            torch.autograd.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
        print(time.perf_counter() - started, flush=True)


def start_trainer(folder: str, **variables: str) -> subprocess.Popen[str]:
    # Otherwise each process draws its own luck: the order in its dictionaries, and when malloc returns memory.
    steady = {"PYTHONHASHSEED": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    env = os.environ | steady | variables
    argv = [sys.executable, __file__, folder, "train"]
    return subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(trainer: subprocess.Popen[str]) -> str:
    assert trainer.stdout
    return trainer.stdout.readline()


def epoch_seconds(trainer: subprocess.Popen[str]) -> float:
    print(file=trainer.stdin, flush=True)
    return float(answer(trainer))


def compare(folder: str) -> None:
    # Empty and not unset, or the guard would put them back.
    with start_trainer(folder) as guarded, start_trainer(folder, LD_PRELOAD="", DLRUN_GUARD="") as bare:
        assert answer(guarded) == f"{'DLRUN_GUARD' in os.environ}\n"
        assert answer(bare) == "False\n"
        # Strict turns, so that each epoch finds the caches as the other trainer left them.
        ratios = [epoch_seconds(guarded) / epoch_seconds(bare) for _ in range(WARM_UP_PAIRS + PAIRS)]
    print((statistics.median(ratios[WARM_UP_PAIRS:]) - 1) * 100)


if sys.argv[2:] == ["train"]:
    train(sys.argv[1])
elif os.environ["RANK"] == "1":
    compare(sys.argv[1])
