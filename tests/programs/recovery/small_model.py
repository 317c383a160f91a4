"""The model and the data of the doc_*.py scripts that write their own loop."""

import hashlib

import torch


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))


def loss_at(model, step, rank):
    torch.manual_seed(1000 * step + rank)
    batch = torch.randn(4, 16)
    return (model(batch) - batch.sum(1, keepdim=True)).square().mean()


def digest(model):
    return hashlib.sha256(b"".join(it.detach().numpy().tobytes() for it in model.parameters())).hexdigest()[:16]
