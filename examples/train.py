#!/usr/bin/env python3
"""Fit a small network with PyTorch DDP: NCCL where there are GPUs, else Gloo on the CPU.

It runs under any launcher that sets torchrun's variables:

    dlrun --simulate -N2 -g4 train.py

The exit status is 0 only if the loss fell and every rank ended with the same weights.
"""

import argparse
import hashlib
import os
import socket
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 16
BATCH_SIZE = 64


def choose_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("DLRUN_DEVICE") or os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


def train(model: nn.Module, device: torch.device, steps: int) -> list[float]:
    """Returns each step's loss, averaged over the ranks."""
    truth = torch.linspace(-1, 1, FEATURES, device=device).unsqueeze(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = torch.zeros(steps, device=device)
    for step in range(steps):
        inputs = torch.randn(BATCH_SIZE, FEATURES, device=device)
        loss = nn.functional.mse_loss(model(inputs), inputs @ truth)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses[step] = loss.detach()
    dist.all_reduce(losses)
    return [float(total) / dist.get_world_size() for total in losses]


def digest(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters())
    return hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()[:12]


def main() -> int:
    parser = argparse.ArgumentParser(description="Fit a small network with PyTorch DDP.")
    parser.add_argument("--steps", type=int, default=30, help="optimizer steps (default: %(default)s)")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")
    if "RANK" not in os.environ:
        parser.error("RANK is not set; start this with a launcher: dlrun --simulate -N2 -g4 train.py")

    device = choose_device()
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    # Each rank draws its own data, so the weights stay equal only if the gradients really are averaged.
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    losses = train(DistributedDataParallel(model), device, steps)

    digests = [""] * world_size
    dist.all_gather_object(digests, digest(model))
    fell, equal = losses[-1] < losses[0] / 2, len(set(digests)) == 1
    host = os.environ.get("DLRUN_HOST", socket.gethostname())
    print(
        f"rank {rank} of {world_size} on {host} ({device}, {dist.get_backend()}): weights {digests[rank]}", flush=True
    )
    dist.barrier()
    if rank == 0:
        print(f"loss {'fell' if fell else 'DID NOT FALL'}: {losses[0]:.4f} -> {losses[-1]:.4f} in {steps} steps")
        print(f"weights {'are equal' if equal else 'DIFFER'} on the {world_size} ranks", flush=True)
    dist.barrier()  # A rank that exits with an error ends the job, so wait until the verdict is out.
    dist.destroy_process_group()
    return 0 if fell and equal else 1


if __name__ == "__main__":
    sys.exit(main())
