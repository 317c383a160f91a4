"""Every rank makes a SummaryWriter, so TensorBoard shows several runs with overlapping curves for one job.

dlrun --simulate -N2 -g2 event_files.py                     # four event files
dlrun --simulate -N2 -g2 --audit-writes event_files.py      # who made them
dlrun --simulate -N2 -g2 --writer-only runs event_files.py  # one
"""

from common import start, train
from torch.utils.tensorboard import SummaryWriter

rounds = start(__doc__).rounds
with SummaryWriter() as writer:  # Writes to runs/TIME_HOST/events.out.tfevents.TIME.HOST.PID.0.
    for state in train(rounds):
        writer.add_scalar("loss", state["loss"], state["step"])
        writer.add_scalar("rank", state["rank"], state["step"])
