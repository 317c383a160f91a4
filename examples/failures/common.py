"""The arguments and the tiny training loop of the five scripts here. docs/write-races.md explains them."""

import argparse
import socket
from collections.abc import Iterator

import torch
import torch.distributed as dist


def start(description: str | None, *, fixable: bool = False) -> argparse.Namespace:
    """Reads the arguments and joins the other ranks."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rounds", type=int, nargs="?", default=5, help="steps to train (default: %(default)s)")
    if fixable:
        parser.add_argument("--fixed", action="store_true", help="use dlrun's API, with dlrun --output-dir")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("rounds must be at least 1")
    dist.init_process_group("gloo")
    print(f"rank {dist.get_rank()} on {socket.gethostname()}", flush=True)
    return arguments


def train(rounds: int) -> Iterator[dict[str, object]]:
    """Yields the state after each step. It names its rank, so a saved file tells who wrote it."""
    weights = torch.zeros(16)
    for step in range(1, rounds + 1):
        inputs = torch.randn(64, 16)
        errors = inputs @ weights - inputs.sum(dim=1)
        gradient = inputs.T @ errors / len(inputs)
        dist.all_reduce(gradient)
        weights -= 0.05 * gradient / dist.get_world_size()
        yield {"step": step, "rank": dist.get_rank(), "loss": float(errors.square().mean()), "weights": weights}
    dist.barrier()
    dist.destroy_process_group()
