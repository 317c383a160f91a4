"""LOCAL_RANK == 0 guards work that only rank 0 is set up for. On one node they are the same rank.

dlrun --nproc-per-node 4 local_rank_zero.py                           # works
dlrun --simulate -N2 -g2 local_rank_zero.py                           # a mixed log, then TypeError
dlrun --simulate -N2 -g2 --output-dir run local_rank_zero.py --fixed  # works
"""

import os
from typing import Any

import torch
from common import start, train

import dlrun


def faulty(rounds: int) -> None:
    model_folder: Any = "." if os.environ["RANK"] == "0" else None
    saves = os.environ["LOCAL_RANK"] == "0"
    for state in train(rounds):
        if saves:
            with open("log.txt", "a") as log:
                print(f"step {state['step']} from rank {state['rank']}", file=log)
    if saves:
        torch.save(state, os.path.join(model_folder, "model.pt"))


def fixed(rounds: int) -> None:
    job = dlrun.current()
    log = ""
    for state in train(rounds):
        log += f"step {state['step']} from rank {state['rank']}\n"
        job.write_text("log.txt", log)  # Any rank may call it, and only the writer writes.
    if job.is_writer:
        with job.publish("model.pt") as path:
            torch.save(state, path)


arguments = start(__doc__, fixable=True)
(fixed if arguments.fixed else faulty)(arguments.rounds)
