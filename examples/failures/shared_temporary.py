"""Every rank saves "atomically" through the same temporary file, and only one can rename it.

dlrun --simulate -N2 -g2 shared_temporary.py                            # FileNotFoundError
dlrun --simulate -N2 -g2 --audit-writes shared_temporary.py             # who took the file
dlrun --simulate -N2 -g2 --writer-only 'model.pt*' shared_temporary.py  # works
"""

import os

import torch
import torch.distributed as dist
from common import start, train

for state in train(start(__doc__).rounds):
    torch.save(state, "model.pt.tmp")
    dist.barrier()  # Without a collective here, the race is lost only now and then.
    os.replace("model.pt.tmp", "model.pt")
