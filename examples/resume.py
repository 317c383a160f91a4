#!/usr/bin/env python3
"""Train with PyTorch DDP and torch.distributed.checkpoint, and go on from the newest checkpoint.

    dlrun --simulate -N2 -g2 --output-dir run-ddp --keep-last 2 resume.py --steps 1000

Kill it at any moment and run the same command again. It ends with the weights of an unbroken run, bit for bit.
It needs PyTorch 2.3 or later.
"""

import argparse
import hashlib
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.nn.parallel import DistributedDataParallel

import dlrun

FEATURES = 16
BATCH_SIZE = 64


class Training:
    def __init__(self, job: dlrun.Job, device: torch.device) -> None:
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
        self.model = DistributedDataParallel(network)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.step = 0
        self.job = job
        self.device = device
        # DDP regroups the gradients after its first pass, which changes how they round. Get that over with.
        torch.autograd.backward(self.model(torch.zeros(1, FEATURES, device=device)).sum())
        self.optimizer.zero_grad()

    def advance(self) -> torch.Tensor:
        """The batch depends on the step and the rank alone, so there is no data loader's state to save."""
        generator = torch.Generator().manual_seed(self.step * self.job.world_size + self.job.rank)
        inputs = torch.randn(BATCH_SIZE, FEATURES, generator=generator).to(self.device)
        loss = nn.functional.mse_loss(self.model(inputs), inputs.mean(dim=1, keepdim=True))
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.step += 1
        return loss.detach()

    def state(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "step": self.step}

    def restore(self, directory: Path) -> None:
        state = self.state()
        load(state, checkpoint_id=directory)
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        self.step = state["step"]

    def digest(self) -> str:
        weights = nn.utils.parameters_to_vector(self.model.parameters())
        return hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:12]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train with DDP, save checkpoints, and resume from the newest.")
    parser.add_argument("--steps", type=int, default=100, help="optimizer steps in all (default: %(default)s)")
    parser.add_argument("--every", type=int, default=20, help="steps between checkpoints (default: %(default)s)")
    parser.add_argument("--asynchronous", action="store_true", help="go on training while a checkpoint is written")
    arguments = parser.parse_args()
    if arguments.every < 1:
        parser.error("--every must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    job = dlrun.current()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", job.local_rank if job.device is None else job.device)
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    # A world of one may have no launcher, and so no address to meet at.
    meeting = "env://" if job.world_size > 1 else (job.scratch / "store").as_uri()
    dist.init_process_group(backend, init_method=meeting, rank=job.rank, world_size=job.world_size)
    saving_group = dist.new_group(backend="gloo")  # Keeps a background save's collectives apart from DDP's.

    training = Training(job, device)
    if job.resume_from is not None:
        training.restore(job.resume_from)
        if job.is_writer:
            print(f"resumed at step {training.step} from {job.resume_from}")

    committed: Future[None] | None = None
    while training.step < arguments.steps:
        loss = training.advance()
        if training.step % arguments.every != 0:
            continue
        if arguments.asynchronous:
            if committed is not None:
                committed.result()  # PyTorch can have only one save under way.
            checkpoint = job.begin_checkpoint(training.step, metrics={"loss": loss})
            written = async_save(training.state(), checkpoint_id=checkpoint.directory, process_group=saving_group)
            committed = checkpoint.commit_after(written if isinstance(written, Future) else written.upload_completion)
        else:
            with job.checkpoint(training.step, metrics={"loss": loss}) as directory:
                save(training.state(), checkpoint_id=directory, process_group=saving_group)
        if job.is_writer:
            print(f"step {training.step}: loss {loss:.6f}")
    if committed is not None:
        committed.result()  # The save needs its process group.

    print(f"rank {job.rank} on {job.host}: weights {training.digest()} after step {training.step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
