import socket

import torch
from accelerate import Accelerator

accelerator = Accelerator()
rank = accelerator.process_index
assert accelerator.local_process_index == rank % 2
total = accelerator.reduce(torch.tensor(2.0**rank), "sum").item()
print(f"rank {rank} of {accelerator.num_processes} on {socket.gethostname()}: sum {total:g}")
accelerator.end_training()
