import socket

import horovod.torch as hvd
import torch

hvd.init()
if hvd.gloo_enabled():  # Unlike MPI, it can start again.
    hvd.shutdown()
    hvd.init()
rank = hvd.rank()
assert (hvd.cross_rank(), hvd.local_rank()) == divmod(rank, 2)
total = hvd.allreduce(torch.tensor([2.0**rank]), op=hvd.Sum).item()
print(f"rank {rank} of {hvd.size()} on {socket.gethostname()}: sum {total:g}")
