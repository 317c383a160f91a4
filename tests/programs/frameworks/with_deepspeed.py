import socket

import deepspeed
import torch

deepspeed.init_distributed("gloo")
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
config = {"train_micro_batch_size_per_gpu": 1, "gradient_clipping": 0}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
rank, size = engine.global_rank, engine.world_size
engine.backward(engine(torch.tensor([2.0**rank])).sum())
engine.step()
print(f"rank {rank} of {size} on {socket.gethostname()}: sum {-model.weight.item() * size:g}")
