"""doc_deepspeed.py DIR STEPS: DeepSpeed's save_checkpoint under ZeRO 1, resumed by the file `latest`."""

import sys

import deepspeed
import torch
from small_model import digest, loss_at, make_model

folder, steps = sys.argv[1], int(sys.argv[2])
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Or it spends minutes compiling that.
deepspeed.init_distributed("gloo")
model = make_model()
config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": 1, "reduce_bucket_size": 10000}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters(), lr=0.01), config=config)
_, client_state = engine.load_checkpoint(folder)

for step in range(client_state["step"] + 1 if client_state else 1, steps + 1):
    engine.backward(loss_at(engine, step, engine.global_rank))
    engine.step()
    if engine.global_rank == 0:
        print("step", step, flush=True)
    if step % 3 == 0:
        engine.save_checkpoint(folder, client_state={"step": step})

if engine.global_rank == 0:
    print("weights", digest(model), flush=True)
