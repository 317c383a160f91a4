"""Rank 0 saves the checkpoints, but every rank deletes the old ones.

dlrun --simulate -N2 -g2 shared_pruning.py                            # FileNotFoundError
dlrun --simulate -N2 -g2 --audit-writes shared_pruning.py             # who took the file
dlrun --simulate -N2 -g2 --writer-only checkpoints shared_pruning.py  # works
"""

import os

import torch
from common import start, train

KEEP = 2

rounds = start(__doc__).rounds
os.makedirs("checkpoints", exist_ok=True)
kept = []
for state in train(rounds):
    kept.append(f"checkpoints/step-{state['step']}.pt")
    if state["rank"] == 0:
        torch.save(state, kept[-1])
    if len(kept) > KEEP:
        os.remove(kept.pop(0))
