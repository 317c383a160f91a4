"""doc_ignite.py DIR STEPS: Ignite's Checkpoint handler, which keeps one file."""

import sys
from pathlib import Path

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint, DiskSaver
from small_model import digest, loss_at, make_model

folder, steps = Path(sys.argv[1]), int(sys.argv[2])


def train(_local_rank):
    rank = idist.get_rank()
    model = idist.auto_model(make_model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def take_step(engine, _batch):
        optimizer.zero_grad()
        loss_at(model, engine.state.iteration, rank).backward()
        optimizer.step()
        if rank == 0:
            print("step", engine.state.iteration, flush=True)

    trainer = Engine(take_step)
    objects = {"model": model, "optimizer": optimizer, "trainer": trainer}
    handler = Checkpoint(objects, DiskSaver(folder, require_empty=False), n_saved=1)
    trainer.add_event_handler(Events.ITERATION_COMPLETED(every=3), handler)
    if saved := list(folder.glob("checkpoint_*.pt")):
        Checkpoint.load_objects(objects, max(saved, key=lambda path: int(path.stem.split("_")[1])))
    if trainer.state.iteration < steps:  # An engine that has finished would begin again.
        trainer.run([None], max_epochs=steps)
    if rank == 0:
        print("weights", digest(model), flush=True)


with idist.Parallel(backend="gloo") as parallel:
    parallel.run(train)
